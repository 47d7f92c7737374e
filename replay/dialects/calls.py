"""Reads the call after a marker, in whichever notation it is written.

Models mix the notations of their own and of other families, so no marker is tied to one.
"""

import re
from dataclasses import replace

from reheard.replay.actions import ToolUse
from reheard.replay.dialects import json_calls, pythonic, tagged
from reheard.replay.dialects.base import Found, Untyped, skip_space, tool_use
from reheard.replay.dialects.literals import DAMAGED, scan
from reheard.replay.dialects.tagged import Tags

BAR = "[|\uff5c]"  # DeepSeek's tokens use a look-alike of |
PREFIX = (
    rf"(?:\w{{1,20}}+[:|]|{BAR}{{1,2}}+[A-Z]{{4}}{BAR}{{1,2}}+ ?|[a-z]{{1,20}}+_(?=tool|arg|func))?"
)
"""The pattern of what a family puts before a common tag's name: `seed:`, `longcat_`, `|DSML|`."""
SUFFIX = r"(?::[0-9A-Za-z]{4,32}+)?"
"""The same for what Hunyuan puts after it."""

_KEY = r"(?P<key>[^<>\"'\n]{1,128}+)"
_NAMED = rf"""\s*+name\s*+=\s*+["']?{_KEY}["']?"""
_INVOKE_END = rf"</{PREFIX}(?:invoke|function(?:_calls?)?|tool(?:_?calls?)?|calls){SUFFIX}>"


def _tag(name: str) -> str:
    return f"{PREFIX}{name}{SUFFIX}>"


_ARGUMENT_TAGS = (
    Tags(
        argument=rf"""<\s?parameter\s?=\s?["']?{_KEY}["']?>""",
        value_end=r"<\s?/\s?parameter\s?>",
        call_end=_INVOKE_END,
        trim=tagged.without_tag_lines,
    ),
    Tags(
        argument=rf'<{PREFIX}parameter{_NAMED}\s++string="(?P<type>true|false)"\s*+>',
        value_end=f"</{_tag('parameter')}",
        call_end=_INVOKE_END,
    ),
    Tags(
        argument=rf"<atem:parameter{_NAMED}[^<>]{{0,80}}+>",
        value_end="</atem:parameter>",
        call_end=_INVOKE_END,
    ),
    Tags(
        argument=rf'<{PREFIX}parameter{_NAMED}(?:\s++string="(?P<type>true|false)")?[^<>]{{0,80}}+>',
        value_end=f"</{_tag('parameter')}",
        call_end=rf"{_INVOKE_END}|<\|(?:call|end)\|>",
        trim=tagged.without_tag_lines_if_any,
    ),
    Tags(
        argument=rf"<(?:param|arg|argument){_NAMED}[^<>]{{0,80}}+>",
        value_end="</(?:param|arg|argument)>",
        call_end=_INVOKE_END,
        trim=tagged.without_cdata,
    ),
    Tags(
        argument=rf"(?:\\n)?<{_tag('arg_key')}{_KEY}(?:</{_tag('arg_key')}(?:\s|\\n)*+)++"
        rf"(?:<{_tag('arg_type')}(?P<type>\w++)[^<]{{0,80}}+</{_tag('arg_type')}\s*+)?"
        rf"(?:<{_tag('arg_value')})?",
        value_end=f"</{_tag('arg_value')}",
        call_end=rf"(?:\\n)?(?:{_INVOKE_END}|</user>)",
    ),
    Tags(
        argument=rf'<\|open\|>\s?argument key="{_KEY}"(?: type="(?P<type>\w++)")?\s?<\|sep\|>',
        value_end=r"<\|close\|>\s?argument\s?<\|sep\|>",
        call_end=r"<\|close\|>\s?call\s?<\|sep\|>",
    ),
)

_END_OF_CALL = re.compile(
    rf"\s*+(?:{_INVOKE_END}|<\|close\|>call<\|sep\|>|<tool_call\|>|<\|call\|>"
    rf"|<{BAR}?[\w:\u2581]{{0,30}}?(?:end|END)[\w:]{{0,30}}+{BAR}?>)"
)
_JSON_WRAPPER = re.compile(r"(?P<fence>```(?:json)?\s*+)(?=[{\[])|<(?:arguments|args)>\s*+(?=\{)|")
_CLOSING_FENCE = re.compile(r"\s*+```")
_PAIR = re.compile(r"""[ \t]++(\w++)=(?:"([^"]*+)"|([^\s<>"]++))""")


def read_call(text: str, marker: re.Match[str]) -> Found:
    """Reads the arguments of the tool that the marker names, or else whole calls."""
    if name := marker.groupdict().get("name"):
        if marker[0].endswith("/>"):
            return Found([tool_use(name, {})], marker.end())
        return read_arguments(name, text, marker.end())
    if pythonic.CALL.match(text, marker.end()):
        return _closed(text, pythonic.read_calls(text, marker.end()))
    start, is_fenced = _json_start(text, marker.end())
    return _closed(text, json_calls.read_objects(text, start), is_fenced=is_fenced)


def read_arguments(name: str, text: str, position: int) -> Found:
    """Reads the arguments that begin at `position`, as a call of the tool `name`."""
    start, is_fenced = _json_start(text, position)
    if text.startswith("{", start):
        return _closed(text, _read_object(name, text, start), is_fenced=is_fenced)
    if text.startswith("(", start):
        scanned = scan(text, start, python=True)
        arguments = pythonic.keyword_arguments(scanned)
        calls = [] if arguments is None else [tool_use(name, arguments)]
        return _closed(text, Found(calls, scanned.end))
    if closing := _END_OF_CALL.match(text, start):
        return Found([tool_use(name, {})], closing.end())
    for tags in _ARGUMENT_TAGS:
        if tags.opens_at(text, start):
            return tags.read(name, text, start)
    element = tagged.ELEMENT.match(text, start)
    if element and element[1] not in ("tool_call", "param", "parameter", "arg_key"):
        closing_tags = "invoke|function|tool_call|tool_args|arguments|parameters"
        return tagged.read_elements(name, text, start, closing_tags)
    return _read_pairs(name, text, position)


def read_gemma(text: str, marker: re.Match[str]) -> Found:
    """Reads Gemma's object, in which keys, and at times values, have no quotes."""
    return _closed(text, _read_object(marker["name"], text, marker.end(), bare_text=True))


def read_element(text: str, marker: re.Match[str]) -> Found:
    """Reads an element that is named for its tool, and holds JSON or one element an argument."""
    name, start = marker["name"], skip_space(text, marker.end())
    if not text.startswith("{", start):
        return tagged.read_elements(name, text, start, re.escape(name))
    found = _read_object(name, text, start)
    closing = re.compile(rf"\s*+(?:</{re.escape(name)}>|\Z)").match(text, found.end)
    return replace(found, end=closing.end()) if closing else Found([], found.end)


def read_react(text: str, marker: re.Match[str]) -> Found:
    """Reads ReAct's `Action Input`, which is an object or one line of text."""
    if text.startswith(("{", "```"), marker.end()):
        return read_call(text, marker)
    line = re.compile(r".*").match(text, marker.end())
    assert line is not None
    value = line[0].strip()
    if value[:1] == value[-1:] == '"':
        value = value[1:-1]
    call = ToolUse(marker["name"], {"input": value} if value else {})
    return Found([call], line.end(), unfinished=line.end() == len(text))


def _json_start(text: str, position: int) -> tuple[int, bool]:
    wrapper = _JSON_WRAPPER.match(text, skip_space(text, position))
    assert wrapper is not None
    return wrapper.end(), wrapper["fence"] is not None


def _read_object(name: str, text: str, start: int, *, bare_text: bool = False) -> Found:
    scanned = scan(text, start, bare_text=bare_text)
    arguments = scanned.value()
    if not isinstance(arguments, dict) or scanned.unfinished:
        return Found([], scanned.end)
    if arguments.keys() == {"name", "arguments"} and arguments["name"] == name:  # named twice
        return json_calls.read_objects(text, start)
    return Found(
        [tool_use(name, arguments)], scanned.end, flaw=DAMAGED if scanned.damaged else None
    )


def _read_pairs(name: str, text: str, position: int) -> Found:
    arguments: dict[str, object] = {}
    while pair := _PAIR.match(text, position):
        arguments[pair[1]] = Untyped(pair[3]) if pair[3] else pair[2]
        position = pair.end()
    closing = _END_OF_CALL.match(text, position)
    return Found([tool_use(name, arguments)], closing.end()) if closing else Found([], position)


def _closed(text: str, found: Found, *, is_fenced: bool = False) -> Found:
    """Moves the end of what was found past its closing fence and its closing tag."""
    end = found.end
    if is_fenced and (closing := _CLOSING_FENCE.match(text, end)):
        end = closing.end()
    if closing := _END_OF_CALL.match(text, end):
        end = closing.end()
    return replace(found, end=end)
