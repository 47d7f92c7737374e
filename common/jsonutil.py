"""JSON as providers and tools really send it: lone surrogates, and any type in any field."""

import json
import re
from typing import Any

import msgspec
import orjson

from reheard.common.limits import MAX_DEPTH

type Object = dict[str, Any]

_LARGEST_COUNT = 2**40  # far above any real count, and safe to sum in 64 bits


class TooDeepError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"JSON is nested past the limit of {MAX_DEPTH:,} levels")


def loads(data: bytes | str) -> Any:
    """Parses JSON, or raises ValueError. Lone surrogates survive: two deltas may split a pair."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if "depth limit" in error.msg:
            raise TooDeepError from None
    try:
        return json.loads(data if isinstance(data, str) else data.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise TooDeepError from None


def loads_or_none(data: bytes | str) -> Any:
    try:
        return loads(data)
    except ValueError:
        return None


def is_too_deep(data: bytes | str) -> bool:
    """Says whether JSON is nested past the limit."""
    try:
        loads(data)
    except ValueError as error:
        return isinstance(error, TooDeepError)
    return False


def dumps(value: Any) -> str:
    """Returns compact JSON that is valid UTF-8: a lone surrogate becomes U+FFFD."""
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(value: Any) -> bytes:
    """Does as `dumps`, in bytes, for our own structs and dataclasses too."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a lone surrogate
        return dumps(msgspec.to_builtins(value)).encode()


def as_object(value: Any) -> Object:
    """Returns the value if it is an object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Object]:
    """Returns the objects in a list, and none for any other value."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    """Returns the value if it is a string, and otherwise an empty one."""
    return value if isinstance(value, str) else ""


def as_json_text(value: Any) -> str:
    """Reads a field that should hold JSON as text, though some hosts send the value itself."""
    if value is None:
        return ""
    return value if isinstance(value, str) else dumps(value)


def as_number(value: Any) -> float | None:
    """Reads a finite number that is not negative. Protobuf writes large ones as text."""
    if isinstance(value, str) and re.fullmatch(r"\d{1,12}(?:\.\d+)?", value, re.ASCII):
        return float(value)
    return float(value) if type(value) in (int, float) and 0 <= value < _LARGEST_COUNT else None


def as_count(value: Any) -> int:
    """Reads a count of tokens or the like. Anything that is not one gives 0."""
    if type(value) is int and 0 <= value < _LARGEST_COUNT:
        return value
    return int(as_number(value) or 0)
