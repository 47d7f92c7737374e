"""Repairs the arguments of native calls, and gives them the types that the schema names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from reheard.common.jsonutil import Object, as_object, loads_or_none
from reheard.replay.audit.native_calls import misfit
from reheard.replay.dialects.argument_types import typed_arguments
from reheard.replay.dialects.base import DeclaredText
from reheard.replay.dialects.literals import scan
from reheard.traces.schema.call import Repair, ToolCall
from reheard.traces.schema.messages import Tool
from reheard.traces.translate.base import UNPARSED
from reheard.traces.translate.edit.base import Edit

_OPENING_FENCE = re.compile(r"\s*+(?:```(?:json)?)?")
_LEFT_OVER = re.compile(r"(?:[\s}\]`;]|<[^<>\s]{1,40}>)*+")


def repair_arguments(calls: Sequence[ToolCall], tools: Mapping[str, Tool]) -> Edit | None:
    """Returns new arguments for the calls that are broken, if they then fit their schemas."""
    repairs, arguments = [], {}
    for number, call in enumerate(calls):
        tool = tools.get(call.name)
        if tool is None or tool.kind != "function" or not call.arguments.strip():
            continue
        given = loads_or_none(call.arguments)
        if isinstance(given, dict) and given.keys() == {UNPARSED}:
            given = given[UNPARSED]
        if _fits(given, tool):
            continue
        parsed = _parsed(call.arguments if given is None else given)
        typed = typed_arguments(_retypable(parsed), as_object(loads_or_none(tool.parameters)))
        if _fits(typed, tool):
            arguments[number] = typed
            fault = "had the wrong types" if isinstance(given, dict) else "were no JSON object"
            repairs.append(Repair("arguments", f"the arguments of {tool.name} {fault}"))
    return Edit(repairs, arguments=arguments) if arguments else None


def _fits(arguments: Any, tool: Tool) -> bool:
    return misfit(arguments, tool.parameters, was_refused=False) is None


def _parsed(given: Any) -> Object | None:
    if isinstance(given, str):
        opening = _OPENING_FENCE.match(given)
        scanned = scan(given, opening.end() if opening else 0)
        given = scanned.value() if _LEFT_OVER.fullmatch(given, scanned.end) else None
    return given if isinstance(given, dict) else None


def _retypable(value: Any) -> Any:
    """Marks each string as one that a schema may give another type."""
    if isinstance(value, dict):
        return {key: _retypable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_retypable, value))
    return DeclaredText(value) if isinstance(value, str) else value
