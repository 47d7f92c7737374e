"""Calls written as XML-like tags, whose values are bare text. Models escape nothing in them, and
often leave closing tags out, so no XML parser could read these."""

import re
from dataclasses import dataclass
from typing import Any

from reheard.replay.actions import Code, ToolUse
from reheard.replay.dialects import fence_scanner
from reheard.replay.dialects.base import Dialect, Found, Untyped, trimmed
from reheard.replay.dialects.json_calls import NAME, read_named, read_objects
from reheard.replay.dialects.values import literal, skip_space


@dataclass(frozen=True, slots=True)
class Tags:
    """A call whose marker names the tool, with one tag for each argument."""

    argument: re.Pattern[str]
    """Opens a value. It captures `key`, and `string` where the tag says whether it is one."""
    value_end: re.Pattern[str]
    call_end: re.Pattern[str]

    def read(self, text: str, marker: re.Match[str]) -> Found:
        arguments: dict[str, Any] = {}
        position = marker.end()
        while opening := self.argument.match(text, skip_space(text, position)):
            closing = self.value_end.search(text, opening.end())
            value = text[opening.end() : closing.start() if closing else None]
            arguments[opening["key"].strip()] = _value(value, opening.groupdict().get("string"))
            position = closing.end() if closing else len(text)
        position = skip_space(text, position)
        closing = self.call_end.match(text, position)
        if not (closing or arguments):
            return Found([], marker.end())
        call = ToolUse(marker["name"].removeprefix("functions."), arguments)
        return Found([call], closing.end() if closing else position, unfinished=closing is None)


def _value(text: str, is_string: str | None) -> Any:
    if is_string == "true":
        return text
    if is_string == "false":
        try:
            return literal(text)
        except ValueError:
            return text
    return Untyped(text.removeprefix("\n").removesuffix("\n"))  # the tags' own lines


def _tags(argument: str, value_close: str, call_close: str) -> Tags:
    """A value ends at a closing tag that more of the call follows, so that it may mention one. If
    that tag is missing, it ends at a line that begins the next argument or closes the call."""
    following = re.sub(r"\(\?P<\w+>", "(?:", argument) + f"|{call_close}"
    value_end = rf"{value_close}(?=\s*+(?:{following}|\Z))|\n(?={following})"
    return Tags(re.compile(argument), re.compile(value_end), re.compile(call_close))


_DSML = "[|\uff5c]{1,2}DSML[|\uff5c]{1,2}"
_HASH = r":[0-9A-Za-z]{4,32}+"
_KEY = r"(?P<key>[^<>\"'\n]{1,128}+)"

_QWEN = _tags(rf"<parameter={_KEY}>", "</parameter>", "</function>|</tool_call>")
_INVOKE = _tags(
    rf"""<(?:\w++:)?parameter name=["']?{_KEY}["']?(?: string="(?P<string>true|false)")?>""",
    r"</(?:\w++:)?parameter>",
    r"</(?:\w++:)?(?:invoke|function_calls|tool_call)>",
)
_DSML_INVOKE = _tags(
    rf'<{_DSML}parameter name="{_KEY}"(?: string="(?P<string>true|false)")?>',
    rf"</{_DSML}parameter>",
    rf"</{_DSML}\w++>",
)
_KEYS_AND_VALUES = _tags(
    rf"<arg_key(?:{_HASH})?>{_KEY}</arg_key(?:{_HASH})?>\s*+<arg_value(?:{_HASH})?>",
    rf"</arg_value(?:{_HASH})?>",
    rf"</tool_call(?:{_HASH})?>",
)

_CDATA = re.compile(rf"(?:<(?:tool_call{_HASH}|parameter[^<>]*+)>\s*+)?<?!\[CDATA\[")
_CDATA_END = re.compile(r"]](?:>|(?=</))|\n]](?=\s*+(?:<|\Z))")
_HASHED_END = re.compile(rf"</?tool_calls?{_HASH}>|</parameter>|</invoke>")
_LANGUAGES = re.compile(r"(?i)(?:ba|z)?sh|shell|i?python3?|py|javascript|js|node")


def _read_function(text: str, marker: re.Match[str]) -> Found:
    is_json = text.startswith("{", skip_space(text, marker.end()))  # as Llama writes it
    return read_named(text, marker) if is_json else _QWEN.read(text, marker)


def _read_hash_tagged(text: str, marker: re.Match[str]) -> Found:
    name, start = marker["name"] or "", skip_space(text, marker.end())
    if name and (text.startswith("<arg_key", start) or not _LANGUAGES.fullmatch(name)):
        return (
            read_named(text, marker)
            if text[start : start + 1] == "{"
            else _read_pairs(text, marker)
        )
    if name and _INVOKE.argument.match(text, start):
        return _INVOKE.read(text, marker)
    if text.startswith('{"', start):
        return read_named(text, marker) if name else read_objects(text, start)
    if cdata := _CDATA.match(text, start):
        start, closing = cdata.end(), _CDATA_END.search(text, cdata.end())
    else:
        closing = _HASHED_END.search(text, start)
    end = closing.start() if closing else len(text)
    body, closed = text[start:end], closing is not None
    if fence_scanner.MARKER.match(body) and (
        blocks := fence_scanner.read_blocks(body, 0, repair=True)[0]
    ):
        actions = [Code(block.language or name, block.code) for block in blocks if block.code]
        return Found(actions, end, not closed and blocks[-1].flaw == fence_scanner.NEVER_CLOSED)
    strays = [] if cdata else list(re.finditer(r"(?m)^```.*", body))
    if len(strays) % 2:  # the model closes its tag with a fence
        body, closed = body[: strays[-1].start()], True
    code = trimmed(body)
    return Found([Code(name, code)] if name and code else [], end, unfinished=not closed)


def _read_pairs(text: str, marker: re.Match[str]) -> Found:
    has_parameters = _INVOKE.argument.match(text, skip_space(text, marker.end()))
    return (_INVOKE if has_parameters else _KEYS_AND_VALUES).read(text, marker)


HASH_TAGGED = Dialect(
    name="hash-tagged",
    marker=re.compile(
        rf"<tool_call{_HASH}>(?P<name>{NAME})?(?:<tool_sep{_HASH}>|(?=[ \t]*+[\n<{{]))"
    ),
    read=_read_hash_tagged,
    hint="To act, write a fenced code block tagged sh or python. Do not use tool-call tags.",
    models=("*hy3*",),
)
QWEN_CODER = Dialect(
    name="qwen3-coder",
    marker=re.compile(rf"<function=(?P<name>{NAME})>"),
    read=_read_function,
    hint="To act, write <function=bash><parameter=command>...</parameter></function>.",
    models=("*qwen3*coder*", "*qwen3.[5-9]*"),
)
INVOKE = Dialect(
    name="invoke",
    marker=re.compile(rf"""<(?:\w{{1,20}}+:)?invoke name=["']?(?P<name>{NAME})["']?>"""),
    read=_INVOKE.read,
    hint='To act, write <invoke name="bash"><parameter name="command">...</parameter></invoke>.',
    models=("*minimax*",),
)
DSML = Dialect(
    name="dsml",
    marker=re.compile(rf'<{_DSML}invoke name="(?P<name>{NAME})">'),
    read=_DSML_INVOKE.read,
    hint="To act, invoke the tool bash with the parameter command.",
    models=("*deepseek-v3.[2-9]*", "*deepseek-v[4-9]*"),
)
GLM = Dialect(
    name="glm",
    marker=re.compile(rf"<tool_call>\s*+(?P<name>{NAME})(?=\s*+<(?:arg_key|/tool_call)>)"),
    read=_KEYS_AND_VALUES.read,
    hint="To act, write <tool_call>bash<arg_key>command</arg_key><arg_value>...</arg_value>"
    "</tool_call>.",
    models=("*glm*",),
)
