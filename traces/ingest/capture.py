"""Turns the bytes of one HTTP exchange into a call, with its credentials removed."""

import re
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from urllib.parse import unquote, urlsplit

import msgspec

from reheard.common.jsonutil import as_object, as_text, is_too_deep, loads_or_none
from reheard.common.limits import MAX_BODY_BYTES, MAX_DEPTH
from reheard.traces.ingest.content_encoding import Decoded, decode
from reheard.traces.ingest.redact_response import read_redacted
from reheard.traces.providers import FREE_MODEL_PATTERN, provider_at
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.redaction.streams import STRING_FIELD
from reheard.traces.schema.call import (
    FORMAT_VERSION,
    Call,
    CallError,
    Header,
    Payload,
    Repair,
    Source,
)
from reheard.traces.schema.messages import Prompt
from reheard.traces.wires import Reading
from reheard.traces.wires.other_usage import usage_without_wire
from reheard.traces.wires.reader import error_message
from reheard.traces.wires.recognize import model_without_wire, wire_of_exchange

_KEPT_HEADER = re.compile(
    r"accept|content-(type|encoding)|user-agent|date|retry-after(-ms)?|x-should-retry"
    r"|(x-|apim-)?request-id|(x-|anthropic-)ratelimit-[\w-]+|anthropic-(version|beta)"
    r"|openai-(beta|version|processing-ms)|x-stainless-retry-count"
    r"|x-claude-code-agent-id|thread-id|x-codex-parent-thread-id"
)
WEBSOCKET = "WEBSOCKET"
"""The method of a call that came as a message on one."""
TOOL_HUNG_UP = CallError("cancelled", "the tool hung up")
SERVER_CLOSED = CallError("broken", "the server closed the connection before the reply ended")
RECORDING_ENDED = CallError("cancelled", "the recording ended first")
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
    """What passed between the proxy and the upstream, where that differs."""
    secrets: list[str] = field(default_factory=list)
    flat_rate: bool = False
    repairs: tuple[Repair, ...] = ()
    adaptations: tuple[str, ...] = ()
    withheld: str | None = None
    """Why the tool never got this response, though it came whole."""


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
    is_free = re.search(FREE_MODEL_PATTERN, served.requested_model or "")
    call = msgspec.structs.replace(
        entry.call,
        model=served.requested_model if is_free else served.model,
        usage=served.usage,
        error=served.error if served.status and not exchange.withheld else entry.call.error,
        adaptations=tuple(map(redactor.scrub_text, exchange.adaptations)),
    )
    if exchange.repairs:
        repairs = tuple(Repair(it.kind, redactor.scrub_text(it.detail)) for it in exchange.repairs)
        call = msgspec.structs.replace(
            call, repairs=repairs, reply=served.reply, repaired=call.reply
        )
    return replace(entry, call=call, upstream=upstream)


def _capture(exchange: Exchange, redactor: Redactor, *, raw: bool) -> Entry:
    address = urlsplit(exchange.url)
    path = unquote(address.path)
    request, response = exchange.request.decoded(), exchange.response.decoded()
    document = loads_or_none(request.body)
    wire = None
    if exchange.method in ("POST", WEBSOCKET):
        wire = wire_of_exchange(path, request.body, document, b"" if raw else response.body)

    _learn(redactor, exchange, request.body, document)
    if wire is None:  # a login, perhaps
        redactor.learn_fields(loads_or_none(response.body))

    url, request_body = redactor.scrub_url(exchange.url), redactor.scrub(request.body)
    known = redactor.knowledge
    reading, redacted_body = read_redacted(
        None if raw else wire, response.body, redactor, request.body
    )
    if redactor.knowledge > known:  # the reply has shown what a value in the request was
        request_body = redactor.scrub(request.body)
    if request_body != request.body:
        document = loads_or_none(request_body)
    prompt = wire.read_request(as_object(document), path) if wire and not raw else None
    response_body = redacted_body or b""
    is_request_whole = request.whole and not (document is None and is_too_deep(request.body))
    is_response_whole = response.whole and redacted_body is not None and not reading.is_too_deep

    usage = reading.usage
    if wire:
        requested = prompt.model if prompt else as_text(as_object(document).get("model")) or None
    elif requested := model_without_wire(path, document):
        requested = exchange.request.header("ai-language-model-id") or requested  # Vercel's
        usage = None if raw else usage_without_wire(response_body)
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
        usage=usage,
        redacted=(url, request_body, response_body) != (exchange.url, request.body, response.body),
        reply=reading.reply,
        pace=_pace(exchange, response),
        request=_payload(exchange.request, redactor, whole=is_request_whole),
        response=_payload(
            exchange.response, redactor, whole=is_response_whole and not exchange.fault
        ),
    )
    return Entry(call, prompt, request_body, response_body)


def _learn(redactor: Redactor, exchange: Exchange, body: bytes, document: object) -> None:
    redactor.learn_ordinary([as_text(as_object(document).get("model"))])
    redactor.learn_headers([*exchange.request.headers, *exchange.response.headers])
    redactor.learn_fields(_string_fields(body) if document is None else document)
    if document is None and "urlencoded" in exchange.request.header("content-type"):
        redactor.learn_form(body.decode(errors="replace"))


def _string_fields(body: bytes) -> list[dict[str, str]]:
    """Returns what can be made out of JSON that is cut short, or too deep to parse."""
    fields = (field.groups() for field in STRING_FIELD.finditer(body))
    return [{k.decode(): v.decode(errors="replace")} for k, v in fields if len(v) < 8192]


def _error(
    exchange: Exchange, reading: Reading, body: bytes, *, expects_reply: bool
) -> CallError | None:
    if exchange.withheld:
        return CallError("cancelled", exchange.withheld)
    status = exchange.status or 0
    if status >= 400 or (expects_reply and status >= 300):
        document = as_object(loads_or_none(body))
        detail = document.get("error") or document or body.decode(errors="replace").strip()
        message = reading.error or error_message(detail or f"status {status}")
        return exchange.fault or CallError("http", message)
    if reading.error:
        return CallError("provider", reading.error)
    if reading.is_too_deep:
        return CallError("unreadable", f"it is nested past the limit of {MAX_DEPTH:,} levels")
    if reading.ended:  # a client may hang up as soon as it has the last event
        return None
    if exchange.fault or not expects_reply:
        return exchange.fault
    if len(body) >= MAX_BODY_BYTES:
        return CallError("unreadable", f"it is past the limit of {MAX_BODY_BYTES >> 20} MB")
    if reading.reply:
        return CallError("broken", "the stream ended before the reply did")
    return CallError("unreadable", "the response holds no reply in this wire's format")


def _payload(side: Side, redactor: Redactor, *, whole: bool) -> Payload:
    kept = [(name, value) for name, value in side.headers if _KEPT_HEADER.fullmatch(name)]
    values = redactor.scrub_known("\n".join(value for _, value in kept).encode(errors="replace"))
    lines = values.decode(errors="replace").split("\n")
    headers = tuple(Header(name, value) for (name, _), value in zip(kept, lines, strict=False))
    return Payload(headers=headers, whole=whole)


def _arrival_ms(exchange: Exchange, response: Decoded, offset: int | None) -> float | None:
    if offset is None:
        return None
    piece = min(bisect_left(response.ends, offset), len(response.ends) - 1)
    return round((exchange.arrivals[piece] - exchange.queued) * 1000, 3)


def _pace(exchange: Exchange, response: Decoded) -> tuple[tuple[int, int], ...]:
    last = len(response.ends) - 1
    points = min(last + 1, _PACE_POINTS)
    picked = (last * step // max(points - 1, 1) for step in range(points))
    return tuple(
        {
            round((exchange.arrivals[i] - exchange.queued) * 1000): response.ends[i] for i in picked
        }.items()
    )
