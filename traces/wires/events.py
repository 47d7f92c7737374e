"""A response body as a series of JSON events. Hosts mislabel bodies, so the bytes decide."""

import json
import re
from collections.abc import Iterator

from reheard.common.jsonutil import Object, TooDeepError, dumps, is_too_deep, loads, loads_or_none
from reheard.traces.wires.amazon_events import is_event_stream, read_frames

DONE: Object = {"type": "[DONE]"}
"""Stands for `data: [DONE]`, the one event that is not JSON."""

TOO_DEEP: Object = {"type": "[TOO DEEP]"}
"""Stands for an event that is nested past the limit."""

_BOM = b"\xef\xbb\xbf"
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_BETWEEN_ELEMENTS = re.compile(r"[\s,\[\ufeff]*")


def read_events(body: bytes) -> Iterator[tuple[int, Object]]:
    """Yields each event with the offset at which it ends. A torn last event is left out."""
    if is_event_stream(body):
        return read_frames(body)
    if not _JSON_START.match(body):
        return _server_sent_events(body)
    document = loads_or_none(body)
    if isinstance(document, dict):
        return iter([(len(body), document)])
    return iter([(len(body), TOO_DEEP)]) if is_too_deep(body) else _json_series(body)


def server_sent(event: Object | str) -> str:
    """Writes one server-sent event, named after its type if it has one."""
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {dumps(event)}\n\n"


def _server_sent_events(body: bytes) -> Iterator[tuple[int, Object]]:
    offset = 0
    data: list[bytes] = []
    # On bytes, splitlines() breaks at CR, LF and CRLF alone, just as the SSE standard asks.
    for line in [*body.removeprefix(_BOM).splitlines(keepends=True), b""]:
        offset += len(line)
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif data and not line.strip():
            for event in _parse_data(data):
                yield offset, event
            data = []


def _parse_data(lines: list[bytes]) -> list[Object]:
    joined = b"".join(lines)
    try:
        event = loads(joined)
    except TooDeepError:
        return [TOO_DEEP]
    except ValueError:
        if len(lines) > 1:  # a host that leaves out the blank line between events
            return [event for line in lines for event in _parse_data([line])]
        return [DONE] if joined.strip() == b"[DONE]" else []
    return [event] if isinstance(event, dict) else []


def _json_series(body: bytes) -> Iterator[tuple[int, Object]]:
    """Yields the elements of an array that may be cut short, or objects that follow one another."""
    text = body.decode(errors="replace")
    decoder = json.JSONDecoder()
    position = offset = 0
    while gap := _BETWEEN_ELEMENTS.match(text, position):
        try:
            value, end = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError):
            return
        offset += len(text[position:end].encode())
        position = end
        if isinstance(value, dict):
            yield offset, value
