"""Responses over WebSocket, where one connection carries call after call.

A connection may have several lanes, each with its `stream_id`. Within one, calls go in turn.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from reheard.common.jsonutil import as_object, as_text, dumps, loads_or_none
from reheard.traces.wires.responses import LAST_EVENTS


@dataclass(frozen=True, slots=True)
class Event:
    """A message in either direction."""

    kind: str
    lane: object

    @classmethod
    def read(cls, message: bytes) -> "Event":
        fields = as_object(loads_or_none(message))
        return cls(as_text(fields.get("type")), fields.get("stream_id"))

    @property
    def is_request(self) -> bool:
        return self.kind == "response.create"

    @property
    def is_steering(self) -> bool:
        """Whether the tool adds input to a reply under way. The server then begins a new call."""
        return self.kind == "response.steer"

    @property
    def is_part_of_a_reply(self) -> bool:
        return not self.kind.startswith("response.steer.")

    @property
    def begins_a_reply(self) -> bool:
        return self.kind == "response.created"

    @property
    def ends_a_reply(self) -> bool:
        return self.kind in (*LAST_EVENTS, "error")


def as_server_sent(message: bytes) -> bytes:
    """Returns a server's message as it is stored: like the same event over HTTP."""
    return b"data: %s\n\n" % re.sub(rb"[\r\n]", b" ", message)


def messages_in(body: bytes) -> Iterator[str]:
    """Yields the messages of a stored reply."""
    for line in body.split(b"\n"):
        if line.startswith(b"data:"):
            yield line.removeprefix(b"data:").strip().decode()


def error_for(request: bytes, status: int, message: str) -> str:
    """Returns the message with which a server refuses a request."""
    error = {"type": "error", "status": status, "error": {"message": message}}
    if (lane := Event.read(request).lane) is not None:
        error["stream_id"] = lane
    return dumps(error)
