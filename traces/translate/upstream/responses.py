"""OpenAI Responses, as an upstream's wire."""

from collections.abc import Sequence

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text
from reheard.traces.schema.messages import Message, Part, Prompt
from reheard.traces.translate import attachments, signatures
from reheard.traces.translate.base import Notes, Options, present
from reheard.traces.translate.quirks import Quirks
from reheard.traces.translate.signatures import Signed
from reheard.traces.translate.upstream.chat import function_of
from reheard.traces.wires.reader import ToolCallDraft
from reheard.traces.wires.responses import ResponsesReader

_LEAST_TOKENS = 16


def write_request(prompt: Prompt, options: Options, quirks: Quirks, notes: Notes) -> Object:
    """Writes a request's body, and adds to `notes` what it had to leave out."""
    for name in "stop", "seed", "frequency_penalty", "presence_penalty":
        if getattr(options, name) not in (None, []):
            notes.add(f"the field {name} was left out")
    tools = [
        {"type": "function", "strict": False} | function_of(it, options) for it in prompt.tools
    ]
    forced = options.forced_tool and {"type": "function", "name": options.forced_tool}
    shape: Object = {"type": "json_object"}
    if options.json_schema:
        shape = {"type": "json_schema", "name": "reply", "strict": False}
        shape["schema"] = options.json_schema
    return present(
        model=prompt.model,
        instructions=prompt.system,
        input=[item for message in prompt.messages for item in _items(message, notes)],
        tools=tools or None,
        tool_choice=(forced or options.tool_choice) if tools else None,
        parallel_tool_calls=options.parallel_calls if tools else None,
        max_output_tokens=options.max_tokens and max(as_count(options.max_tokens), _LEAST_TOKENS),
        temperature=options.temperature,
        top_p=options.top_p,
        reasoning=options.effort and {"effort": options.effort, "summary": "auto"},
        text=None if options.json_schema is None else {"format": shape},
        store=False,
        include=["reasoning.encrypted_content"],
        stream=True,  # some upstreams serve nothing else
    )


def _items(message: Message, notes: Notes) -> list[Object]:
    # This wire takes earlier reasoning back only as it encrypted it.
    items = signatures.unpack("responses", message)
    if not items and any(part.type == "reasoning" and part.text for part in message.parts):
        notes.add("earlier reasoning was left out")
    for part in message.parts:
        if part.type in ("text", "image"):
            if not (items and items[-1].get("type") == "message"):
                items.append({"type": "message", "role": message.role, "content": []})
            items[-1]["content"].append(_content(part, message.role))
        elif part.type == "tool_result":
            items.append({"type": "function_call_output", "call_id": part.id, "output": part.text})
        elif part.type == "tool_call":
            call = {"call_id": part.id, "name": part.name, "arguments": part.text}
            items.append({"type": "function_call"} | call)
    return items


def _content(part: Part, role: str) -> Object:
    if part.type == "text":
        return {"type": "output_text" if role == "assistant" else "input_text", "text": part.text}
    if attachments.media_type_of(part.opaque or "") == attachments.PDF:
        return {"type": "input_file", "filename": "document.pdf", "file_data": part.opaque}
    return {"type": "input_image", "image_url": part.opaque}


def signed_in(events: Sequence[Object]) -> list[Signed]:
    """Finds the encrypted reasoning. The last event repeats it, encrypted anew."""
    done = [e.get("item") for e in events if e.get("type") == "response.output_item.done"]
    last = events[-1] if events else {}
    items = as_objects(done) or as_objects((as_object(last.get("response")) or last).get("output"))
    return [
        Signed({"type": "reasoning", "summary": [], "encrypted_content": item["encrypted_content"]})
        for item in items
        if item.get("type") == "reasoning" and item.get("encrypted_content")
    ]


class CallStreamingReader(ResponsesReader):
    """Also keeps the calls in `so_far()`."""

    def __init__(self) -> None:
        super().__init__()
        self._calls_by_index: dict[int, ToolCallDraft] = {}

    def read(self, event: Object) -> None:
        super().read(event)
        kind, index = event.get("type"), as_count(event.get("output_index"))
        item = as_object(event.get("item"))
        if kind == "response.output_item.added" and item.get("call_id"):
            call = ToolCallDraft(as_text(item["call_id"]), as_text(item.get("name")))
            self._calls_by_index[index] = call
            self.so_far().tool_calls.append(call)
        elif kind == "response.function_call_arguments.delta" and index in self._calls_by_index:
            self._calls_by_index[index].arguments.append(as_text(event.get("delta")))
