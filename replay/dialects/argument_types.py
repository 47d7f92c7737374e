"""Gives a type to arguments that were written as bare text."""

import re
from typing import Any

from reheard.common.jsonutil import Object, as_object, as_objects, dumps
from reheard.replay.dialects.base import DeclaredText, Untyped
from reheard.replay.dialects.literals import literal

_SCHEMA_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_ALIASES = {"int": "integer", "float": "number", "bool": "boolean", "str": "string"}
_WRAPPERS = ("arguments", "parameters", "properties", "input")
_USUALLY_TEXT = re.compile(
    r"(?i)(?:content|code|command|cmd|text|str|string|path|pattern|query|name|message|body|old|new"
    r"|patch|diff|input|id|version)$"
)


def typed_arguments(arguments: Any, schema: Object) -> Any:
    """Types a call's arguments, and unwraps them if the model passed them all as one."""
    known = as_object(schema.get("properties"))
    if known and isinstance(arguments, dict) and len(arguments) == 1:
        ((key, value),) = arguments.items()
        if key in _WRAPPERS and key not in known:
            inner = typed(value, {"type": "object"})
            if isinstance(inner, dict) and inner.keys() <= known.keys():
                return inner
    return typed(arguments, schema)


def typed(value: Any, schema: Object, name: str = "") -> Any:
    """Gives each bare text in `value` the type that the schema names.

    Without one, a text is taken for what it looks like, unless its name usually holds text.
    """
    if isinstance(value, dict):
        return {key: typed(item, _property(schema, key), key) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item, as_object(schema.get("items")), name) for item in value]
    if not isinstance(value, Untyped):
        return value
    wanted = _types_named(schema)
    if isinstance(value, DeclaredText) and (not wanted or "string" in wanted):
        return str(value)
    return _from_text(str(value), wanted, name)


def _from_text(text: str, wanted: set[str], name: str) -> Any:
    if wanted == {"string"} or (not wanted and _USUALLY_TEXT.search(name)):
        return text
    word = text.strip().lower()
    if not word and wanted in ({"array"}, {"object"}):
        return [] if "array" in wanted else {}
    if wanted == {"integer"} and re.fullmatch(r"[+-]?[0-9]{1,18}", word):
        return int(word)
    source = word if word in ("true", "false", "null") else text
    try:
        if wanted and re.match(r'[\[{\s]++\\"', text):  # escaped once too often
            source = literal(f'"{text}"')
        parsed = literal(source)
    except ValueError:
        return text
    if wanted and not any(type(parsed) in _SCHEMA_TYPES.get(kind, ()) for kind in wanted):
        return text
    if wanted and "string" not in wanted:
        return parsed
    # Text would do as well, so "1.10" and "None" stay text: they are not written as JSON writes.
    is_plain = isinstance(parsed, dict | list | bool) or dumps(parsed) == text.strip()
    return parsed if is_plain and not isinstance(parsed, str) else text


def _options(schema: Object) -> list[Object]:
    return [schema, *as_objects(schema.get("anyOf")), *as_objects(schema.get("oneOf"))]


def _property(schema: Object, key: str) -> Object:
    named = (as_object(option.get("properties")).get(key) for option in _options(schema))
    return as_object(next(filter(None, named), schema.get("additionalProperties")))


def _types_named(schema: Object) -> set[str]:
    names = set()
    for option in _options(schema):
        given = option.get("type")
        names |= {str(n).lower() for n in (given if isinstance(given, list) else [given]) if n}
        if isinstance(choices := option.get("enum"), list) and str in map(type, choices):
            names.add("string")
    return {_ALIASES.get(name, name) for name in names}
