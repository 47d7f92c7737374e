"""Arguments as models write them: JSON, Python literals, or bare text."""

import ast
import json
import re
import warnings
from typing import Any

from reheard.common.jsonutil import Object, as_object, as_objects, dumps
from reheard.replay.dialects.base import Untyped

_SPACE = re.compile(r"\s*+")
# A string, which if never closed runs to the end; a bracket; or something that no value holds.
_TOKEN = re.compile(
    r'''(?s)"""(?:[^"\\]++|\\.|"(?!""))*+(?:""")?|"(?:[^"\\]++|\\.)*+"?'''
    r"""|'''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?|'(?:[^'\\\n]++|\\.)*+'?|[\[\]{}<`]"""
)
_JSON_WORDS = {"true": True, "false": False, "null": None}
_SCHEMA_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_USUALLY_TEXT = re.compile(
    r"(?i)(?:content|code|command|cmd|text|str|string|path|pattern|query|name|message|body|old|new"
    r"|patch|input|id|version)$"
)


def skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def bracketed(text: str, start: int) -> tuple[str | None, int]:
    """The object or list that begins at `start`, if it closes, and how far it reached."""
    start = skip_space(text, start)
    if not text.startswith(("{", "["), start):
        return None, start
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in "<`":
            return None, token.start()
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth == 0:
            return text[start : token.end()], token.end()
    return None, len(text)


def value_at(text: str, start: int) -> tuple[Any, int]:
    """The object or list that begins at `start`, or None, and how far it reached."""
    source, end = bracketed(text, start)
    try:
        return (literal(source) if source else None), end
    except ValueError:
        return None, end


def literal(source: str) -> Any:
    """Read JSON, in which a string may hold raw line breaks, or else a Python literal."""
    try:
        return json.loads(source, strict=False)
    except (ValueError, RecursionError):
        return evaluate(expression(source))


def expression(source: str) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError("not a Python expression") from error


def evaluate(node: ast.expr) -> Any:
    """A literal as JSON's types. Nothing is executed."""
    try:
        return json.loads(dumps(ast.literal_eval(_JsonWords().visit(node))))
    except (TypeError, RecursionError) as error:
        raise ValueError("not a literal") from error


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def typed(name: str, value: Any, schema: Object) -> Any:
    """Give bare text the type that the tool's schema names. Without one, take it for what it looks
    like, unless arguments of that name usually hold text."""
    if not isinstance(value, Untyped):
        return value
    wanted = _types_named(as_object(as_object(schema.get("properties")).get(name)))
    text = str(value)
    if "string" in wanted or (not wanted and _USUALLY_TEXT.search(name)):
        return text
    try:
        parsed = literal(text.lower() if text.lower() in _JSON_WORDS else text)
    except ValueError:
        return text
    if wanted:
        fits = any(type(parsed) in _SCHEMA_TYPES.get(kind, ()) for kind in wanted)
    else:  # "1.10" and "007" are not numbers written as such
        fits = isinstance(parsed, dict | list | bool) or dumps(parsed) == text.strip()
    return parsed if fits and not isinstance(parsed, str) else text


def _types_named(schema: Object) -> set[str]:
    names = set()
    for option in [schema, *as_objects(schema.get("anyOf")), *as_objects(schema.get("oneOf"))]:
        given = option.get("type")
        names |= {str(n).lower() for n in (given if isinstance(given, list) else [given]) if n}
        if isinstance(choices := option.get("enum"), list) and str in map(type, choices):
            names.add("string")
    return names
