"""Checks native tool calls against the tools that were offered."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from reheard.common.jsonutil import as_object, loads, loads_or_none
from reheard.replay.audit.rounds import Round
from reheard.traces.schema.call import ToolCall
from reheard.traces.schema.messages import Tool

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_TOOL_SEARCHES = ("ToolSearch", "tool_search")
_REFUSES = re.compile(r"(?i)error|invalid|not valid|unexpected|unknown|unrecogni|must|not allowed")
# For logs that do not say which tools were offered.
_NO_SUCH_TOOL = re.compile(r"(?i)[<\w>: ]{0,30}?(?:no such tool|unknown tool|unsupported call)")
_INVALID_INPUT = re.compile(r"[<\w>: ]{0,30}?(?:InputValidationError|failed to parse function arg)")


def bad_call(round: Round) -> str | None:
    """Says what is wrong with the round's first faulty native call, if it has one."""
    for call in round.turn.reply.tool_calls:
        result = round.results.get(call.id, round.feedback)
        if fault := _fault(call, round.turn.tools, result):
            return fault
    return None


def _fault(call: ToolCall, tools: Sequence[Tool], result: str) -> str | None:
    named = [tool for tool in tools if _is_named(tool, call.name)]
    # Calls of a provider's own tools, and of those that a search has loaded, go by other names.
    is_listed = bool(tools) and not any(
        t.kind == "built-in" or t.name in _TOOL_SEARCHES for t in tools
    )
    if not named and (is_listed or _NO_SUCH_TOOL.match(result) or (tools and _refuses(result))):
        return f"unknown tool {call.name}"
    takes_json = named[0].kind == "function" if named else call.arguments.startswith('{"')
    if not takes_json:
        return None
    try:
        arguments = loads(call.arguments.strip() or "{}")
    except ValueError:
        return f"{call.name}: arguments are not JSON"
    if not named:
        return f"{call.name}: arguments do not fit" if _INVALID_INPUT.match(result) else None
    misfits = [misfit(arguments, tool.parameters, was_refused=_refuses(result)) for tool in named]
    return f"{call.name}: {misfits[0]}" if all(misfits) else None


def _refuses(result: str) -> bool:
    return _REFUSES.search(result, 0, 200) is not None


def _is_named(tool: Tool, name: str) -> bool:
    qualified = (f"{tool.namespace}{joint}{tool.name}" for joint in (".", "__", ""))
    return name == tool.name or (tool.namespace is not None and name in qualified)


def misfit(arguments: Any, schema: str, *, was_refused: bool) -> str | None:
    if not isinstance(arguments, dict):
        return "arguments are not an object"
    validator = _validator(schema)
    try:
        errors = list(validator.iter_errors(arguments))
    except Exception:  # the schema is the tool's own, and may be broken in any way
        return None
    for error in sorted(errors, key=lambda error: error.validator != "required"):
        # Many tools let an extra key or a null pass, and the round is then not wasted.
        is_slight = error.validator == "additionalProperties" or error.instance is None
        if was_refused or not is_slight:
            return _described(error)
    return None


def _described(error: "ValidationError") -> str:
    """Names the fault but not the value, so that like faults fall into one row of a table."""
    where = ".".join(str(step) for step in error.absolute_path if isinstance(step, str))
    if error.validator in ("required", "additionalProperties"):
        return error.message
    if error.validator == "type":
        return f"{where} is not of type {error.validator_value}"
    return f"{where or 'arguments'} fails {error.validator}"


@lru_cache(maxsize=1024)
def _validator(schema: str) -> "Validator":
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    def skipped(*_: object) -> Iterator["ValidationError"]:
        return iter(())

    def of_type(validator: "Validator", types: Any, instance: Any, within: Any) -> Any:
        """Gemini writes types in capitals, and marks null with OpenAPI's `nullable`."""
        names = [name.lower() for name in (types if isinstance(types, list) else [types])]
        if instance is None and within.get("nullable"):
            return skipped()
        wanted = names[0] if len(names) == 1 else names
        return Draft202012Validator.VALIDATORS["type"](validator, wanted, instance, within)

    document = as_object(loads_or_none(schema))
    document.pop("$schema", None)
    # A run is data: its patterns could take for ever, and its references must fetch nothing.
    if "patternProperties" in schema:
        document = {"required": document.get("required", [])}
    checks = {"type": of_type, "pattern": skipped}
    extended = validators.extend(Draft202012Validator, checks)  # type: ignore[no-untyped-call]
    validator: Validator = extended(document, registry=Registry())
    return validator
