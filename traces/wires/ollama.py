"""Ollama's own API."""

from msgspec import structs

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text
from reheard.traces.schema.call import Usage
from reheard.traces.schema.messages import Message, Part, Prompt, split_system
from reheard.traces.wires import chat
from reheard.traces.wires.base import Wire, set_field
from reheard.traces.wires.reader import Reader, ToolCallDraft, error_message


def read_request(body: Object, path: str) -> Prompt:
    prompt = structs.replace(chat.read_request(body, path), stream=body.get("stream") is not False)
    if "prompt" in body:
        asked = _read_message(body | {"role": "user", "content": body["prompt"]})
        system, messages = as_text(body.get("system")), (asked,)
        return structs.replace(prompt, system=system, messages=messages)
    system, history = split_system(map(_read_message, as_objects(body.get("messages"))))
    return structs.replace(prompt, system=system, messages=history)


def _read_message(record: Object) -> Message:
    """Reads a chat message, and the fields that Ollama adds to it."""
    message = chat.read_message(record)
    name = as_text(record.get("tool_name")) or None
    parts = [
        structs.replace(part, name=name) if part.type == "tool_result" else part
        for part in message.parts
    ]
    if thinking := as_text(record.get("thinking")):
        parts.insert(0, Part("reasoning", thinking))
    if isinstance(images := record.get("images"), list):
        parts += (Part("image", opaque=f"data:image/png;base64,{as_text(it)}") for it in images)
    return Message(message.role, tuple(parts))


class OllamaReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._last: Object = {}

    def read(self, event: Object) -> None:
        if error := event.get("error"):
            self.error = error_message(error)
            return
        self.note_identity(None, event.get("model"))
        draft, message = self.choices[0], as_object(event.get("message"))
        draft.text.append(as_text(message.get("content") or event.get("response")))
        draft.reasoning.append(as_text(message.get("thinking") or event.get("thinking")))
        for part in chat.read_message(message | {"role": "assistant"}).parts:
            if part.type == "tool_call":
                draft.tool_calls.append(ToolCallDraft(part.id, part.name or "", [part.text]))
        if event.get("done"):
            self._last, self.ended = event, True
            draft.stop_reason = as_text(event.get("done_reason")) or "stop"

    def usage(self) -> Usage | None:
        if "eval_count" not in self._last and "prompt_eval_count" not in self._last:
            return None
        prompt, cached = (
            as_count(self._last.get(f"prompt_eval_{n}count")) for n in ("", "cached_")
        )
        output = as_count(self._last.get("eval_count"))
        return Usage(input=max(prompt - cached, 0), cache_read=cached, output=output)


WIRE = Wire(
    name="ollama",
    path=r"/api/(?:chat|generate)$",
    read_request=read_request,
    reader=OllamaReader,
    is_request=lambda body: "model" in body and ("messages" in body or "prompt" in body),
    ignores_base_path=True,
    set_effort=lambda body, effort: set_field(body, "think", effort),
)
