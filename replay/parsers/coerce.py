"""Reads whatever a user's parser returns as actions, so that it needs no wrapper."""

from typing import Any

from reheard.common.jsonutil import Object, as_object, as_text, dumps, loads_or_none
from reheard.replay.actions import Action, Code, ToolUse

_CODE_KEYS = ("code", "command", "cmd", "action", "script", "source", "content", "body", "text")
_LANGUAGE_KEYS = ("language", "lang")
_NAME_KEYS = ("name", "tool", "tool_name")
_ARGUMENT_KEYS = ("arguments", "args", "parameters", "params", "input", "kwargs")
_TARGET_KEYS = ("path", "file", "filename")
_BESIDE_THE_POINT = ("id", "start", "end", "line", "span", "raw", "thought")


def as_actions(value: Any) -> list[Action]:
    """Raises ValueError for a value that is no action of any kind."""
    if value is None or value is False:
        return []
    if isinstance(value, dict) and isinstance(value.get("actions"), list):
        value = value["actions"]
    actions = map(_as_action, value if isinstance(value, list) else [value])
    return [a for a in actions if a and not (isinstance(a, Code) and not a.code.strip())]


def _as_action(item: Any) -> Action | None:
    match item:
        case None | [] | {} if not item:
            return None
        case str(code) | [str(code)]:
            return Code(None, code)
        case [str() | None as language, str(code)]:
            return Code(language, code)
        case [str(name), dict(arguments)]:
            return ToolUse(name, arguments)
        case [str(path), str(search), str(replace)]:
            return ToolUse("edit", {"path": path, "search": search, "replace": replace})
        case [str(name), *rest]:
            return ToolUse(name, rest)
        case dict():
            return _from_fields(as_object(item.get("function")) or item)
    raise ValueError(dumps(item)[:80])


def _from_fields(fields: Object) -> Action | None:
    def first(keys: tuple[str, ...]) -> Any:
        return next((fields[key] for key in keys if fields.get(key) is not None), None)

    name, arguments, code = first(_NAME_KEYS), first(_ARGUMENT_KEYS), first(_CODE_KEYS)
    language = first(_LANGUAGE_KEYS)
    if isinstance(name, str) and arguments is not None:
        parsed = loads_or_none(arguments) if isinstance(arguments, str) else None
        return ToolUse(name, parsed if isinstance(parsed, dict) else arguments)
    if isinstance(code, str) and (language is not None or not (first(_TARGET_KEYS) or arguments)):
        return Code(None if language is None else as_text(language), code)
    rest = {k: v for k, v in fields.items() if k not in _BESIDE_THE_POINT and v is not None}
    label = as_text(name or fields.get("type") or fields.get("kind")) or "action"
    return ToolUse(label, rest) if rest else None
