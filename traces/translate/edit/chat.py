"""Edits an OpenAI chat reply."""

from collections.abc import Iterator, Sequence

from reheard.common.jsonutil import Object, as_object, as_objects, dumps
from reheard.traces.translate.chat import call_object
from reheard.traces.translate.edit.base import Edit
from reheard.traces.wires.chat import ChatReader
from reheard.traces.wires.events import DONE

_ENVELOPE = ("id", "object", "created", "model")


def apply(edit: Edit, sent: Sequence[Object], held: list[Object]) -> list[Object]:
    """Edits the events that were held back after those `sent`, and returns them."""
    first = next(event for event in (*sent, *held) if _choice(event))
    is_streamed = "delta" in _choice(first) or "message" not in _choice(first)
    key = "delta" if is_streamed else "message"

    def chunk(delta: Object, finish_reason: str | None = None) -> Object:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {name: first[name] for name in _ENVELOPE if name in first} | {"choices": [choice]}

    if edit.adds_text and not any(_texts(held, key)):
        held.insert(0, chunk({"content": ""}))
    edit.rewrite(_texts(held, key))
    _replace_arguments(edit, [as_object(_choice(event).get(key)) for event in held])
    if not edit.calls:
        return held
    calls = [call_object(call.tool, call.id, dumps(call.arguments)) for call in edit.calls]
    if not is_streamed:
        message = _choice(first)["message"]
        message.update(tool_calls=calls, content=message.get("content") or None)
        _choice(first)["finish_reason"] = "tool_calls"
        return held
    if not any(_choice(event).get("finish_reason") for event in held):
        end = max((n + 1 for n, event in enumerate(held) if _choice(event)), default=0)
        held.insert(end, chunk({}, "stop"))
    ending = [n for n, event in enumerate(held) if _choice(event).get("finish_reason")]
    for number in ending:
        _choice(held[number])["finish_reason"] = "tool_calls"
    numbered = [call | {"index": index} for index, call in enumerate(calls)]
    held.insert(ending[0], chunk({"tool_calls": numbered}))
    return held


def add_turns(body: Object, said: str, answer: str) -> None:
    """Appends to a request what the model `said`, and the user's `answer`."""
    turns = [{"role": "assistant", "content": said}, {"role": "user", "content": answer}]
    body["messages"] = [*as_objects(body.get("messages")), *turns]


def _choice(event: Object) -> Object:
    choices = () if event is DONE else as_objects(event.get("choices"))
    return next((choice for choice in choices if not choice.get("index")), {})


def _texts(events: Sequence[Object], key: str) -> Iterator[tuple[Object, str]]:
    for event in events:
        message = as_object(_choice(event).get(key))
        if isinstance(message.get("content"), str):
            yield message, "content"
        for part in as_objects(message.get("content")):
            if isinstance(part.get("text"), str):
                yield part, "text"


def _replace_arguments(edit: Edit, messages: Sequence[Object]) -> None:
    """Puts a call's new arguments in its first piece, and empties the others."""
    reader = ChatReader()  # it knows to which call a piece belongs
    drafts = reader.so_far().tool_calls
    for message in messages:
        for place, piece in enumerate(as_objects(message.get("tool_calls"))):
            before = [len(draft.arguments) for draft in drafts]
            is_whole = len(messages) == 1 and "index" not in piece
            numbered = piece | {"index": place} if is_whole else piece
            reader.read({"choices": [{"delta": {"tool_calls": [numbered]}}]})
            grown = (n for n, count in enumerate(before) if len(drafts[n].arguments) > count)
            number = next(grown, len(before))
            if number in edit.arguments:
                text = dumps(edit.arguments[number]) if number == len(before) else ""
                as_object(piece.get("function"))["arguments"] = text
