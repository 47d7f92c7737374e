"""Reads calls that are JSON objects, each of which names its own tool."""

import re
from typing import Any

from reheard.common.jsonutil import as_object, as_objects
from reheard.replay.actions import Action, Code
from reheard.replay.dialects.base import LANGUAGES, NAME, Found, lead_in, line_before, tool_use
from reheard.replay.dialects.literals import DAMAGED, scan

_NAME_KEYS = ("name", "tool", "tool_name", "function", "action", "recipient_name")
_ARGUMENT_KEYS = (
    *("arguments", "parameters", "args", "params", "input"),
    *("action_input", "tool_input", "tool_args"),
)
_OTHER_KEYS = ("id", "tool_call_id", "type", "index", "thought")
_LIST_KEYS = ("tool_calls", "tool_call", "function_call", "tool_uses")
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, *_OTHER_KEYS}
_CODE_KEYS = ("code", "text", "command")

BARE_MARKER = (
    rf'\{{\s*+"(?:{"|".join([*sorted(_CALL_KEYS), *_LIST_KEYS])}|contents|language|code)"\s*+:'
)

_SEPARATOR = re.compile(r"[\s;,]*+(?=[{\[])")
_END_OF_REPLY = re.compile(r"(?:\s|<[^<>\s]++>)*+(?:\Z|```|[{\[])")
_REPORTS = re.compile(r"(?i)\b(?:returns|returned|was|were|sent|received|example|looks? like)\b")


def read_objects(text: str, position: int, *, marked: bool = True) -> Found:
    """Reads objects, or lists of them, that stand one after another.

    Unless they are `marked` as calls, only a sound object of exactly a call's shape is one.
    """
    calls: list[Action] = []
    flaw = None
    while True:
        scanned = scan(text, position)
        found = _calls_in(scanned.value(), marked=marked)
        if scanned.damaged and not marked:
            found = []
        if scanned.damaged and found:
            flaw = DAMAGED
        calls += found
        if not (found and (separator := _SEPARATOR.match(text, scanned.end))):
            return Found(
                calls, scanned.end, unfinished=scanned.unfinished and bool(found), flaw=flaw
            )
        position = separator.end()


def read_keyed(text: str, marker: re.Match[str]) -> Found:
    """Reads a list of objects in which the tool's name is the key of its arguments."""
    scanned = scan(text, marker.end())
    calls = [
        tool_use(name, as_object(arguments))
        for item in as_objects(scanned.value())
        for name, arguments in item.items()
        if arguments is None or isinstance(arguments, dict)
    ]
    return Found(calls, scanned.end, scanned.unfinished, DAMAGED if scanned.damaged else None)


def read_bare(text: str, marker: re.Match[str]) -> Found:
    """Reads calls that have no marker, where they open or close the reply."""
    start = marker.start()
    if text[max(start - 40, 0) : start].rstrip().endswith("["):
        start = text.rindex("[", 0, start)
    if not re.fullmatch(r"\s*|.*[>:.!]\s*", line_before(text, start)):
        return Found([], marker.end())
    found = read_objects(text, start, marked=False)
    return found if _stands_as_call(text, start, found.end) else Found([], found.end)


def standalone_calls(source: str, text: str, start: int, end: int) -> list[Action]:
    """Returns the calls in `source`, which lies from `start` to `end` of `text` with no marker."""
    found = read_objects(source, 0, marked=False)
    is_whole = not source[found.end :].strip()
    return list(found.actions) if is_whole and _stands_as_call(text, start, end) else []


def _stands_as_call(text: str, start: int, end: int) -> bool:
    """Says whether JSON stands where a call would.

    A call opens or closes a reply. In the middle of one, it is data that is being shown.
    """
    sentence = lead_in(text, start)
    return not sentence or (bool(_END_OF_REPLY.match(text, end)) and not _REPORTS.search(sentence))


def _calls_in(value: Any, *, marked: bool) -> list[Action]:
    wrapper = as_object(value)
    items = next((wrapper[key] for key in (*_LIST_KEYS, "contents") if key in wrapper), value)
    calls = [
        _call(as_object(item), marked=marked)
        for item in (items if isinstance(items, list) else [items])
    ]
    return [call for call in calls if call] if marked or all(calls) else []


def _call(item: dict[str, Any], *, marked: bool) -> Action | None:
    fields = as_object(item.get("function")) or item
    name = next((fields[key] for key in _NAME_KEYS if key in fields), None)
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        return _code(fields)
    arguments = next((fields[key] for key in _ARGUMENT_KEYS if key in fields), None)
    defines_a_tool = {"properties", "type"} <= as_object(arguments).keys()
    if not marked and (arguments is None or defines_a_tool or not _CALL_KEYS.issuperset(fields)):
        return None
    if arguments is None:  # some models put the arguments beside the name
        arguments = {key: value for key, value in fields.items() if key not in _CALL_KEYS}
    elif isinstance(arguments, str):
        arguments = scan(arguments or "{}", 0).value()
    return tool_use(name, arguments) if isinstance(arguments, dict) else None


def _code(fields: dict[str, Any]) -> Code | None:
    """Reads an object that holds code and its language, and nothing else."""
    language = fields.get("language")
    code = next((fields[key] for key in _CODE_KEYS if key in fields), None)
    if len(fields) == 2 and isinstance(code, str) and re.fullmatch(LANGUAGES, str(language)):
        return Code(language, code)
    return None
