"""Our own parser: one pass over a reply, in which whatever begins first owns its text.

So a tag inside a fence is code, a fence inside a tag is an argument, and neither counts inside the
model's reasoning.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from reheard.common.jsonutil import as_object, loads_or_none
from reheard.replay.actions import Action, Code, ToolUse, language_family
from reheard.replay.dialects import Dialect, Found, dialects, dialects_of
from reheard.replay.dialects.argument_types import typed_arguments
from reheard.replay.dialects.base import is_example, line_before
from reheard.replay.dialects.edit_blocks import SEARCH_REPLACE, with_paths
from reheard.replay.dialects.fence import COMMONMARK, FENCE
from reheard.replay.dialects.fence_scanner import Block, read_blocks
from reheard.replay.dialects.reasoning import REASONING, is_stray_close, without_close
from reheard.traces.schema.messages import Tool

_MID_SENTENCE = re.compile(r"[^\W_][,:]? (?:<[^<>]*>\s*)*$")
_SENTENCE_GOES_ON = re.compile(r"(?:[ \t]*+<[^<>\n]{1,60}>){0,4}[ \t,.]++\w")
_SPECIAL_TOKEN = re.compile("<[|\uff5c]")


@dataclass(slots=True)
class Reading:
    """A reply's actions, and how they were written."""

    actions: list[Action] = field(default_factory=list)
    dialect: str | None = None
    """That of the first action."""
    flaw: str | None = None
    """The first thing that had to be repaired."""
    spans: list[tuple[int, int]] = field(default_factory=list)
    """Where each action stands in the text. Actions that share a marker share a span."""
    sources: list[Dialect] = field(default_factory=list)
    """The dialect of each action."""


class _Match(NamedTuple):
    dialect: Dialect
    marker: re.Match[str]
    found: Found


def parse(
    text: str, model: str | None = None, *, cut_off: bool = False, tools: Sequence[Tool] = ()
) -> list[Action]:
    """Returns the actions in a reply.

    With `cut_off`, for a reply that a token limit or a broken stream ended, an unfinished action is
    left out. `tools` give arguments their types in dialects that write them as bare text.
    """
    return read(text, model, cut_off=cut_off, tools=tools).actions


def parse_commonmark(text: str, *, cut_off: bool = False) -> list[Action]:
    """Returns fences as CommonMark reads them, with no repair and no other dialect."""
    matches = _scan(text, [COMMONMARK])
    return [action for match in matches for action in _finished(match.found, cut_off=cut_off)]


def read(
    text: str, model: str | None = None, *, cut_off: bool = False, tools: Sequence[Tool] = ()
) -> Reading:
    """Reads a reply as `parse` does, and also says how and where its actions were written."""
    names = tuple(tool.name for tool in tools if tool.name)
    matches: list[_Match] = []
    for match in _scan(text, _tried(model, names)):
        if _is_reasoning(match.dialect) and is_stray_close(match.marker):
            matches.clear()
        elif _finished(match.found, cut_off=cut_off):
            matches.append(match)
    reading = Reading()
    for dialect, marker, found in _meant(matches, dialects_of(model), names):
        for action in _finished(found, cut_off=cut_off):
            reading.actions.append(_with_types(action, tools))
            reading.spans.append((marker.start(), found.end))
            reading.sources.append(dialect)
        reading.dialect, reading.flaw = reading.dialect or dialect.name, reading.flaw or found.flaw
    if any(match.dialect is SEARCH_REPLACE for match in matches):
        reading.actions = with_paths(reading.actions)
        reading.dialect = SEARCH_REPLACE.name  # even if a shell block came first
    elif reading.dialect == FENCE.name and all(isinstance(a, ToolUse) for a in reading.actions):
        reading.dialect = "bare-json"  # the fence only wraps it
    return reading


def fenced_blocks(text: str, model: str | None = None) -> list[Block]:
    """Returns a reply's fenced blocks, but for those in its reasoning, in a call or in an edit."""
    starts: list[int] = []
    for dialect, marker, _ in _scan(text, _tried(model, ())):
        if dialect is SEARCH_REPLACE:  # its files may hold any fence, and aider knows where it ends
            return []
        if dialect is FENCE:
            starts.append(marker.start())
        elif _is_reasoning(dialect) and is_stray_close(marker):
            starts.clear()
    return [block for start in starts for block in read_blocks(text, start, repair=True)[0]]


def split_reasoning(text: str) -> tuple[str, str]:
    """Returns what a reply says, and the reasoning that is written into it."""
    said: list[str] = []
    reasoning: list[str] = []
    position = 0
    for dialect, marker, found in _scan(text, [*REASONING, FENCE]):
        if not _is_reasoning(dialect):
            continue
        said.append(text[position : marker.start()])
        if is_stray_close(marker):
            reasoning += said
            said.clear()
        else:
            reasoning.append(without_close(text[marker.end() : found.end]))
        position = found.end
    return "".join([*said, text[position:]]), "\n".join(reasoning)


@lru_cache(maxsize=256)
def _tried(model: str | None, tool_names: tuple[str, ...]) -> list[Dialect]:
    from reheard.replay.dialects.families import named_for

    own = dialects_of(model)
    general = [dialect for dialect in dialects() if dialect.unmistakable or dialect in own]
    # Tools come before the tags that name a language, since one may be called `bash`.
    return [*REASONING, *(named_for(tool_names) if tool_names else ()), *general]


def _meant(matches: list[_Match], own: Sequence[Dialect], offered: Sequence[str]) -> list[_Match]:
    """Chooses between fences and calls, where a reply has both.

    Beside a call that the model was taught or told to write, a fence only illustrates. Beside any
    other call, it is the fence that the tool asked for.
    """
    fences = [match for match in matches if match.dialect is FENCE]
    calls = [match for match in matches if match.dialect is not FENCE]
    if not (fences and calls):
        return matches
    if any(match.dialect is SEARCH_REPLACE for match in calls):  # aider runs shell blocks too
        return [m for m in matches if m.dialect is not FENCE or _is_shell(m.found.actions[0])]
    for dialect, _, found in calls:
        is_offered = any(isinstance(a, ToolUse) and a.name in offered for a in found.actions)
        if is_offered or dialect in own or dialect.name in ("cline", "react"):
            return calls
    return fences


def _is_shell(action: Action) -> bool:
    return isinstance(action, Code) and language_family(action.language or "") == "bash"


def _is_reasoning(dialect: Dialect) -> bool:
    return dialect.read is REASONING[0].read


def _scan(text: str, tried: Sequence[Dialect]) -> Iterator[_Match]:
    upcoming = [
        (marker.start(), rank, marker)
        for rank, dialect in enumerate(tried)
        if dialect.clue in text and (marker := dialect.marker.search(text))
    ]
    heapify(upcoming)
    position = 0
    while upcoming:
        start, rank, marker = heappop(upcoming)
        dialect = tried[rank]
        if start >= position:
            is_block = dialect is FENCE or dialect is COMMONMARK or dialect is SEARCH_REPLACE
            if is_block or not _is_quoted(text, position, marker, dialect):
                found = dialect.read(text, marker)
                if is_block or not (found.actions and _is_talked_about(text, marker, found.end)):
                    yield _Match(dialect, marker, found)
                position = found.end
        following = dialect.marker.search(text, max(position, start + 1))
        if following and start < len(text):  # an empty marker would match at the end for ever
            heappush(upcoming, (following.start(), rank, following))


def _is_quoted(text: str, since: int, marker: re.Match[str], dialect: Dialect) -> bool:
    """Tells whether the marker stands in inline code, or is a reasoning tag named in passing."""
    start = marker.start()
    before = line_before(text, start)
    if before[max(len(before) - (start - since), 0) :].count("`") % 2:
        return True
    in_passing = before.endswith(" ") and text.startswith(" ", marker.end())
    return _is_reasoning(dialect) and in_passing and _MID_SENTENCE.search(before) is not None


def _is_talked_about(text: str, marker: re.Match[str], end: int) -> bool:
    """Tells whether a call is part of a sentence, or is introduced as an example."""
    start = marker.start()
    in_a_sentence = _SENTENCE_GOES_ON.match(text, end) and _MID_SENTENCE.search(
        line_before(text, start)
    )
    return bool(in_a_sentence and not _SPECIAL_TOKEN.match(marker[0])) or is_example(text, start)


def _finished(found: Found, *, cut_off: bool) -> Sequence[Action]:
    return found.actions[:-1] if cut_off and found.unfinished else found.actions


def _with_types(action: Action, tools: Sequence[Tool]) -> Action:
    if not isinstance(action, ToolUse):
        return action
    schemas = (loads_or_none(tool.parameters) for tool in tools if tool.name == action.name)
    return ToolUse(action.name, typed_arguments(action.arguments, as_object(next(schemas, None))))
