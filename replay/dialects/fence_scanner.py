"""Markdown's fenced code blocks: as CommonMark has them, and with what models get wrong fixed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache
from itertools import islice

from reheard.replay.dialects.base import line_before, trimmed

MARKER = re.compile("```|~~~")

NEVER_CLOSED = "fence never closed"
GLUED_TO_OPENER = "close glued to the next opener"
GLUED_TO_CODE = "close glued to code"
GLUED_TO_PROSE = "opener glued to prose"

_TAG = r"[A-Za-z][\w+#.-]*+"
_OPENER = re.compile(r"(`{3,}+)([^`\n]*+)(?:\n|$)|(~{3,}+)([^\n]*+)\n?")
_TAGGED_OPENER = re.compile(rf"(`{{3,}}+|~{{3,}}+)({_TAG})[ \t\r]*+\n")
_LIST_MARKER = r"(?:[-*+]|\d{1,9}[.)])[ \t]++"
_CONTAINERS = re.compile(rf"(?:[ \t>]|{_LIST_MARKER})*+")
_LIST_ITEM = re.compile(rf"[ \t]*+{_LIST_MARKER}")
_NOTHING_MORE = re.compile(r"(?:[ \t]*+<[^<>\s]++>)*+[ \t]*+")  # but tags, such as <end_code>
_STARTS_WITH_TAG = re.compile(rf"{_TAG}(?:[ \t].*)?")
_LITERAL = re.compile(r"""(?<!<)<<-?[ \t]*+\\?(['"]?)([A-Za-z_]\w*+)\1|\"\"\"|'''""")
_MOST_FENCES_IN_CODE = 64  # how far to look ahead, so that time stays linear


@dataclass(frozen=True, slots=True)
class Block:
    language: str
    code: str
    start: int
    end: int
    flaw: str | None = None
    code_end: int = 0
    """Where the closing fence begins, or else where it belongs."""


class _Kind(Enum):
    CLOSE = auto()
    OPENER = auto()
    CLOSE_AND_OPENER = auto()
    CODE_AND_CLOSE = auto()
    CLOSE_AND_TAG = auto()
    CLOSE_AND_WORDS = auto()
    CODE = auto()


_FLAWS = {
    _Kind.CLOSE_AND_OPENER: GLUED_TO_OPENER,
    _Kind.CODE_AND_CLOSE: GLUED_TO_CODE,
    _Kind.CLOSE_AND_WORDS: "close glued to prose",
}


@dataclass(frozen=True, slots=True)
class _FenceLine:
    """A line that holds a run of the block's fence character."""

    kind: _Kind
    start: int
    fence: int
    end: int


def read_blocks(text: str, at: int, *, repair: bool) -> tuple[list[Block], int]:
    """Returns the block that opens at `at`, any that are glued to it, and where to go on."""
    before = line_before(text, at)
    if _CONTAINERS.fullmatch(before) is None:
        return _after_prose(text, at, before) if repair else ([], at + 3)
    opener = _OPENER.match(text, at)
    if opener is None:
        return [], _end_of_run(text, at)
    if ">" in before:
        return _in_quote(text, at - len(before), before, repair=repair)
    indent = len(before.expandtabs(4))
    margin = indent if before.strip() else _list_margin(text, at - len(before), indent)
    if indent - margin > 3:
        return [], opener.end()  # an indented code block, in which a fence is only text
    return _chain(text, opener, indent, margin, repair=repair)


def _end_of_run(text: str, at: int) -> int:
    run = _runs(text[at], 3).match(text, at)
    return run.end() if run else at + 3


def _after_prose(text: str, at: int, before: str) -> tuple[list[Block], int]:
    opener = _TAGGED_OPENER.match(text, at)
    if opener is None or before.count("`") % 2:
        return [], _end_of_run(text, at)
    blocks, end = _chain(text, opener, 0, 0, repair=True)
    if blocks[0].flaw == NEVER_CLOSED and before.rstrip()[-1:] not in ".:!>":
        return [], end  # a sentence about fences
    # A tag that ends the model's reasoning is no prose.
    flaw = blocks[0].flaw or (None if before.endswith(">") else GLUED_TO_PROSE)
    return [replace(blocks[0], flaw=flaw), *blocks[1:]], end


def _in_quote(text: str, start: int, before: str, *, repair: bool) -> tuple[list[Block], int]:
    after_quote = re.compile(r"\n(?![ \t]*+>)|\Z").search(text, start)
    end = after_quote.end() if after_quote else len(text)
    inner = re.sub(r"(?m)^[ \t]*+> ?", "", text[start + before.index(">") : end])
    blocks: list[Block] = []
    position = 0
    while marker := MARKER.search(inner, position):
        found, position = read_blocks(inner, marker.start(), repair=repair)
        blocks += (replace(block, start=start, end=end) for block in found)
    return blocks, end


def _list_margin(text: str, line_start: int, indent: int) -> int:
    """Returns the indentation of the list item that a line belongs to, or 0."""
    if not indent:
        return 0
    for line in reversed(text[max(line_start - 2000, 0) : line_start].split("\n")):
        item = _LIST_ITEM.match(line)
        if item and (margin := len(item[0].expandtabs(4))) <= indent:
            return margin
        if line[:1].strip() and not item:
            break
    return 0


def _chain(
    text: str, opener: re.Match[str], indent: int, margin: int, *, repair: bool
) -> tuple[list[Block], int]:
    blocks: list[Block] = []
    while True:
        fence, info = (group for group in opener.groups() if group is not None)
        close = _find_close(text, opener.end(), fence, margin, repair=repair)
        flaw: str | None
        if close is None:
            code, end, flaw = text[opener.end() :], len(text), NEVER_CLOSED
            code = _without_wrapper(code, text[: opener.start()]) if repair else code
        else:
            code, end = text[opener.end() : close.fence], close.end
            flaw = _FLAWS.get(close.kind)
        code_end = opener.end() + len(code)
        if indent:
            code = re.sub(rf"(?m)^(?: {{1,{indent}}}|\t{{,{indent // 4}}})", "", code)
        language = next(iter(info.split()), "")
        blocks.append(Block(language, trimmed(code), opener.start(), end, flaw, code_end))
        if close is None or close.kind is not _Kind.CLOSE_AND_OPENER:
            return blocks, end
        glued = _OPENER.match(text, text.index(fence[0], close.fence + len(fence)))
        assert glued is not None
        opener = glued


def _find_close(
    text: str, start: int, fence: str, margin: int, *, repair: bool
) -> _FenceLine | None:
    glued: _FenceLine | None = None
    checked, since_glued = start, 0
    for line in _fence_lines(text, start, fence, margin):
        if glued and (since_glued := since_glued + 1) > _MOST_FENCES_IN_CODE:
            break
        if not repair:
            if line.kind is _Kind.CLOSE:
                return line
            continue
        if line.kind is _Kind.CODE or line.fence < checked:
            continue
        if (checked := _skip_literals(text, checked, line, fence)) > line.fence:
            continue
        if line.kind is _Kind.CLOSE:
            return line  # so any fence glued to an earlier line was part of the code
        if glued and line.kind in (_Kind.OPENER, _Kind.CLOSE_AND_OPENER):
            return glued
        if line.kind is _Kind.CLOSE_AND_OPENER:
            return line
        if line.kind is not _Kind.OPENER:
            glued = glued or line
    return glued


@lru_cache(maxsize=64)
def _runs(character: str, least: int) -> re.Pattern[str]:
    return re.compile(f"{character * 3}{character}{{{least - 3},}}")


def _fence_lines(text: str, position: int, fence: str, margin: int) -> Iterator[_FenceLine]:
    runs = _runs(fence[0], 3)
    while run := runs.search(text, position):
        start = text.rfind("\n", max(position - 1, 0), run.start()) + 1
        position = end if (end := text.find("\n", run.end())) >= 0 else len(text)
        if len(run[0]) >= len(fence):
            before, after = text[start : run.start()], text[run.end() : position].rstrip()
            kind = _classify(before, run[0].removeprefix(fence), after, fence[0], margin)
            yield _FenceLine(kind, start, run.start(), position)


def _classify(before: str, surplus: str, after: str, character: str, margin: int) -> _Kind:
    alone = not before.strip()
    if alone and len(before.expandtabs(4)) > margin + 3:
        return _Kind.CODE
    if not after:
        return _Kind.CLOSE if alone else _Kind.CODE_AND_CLOSE
    if _NOTHING_MORE.fullmatch(after):
        return _Kind.CLOSE_AND_TAG if alone else _Kind.CODE_AND_CLOSE
    if not surplus and after.startswith(f" {character * 3}"):
        tag = after[1:].lstrip(character)
        surplus, after = after[1 : len(after) - len(tag)], tag
    if alone and after.startswith(" ") and character not in after:
        return _Kind.CLOSE_AND_WORDS
    if character in after or not _STARTS_WITH_TAG.fullmatch(after):
        return _Kind.CODE
    if not alone and " " in after:
        return _Kind.CODE
    return _Kind.CLOSE_AND_OPENER if len(surplus) >= 3 else _Kind.OPENER


def _skip_literals(text: str, position: int, line: _FenceLine, fence: str) -> int:
    """Follows here-documents and long strings from `position`. The result is past `line` if one of
    them holds it, as when the code writes a Markdown file."""
    if line.kind is _Kind.CLOSE and text.find(fence, line.end) < 0:
        return line.fence
    while literal := _LITERAL.search(text, position, line.fence):
        ending = re.compile(rf"\n[ \t]*{literal[2]}(?![^\r\n`~])" if literal[2] else literal[0])
        end = ending.search(text, literal.end(), line.fence)
        if end is None:
            return _end_beyond(text, ending, line, fence) or line.fence
        position = end.end()
    return line.fence


def _end_beyond(text: str, ending: re.Pattern[str], first: _FenceLine, fence: str) -> int | None:
    """Finds where a literal that is open at `first` ends, if the fences up to there pair off."""
    lines = _fence_lines(text, first.start, fence, margin=0)
    position, opened_by = first.fence, None
    for line in islice(lines, _MOST_FENCES_IN_CODE):
        if end := ending.search(text, position, line.fence):
            return None if opened_by is _Kind.CLOSE else end.end()
        position = line.fence
        if line.kind is _Kind.OPENER and opened_by is _Kind.CLOSE:
            return None  # that was the block's own close, and this is the next block
        if line.kind in (_Kind.OPENER, _Kind.CLOSE):
            opened_by = None if opened_by and line.kind is _Kind.CLOSE else line.kind
    return None


def _without_wrapper(code: str, prose: str) -> str:
    """Drops a last tag from an unclosed block, if it closes the reply or stands for the fence."""
    body, _, last = code.rstrip().rpartition("\n")
    tag = re.fullmatch(r"</([\w:-]+)>", last.strip())
    if tag and (tag[1] == "code" or f"<{tag[1]}>" in prose) and f"<{tag[1]}" not in body:
        return body
    return code
