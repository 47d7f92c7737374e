"""Turns the bytes of one HTTP exchange into a call, with its credentials removed."""

import re
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from urllib.parse import unquote, urlsplit

import msgspec

from reheard.traces.call import FORMAT_VERSION, Call, CallError, Header, Payload, Reply, Source
from reheard.traces.encodings import Decoded, decode
from reheard.traces.jsontext import as_object, as_text, encode, loads_or_none
from reheard.traces.messages import Prompt
from reheard.traces.providers import provider_at
from reheard.traces.redaction import Redactor
from reheard.traces.wires import Reading, Wire, wire_for
from reheard.traces.wires.amazon_events import is_event_stream
from reheard.traces.wires.reader import error_message

_KEPT_HEADER = re.compile(
    r"accept|content-(type|encoding)|user-agent|date|retry-after(-ms)?|x-should-retry"
    r"|(x-|apim-)?request-id|(x-|anthropic-)ratelimit-[\w-]+|anthropic-(version|beta)"
    r"|openai-(beta|version|processing-ms)|x-stainless-retry-count"
)
_UNBILLED_PATH = re.compile(r"count[-_]?tokens|/input_tokens$|/tokenize$|/api/show$", re.IGNORECASE)
WEBSOCKET = "WEBSOCKET"
"""The method of a call that came as a message on one."""
_PACE_POINTS = 32
_ERROR_LENGTH = 1000


@dataclass(slots=True)
class Side:
    """A request or a response, as it crossed the wire."""

    headers: list[tuple[str, str]] = field(default_factory=list)
    """Names are in lower case."""
    pieces: list[bytes] = field(default_factory=list)

    def header(self, name: str) -> str:
        return ", ".join(value for key, value in self.headers if key == name)

    def decoded(self) -> Decoded:
        return decode(self.pieces, self.header("content-encoding"))


@dataclass(slots=True, kw_only=True)
class Exchange:
    method: str
    url: str
    started: float
    """Seconds since the epoch. The other times are seconds since this one."""
    request: Side
    response: Side = field(default_factory=Side)
    arrivals: list[float] = field(default_factory=list)
    """When each piece of the response came."""
    duration: float = 0.0
    status: int | None = None
    fault: CallError | None = None
    """Why the response did not come to its end."""
    source: Source = "live"
    queued: float = 0.0
    run_name: str | None = None
    """From the base URL of a standing proxy."""
    upstream: "Exchange | None" = None
    """What the bridge made of it."""
    secrets: list[str] = field(default_factory=list)
    flat_rate: bool = False


@dataclass(frozen=True, slots=True)
class Entry:
    """A call on its way into a trace, which will number it and place it in its thread."""

    call: Call
    prompt: Prompt | None = None
    request_body: bytes = b""
    response_body: bytes = b""
    upstream: "Entry | None" = None


def capture(exchange: Exchange, redactor: Redactor, *, raw: bool = False) -> Entry:
    """With `raw`, no wire is asked: the fallback for bodies that one has failed on."""
    for secret in exchange.secrets:
        redactor.learn(secret)
    if exchange.upstream is None:
        return _capture(exchange, redactor, raw=raw)
    upstream = _capture(exchange.upstream, redactor, raw=raw)
    entry, served = _capture(exchange, redactor, raw=raw), upstream.call
    # The call is billed once, for the model that served it. A reply's name may leave out "free".
    is_free = (served.requested_model or "").endswith("free")
    call = msgspec.structs.replace(
        entry.call,
        model=served.requested_model if is_free else served.model,
        usage=served.usage,
        error=served.error if served.status else entry.call.error,
    )
    return replace(entry, call=call, upstream=upstream)


def _capture(exchange: Exchange, redactor: Redactor, *, raw: bool) -> Entry:
    address = urlsplit(exchange.url)
    path = unquote(address.path)
    wire = wire_for(path) if exchange.method in ("POST", WEBSOCKET) else None
    request, response = exchange.request.decoded(), exchange.response.decoded()
    document = loads_or_none(request.body)

    redactor.learn_headers([*exchange.request.headers, *exchange.response.headers])
    redactor.learn_fields(document)
    redactor.learn_printed(request.body)
    if wire is None:  # a login, perhaps
        redactor.learn_fields(loads_or_none(response.body))
        if "urlencoded" in exchange.request.header("content-type"):
            redactor.learn_form(request.body.decode(errors="replace"))
    url = redactor.scrub_url(exchange.url)
    request_body, response_body = redactor.scrub(request.body), redactor.scrub(response.body)
    if request_body != request.body:
        document = loads_or_none(request_body)

    prompt, reading, kept_whole = None, Reading(), response.whole
    if wire and not raw:
        prompt = wire.read_request(as_object(document), path)
        read = _read_binary if is_event_stream(response.body) else _read_cleanly
        reading, cleared = read(
            wire, response.body if read is _read_binary else response_body, redactor
        )
        response_body, kept_whole = cleared or b"", kept_whole and cleared is not None
    requested = prompt.model if prompt else as_text(as_object(document).get("model")) or None
    if _UNBILLED_PATH.search(path):
        requested = None
    error = _error(exchange, reading, response_body, expects_reply=wire is not None)
    call = Call(
        v=FORMAT_VERSION,
        seq=0,
        source=exchange.source,
        wire=wire.name if wire else None,
        provider=provider_at(address.hostname or "") or address.hostname,
        model=reading.model or requested,
        requested_model=requested,
        method=exchange.method,
        url=url,
        status=exchange.status,
        started=datetime.fromtimestamp(exchange.started, UTC),
        queue_ms=round(exchange.queued * 1000, 3),
        flat_rate=exchange.flat_rate,
        first_token_ms=_arrival_ms(exchange, response, reading.first_token_offset),
        duration_ms=round((exchange.duration - exchange.queued) * 1000, 3),
        error=error and CallError(error.kind, redactor.scrub_text(error.message)[:_ERROR_LENGTH]),
        usage=reading.usage,
        redacted=(url, request_body, response_body) != (exchange.url, request.body, response.body),
        reply=reading.reply,
        pace=_pace(exchange, response),
        request=_payload(exchange.request, redactor, whole=request.whole),
        response=_payload(exchange.response, redactor, whole=kept_whole and not exchange.fault),
    )
    return Entry(call, prompt, request_body, response_body)


def _read_cleanly(wire: Wire, body: bytes, redactor: Redactor) -> tuple[Reading, bytes | None]:
    """Read a response, which may spell out a secret in pieces. A body that cannot be cleared of
    one is not kept."""
    reading = wire.read_response(body)
    if _scrubbed(reading.reply, redactor) is None:
        return reading, body
    body = redactor.scrub_pieces(body)
    reading = wire.read_response(body)
    if (reply := _scrubbed(reading.reply, redactor)) is None:
        return reading, body
    return msgspec.structs.replace(reading, reply=reply), None


def _read_binary(wire: Wire, body: bytes, redactor: Redactor) -> tuple[Reading, bytes | None]:
    """Frames have lengths and checksums, so a body that holds a secret cannot be mended."""
    reading = wire.read_response(body)
    if reply := _scrubbed(reading.reply, redactor):
        return msgspec.structs.replace(reading, reply=reply), None
    return reading, body if redactor.scrub(body) == body else None


def _scrubbed(reply: Reply | None, redactor: Redactor) -> Reply | None:
    """The reply without its secrets, or None if it holds none."""
    text = encode(reply)
    redactor.excuse_printed(text)
    scrubbed = redactor.scrub(text)
    return None if scrubbed == text else msgspec.json.decode(scrubbed, type=Reply)


def _error(
    exchange: Exchange, reading: Reading, body: bytes, *, expects_reply: bool
) -> CallError | None:
    status = exchange.status or 0
    if status >= 400 or (expects_reply and status >= 300):
        document = as_object(loads_or_none(body))
        detail = document.get("error") or document or body.decode(errors="replace").strip()
        message = reading.error or error_message(detail or f"status {status}")
        return exchange.fault or CallError("http", message)
    if reading.error:
        return CallError("provider", reading.error)
    if reading.ended:  # a client may hang up as soon as it has the last event
        return None
    if exchange.fault or not expects_reply:
        return exchange.fault
    if reading.reply:
        return CallError("broken", "the stream ended before the reply did")
    return CallError("unreadable", "the response holds no reply in this wire's format")


def _payload(side: Side, redactor: Redactor, *, whole: bool) -> Payload:
    kept = [(name, value) for name, value in side.headers if _KEPT_HEADER.fullmatch(name)]
    values = redactor.scrub_text("\n".join(value for _, value in kept)).split("\n")
    headers = tuple(Header(name, value) for (name, _), value in zip(kept, values, strict=False))
    return Payload(headers=headers, whole=whole)


def _arrival_ms(exchange: Exchange, response: Decoded, offset: int | None) -> float | None:
    if offset is None:
        return None
    piece = min(bisect_left(response.ends, offset), len(response.ends) - 1)
    return round((exchange.arrivals[piece] - exchange.queued) * 1000, 3)


def _pace(exchange: Exchange, response: Decoded) -> tuple[tuple[int, int], ...]:
    last = len(response.ends) - 1
    picked = (last * step // (_PACE_POINTS - 1) for step in range(_PACE_POINTS) if last >= 0)
    return tuple(
        {
            round((exchange.arrivals[i] - exchange.queued) * 1000): response.ends[i] for i in picked
        }.items()
    )
