"""Makes native calls of those that a model wrote in its text, or left in its reasoning."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import regex
from msgspec import structs

from reheard.common.jsonutil import as_object
from reheard.replay import builtin
from reheard.replay.actions import Action, Code
from reheard.replay.dialects import Dialect
from reheard.replay.dialects.edit_blocks import SEARCH_REPLACE
from reheard.replay.repair.markers import WRAPPER
from reheard.traces.schema.call import Repair, RepairKind, Reply
from reheard.traces.schema.messages import Tool
from reheard.traces.translate.base import function_schema
from reheard.traces.translate.edit.base import Edit, NewCall, Replacement
from reheard.traces.translate.names import by_upstream_name

type Span = tuple[int, int]

# In the others, such as a fence or `<code>`, an answer shows code to its reader.
_CODE_IS_A_CALL = ("hash-tagged", "openhands", "execute")
_OPENING = regex.compile(rf"(?r)(?:(?!</)(?:{WRAPPER})|\s|\[(?=\s*+\{{))*+")
_CLOSING = regex.compile(
    rf"(?:\s*+(?:{WRAPPER}|\]\]?>?(?=\s*+(?:<|\[Calling|\Z))|</\w++>(?=\s*+</)))*+"
)
_ONLY_MARKUP = regex.compile(rf"(?:{WRAPPER}|[\s,;])*+")
_RETRACTS = re.compile(r"(?i)\b(?:but|no|not|never|wait|instead|actually|however|unless)\b|n't\b")


@dataclass(slots=True)
class _Written:
    """The calls that stand at one place in a text."""

    dialect: str
    calls: list[NewCall] = field(default_factory=list)


def tools_by_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    """Returns the tools that a client runs, by every name that can mean only one of them."""
    own = [tool for tool in tools if tool.name and (tool.kind != "built-in" or tool.parameters)]
    named = by_upstream_name(own)
    uses = Counter(tool.name for tool in named.values())
    for tool in list(named.values()):
        if uses[tool.name] == 1:
            named.setdefault(tool.name, tool)
        if tool.namespace:
            named.setdefault(f"{tool.namespace}.{tool.name}", tool)
            named.setdefault(f"{tool.namespace}__{tool.name}", tool)
    return named


def make_native(reply: Reply, model: str | None, tools: Mapping[str, Tool]) -> Edit | None:
    if written := _written(reply.text, model, tools):
        spans = with_wrappers(reply.text, written)
        return _edit("text-call", written.values(), [Replacement(*span) for span in spans])
    said, inline_reasoning = builtin.split_reasoning(reply.text)
    if said.strip():
        return None
    reasoning = f"{reply.reasoning}\n{inline_reasoning}"
    written = _written(reasoning, model, tools)
    if settled := _settled_on(reasoning, list(written)):
        return _edit("reasoning-call", [written[span] for span in settled], [])
    return None


def may_be_cut_off(text: str) -> bool:
    """Tells whether a text ends in mid-value. Some servers say "stop" at their token limit too."""
    return not text.rstrip().endswith((">", "}", "]", ")", "`"))


def with_wrappers(text: str, spans: Iterable[Span]) -> list[Span]:
    """Widens each span over the tags that only wrap calls, and over the space before them."""
    widened: list[Span] = []
    starts, ends = zip(*spans, strict=True)
    for start, end, limit in zip(starts, ends, [*starts[1:], len(text)], strict=True):
        floor = widened[-1][1] if widened else 0
        opening = _OPENING.match(text, floor, max(start, floor))
        closing = _CLOSING.match(text, end, max(limit, end))
        assert opening is not None and closing is not None
        widened.append((opening.start(), closing.end()))
    if not text[widened[-1][1] :].strip():
        widened[-1] = widened[-1][0], len(text)
    return widened


def _edit(kind: RepairKind, written: Iterable[_Written], text: Sequence[Replacement]) -> Edit:
    calls = [(place.dialect, call) for place in written for call in place.calls]
    repairs = [Repair(kind, f"{dialect} call of {call.tool.name}") for dialect, call in calls]
    return Edit(repairs, text, [call for _, call in calls])


def _written(text: str, model: str | None, tools: Mapping[str, Tool]) -> dict[Span, _Written]:
    """Finds the places in which every call is to an offered tool."""
    known = [structs.replace(tool, name=name) for name, tool in tools.items()]
    reading = builtin.read(text, model, cut_off=may_be_cut_off(text), tools=known)
    if SEARCH_REPLACE in reading.sources:
        return {}
    places: dict[Span, _Written] = {}
    unknown = set()
    for action, span, dialect in zip(reading.actions, reading.spans, reading.sources, strict=True):
        if call := _as_call(action, dialect, tools):
            places.setdefault(span, _Written(dialect.name)).calls.append(call)
        else:
            unknown.add(span)
    return {span: place for span, place in places.items() if span not in unknown}


def _as_call(action: Action, dialect: Dialect, tools: Mapping[str, Tool]) -> NewCall | None:
    if not isinstance(action, Code):
        tool = tools.get(action.name)
        return NewCall(tool, as_object(action.arguments)) if tool else None
    names = (str(action.language), f"execute_{action.language}")
    tool = next((tools[name] for name in names if name in tools), None)
    if tool is None or dialect.name not in _CODE_IS_A_CALL:
        return None
    schema = function_schema(tool)
    match schema.get("required") or list(as_object(schema.get("properties"))):
        case [str(key)]:
            return NewCall(tool, {key: action.code})
    return None


def _settled_on(reasoning: str, spans: Sequence[Span]) -> Sequence[Span]:
    """Returns the last run of calls, unless the model takes it back. Earlier ones are drafts."""
    if not spans or _RETRACTS.search(reasoning, spans[-1][1]):
        return []
    first = len(spans) - 1
    while first and _ONLY_MARKUP.fullmatch(reasoning, spans[first - 1][1], spans[first][0]):
        first -= 1
    return spans[first:]
