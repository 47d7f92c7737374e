"""Puts back the test runner's settings in a file that also holds the project's own."""

import json
import re
import tomllib

from reheard.common.jsonutil import as_object, loads_or_none

SHARED_FILES = ("pyproject.toml", "setup.cfg", "tox.ini", "package.json")

_RUNNER_SECTION = re.compile(rb"\s*\[+\s*(?:tool[.:])?(?:pytest|tox|testenv|nosetests)\b")
_SECTION_START = re.compile(rb"(?m)^(?=[ \t]*\[+[\w\"' .:{},-]+\]+[ \t]*(?:[#;].*)?\r?$)")
_RUNNER_KEYS = ("scripts", "jest", "mocha", "ava", "vitest")


def restored(name: str, old: bytes, new: bytes) -> bytes:
    """Returns `new` with the runner's settings as they are in `old`."""
    if name == "package.json":
        return _restored_json(old, new)
    if name == "pyproject.toml" and _runner_tables(old) == _runner_tables(new):
        return new
    (_, was), (own, now) = _sections(old), _sections(new)
    if name != "pyproject.toml" and was.strip() == now.strip():
        return new
    spliced = own + b"\n" + was if own.strip() else was
    if name == "pyproject.toml" and _runner_tables(spliced) != _runner_tables(old):
        return old  # dotted keys and inline tables have no section to cut out
    return spliced


def _sections(text: bytes) -> tuple[bytes, bytes]:
    """Splits a file into the project's sections and the runner's."""
    sections = _SECTION_START.split(text)
    own = b"".join(it for it in sections if not _RUNNER_SECTION.match(it))
    return own, b"".join(it for it in sections if _RUNNER_SECTION.match(it))


def _runner_tables(text: bytes) -> object:
    try:
        tools = as_object(tomllib.loads(text.decode()).get("tool"))
    except (ValueError, RecursionError):
        return None
    return tools.get("pytest"), tools.get("tox")


def _restored_json(old: bytes, new: bytes) -> bytes:
    was, now = as_object(loads_or_none(old)), as_object(loads_or_none(new))
    if all(was.get(key) == now.get(key) for key in _RUNNER_KEYS):
        return new
    kept = {key: value for key, value in now.items() if key not in _RUNNER_KEYS}
    kept |= {key: was[key] for key in _RUNNER_KEYS if key in was}
    # A script that the tool added is its own work, unless it runs as a part of the tests.
    added = {k: v for k, v in as_object(now.get("scripts")).items() if "test" not in k}
    if added:
        kept["scripts"] = added | as_object(was.get("scripts"))
    return new if kept == now else json.dumps(kept, indent=2).encode()
