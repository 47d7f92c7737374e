"""Calls whose arguments are JSON. These dialects differ only in the markers around it."""

import re
from typing import Any

from reheard.common.jsonutil import as_object
from reheard.replay.actions import Action, ToolUse
from reheard.replay.dialects.base import Dialect, Found, lead_in, line_before
from reheard.replay.dialects.values import literal, skip_space, value_at

NAME = r"[A-Za-z_][\w.-]{0,127}+"

_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "action_input", "tool_input")
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, "id", "type", "index", "thought"}
_SEPARATOR = re.compile(r"[\s;,]*+(?=[{\[])")
_END_OF_REPLY = re.compile(r"(?:\s|<[^<>\s]++>)*+(?:\Z|```|[{\[])")
_REPORTS = re.compile(r"(?i)\b(?:returns|returned|was|were|sent|received|example|looks? like)\b")


def tool_use(name: str, arguments: Any) -> list[Action]:
    """One call, or none if its arguments are not an object."""
    if isinstance(arguments, str):
        try:
            arguments = literal(arguments or "{}")
        except ValueError:
            return []
    return [ToolUse(name.removeprefix("functions."), arguments)] * isinstance(arguments, dict)


def calls_in(value: Any, *, marked: bool) -> list[Action]:
    """Without markers around it, only an object of exactly a call's shape is one."""
    wrapped = as_object(value).get("tool_calls", value)
    calls: list[Action] = []
    for item in wrapped if isinstance(wrapped, list) else [wrapped]:
        call = as_object(as_object(item).get("function")) or as_object(item)
        name = next((call[key] for key in _NAME_KEYS if key in call), None)
        arguments = next((call[key] for key in _ARGUMENT_KEYS if key in call), None)
        if not (isinstance(name, str) and re.fullmatch(NAME, name)):
            return []
        defines_a_tool = "properties" in as_object(arguments) and "type" in as_object(arguments)
        if not marked and (arguments is None or defines_a_tool or not _CALL_KEYS.issuperset(call)):
            return []
        calls += tool_use(name, {} if arguments is None else arguments)
    return calls


def read_objects(text: str, position: int, *, marked: bool = True) -> Found:
    """GitStore that each name their tool, one after another."""
    calls: list[Action] = []
    while True:
        value, position = value_at(text, position)
        found = calls_in(value, marked=marked)
        calls += found
        if not (found and (separator := _SEPARATOR.match(text, position))):
            return Found(calls, position)
        position = separator.end()


def read_named(text: str, marker: re.Match[str]) -> Found:
    """The marker names the tool, and its arguments follow."""
    arguments, end = value_at(text, marker.end())
    closing_fence = re.compile(r"\s*+```").match(text, end) if "```" in marker[0] else None
    return Found(tool_use(marker["name"], arguments), closing_fence.end() if closing_fence else end)


def standalone_calls(source: str, text: str, start: int, end: int) -> list[Action]:
    """The calls in `source`, which lies between `start` and `end` of `text` with no marker."""
    found = read_objects(source, 0, marked=False)
    whole = not source[found.end :].strip()
    return list(found.actions) if whole and _stands_as_call(text, start, end) else []


def _stands_as_call(text: str, start: int, end: int) -> bool:
    """A call opens or closes a reply. In the middle of one, it is data that is being shown."""
    sentence = lead_in(text, start)
    return not sentence or (bool(_END_OF_REPLY.match(text, end)) and not _REPORTS.search(sentence))


def _read_bare(text: str, marker: re.Match[str]) -> Found:
    start = marker.start()
    before = text[max(start - 40, 0) : start].rstrip()
    if before.endswith("["):
        start = text.rindex("[", 0, start)
    if not re.fullmatch(r"\s*(?:Action:\s*|.*>)?", line_before(text, start)):
        return Found([], marker.end())
    found = read_objects(text, start, marked=False)
    return found if _stands_as_call(text, start, found.end) else Found([], found.end)


def _read_mistral(text: str, marker: re.Match[str]) -> Found:
    return read_named(text, marker) if marker["name"] else read_objects(text, marker.end())


def _read_hermes(text: str, marker: re.Match[str]) -> Found:
    found = read_objects(text, marker.end())
    end = skip_space(text, found.end)
    return Found(found.actions, end + 3) if marker[1] and text.startswith("```", end) else found


_BAR, _GAP = "[|\uff5c]", "[_\u2581]"  # DeepSeek's tokens use look-alikes of | and _

HERMES = Dialect(
    name="hermes",
    marker=re.compile(
        r"<(?:tool_call|TOOLCALL|function_call|tool_calls)>\s*+(```json)?\s*+(?=[{\[])"
    ),
    read=_read_hermes,
    hint='To act, write <tool_call>{"name": "bash", "arguments": {"command": "..."}}</tool_call>.',
    models=("*hermes*", "*qwen*", "*qwq*"),
)
MISTRAL = Dialect(
    name="mistral",
    marker=re.compile(
        rf"\[TOOL_CALLS]\s*+(?:(?P<name>{NAME})(?:\[CALL_ID]\w++)?(?:\[ARGS])?\s*+)?(?=[{{\[])"
    ),
    read=_read_mistral,
    hint='To act, write [TOOL_CALLS]bash[ARGS]{"command": "..."}.',
    models=("*mistral*", "*devstral*", "*codestral*", "*magistral*", "*ministral*", "*mixtral*"),
)
DEEPSEEK = Dialect(
    name="deepseek-tokens",
    marker=re.compile(
        rf"<{_BAR}tool{_GAP}call{_GAP}begin{_BAR}>\s*+(?:function<{_BAR}tool{_GAP}sep{_BAR}>(?!\s*\{{))?"
        rf"(?P<name>{NAME})\s*+(?:<{_BAR}tool{_GAP}sep{_BAR}>|```(?:json)?|(?=\{{))"
    ),
    read=read_named,
    hint='To act, call the tool bash with the arguments {"command": "..."}.',
    models=("*deepseek*",),
)
KIMI = Dialect(
    name="kimi-k2",
    marker=re.compile(
        rf"<\|tool_call_begin\|>\s*+(?P<name>{NAME})(?::\d++)?\s*+<\|tool_call_argument_begin\|>"
    ),
    read=read_named,
    hint='To act, call functions.bash with the arguments {"command": "..."}.',
    models=("*kimi*",),
)
HARMONY = Dialect(
    name="harmony",
    marker=re.compile(
        rf"<\|(?:start\|>assistant|channel\|>\w++)\s++to=(?P<name>{NAME})"
        r"(?:[\w ]|<\|(?:channel|constrain)\|>){0,60}+<\|message\|>"
    ),
    read=read_named,
    hint='To act, send {"command": "..."} to functions.bash on the commentary channel.',
    models=("*gpt-oss*",),
)
BARE_JSON = Dialect(
    name="bare-json",
    marker=re.compile(rf'\{{\s*+"(?:{"|".join(sorted(_CALL_KEYS))}|tool_calls)"\s*+:'),
    read=_read_bare,
    hint='To act, end your reply with {"name": "bash", "arguments": {"command": "..."}}.',
)
