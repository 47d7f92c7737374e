"""Edits an Anthropic Messages reply."""

from collections.abc import Iterator, Sequence

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text, dumps
from reheard.traces.translate.edit.base import Edit, NewCall


def apply(edit: Edit, sent: Sequence[Object], held: list[Object]) -> list[Object]:
    """Edits the events that were held back after those `sent`, and returns them."""
    if not sent and len(held) == 1 and "content" in held[0]:
        return [_edited_message(edit, held[0])]
    if edit.adds_text and not any(_texts(held)):
        last = next(event for event in reversed(sent) if any(_texts([event])))
        held.insert(0, _delta(last["index"], type="text_delta", text=""))
    edit.rewrite(_texts(held))
    held = _without_blank_blocks(_with_new_arguments(edit, held))
    if not edit.calls:
        return held
    blocks = sum(event.get("type") == "content_block_start" for event in (*sent, *held))
    added: list[Object] = []
    for index, call in enumerate(edit.calls, blocks):
        block: Object = _block(call) | {"input": {}}
        added.append({"type": "content_block_start", "index": index, "content_block": block})
        added.append(_arguments(index, call.arguments))
        added.append({"type": "content_block_stop", "index": index})
    for event in held:
        if event.get("type") == "message_delta":
            as_object(event.get("delta")).update(stop_reason="tool_use", stop_sequence=None)
    end = max((n + 1 for n, event in enumerate(held) if "index" in event), default=0)
    return [*held[:end], *added, *held[end:]]


def _edited_message(edit: Edit, message: Object) -> Object:
    blocks = as_objects(message["content"])
    edit.rewrite((block, "text") for block in blocks if _is_text(block))
    calls = [block for block in blocks if block.get("type") == "tool_use"]
    for number, arguments in edit.arguments.items():
        calls[number]["input"] = arguments
    kept = [block for block in blocks if not _is_text(block) or block["text"].strip()]
    message["content"] = [*kept, *map(_block, edit.calls)]
    if edit.calls:
        message.update(stop_reason="tool_use", stop_sequence=None)
    return message


def _is_text(holder: Object) -> bool:
    return holder.get("type") in ("text", "text_delta") and isinstance(holder.get("text"), str)


def _texts(events: Sequence[Object]) -> Iterator[tuple[Object, str]]:
    for event in events:
        holder = as_object(event.get("delta") or event.get("content_block"))
        if _is_text(holder):
            yield holder, "text"


def _opened(events: Sequence[Object], kind: str) -> list[int]:
    """Returns the indexes of the blocks of one type that begin among these events."""
    starts = (e for e in events if as_object(e.get("content_block")).get("type") == kind)
    return [as_count(event.get("index")) for event in starts]


def _with_new_arguments(edit: Edit, events: list[Object]) -> list[Object]:
    calls = _opened(events, "tool_use")
    new = {calls[number]: arguments for number, arguments in edit.arguments.items()}
    edited = []
    for event in events:
        index = as_count(event.get("index"))
        if index not in new or event.get("type") != "content_block_delta":
            edited.append(event)
        if index in new and event.get("type") == "content_block_start":
            event["content_block"]["input"] = {}
            edited.append(_arguments(index, new[index]))
    return edited


def _without_blank_blocks(events: list[Object]) -> list[Object]:
    """Drops text blocks that are left blank, which the API would refuse in the next request."""
    said = {e.get("index") for e in events for it, _ in _texts([e]) if as_text(it["text"]).strip()}
    blank = set(_opened(events, "text")) - said
    kept = [event for event in events if event.get("index") not in blank]
    for event in kept:
        if "index" in event:
            event["index"] -= sum(index < event["index"] for index in blank)
    return kept


def _block(call: NewCall) -> Object:
    return {"type": "tool_use", "id": call.id, "name": call.tool.name, "input": call.arguments}


def _arguments(index: int, arguments: Object) -> Object:
    return _delta(index, type="input_json_delta", partial_json=dumps(arguments))


def _delta(index: int, **delta: str) -> Object:
    return {"type": "content_block_delta", "index": index, "delta": delta}
