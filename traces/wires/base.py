"""What every wire declares about itself, and what is read from a response."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, structs

from reheard.common.jsonutil import Object
from reheard.traces.schema.call import Reply, Usage
from reheard.traces.schema.messages import Prompt
from reheard.traces.wires.events import TOO_DEEP, read_events
from reheard.traces.wires.reader import Reader

MODEL_IN_GOOGLE_PATH = r"(?<=/models/)[^/:]+(?=:)"
"""Vertex serves several wires, and names the model as Gemini's own API does."""


class Reading(Struct, frozen=True):
    """What a response body says."""

    reply: Reply | None = None
    usage: Usage | None = None
    model: str | None = None
    error: str | None = None
    ended: bool = False
    first_token_offset: int | None = None
    """How much of the body had to arrive before it held any of the model's output."""
    is_too_deep: bool = False
    """Some of it was nested past the limit, and was not read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Wire:
    """A provider's API format."""

    name: str
    path: str
    """A pattern for the URL paths to which this wire's requests are posted."""
    read_request: Callable[[Object, str], Prompt]
    reader: Callable[[], Reader]
    is_request: Callable[[Object], bool] | None = None
    """Tells this wire's requests by their body, where other services use the same path."""
    usual_path: str | None = None
    """The path at its maker's own host, if that is the same for every model."""
    has_websocket: bool = False
    """Whether calls may also be messages on a WebSocket at its path."""
    base_url_has_version: bool = False
    """Whether its SDK takes `/v1` as part of the base URL, or adds that itself."""
    ignores_base_path: bool = False
    """Whether it is served at the root of a host that has other wires under a base URL."""
    key_header: str = "authorization"
    model_in_path: str | None = None
    """A pattern for the model's name, where a path may hold it."""
    set_effort: Callable[[Object, str], None] | None = None
    """Sets the reasoning effort in a request's body."""
    sse_query: str | None = None
    """Without this in the query, a stream is one JSON array and not server-sent events."""
    otel_operation: str = "chat"
    """Its `gen_ai.operation.name` in OpenTelemetry's conventions."""

    def read_response(self, body: bytes) -> Reading:
        reader = self.reader()
        first_token_offset, events, is_too_deep = None, 0, False
        for offset, event in read_events(body):
            events += 1
            is_too_deep |= event is TOO_DEEP
            reader.read(event)
            if first_token_offset is None and reader.has_content():
                first_token_offset = offset
        reply = reader.reply()
        # A reply that is not streamed is over once it parses, whether or not it names a reason.
        is_document = events == 1 and body.lstrip().startswith(b"{")
        usage = reader.usage()
        if usage and not (reader.ended or is_document):  # a stream's last count never came
            usage = structs.replace(usage, unmetered=(*usage.unmetered, "output"))
        return Reading(
            reply=reply,
            usage=usage,
            model=reader.model,
            error=reader.error,
            ended=reader.ended or (reply is not None and is_document),
            first_token_offset=first_token_offset,
            is_too_deep=is_too_deep,
        )


def set_field(body: Object, dotted: str, value: Any) -> None:
    """Sets a field such as `reasoning.effort` in a request's body. None removes it."""
    *parents, name = dotted.split(".")
    for parent in parents:
        if not isinstance(body.get(parent), dict):
            body[parent] = {}
        body = body[parent]
    if value is None:
        body.pop(name, None)
    else:
        body[name] = value
