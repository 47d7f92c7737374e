"""OpenAI Responses, as a tool's wire."""

import secrets
import time
from collections.abc import Iterator
from itertools import count

from reheard.common.jsonutil import Object
from reheard.traces.schema.call import ToolCall
from reheard.traces.schema.messages import Prompt, Tool
from reheard.traces.translate.base import (
    Answer,
    Words,
    Writer,
    arguments_object,
    free_text,
    present,
)
from reheard.traces.translate.chat import openai_counts
from reheard.traces.translate.responses_request import OUR_SUMMARY, simplify

__all__ = ["CompactionWriter", "ResponsesWriter", "call_events", "call_item", "simplify"]


def call_item(tool: Tool, call_id: str, arguments: str) -> Object:
    """Writes the output item of a call, in the form that its kind of tool has."""
    item: Object = {"call_id": call_id, "status": "completed"}
    if tool.kind == "built-in":  # the one that a client runs
        search = {"type": "tool_search_call", "execution": "client"}
        return item | search | {"arguments": arguments_object(arguments)}
    item |= present(name=tool.name, namespace=tool.namespace)
    if tool.kind == "custom":
        custom = {"type": "custom_tool_call", "id": f"ctc_{secrets.token_hex(12)}"}
        return item | custom | {"input": free_text(arguments_object(arguments))}
    return item | {
        "type": "function_call",
        "id": f"fc_{secrets.token_hex(12)}",
        "arguments": arguments,
    }


def call_events(item: Object, index: int) -> list[Object]:
    """Returns the events of a whole call, without their sequence numbers."""

    def event(name: str, **fields: object) -> Object:
        return {"type": f"response.{name}", "output_index": index, **fields}

    if item["type"] != "function_call":
        return [event("output_item.added", item=item), event("output_item.done", item=item)]
    arguments = item["arguments"]
    return [
        event("output_item.added", item=item | {"arguments": "", "status": "in_progress"}),
        event("function_call_arguments.delta", item_id=item["id"], delta=arguments),
        event("function_call_arguments.done", item_id=item["id"], arguments=arguments)
        | {"name": item["name"]},
        event("output_item.done", item=item),
    ]


class ResponsesWriter(Writer):
    """Writes a reply as OpenAI Responses does."""

    def __init__(self, prompt: Prompt) -> None:
        super().__init__(prompt)
        self._sequence = count()
        self._output: list[Object] = []
        self._open: Words | None = None
        self._pieces: list[str] = []
        self._function_call: Object | None = None
        """The one under way. Calls of other kinds are said only as a whole."""

    def whole(self, answer: Answer) -> Object:
        reply = answer.reply
        if reply.reasoning or answer.signature:
            self._output.append(self._item("reasoning", reply.reasoning, answer.signature))
        if reply.text:
            self._output.append(self._item("text", reply.text))
        if reply.refusal:
            self._output.append(self._refusal(reply.refusal))
        self._output += (self._call(call, n) for n, call in enumerate(reply.tool_calls))
        return self._response(answer)

    def words(self, kind: Words, piece: str) -> Iterator[Object]:
        yield from self._begin()
        if kind != self._open:
            yield from self._close()
            self._open = kind
            empty = {"content" if kind == "text" else "summary": [], "status": "in_progress"}
            yield self._event("output_item.added", item=self._item(kind, "") | empty)
            yield self._part_event("part.added", part=_part(kind, ""))
        self._pieces.append(piece)
        yield self._part_event("text.delta", delta=piece, logprobs=[])

    def signature(self, signature: str) -> Iterator[Object]:
        if self._open == "reasoning":
            yield from self._close(signature)
        else:
            yield from self._close()
            yield from self._whole_item(self._item("reasoning", "", signature))

    def call_begins(self, call: ToolCall) -> Iterator[Object]:
        yield from self._begin()
        yield from self._close()
        item = self._call(call, self.calls_said)
        if item["type"] == "function_call":
            self._function_call = item
            yield self._numbered(call_events(item, len(self._output))[0])

    def call_goes_on(self, piece: str) -> Iterator[Object]:
        if item := self._function_call:
            yield self._event("function_call_arguments.delta", item_id=item["id"], delta=piece)

    def call_ends(self, call: ToolCall) -> Iterator[Object]:
        if begun := self._function_call:
            item = begun | {"arguments": self.whole_arguments(call)}
            yield from map(self._numbered, call_events(item, len(self._output))[-2:])
            self._output.append(item)
        else:
            yield from self._whole_item(self._call(call, self.calls_said))
        self._function_call = None
        self.calls_said += 1

    def last_events(self, answer: Answer) -> Iterator[Object]:
        yield from self._begin()
        yield from self._close()
        if refusal := answer.reply.refusal:
            yield from self._whole_item(self._refusal(refusal))
        response = self._response(answer)
        yield self._event(response["status"], response=response)

    def error(self, status: int, message: str, *, is_overflow: bool = False) -> Object:
        if is_overflow and self.prompt.stream:  # Codex knows it only as an event
            self.has_begun = True
        if not self.has_begun:
            return super().error(status, message, is_overflow=is_overflow)
        code = "context_length_exceeded" if is_overflow else "server_error"
        failure = {"status": "failed", "error": {"code": code, "message": message}}
        return self._event("failed", response=self._response(None) | failure)

    def _whole_item(self, item: Object) -> Iterator[Object]:
        yield from self._begin()
        yield self._event("output_item.added", item=item)
        yield self._event("output_item.done", item=item)
        self._output.append(item)

    def _begin(self) -> Iterator[Object]:
        if not self.has_begun:
            self.has_begun = True
            yield self._event("created", response=self._response(None))

    def _close(self, signature: str = "") -> Iterator[Object]:
        if kind := self._open:
            text = "".join(self._pieces)
            item = self._item(kind, text, signature)
            yield self._part_event("text.done", text=text, logprobs=[])
            yield self._part_event("part.done", part=_part(kind, text))
            yield self._event("output_item.done", item=item)
            self._output.append(item)
            self._open, self._pieces = None, []

    def _event(self, name: str, /, **fields: object) -> Object:
        place = {} if "response" in fields else {"output_index": len(self._output)}
        return self._numbered({"type": f"response.{name}", **place, **fields})

    def _numbered(self, event: Object) -> Object:
        return event | {"sequence_number": next(self._sequence)}

    def _part_event(self, name: str, /, **fields: object) -> Object:
        id = self._item(self._open or "text", "")["id"]
        if self._open == "reasoning":
            return self._event(f"reasoning_summary_{name}", item_id=id, summary_index=0, **fields)
        name = f"content_{name}" if name.startswith("part") else f"output_{name}"
        return self._event(name, item_id=id, content_index=0, **fields)

    def _item(self, kind: Words, text: str, signature: str = "") -> Object:
        id = f"{self.id}{len(self._output)}"
        if kind == "reasoning":
            item = {
                "type": "reasoning",
                "id": f"rs_{id}",
                "summary": [_part(kind, text)] if text else [],
            }
            return item | present(encrypted_content=signature or None)
        message = {"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed"}
        return message | {"content": [_part(kind, text)]}

    def _refusal(self, refusal: str) -> Object:
        return self._item("text", "") | {"content": [{"type": "refusal", "refusal": refusal}]}

    def _call(self, call: ToolCall, index: int) -> Object:
        return call_item(self.tool_of(call), self.call_id(call.id, index), call.arguments)

    def _response(self, answer: Answer | None) -> Object:
        reasons = {"length": "max_output_tokens", "content_filter": "content_filter"}
        reason = reasons.get(answer.reply.stop_reason or "") if answer else None
        usage = answer.usage if answer else None
        ending = "incomplete" if reason else "completed"
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": (answer and answer.model) or self.prompt.model,
            "status": ending if answer else "in_progress",
            "incomplete_details": reason and {"reason": reason},
            "output": list(self._output),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage and openai_counts(usage, "input_tokens", "output_tokens"),
        }


class CompactionWriter(ResponsesWriter):
    """Says a reply as the one item that OpenAI's own compaction gives. It takes no words."""

    def whole(self, answer: Answer) -> Object:
        self._output.append(self._summary(answer))
        return self._response(answer)

    def ending(self, answer: Answer) -> Iterator[Object]:
        yield from self._whole_item(self._summary(answer))
        yield self._event("completed", response=self._response(answer) | {"status": "completed"})

    def _summary(self, answer: Answer) -> Object:
        summary = OUR_SUMMARY + (answer.reply.text or answer.reply.reasoning)
        return {"type": "compaction", "id": f"cmp_{self.id}", "encrypted_content": summary}


def _part(kind: Words, text: str) -> Object:
    if kind == "reasoning":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}
