"""OpenAI Responses, as a tool's wire and as an upstream's."""

import time
from collections.abc import Iterator
from itertools import count

from reheard.common.jsonutil import Object, as_json_text, as_object
from reheard.traces.schema.call import ToolCall
from reheard.traces.schema.messages import Message, Part, Prompt
from reheard.traces.translate.base import (
    OUR_SIGNATURE,
    Answer,
    Options,
    UntranslatableError,
    Words,
    Writer,
    arguments_object,
    as_function,
    function_arguments,
    present,
    refuse_unknown,
)
from reheard.traces.translate.chat import openai_counts

_CARRIED = """model input instructions tools stream max_output_tokens temperature top_p reasoning
    tool_choice parallel_tool_calls text"""
_NO_EFFECT_ON_THE_REPLY = """store include user metadata client_metadata prompt_cache_key
    prompt_cache_retention safety_identifier stream_options service_tier truncation"""


def read_options(body: Object) -> Options:
    refuse_unknown(body, f"{_CARRIED} {_NO_EFFECT_ON_THE_REPLY}".split())
    choice, shape = body.get("tool_choice"), as_object(as_object(body.get("text")).get("format"))
    if isinstance(choice, dict) and "name" not in choice:
        raise UntranslatableError(f"the tool_choice {choice.get('type')}")
    return Options(
        max_tokens=body.get("max_output_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        effort=as_object(body.get("reasoning")).get("effort"),
        tool_choice=choice if isinstance(choice, str) else None,
        forced_tool=as_object(choice).get("name"),
        parallel_calls=body.get("parallel_tool_calls"),
        json_schema=as_object(shape.get("schema")) if shape.get("type", "text") != "text" else None,
    )


def write_request(prompt: Prompt, options: Options) -> Object:
    if options.stop:
        raise UntranslatableError("stop sequences")
    tools = [{"type": "function", "strict": False, **as_function(tool)} for tool in prompt.tools]
    forced = options.forced_tool and {"type": "function", "name": options.forced_tool}
    shape: Object = {"type": "json_object"}
    if options.json_schema:
        shape = {
            "type": "json_schema",
            "name": "reply",
            "strict": False,
            "schema": options.json_schema,
        }
    return present(
        model=prompt.model,
        instructions=prompt.system,
        input=[item for message in prompt.messages for item in _items(message, prompt)],
        tools=tools or None,
        tool_choice=(forced or options.tool_choice) if tools else None,
        parallel_tool_calls=options.parallel_calls if tools else None,
        max_output_tokens=options.max_tokens,
        temperature=options.temperature,
        top_p=options.top_p,
        reasoning=options.effort and {"effort": options.effort, "summary": "auto"},
        text=None if options.json_schema is None else {"format": shape},
        store=False,
        stream=True,  # some upstreams serve nothing else
    )


def _items(message: Message, prompt: Prompt) -> list[Object]:
    role = {"system": "developer", "tool": "user"}.get(message.role, message.role)
    items: list[Object] = []
    for part in message.parts:
        if part.type in ("text", "image"):
            if not (items and items[-1]["type"] == "message"):
                items.append({"type": "message", "role": role, "content": []})
            items[-1]["content"].append(_content(part, role))
        elif part.type == "tool_result":
            items.append({"type": "function_call_output", "call_id": part.id, "output": part.text})
        elif part.type == "tool_call":
            arguments = function_arguments(part.name, part.text, prompt)
            items.append(
                {
                    "type": "function_call",
                    "call_id": part.id,
                    "name": part.name,
                    "arguments": arguments,
                }
            )
        elif (part.opaque or "").startswith(OUR_SIGNATURE) and part.opaque != OUR_SIGNATURE:
            # This wire takes earlier reasoning back only as it encrypted it.
            sealed = str(part.opaque).removeprefix(OUR_SIGNATURE)
            items.append({"type": "reasoning", "summary": [], "encrypted_content": sealed})
    return items


def _content(part: Part, role: str) -> Object:
    if part.type == "image":
        return {"type": "input_image", "image_url": part.opaque}
    return {"type": "output_text" if role == "assistant" else "input_text", "text": part.text}


class ResponsesWriter(Writer):
    def __init__(self, prompt: Prompt) -> None:
        super().__init__(prompt)
        self._sequence = count()
        self._output: list[Object] = []
        self._open: Words | None = None
        self._pieces: list[str] = []

    def whole(self, answer: Answer) -> Object:
        words: dict[Words, str] = {"reasoning": answer.reply.reasoning, "text": answer.reply.text}
        for kind, text in words.items():
            if text:
                self._output.append(self._item(kind, text))
        self._output += self._closing_items(answer)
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

    def ending(self, answer: Answer) -> Iterator[Object]:
        yield from self._begin()
        yield from self._close()
        for item in self._closing_items(answer):
            is_function = item["type"] == "function_call"
            yield self._event(
                "output_item.added", item=item | {"arguments": ""} if is_function else item
            )
            if is_function:
                about = {"item_id": item["id"], "name": item["name"]}
                yield self._event("function_call_arguments.delta", delta=item["arguments"], **about)
                yield self._event(
                    "function_call_arguments.done", arguments=item["arguments"], **about
                )
            yield self._event("output_item.done", item=item)
            self._output.append(item)
        response = self._response(answer)
        yield self._event(response["status"], response=response)

    def error(self, status: int, message: str) -> Object:
        if not self.has_begun:
            return super().error(status, message)
        failure = {"status": "failed", "error": {"code": "server_error", "message": message}}
        return self._event("failed", response=self._response(None) | failure)

    def _begin(self) -> Iterator[Object]:
        if not self.has_begun:
            self.has_begun = True
            yield self._event("created", response=self._response(None))

    def _close(self) -> Iterator[Object]:
        if kind := self._open:
            text = "".join(self._pieces)
            yield self._part_event("text.done", text=text, logprobs=[])
            yield self._part_event("part.done", part=_part(kind, text))
            yield self._event("output_item.done", item=self._item(kind, text))
            self._output.append(self._item(kind, text))
            self._open, self._pieces = None, []

    def _event(self, name: str, /, **fields: object) -> Object:
        place = {} if "response" in fields else {"output_index": len(self._output)}
        return {
            "type": f"response.{name}",
            "sequence_number": next(self._sequence),
            **place,
            **fields,
        }

    def _part_event(self, name: str, /, **fields: object) -> Object:
        id = self._item(self._open or "text", "")["id"]
        if self._open == "reasoning":
            return self._event(f"reasoning_summary_{name}", item_id=id, summary_index=0, **fields)
        name = f"content_{name}" if name.startswith("part") else f"output_{name}"
        return self._event(name, item_id=id, content_index=0, **fields)

    def _item(self, kind: Words, text: str) -> Object:
        id = f"{self.id}{len(self._output)}"
        if kind == "reasoning":
            return {"type": "reasoning", "id": f"rs_{id}", "summary": [_part(kind, text)]}
        message = {"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed"}
        return message | {"content": [_part(kind, text)]}

    def _closing_items(self, answer: Answer) -> list[Object]:
        items = []
        if refusal := answer.reply.refusal:
            content = [{"type": "refusal", "refusal": refusal}]
            items.append(self._item("text", "") | {"content": content})
        return items + [self._call(call, n) for n, call in enumerate(answer.reply.tool_calls)]

    def _call(self, call: ToolCall, index: int) -> Object:
        tool = next((tool for tool in self.prompt.tools if tool.name == call.name), None)
        item = {
            "id": f"fc_{self.id}{index}",
            "call_id": self.call_id(call.id, index),
            "name": call.name,
        }
        item |= present(status="completed", namespace=tool and tool.namespace)
        if tool and tool.kind == "custom":
            text = as_json_text(arguments_object(call.arguments).get("input", call.arguments))
            return item | {"type": "custom_tool_call", "input": text}
        return item | {"type": "function_call", "arguments": call.arguments}

    def _response(self, answer: Answer | None) -> Object:
        reasons = {"length": "max_output_tokens", "content_filter": "content_filter"}
        reason = reasons.get(answer.reply.stop_reason or "") if answer else None
        usage = answer.usage if answer else None
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": (answer and answer.model) or self.prompt.model,
            "status": "in_progress" if answer is None else "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": list(self._output),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage and openai_counts(usage, "input_tokens", "output_tokens"),
        }


def _part(kind: Words, text: str) -> Object:
    if kind == "reasoning":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}
