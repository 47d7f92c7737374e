"""Reads arguments that are written in XML-like tags, and whose values are bare text.

Models escape nothing in them, and often leave a tag out, so no XML parser could read these.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from reheard.replay.dialects.base import (
    DeclaredText,
    Found,
    Untyped,
    line_before,
    skip_space,
    tool_use,
)
from reheard.replay.dialects.literals import literal

MISSING_TAG = "missing tag"

_MOST_ELEMENTS = 64


def exact(value: str) -> str:
    return value


def without_tag_lines(value: str) -> str:
    """Drops the line breaks that put the tags on lines of their own."""
    if value.startswith("\r\n"):
        return value[2:].removesuffix("\r\n")
    return value.removeprefix("\n").removesuffix("\n")


def without_tag_lines_if_any(value: str) -> str:
    return without_tag_lines(value) if value.startswith(("\n", "\r\n")) else value


def without_cdata(value: str) -> str:
    cdata = re.fullmatch(r"(?s)<!\[CDATA\[(.*)]]>", value.strip())
    return cdata[1] if cdata else value.strip()


@dataclass(frozen=True, kw_only=True)
class Tags:
    """The patterns of a call that has one tag for each argument."""

    argument: str
    """Opens a value. It captures `key`, and `type` where the tag says if the value is a string."""
    value_end: str
    """Empty where a value has no closing tag, and runs up to whatever comes next."""
    call_end: str
    trim: Callable[[str], str] = exact
    """Takes from a value what the format itself puts around it."""

    def opens_at(self, text: str, position: int) -> bool:
        return self._argument.match(text, position) is not None

    def read(self, name: str, text: str, position: int) -> Found:
        """Reads the arguments of the tool `name`, and the end of its call."""
        arguments: dict[str, Any] = {}
        flaw = None
        while opening := self._argument.match(text, skip_space(text, position)):
            end, position = self._value_span(text, opening.end())
            value = self.trim(text[opening.end() : end])
            if end == position and self.value_end:
                flaw = MISSING_TAG
                if not value.strip():  # a key that was never given a value
                    continue
                if len(value) == end - opening.end():  # the line break only sets off the next tag
                    value = value.removesuffix("\n")
            arguments[opening["key"].strip()] = _value(value, opening.groupdict().get("type"))
        closing = self._call_end.match(text, skip_space(text, position))
        if not (closing or arguments):
            return Found([], position)
        end = closing.end() if closing else position
        return Found([tool_use(name, arguments)], end, unfinished=closing is None, flaw=flaw)

    def _value_span(self, text: str, start: int) -> tuple[int, int]:
        """Finds where a value ends, and where the call goes on.

        A value ends at a closing tag that more of the call follows, so it may mention one. If the
        next argument or the end of the reply comes first, the model has left a tag out.
        """
        limit = len(text)
        for stop in self._stops.finditer(text, start):
            if stop["closed"] is not None:
                return stop.span()
            before = line_before(text, stop.start())
            if not (self.value_end and before.strip() and before[-1] in " `'\"("):  # else a mention
                limit = stop.start()
                break
        if self.value_end and (closing := re.compile(self.value_end).search(text, start, limit)):
            return closing.span()
        closing = self._call_end.search(text, start, limit)
        end = closing.start() if closing else limit
        return end, end

    # Compiled on first use, since a run meets few of the dialects.
    @cached_property
    def _argument(self) -> re.Pattern[str]:
        return re.compile(self.argument)

    @cached_property
    def _call_end(self) -> re.Pattern[str]:
        return re.compile(self.call_end)

    @cached_property
    def _stops(self) -> re.Pattern[str]:
        argument = re.sub(r"\(\?P<\w+>", "(?:", self.argument)
        closed = f"(?={self.call_end})"
        if self.value_end:
            closed = rf"(?:{self.value_end})(?=\s*+(?:{argument}|{self.call_end}|\Z))"
        return re.compile(f"(?P<closed>{closed})|{argument}")


def _value(text: str, declared: str | None) -> Any:
    if declared is None:
        return Untyped(text)
    if declared in ("true", "string", "str"):
        return DeclaredText(text)
    try:
        return literal(text)
    except ValueError:
        return text


ELEMENT = re.compile(r"<([^\W\d][\w-]{0,63}+)>")


def read_elements(name: str, text: str, position: int, closing_tags: str) -> Found:
    """Reads arguments that are each an element named for its key, as Cline's are.

    `closing_tags` is a pattern for the names of the tags that may end the call. Values are trimmed,
    as Cline trims them.
    """
    closing = re.compile(rf"(?<=[>\n])[ \t]*+</(?:{closing_tags})>").search(text, position)
    limit = closing.start() if closing else len(text)
    arguments: dict[str, Any] = {}
    flaw = None
    for _ in range(_MOST_ELEMENTS):
        opening = ELEMENT.match(text, skip_space(text, position), limit)
        if opening is None:
            break
        end, position = _element_span(text, opening, limit)
        arguments[opening[1]] = Untyped(without_cdata(text[opening.end() : end]))
        if end == position:
            flaw = MISSING_TAG
    calls = [tool_use(name, arguments)] if arguments else []
    return Found(calls, closing.end() if closing else limit, unfinished=closing is None, flaw=flaw)


def _element_span(text: str, opening: re.Match[str], limit: int) -> tuple[int, int]:
    """Finds the element's closing tag, past any that its value holds or mentions."""
    depth, last = 1, None
    for tag in re.compile(f"<(/?){opening[1]}>").finditer(text, opening.end(), limit):
        depth += -1 if tag[1] else 1
        if tag[1]:
            last, following = tag, skip_space(text, tag.end())
            if depth <= 0 and (following >= limit or ELEMENT.match(text, following)):
                break
    if last:
        return last.span()
    following_element = re.compile(rf"\n[ \t]*+{ELEMENT.pattern}").search(
        text, opening.end(), limit
    )
    end = following_element.start() if following_element else limit
    return end, end


MINIMAX_PREFIX = r"\]<\]minimax\[>\["
_MINIMAX_TAG = re.compile(rf"{MINIMAX_PREFIX}<(/?)([^<>\n]{{1,128}}+)>")
_DEEPEST_ELEMENT = 32


def read_minimax(text: str, marker: re.Match[str]) -> Found:
    """Reads MiniMax M3's nested elements, in which every tag has a special token before it."""
    stack: list[list[tuple[str, Any]]] = [[]]
    position = marker.end()
    for tag in _MINIMAX_TAG.finditer(text, position):
        content, position = text[position : tag.start()], tag.end()
        if len(stack) > _DEEPEST_ELEMENT or tag[2].startswith("invoke "):
            return Found([], tag.start())
        if not tag[1]:
            stack.append([])
        elif len(stack) == 1:
            return Found([tool_use(marker["name"], _object(stack[0]))], position)
        else:
            children = stack.pop()
            stack[-1].append((tag[2], _nested(children) if children else Untyped(content)))
    if len(stack) > 1 or not stack[0]:
        return Found([], len(text))
    return Found([tool_use(marker["name"], _object(stack[0]))], position, unfinished=True)


def _nested(children: list[tuple[str, Any]]) -> Any:
    if all(key == "item" for key, _ in children):
        return [value for _, value in children]
    return _object(children)


def _object(children: list[tuple[str, Any]]) -> dict[str, Any]:
    """Makes an object in which a repeated key holds a list."""
    grouped: dict[str, list[Any]] = {}
    for key, value in children:
        grouped.setdefault(key, []).append(value)
    return {key: values[0] if len(values) == 1 else values for key, values in grouped.items()}
