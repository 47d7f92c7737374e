"""OpenAI Chat Completions, and the many hosts that copy it."""

from collections.abc import Iterator
from typing import Any

from reheard.common.jsonutil import Object, as_count, as_json_text, as_object, as_objects, as_text
from reheard.traces.schema.call import Usage
from reheard.traces.schema.messages import Message, Part, Prompt, Tool, role_named, split_system
from reheard.traces.wires.base import MODEL_IN_GOOGLE_PATH, Wire, set_field
from reheard.traces.wires.events import DONE
from reheard.traces.wires.openai_usage import read_usage
from reheard.traces.wires.reader import ChoiceDraft, Reader, ToolCallDraft, error_message

_PLAIN = frozenset({"role", "content"})
_STOP_REASONS = {
    "eos": "stop",
    "function_call": "tool_calls",
    "model_length": "length",
    "refusal": "content_filter",
}


def read_request(body: Object, path: str) -> Prompt:
    system, messages = split_system(map(read_message, as_objects(body.get("messages"))))
    tools = as_objects(body.get("tools")) or as_objects(body.get("functions"))
    deployment = path.partition("/deployments/")[2].partition("/")[0]
    return Prompt(
        model=as_text(body.get("model")) or deployment or None,
        system=system,
        tools=tuple(map(read_tool, tools)),
        messages=messages,
        stream=bool(body.get("stream")),
    )


def read_tool(tool: Object) -> Tool:
    kind = tool.get("type") or "function"
    spec = as_object(tool.get("function") or tool.get("custom")) or tool
    return Tool(
        as_text(spec.get("name") or tool.get("type")),
        as_text(spec.get("description")),
        as_json_text(spec.get("parameters")),
        "function" if kind == "function" else "custom" if kind == "custom" else "built-in",
    )


def read_message(message: Object) -> Message:
    role = role_named(message.get("role"))
    if message.keys() == _PLAIN and role != "tool" and (words := as_text(message.get("content"))):
        return Message(role, (Part("text", words),))  # most of a history
    parts = list(_content_parts(message.get("content")))
    if role == "tool":
        output = "\n".join(part.text for part in parts if part.type == "text")
        result = Part("tool_result", output, as_text(message.get("tool_call_id")) or None)
        parts = [result, *(part for part in parts if part.type != "text")]
    elif role == "assistant":
        if reasoning := _reasoning(message):
            parts.insert(0, Part("reasoning", reasoning))
        for call in _tool_calls(message):
            name, arguments = _name_and_arguments(call)
            parts.append(Part("tool_call", arguments, as_text(call.get("id")) or None, name))
    return Message(role, tuple(parts))


def _content_parts(content: Any) -> Iterator[Part]:
    if isinstance(content, str) and content:
        yield Part("text", content)
    for part in as_objects(content):
        match part.get("type"):
            case "text" | None:
                yield Part("text", as_text(part.get("text")))
            case "thinking":
                thinking = part.get("thinking")
                pieces = (as_text(piece.get("text")) for piece in as_objects(thinking))
                yield Part("reasoning", as_text(thinking) or "".join(pieces))
            case "image_url":
                image = part.get("image_url")
                yield Part("image", opaque=as_text(image) or as_text(as_object(image).get("url")))
            case other:
                yield Part("other", name=as_text(other))


def _reasoning(message: Object) -> str:
    """Hosts that fill several of these fields put the same words in each."""
    if words := as_text(message.get("reasoning_content") or message.get("reasoning")):
        return words
    details = as_objects(message.get("reasoning_details"))
    return "".join(as_text(detail.get("text") or detail.get("summary")) for detail in details)


def _tool_calls(message: Object) -> list[Object]:
    if calls := as_objects(message.get("tool_calls")):
        return calls
    legacy = as_object(message.get("function_call"))
    return [{"function": legacy}] if any(legacy.values()) else []


def _name_and_arguments(call: Object) -> tuple[str, str]:
    if call.get("type") == "custom" or ("custom" in call and "function" not in call):
        custom = as_object(call.get("custom"))
        return as_text(custom.get("name")), as_json_text(custom.get("input"))
    function = as_object(call.get("function"))
    return as_text(function.get("name")), as_json_text(function.get("arguments"))


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._usage: Object = {}
        self._service_tier: str | None = None
        self._open_calls: dict[tuple[int, int], ToolCallDraft] = {}

    def read(self, event: Object) -> None:
        if event is DONE:
            self.ended = True
            return
        self.note_identity(event.get("id"), event.get("model"))
        if tier := event.get("service_tier"):
            self._service_tier = as_text(tier)
        if error := event.get("error"):
            self.error = error_message(error)
        for choice in as_objects(event.get("choices")):
            self._read_choice(choice)
        if usage := event.get("usage") or as_object(event.get("x_groq")).get("usage"):
            self._usage = as_object(usage)  # counts are running totals, so the last wins
        if "cost" in event:
            self._usage = {"cost": event["cost"], **self._usage}

    def usage(self) -> Usage | None:
        return read_usage(self._usage, self._service_tier)

    def _read_choice(self, choice: Object) -> None:
        index = as_count(choice.get("index"))
        draft = self.choices[index]
        delta = as_object(choice.get("delta"))
        # Some hosts repeat the whole message so far beside each delta.
        begun = draft.text or draft.reasoning or draft.tool_calls or delta.get("tool_calls")
        message = delta if begun else as_object(choice.get("message")) or delta
        if len(message) == 1 and (words := as_text(message.get("content"))):  # most of a stream
            draft.text.append(words)
        else:
            self._read_words(draft, message)
            for call in _tool_calls(message):
                self._read_tool_call(index, call, streamed=message is delta)
        if reason := as_text(choice.get("finish_reason")):
            draft.stop_reason = _STOP_REASONS.get(reason, reason)
            self.ended = all(other.stop_reason for other in self.choices.values())
            if reason == "error":
                self.error = self.error or error_message(choice.get("error") or "the model failed")
        if usage := choice.get("usage"):
            self._usage = as_object(usage)

    @staticmethod
    def _read_words(draft: ChoiceDraft, message: Object) -> None:
        for part in _content_parts(message.get("content")):
            (draft.reasoning if part.type == "reasoning" else draft.text).append(part.text)
        if reasoning := _reasoning(message):
            draft.reasoning.append(reasoning)
        if refusal := as_text(message.get("refusal")):
            draft.refusal.append(refusal)

    def _read_tool_call(self, choice: int, call: Object, *, streamed: bool) -> None:
        calls = self.choices[choice].tool_calls
        id = as_text(call.get("id")) or None
        name, arguments = _name_and_arguments(call)
        key = (choice, as_count(call.get("index")))
        if not streamed:
            draft = None
        elif call.get("index") is not None:
            draft = self._open_calls.get(key)
        elif id:
            draft = next((known for known in calls if known.id == id), None)
        else:
            draft = calls[-1] if calls and not name else None
        # An index is only a key: some hosts give two calls the same one.
        if draft is None or (name and id and draft.id and id != draft.id):
            draft = self._open_calls[key] = ToolCallDraft()
            calls.append(draft)
        draft.id = draft.id or id
        if name != draft.name:  # a name may come in pieces, or whole with every delta
            draft.name += name
        draft.arguments.append(arguments)


WIRE = Wire(
    name="chat",
    path=r"/chat/completions$|/publishers/mistralai/models/[^/]+:(?:streamR|r)awPredict$",
    read_request=read_request,
    reader=ChatReader,
    usual_path="/v1/chat/completions",
    base_url_has_version=True,
    model_in_path=rf"{MODEL_IN_GOOGLE_PATH}|(?<=/deployments/)[^/]+",
    set_effort=lambda body, effort: set_field(body, "reasoning_effort", effort),
)
