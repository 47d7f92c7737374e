"""Amazon's binary event stream: frames of a prelude, headers, a JSON payload and a checksum."""

import binascii
import struct
from collections.abc import Iterator
from contextlib import suppress

from reheard.common.jsonutil import Object, as_object, as_text, loads_or_none

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_STRING = 7


def is_event_stream(body: bytes) -> bool:
    return len(body) >= _PRELUDE.size and binascii.crc32(body[:8]) == int.from_bytes(body[8:12])


def read_frames(body: bytes) -> Iterator[tuple[int, Object]]:
    """Yields each event as `{its type: its payload}`, or as the model's own event that it wraps."""
    start = 0
    while start + _PRELUDE.size <= len(body):
        length, header_length, _ = _PRELUDE.unpack_from(body, start)
        end, payload_start = start + length, start + _PRELUDE.size + header_length
        if not payload_start + _CHECKSUM_BYTES <= end <= len(body):
            return
        headers = _headers(body[start + _PRELUDE.size : payload_start])
        payload = as_object(loads_or_none(body[payload_start : end - _CHECKSUM_BYTES]))
        start = end
        if headers.get(":message-type", "event") != "event":
            yield end, {"error": payload or headers.get(":error-message") or "the stream failed"}
        elif headers.get(":event-type") == "chunk":
            with suppress(ValueError):
                yield (
                    end,
                    as_object(loads_or_none(binascii.a2b_base64(as_text(payload.get("bytes"))))),
                )
        else:
            yield end, {headers.get(":event-type", ""): payload}


def _headers(data: bytes) -> dict[str, str]:
    """Reads a frame's headers. Bedrock's are all strings."""
    headers, at = {}, 0
    while at < len(data) and data[at + 1 + data[at] : at + 2 + data[at]] == bytes([_STRING]):
        name, at = data[at + 1 : at + 1 + data[at]], at + data[at] + 4
        size = int.from_bytes(data[at - 2 : at])
        headers[name.decode("latin-1")] = data[at : at + size].decode(errors="replace")
        at += size
    return headers
