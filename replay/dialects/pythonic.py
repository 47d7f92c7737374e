"""Calls written as Python, as Llama models do. They are parsed and never evaluated."""

import ast
import re

from reheard.replay.actions import Action, Code, ToolUse
from reheard.replay.dialects.base import Dialect, Found, line_before, trimmed
from reheard.replay.dialects.json_calls import read_objects
from reheard.replay.dialects.values import bracketed, evaluate, expression

_END_OF_MESSAGE = re.compile(r"<\|(?:eom_id|eot_id|python_end)\|>")
_END_OF_LINE = re.compile(r"[ \t]*+(?:\n|<|\Z)")


def _calls(source: str) -> list[Action]:
    """Empty unless `source` is a call, or a list of calls, with literal keyword arguments alone."""
    try:
        tree = expression(source)
        return [_call(node) for node in (tree.elts if isinstance(tree, ast.List) else [tree])]
    except (ValueError, RecursionError):
        return []


def _call(node: ast.expr) -> ToolUse:
    if not isinstance(node, ast.Call) or node.args or not all(k.arg for k in node.keywords):
        raise ValueError("not a tool call")
    name = ast.unparse(node.func).removesuffix(".call").removeprefix("functions.")
    return ToolUse(name, {keyword.arg: evaluate(keyword.value) for keyword in node.keywords})


def _read_list(text: str, marker: re.Match[str]) -> Found:
    before = line_before(text, marker.start())
    if before.strip() and not before.rstrip().endswith(">"):
        return Found([], marker.end())
    source, end = bracketed(text, marker.start())
    return Found(_calls(source) if source and _END_OF_LINE.match(text, end) else [], end)


def _read_python_tag(text: str, marker: re.Match[str]) -> Found:
    if text.startswith("{", marker.end()):
        return read_objects(text, marker.end())
    closing = _END_OF_MESSAGE.search(text, marker.end())
    end = closing.start() if closing else len(text)
    code = trimmed(text[marker.end() : end])
    if (code.startswith("[") or re.match(r"\w+\.call\(", code)) and (calls := _calls(code)):
        return Found(calls, end)
    return Found([Code("python", code)] if code else [], end, unfinished=closing is None)


PYTHONIC = Dialect(
    name="pythonic",
    marker=re.compile(r"\[\s{0,20}+[A-Za-z_][\w.]{0,127}+\(\s*+(?:\)|\w++\s*+=)"),
    read=_read_list,
    hint='To act, write a line of its own such as [bash(command="...")].',
    models=("*llama-4*", "*llama4*", "*llama-3.[23]*", "*lfm*", "*toolace*"),
)
PYTHON_TAG = Dialect(
    name="llama-python-tag",
    marker=re.compile(r"<\|python_tag\|>(?![ \t]+[a-z]+ [a-z]+ )\s*+"),  # not "is a token that"
    read=_read_python_tag,
    hint='To act, write <|python_tag|>{"name": "bash", "parameters": {"command": "..."}}.',
    models=("*llama-3*", "*llama3*"),
)
