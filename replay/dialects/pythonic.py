"""Reads calls that are written as Python. They are parsed and never evaluated."""

import ast
import re
from typing import Any

from reheard.replay.actions import Action, Code
from reheard.replay.dialects.base import NAME, Found, line_before, tool_use, trimmed
from reheard.replay.dialects.json_calls import read_objects
from reheard.replay.dialects.literals import DAMAGED, Scanned, evaluate, expression, scan

CALL = re.compile(rf"[\s\[,;]*+(?P<name>{NAME})(?=\()")

_END_OF_LIST = re.compile(r"[\s,]*+]")
_END_OF_MESSAGE = re.compile(r"<\|(?:eom_id|eot_id|python_end)\|>")
_END_OF_LINE = re.compile(r"[ \t\r]*+(?:\n|<|\Z)")


def read_calls(text: str, position: int) -> Found:
    """Reads calls that stand one after another, in a list or not."""
    calls: list[Action] = []
    flaw = None
    while call := CALL.match(text, position):
        scanned = scan(text, call.end(), python=True)
        arguments = keyword_arguments(scanned)
        if arguments is None:
            return Found([], scanned.end)
        calls.append(tool_use(call["name"].removesuffix(".call"), arguments))
        position, flaw = scanned.end, DAMAGED if scanned.damaged else flaw
    closing = _END_OF_LIST.match(text, position)
    return Found(calls, closing.end() if closing else position, flaw=flaw)


def keyword_arguments(scanned: Scanned) -> dict[str, Any] | None:
    """Reads `(key=literal, ...)` or `({...})`. Returns None for any other call."""
    # A prefix lets a key be a reserved word, such as `from`.
    source = re.sub(r"(?<=[(,])\s*+(\w++)\s*+=", r"_\1=", scanned.skeleton)
    try:
        match expression(f"call{source}"):
            case ast.Call(args=[], keywords=keywords) if all(k.arg for k in keywords):
                return {str(k.arg)[1:]: scanned.restore(evaluate(k.value)) for k in keywords}
            case ast.Call(args=[ast.Dict() as arguments], keywords=[]):
                return dict(scanned.restore(evaluate(arguments)))
    except (ValueError, RecursionError):
        pass
    return None


def read_list(text: str, marker: re.Match[str]) -> Found:
    """Reads a list of calls that has no marker, where it has its lines to itself."""
    before = line_before(text, marker.start()).strip()
    if before and not before.endswith(">"):
        return Found([], marker.end())
    found = read_calls(text, marker.start())
    is_whole = text[found.end - 1 : found.end] == "]" and _END_OF_LINE.match(text, found.end)
    return found if is_whole else Found([], found.end)


def read_python_tag(text: str, marker: re.Match[str]) -> Found:
    """Reads what follows Llama's tag: JSON, a call of a built-in tool, or code."""
    if re.compile(r"(?:\[\s*+)?\{").match(text, marker.end()):
        return read_objects(text, marker.end())
    closing = _END_OF_MESSAGE.search(text, marker.end())
    end = closing.start() if closing else len(text)
    code = trimmed(text[marker.end() : end])
    if re.match(r"\[|\w+\.call\(", code) and (calls := read_calls(code, 0).actions):
        return Found(calls, end)
    return Found([Code("python", code)] if code else [], end, unfinished=closing is None)
