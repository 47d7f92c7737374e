"""Edits an OpenAI Responses reply. A stream has each text in pieces, and then whole in several
events."""

from collections.abc import Iterator, Sequence

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text, dumps
from reheard.traces.translate.edit.base import Edit
from reheard.traces.translate.responses import call_events, call_item
from reheard.traces.wires.responses import LAST_EVENTS

_TEXT_DELTA = "response.output_text.delta"
_CALLS = ("function_call", "custom_tool_call")


def apply(edit: Edit, sent: Sequence[Object], held: list[Object]) -> list[Object]:
    """Edits the events that were held back after those `sent`, and returns them."""
    last = next((e for e in held if e.get("type") in (None, *LAST_EVENTS)), held[-1])
    response = as_object(last.get("response")) or last
    finished = (e for e in (*sent, *held) if e.get("type") == "response.output_item.done")
    output = as_objects(response.get("output")) or [as_object(e.get("item")) for e in finished]
    first_number = as_count(held[0].get("sequence_number"))
    _replace_text(edit, sent, held, output)
    held = _with_new_arguments(edit, held, output)
    items = [call_item(call.tool, call.id, dumps(call.arguments)) for call in edit.calls]
    if response.get("output"):
        response["output"] = [*output, *items]
    if response is last:
        return held
    added = [e for index, item in enumerate(items, len(output)) for e in call_events(item, index)]
    end = next(n for n, event in enumerate(held) if event is last)
    held[end:end] = added
    for number, event in enumerate(held, first_number):
        if as_text(event.get("type")).startswith("response."):
            event["sequence_number"] = number
    return held


def add_turns(body: Object, said: str, answer: str) -> None:
    """Appends to a request what the model `said`, and the user's `answer`."""
    given = body.get("input")
    items = [{"role": "user", "content": given}] if isinstance(given, str) else as_objects(given)
    turns = [{"role": "assistant", "content": said}, {"role": "user", "content": answer}]
    body["input"] = [*items, *turns]


def _items_in(event: Object) -> list[Object]:
    response = as_object(event.get("response")) or event
    return as_objects([event.get("item"), *as_objects(response.get("output"))])


def _text_parts(items: Sequence[Object]) -> Iterator[Object]:
    for item in items:
        if item.get("type", "message") == "message":
            yield from (part for part in as_objects(item.get("content")) if "text" in part)


def _replace_text(
    edit: Edit, sent: Sequence[Object], held: list[Object], output: Sequence[Object]
) -> None:
    texts = [as_text(part["text"]) for part in _text_parts(output)]
    new = dict(zip(texts, edit.rewritten(texts), strict=True))
    for event in held:
        holders = list(_text_parts(_items_in(event)))
        if event.get("type") == "response.output_text.done":
            holders.append(event)
        elif event.get("type") == "response.content_part.done":
            holders.append(as_object(event.get("part")))
        for holder in holders:
            if text := as_text(holder.get("text")):
                holder["text"] = new.get(text, text)
    earlier = [event for event in sent if event.get("type") == _TEXT_DELTA]
    if edit.adds_text and earlier and all(event.get("type") != _TEXT_DELTA for event in held):
        held.insert(0, earlier[-1] | {"delta": ""})
    edit.rewrite((event, "delta") for event in held if event.get("type") == _TEXT_DELTA)


def _with_new_arguments(edit: Edit, events: list[Object], output: Sequence[Object]) -> list[Object]:
    calls = [n for n, it in enumerate(output) if it.get("type") in _CALLS]
    by_index = {calls[number]: dumps(arguments) for number, arguments in edit.arguments.items()}
    by_id = {output[index].get("call_id"): text for index, text in by_index.items()}
    unsaid, edited = dict(by_index), []
    for event in events:
        index, kind = as_count(event.get("output_index")), event.get("type")
        if index in by_index and kind == "response.function_call_arguments.delta":
            if index not in unsaid:
                continue
            event["delta"] = unsaid.pop(index)
        elif index in by_index and kind == "response.function_call_arguments.done":
            event["arguments"] = by_index[index]
        for item in _items_in(event):
            if item.get("arguments") and item.get("call_id") in by_id:
                item["arguments"] = by_id[item.get("call_id")]
        edited.append(event)
    return edited
