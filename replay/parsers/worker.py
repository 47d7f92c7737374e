"""Serves a user's Python function over the `cmd:` protocol.

This file is run by path, under the user's interpreter, so it uses only the standard library and
syntax that Python 3.8 reads.
"""

from __future__ import annotations

import dataclasses
import enum
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


class OddValueError(Exception):
    pass


def load(target: str, name: str) -> tuple[Any, str | None]:
    """Returns the callable, and the file that holds it."""
    sys.path[:1] = [str(Path.cwd()), *filter(None, os.environ["REHEARD_PATH"].split(os.pathsep))]
    module = load_file(Path(target)) if target.endswith(".py") else importlib.import_module(target)
    found = module
    for attribute in name.split("."):
        found = getattr(found, attribute)
    if not callable(found):
        raise TypeError(f"{name} is not callable")
    return found, getattr(module, "__file__", None)


def load_file(path: Path) -> Any:
    """Imports a file as a member of its package, so that its own imports work."""
    path = path.resolve()
    root, names = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").exists():
        root, names = root.parent, [root.name, *names]
    sys.path.insert(0, str(root))
    if root != path.parent:
        return importlib.import_module(".".join(names))
    # The file may be named like a module that is already loaded, such as `json`.
    name = path.stem if path.stem not in sys.modules else "users_parser"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def plain(value: Any, depth: int = 0) -> Any:
    """Returns `value` in JSON's types."""
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if depth > 30:
        raise OddValueError("a value that holds itself, or is nested too deeply")
    if isinstance(value, (enum.Enum, os.PathLike, bytes)):
        return plain(value.value) if isinstance(value, enum.Enum) else os.fsdecode(value)
    fields = fields_of(value)
    if fields is not None:
        return {str(key): plain(field, depth + 1) for key, field in fields.items()}
    if isinstance(value, (set, frozenset)):
        value = sorted(value, key=repr)
    if isinstance(value, Iterable):
        return [plain(item, depth + 1) for item in value]
    raise OddValueError(f"a {type(value).__name__}")


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(value, "_fields") or hasattr(value, "model_dump"):  # a namedtuple; pydantic
        names = list(getattr(value, "_fields", None) or vars(value))
    elif isinstance(value, Iterable) or callable(value):
        return None
    else:
        names = list(getattr(value, "__dict__", None) or getattr(value, "__slots__", ()))
    return {name: getattr(value, name) for name in names if not name.startswith("_")} or None


def answer(function: Any, text: str, *, is_guard: bool) -> dict[str, Any]:
    try:
        result = function(text)
        if is_guard:
            return {"stall": bool(result)}
        is_pair = type(result) is tuple and len(result) == 2 and isinstance(result[1], (str, dict))
        if is_pair and (result[0] is None or (isinstance(result[0], str) and " " not in result[0])):
            result = [result]
        return {"actions": plain(result)}
    except OddValueError as error:
        return {"odd": str(error)}
    except Exception as error:
        # Parsers reject a reply with ValueError, or with a class of their own.
        deliberate = isinstance(error, (ValueError, SyntaxError)) or type(error) is Exception
        deliberate = deliberate or type(error).__module__ != "builtins"
        return {"error": describe(error), "accidental": not deliberate}


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error)[:500]}".rstrip(": ")


def main(target: str, name: str, role: str) -> None:
    # The protocol gets descriptors of its own, out of reach of the parser's print() and input().
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.argv = [target]
    try:
        function, file = load(target, name)
    except (Exception, SystemExit) as error:
        print(json.dumps({"error": describe(error)}), file=answers)
        return
    print(json.dumps({"file": file}), file=answers)
    for line in questions:
        result = answer(function, json.loads(line)["text"], is_guard=role == "guard")
        sys.stdout.flush()
        print(json.dumps(result), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
