"""Edits a Gemini reply."""

from collections.abc import Sequence

from reheard.common.jsonutil import Object, as_object, as_objects
from reheard.traces.translate.edit.base import Edit


def apply(edit: Edit, sent: Sequence[Object], held: list[Object]) -> list[Object]:
    """Edits the events that were held back after those `sent`, and returns them."""
    contents = [_content(candidate) for event in held if (candidate := _candidate(event))]
    last = contents[-1]["parts"]
    if edit.adds_text and not any(map(_is_text, _parts(contents))):
        last.append({"text": ""})
    edit.rewrite((part, "text") for part in _parts(contents) if _is_text(part))
    calls = [it for part in _parts(contents) if (it := as_object(part.get("functionCall")))]
    if not any("partialArgs" in call or "willContinue" in call for call in calls):
        for number, arguments in edit.arguments.items():
            calls[number]["args"] = arguments
    for call in edit.calls:
        last.append(
            {"functionCall": {"id": call.id, "name": call.tool.name, "args": call.arguments}}
        )
    for content in contents:  # Gemini CLI keeps no turn in its history that has an empty part
        content["parts"] = [part for part in content["parts"] if part != {"text": ""}]
    return [event for event in held if not _is_emptied(event)]


def add_turns(body: Object, said: str, answer: str) -> None:
    """Appends to a request what the model `said`, and the user's `answer`."""
    request = as_object(body.get("request")) or body
    turns = [("model", said), ("user", answer)]
    added = [{"role": role, "parts": [{"text": text}]} for role, text in turns]
    request["contents"] = [*as_objects(request.get("contents")), *added]


def _candidate(event: Object) -> Object:
    candidates = as_objects((as_object(event.get("response")) or event).get("candidates"))
    return next((candidate for candidate in candidates if not candidate.get("index")), {})


def _content(candidate: Object) -> Object:
    content = candidate["content"] = as_object(candidate.get("content")) or {"role": "model"}
    content["parts"] = as_objects(content.get("parts"))
    return content


def _parts(contents: Sequence[Object]) -> list[Object]:
    return [part for content in contents for part in content["parts"]]


def _is_text(part: Object) -> bool:
    return isinstance(part.get("text"), str) and not part.get("thought")


def _is_emptied(event: Object) -> bool:
    candidate = _candidate(event)
    is_bare = bool(candidate) and candidate.keys() <= {"index", "content"}
    return is_bare and not candidate["content"]["parts"]
