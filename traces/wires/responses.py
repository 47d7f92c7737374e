"""OpenAI Responses."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from reheard.common.jsonutil import Object, as_count, as_json_text, as_object, as_objects, as_text
from reheard.traces.schema.call import Reply, Usage
from reheard.traces.schema.messages import Message, Part, Prompt, Tool, role_named, split_system
from reheard.traces.wires.base import Wire, set_field
from reheard.traces.wires.chat import read_tool
from reheard.traces.wires.openai_usage import read_usage
from reheard.traces.wires.reader import ChoiceDraft, Reader, ToolCallDraft, error_message

_CALLS = ("function_call", "custom_tool_call")
_BUILT_IN_CALLS = {"shell_call": "action", "apply_patch_call": "operation"}
"""Calls that the tool performs, each with the field that holds its arguments."""
_BILLED_ON_TOP = ("image_generation_call", "code_interpreter_call")
LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")


def read_request(body: Object, path: str) -> Prompt:
    given = body.get("input")
    items = [{"role": "user", "content": given}] if isinstance(given, str) else as_objects(given)
    tools = as_objects(body.get("tools"))
    messages: list[Message] = []
    for item in items:
        if item.get("type") == "additional_tools":
            tools += as_objects(item.get("tools"))
            continue
        message = read_item(item)
        if messages and message.role == messages[-1].role == "assistant":
            # One reply comes back as several items.
            message = Message("assistant", messages.pop().parts + message.parts)
        messages.append(message)
    system, rest = split_system(messages, as_text(body.get("instructions")))
    held = body.get("conversation")
    return Prompt(
        model=as_text(body.get("model")) or None,
        system=system,
        tools=tuple(one for tool in tools for one in _read_tools(tool)),
        messages=rest,
        stream=bool(body.get("stream")) or "type" in body,  # a message on a WebSocket
        continues=as_text(body.get("previous_response_id")) or None,
        conversation=as_text(held) or as_text(as_object(held).get("id")) or None,
    )


def _read_tools(tool: Object) -> list[Tool]:
    if tool.get("type") != "namespace":
        return [read_tool(tool)]
    inner = map(read_tool, as_objects(tool.get("tools")))
    return [structs.replace(one, namespace=as_text(tool.get("name"))) for one in inner]


def read_item(item: Object) -> Message:
    kind = as_text(item.get("type")) or "message"
    call_id = as_text(item.get("call_id")) or None
    if kind == "message":
        return Message(role_named(item.get("role")), tuple(_content_parts(item.get("content"))))
    if kind == "agent_message":  # from another of Codex's agents
        return Message("user", tuple(_content_parts(item.get("content"))))
    if kind.endswith("_output"):
        parts = list(_content_parts(item.get("output")))
        output = "\n".join(part.text for part in parts if part.type == "text")
        images = (part for part in parts if part.type == "image")
        return Message("tool", (Part("tool_result", output, call_id), *images))
    if kind in _CALLS:
        arguments = as_json_text(item.get("arguments", item.get("input")))
        part = Part("tool_call", arguments, call_id, as_text(item.get("name")))
    elif kind in _BUILT_IN_CALLS:
        arguments = as_json_text(item.get(_BUILT_IN_CALLS[kind]))
        part = Part("tool_call", arguments, call_id, kind.removesuffix("_call"))
    elif kind == "reasoning":
        pieces = as_objects(item.get("content")) or as_objects(item.get("summary"))
        words = "\n\n".join(as_text(piece.get("text")) for piece in pieces)
        part = Part("reasoning", words, opaque=as_text(item.get("encrypted_content")) or None)
    else:
        part = Part("other", id=call_id, name=kind)
    return Message("assistant", (part,))


def _content_parts(content: Any) -> Iterator[Part]:
    if isinstance(content, str):
        yield Part("text", content)
    for part in as_objects(content):
        match part.get("type"):
            case "input_text" | "output_text" | "text":
                yield Part("text", as_text(part.get("text")))
            case "input_image":
                yield Part("image", opaque=as_text(part.get("image_url") or part.get("file_id")))
            case None if "stdout" in part:  # of a shell call
                yield Part("text", as_text(part["stdout"]) + as_text(part.get("stderr")))
            case other:
                yield Part("other", as_text(part.get("refusal")), name=as_text(other))


class ResponsesReader(Reader):
    """Finished items are the truth; deltas stand in for an item that never finished."""

    def __init__(self) -> None:
        super().__init__()
        self._response: Object = {}
        self._finished: list[Object] = []
        self._unfinished: defaultdict[int, ChoiceDraft] = defaultdict(ChoiceDraft)
        self._has_content = False
        self._streamed = ChoiceDraft()

    def read(self, event: Object) -> None:
        kind = as_text(event.get("type"))
        index = as_count(event.get("output_index"))
        if kind.endswith(".delta"):
            self._read_delta(kind, self._unfinished[index], as_text(event.get("delta")))
        elif kind == "response.output_item.added":
            if (item := as_object(event.get("item"))).get("type") in _CALLS:
                call = ToolCallDraft(
                    as_text(item.get("call_id")) or None, as_text(item.get("name"))
                )
                self._unfinished[index].tool_calls = [call]
        elif kind == "response.output_item.done":
            self._unfinished.pop(index, None)
            self._finished.append(as_object(event.get("item")))
        elif kind == "error" or (event.get("error") and "output" not in event):
            self.error = error_message(event.get("error") or event)
        elif response := as_object(event.get("response") if kind else event):
            self._read_response(response, last=not kind or kind in LAST_EVENTS)

    def _read_delta(self, kind: str, draft: ChoiceDraft, delta: str) -> None:
        self._has_content = True
        if kind == "response.output_text.delta":
            draft.text.append(delta)
            self._streamed.text.append(delta)
        elif kind == "response.refusal.delta":
            draft.refusal.append(delta)
        elif kind.startswith("response.reasoning"):
            draft.reasoning.append(delta)
            self._streamed.reasoning.append(delta)
        elif draft.tool_calls:
            draft.tool_calls[0].arguments.append(delta)

    def _read_response(self, response: Object, *, last: bool) -> None:
        self._response = response
        self.note_identity(response.get("id"), response.get("model"))
        self.ended = last
        if response.get("error") or response.get("status") == "failed":
            self.error = error_message(response.get("error") or "the response failed")
        if last and (output := as_objects(response.get("output"))):
            self._finished = output
            self._unfinished.clear()

    def so_far(self) -> ChoiceDraft:
        return self._streamed

    def has_content(self) -> bool:
        return self._has_content or bool(self._finished)

    def reply(self) -> Reply | None:
        if not (self._response or self._finished or self._unfinished):
            return None
        draft = self.choices[0] = ChoiceDraft(stop_reason=self._stop_reason())
        # A compaction's output also repeats the user's own messages.
        own = (item for item in self._finished if item.get("role", "assistant") == "assistant")
        for part in (part for item in own for part in read_item(item).parts):
            if part.type == "tool_call":
                draft.tool_calls.append(ToolCallDraft(part.id, part.name or "", [part.text]))
            elif part.type in ("text", "reasoning"):
                (draft.text if part.type == "text" else draft.reasoning).append(part.text)
            elif part.name == "refusal":
                draft.refusal.append(part.text)
        for rest in self._unfinished.values():
            draft.text += rest.text
            draft.reasoning += rest.reasoning
            draft.refusal += rest.refusal
            draft.tool_calls += rest.tool_calls
        return super().reply()

    def _stop_reason(self) -> str | None:
        if not self.ended:
            return None
        status = as_text(self._response.get("status")) or "completed"
        if status == "incomplete":
            reason = as_text(as_object(self._response.get("incomplete_details")).get("reason"))
            return reason if reason in ("content_filter", "steered") else "length"
        return "stop" if status == "completed" else status

    def usage(self) -> Usage | None:
        searches = sum(
            item.get("type") == "web_search_call"
            and as_object(item.get("action")).get("type", "search") == "search"
            for item in self._finished
        )
        billed = as_object(as_object(self._response.get("tool_usage")).get("web_search"))
        searches = as_count(billed.get("num_requests", searches))
        tier = as_text(self._response.get("service_tier")) or None
        usage = read_usage(as_object(self._response.get("usage")), tier, searches)
        kinds = [as_text(item.get("type")) for item in self._finished]
        unmetered = tuple(it.removesuffix("_call") for it in _BILLED_ON_TOP if it in kinds)
        files = kinds.count("file_search_call")
        return usage and structs.replace(usage, file_searches=files, unmetered=unmetered)


def _is_request(body: Object) -> bool:
    if as_text(body.get("type")).startswith("response."):  # a message on a WebSocket
        return True
    if "previous_response_id" in body or "id" in as_object(body.get("prompt")):
        return True  # what is stored with the provider may stand for the model and the input
    return "model" in body and not body.keys().isdisjoint(("input", "instructions", "conversation"))


WIRE = Wire(
    name="responses",
    path=r"/responses(?:/compact)?$",
    read_request=read_request,
    reader=ResponsesReader,
    is_request=_is_request,
    usual_path="/v1/responses",
    has_websocket=True,
    base_url_has_version=True,
    model_in_path=r"(?<=/deployments/)[^/]+",
    set_effort=lambda body, effort: set_field(body, "reasoning.effort", effort),
)
