"""Our own parser: one pass over a reply, in which whatever begins first owns its text.

So a tag inside a fence is code, a fence inside a tag is an argument, and neither counts inside the
model's reasoning.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush

from reheard.common.jsonutil import as_object, loads_or_none
from reheard.replay.actions import Action, ToolUse
from reheard.replay.dialects import Dialect, Found, dialects, dialects_of
from reheard.replay.dialects.base import ANNOUNCES, lead_in, line_before
from reheard.replay.dialects.edit_blocks import SEARCH_REPLACE
from reheard.replay.dialects.fence import COMMONMARK, FENCE
from reheard.replay.dialects.values import typed
from reheard.traces.schema.messages import Tool

_THINKING = r"(?:seed:)?(?:think|thinking|thought|reasoning|scratchpad)(?::\w{4,32})?>"
_REASONING = Dialect(
    name="reasoning",
    marker=re.compile(
        rf"<(?:(?P<stray>/)?{_THINKING}|\|channel\|>analysis<\|message\|>)|\[THINK]|◁think▷"
    ),
    read=lambda text, marker: _skip_reasoning(text, marker),
    hint="",
)
_END_OF_REASONING = re.compile(rf"</{_THINKING}|<\|(?:end|start)\|>|\[/THINK]|◁/think▷")
_GIVES_AN_EXAMPLE = re.compile(
    r"(?i)(?:\bfor (?:example|instance|reference)|\be\.g\.|\blooks? like|\bsuch as|\ban example"
    r"|\bwould (?:be|write|emit|look)|\b(?:format|syntax) is)[^.]{0,60}$"
)
_MID_SENTENCE = re.compile(r"[^\W_][,:]? (?:<[^<>]*>\s*)*$")
_SENTENCE_GOES_ON = re.compile(r"(?:[ \t]*+<[^<>\n]{1,60}>){0,4}[ \t,.]++\w")


@dataclass(slots=True)
class Reading:
    """A reply's actions, and how they were written."""

    actions: list[Action] = field(default_factory=list)
    dialect: str | None = None
    flaw: str | None = None
    """The first thing that had to be repaired."""


def parse(
    text: str, model: str | None = None, *, cut_off: bool = False, tools: Sequence[Tool] = ()
) -> list[Action]:
    """The actions in a reply.

    With `cut_off`, for a reply that a token limit or a broken stream ended, an unfinished action is
    left out. `tools` give arguments their types in dialects that write them as bare text.
    """
    return read(text, model, cut_off=cut_off, tools=tools).actions


def parse_commonmark(text: str, *, cut_off: bool = False) -> list[Action]:
    """Fences as CommonMark reads them, with no repair and no other dialect."""
    founds = _scan(_with_newlines(text), [COMMONMARK])
    return [action for _, _, found in founds for action in _finished(found, cut_off=cut_off)]


def read(
    text: str, model: str | None = None, *, cut_off: bool = False, tools: Sequence[Tool] = ()
) -> Reading:
    own = dialects_of(model)
    tried = [dialect for dialect in dialects() if dialect.unmistakable or dialect in own]
    readings: dict[str, Reading] = {}
    for dialect, marker, found in _scan(_with_newlines(text), [_REASONING, *tried]):
        if dialect is _REASONING and marker["stray"]:
            readings.clear()  # the chat template had opened the reasoning for the model
        elif actions := _finished(found, cut_off=cut_off):
            reading = readings.setdefault(dialect.name, Reading(dialect=dialect.name))
            reading.actions += (_with_types(action, tools) for action in actions)
            reading.flaw = reading.flaw or found.flaw
    order = (SEARCH_REPLACE.name, *(dialect.name for dialect in own), FENCE.name, *readings)
    reading = next((readings[name] for name in order if name in readings), Reading())
    if reading.dialect == FENCE.name and all(isinstance(a, ToolUse) for a in reading.actions):
        reading.dialect = "bare-json"  # the fence only wraps it
    return reading


def without_reasoning(text: str) -> str:
    text = _with_newlines(text)
    kept: list[str] = []
    position = 0
    for dialect, marker, found in _scan(text, [_REASONING, FENCE]):
        if dialect is _REASONING:
            kept = [] if marker["stray"] else [*kept, text[position : marker.start()]]
            position = found.end
    return "".join([*kept, text[position:]])


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n")


def _scan(text: str, tried: Sequence[Dialect]) -> Iterator[tuple[Dialect, re.Match[str], Found]]:
    upcoming = [
        (marker.start(), rank, marker)
        for rank, dialect in enumerate(tried)
        if (marker := dialect.marker.search(text))
    ]
    heapify(upcoming)
    position = 0
    while upcoming:
        start, rank, marker = heappop(upcoming)
        dialect = tried[rank]
        if start >= position:
            is_fence = dialect is FENCE or dialect is COMMONMARK
            if is_fence or not _is_quoted(text, position, marker, dialect):
                found = dialect.read(text, marker)
                if is_fence or not (found.actions and _is_talked_about(text, start, found.end)):
                    yield dialect, marker, found
                position = found.end
        if following := dialect.marker.search(text, max(position, start + 1)):
            heappush(upcoming, (following.start(), rank, following))


def _is_quoted(text: str, since: int, marker: re.Match[str], dialect: Dialect) -> bool:
    start = marker.start()
    before = line_before(text, start)
    if before[max(len(before) - (start - since), 0) :].count("`") % 2:
        return True
    named_in_passing = before.endswith(" ") and text.startswith(" ", marker.end())
    return dialect is _REASONING and named_in_passing and _MID_SENTENCE.search(before) is not None


def _is_talked_about(text: str, start: int, end: int) -> bool:
    if _MID_SENTENCE.search(line_before(text, start)) and _SENTENCE_GOES_ON.match(text, end):
        return True
    before = re.sub(r"(?:\s*<[^<>]*>)+\s*$", "", text[max(start - 300, 0) : start])
    sentence = lead_in(before, len(before))
    return bool(_GIVES_AN_EXAMPLE.search(sentence)) and not ANNOUNCES.search(sentence)


def _skip_reasoning(text: str, marker: re.Match[str]) -> Found:
    if marker["stray"]:
        return Found([], marker.end())
    closing = _END_OF_REASONING.search(text, marker.end())
    if closing is None:
        return Found([], len(text))
    return Found([], closing.start() if closing[0] == "<|start|>" else closing.end())


def _finished(found: Found, *, cut_off: bool) -> Sequence[Action]:
    return found.actions[:-1] if cut_off and found.unfinished else found.actions


def _with_types(action: Action, tools: Sequence[Tool]) -> Action:
    if not (isinstance(action, ToolUse) and isinstance(action.arguments, dict)):
        return action
    schemas = (loads_or_none(tool.parameters) for tool in tools if tool.name == action.name)
    schema = as_object(next(schemas, None))
    return ToolUse(action.name, {k: typed(k, v, schema) for k, v in action.arguments.items()})
