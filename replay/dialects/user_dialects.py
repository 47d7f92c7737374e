"""Makes dialects from the templates in a user's TOML file."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from reheard.common.errors import InputError
from reheard.common.jsonutil import as_objects
from reheard.common.toml import check_keys, read_toml
from reheard.replay.actions import Code
from reheard.replay.dialects import calls
from reheard.replay.dialects.base import NAME, Dialect, Found, trimmed
from reheard.replay.dialects.tagged import Tags, without_tag_lines_if_any

type _Reader = Callable[[str, re.Match[str]], Found]

_TEXT_KEYS = ("name", "call", "argument", "language", "hint")
_FIELDS = {
    "{name}": f"(?P<name>{NAME})",
    "{language}": r"(?P<language>[\w+#-]{1,30}+)",
    "{key}": r"(?<![\w-])(?P<key>[\w-]{1,128}+)",
}


def load(file: Path) -> list[Dialect]:
    """Reads the file's `[[dialect]]` tables. Raises InputError, naming the table at fault."""
    document = read_toml(file)
    check_keys(file, document, ["dialect"])
    given = document.get("dialect", [])
    if not isinstance(given, list) or given != as_objects(given):
        raise InputError(f"{file}: begin each dialect with the line [[dialect]]")
    dialects = []
    for number, table in enumerate(given, 1):
        check_keys(file, table, [*_TEXT_KEYS, "models"])
        try:
            dialects.append(_dialect(table))
        except ValueError as error:
            raise InputError(f"{file}, dialect {table.get('name') or number}: {error}") from error
    return dialects


def _dialect(table: dict[str, Any]) -> Dialect:
    for key in _TEXT_KEYS:
        if not isinstance(table.get(key, ""), str):
            raise ValueError(f"put {key} in quotes")
    for key in "name", "call":
        if not table.get(key, "").strip():
            raise ValueError(f"it needs a {key}")
    models = table.get("models", [])
    if isinstance(models, str):
        models = [models]
    if not isinstance(models, list) or not all(isinstance(model, str) for model in models):
        raise ValueError('write models as a list, such as ["my-model*"]')

    opening, body, closing = _split(table["call"], "call", "{arguments}", "{json}", "{code}")
    if opening.lstrip().startswith(tuple(_FIELDS)) or not opening.strip():
        raise ValueError("call must begin with fixed text, by which it can be found")
    fields = re.findall("|".join(map(re.escape, _FIELDS)), opening)
    if body == "{code}":
        if fields != ([] if "language" in table else ["{language}"]):
            raise ValueError("{code} needs either one {language} before it, or the key language")
        read = _code_reader(closing, table.get("language"))
    elif fields != (["{name}"] if body == "{arguments}" else []):
        raise ValueError("call needs one {name} before {arguments}, and none with {json}")
    elif "argument" in table and body == "{arguments}":
        read = _argument_reader(table["argument"], closing)
    else:
        read = _call_reader(closing)
    return Dialect(
        name=table["name"],
        marker=re.compile(_pattern(opening)),
        read=read,
        hint=table.get("hint") or f"To act, write {table['call']}",
        models=tuple(model.lower() for model in models),
    )


def _split(template: str, key: str, *bodies: str) -> tuple[str, str, str]:
    parts = re.split(f"({'|'.join(map(re.escape, bodies))})", template)
    if len(parts) != 3:
        raise ValueError(f"{key} must hold {' or '.join(bodies)}, once")
    if any(field in parts[2] for field in _FIELDS if field != "{key}"):
        raise ValueError(f"{key} has a field after {parts[1]}; only fixed text may follow it")
    return parts[0], parts[1], parts[2]


def _pattern(template: str) -> str:
    """Turns a template into a pattern, in which white space stands for any white space."""
    pieces = re.split(r"(\s+|\{\w+\})", template.strip())
    return "".join(r"\s*+" if p.isspace() else _FIELDS.get(p) or re.escape(p) for p in pieces)


def _call_reader(closing: str) -> _Reader:
    def read(text: str, marker: re.Match[str]) -> Found:
        found = calls.read_call(text, marker)
        closed = re.compile(rf"\s*+{_pattern(closing)}").match(text, found.end)
        return replace(found, end=closed.end()) if closed else found

    return read


def _argument_reader(template: str, closing: str) -> _Reader:
    before, _, after = _split(template, "argument", "{value}")
    if before.count("{key}") != 1 or any(field in before for field in ("{name}", "{language}")):
        raise ValueError("argument needs one {key} before {value}, and no other field")
    is_spaced = not after.strip() or before[-1].isspace() or after[0].isspace()
    tags = Tags(
        argument=_pattern(before),
        value_end=_pattern(after.replace("{key}", "\0")).replace("\0", r"[\w-]++"),
        call_end=_pattern(closing) or r"\Z",
        trim=str.strip if is_spaced else without_tag_lines_if_any,
    )
    return lambda text, marker: tags.read(marker["name"], text, marker.end())


def _code_reader(closing: str, language: str | None) -> _Reader:
    ending = re.compile(_pattern(closing) or r"\Z")

    def read(text: str, marker: re.Match[str]) -> Found:
        closed = ending.search(text, marker.end())
        code = trimmed(text[marker.end() : closed.start() if closed else None].lstrip(" "))
        actions = [Code(language or marker.groupdict().get("language"), code)] if code else []
        end = closed.end() if closed else len(text)
        return Found(actions, end, unfinished=not (closed and closed[0]))

    return read
