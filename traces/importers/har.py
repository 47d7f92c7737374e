"""HTTP Archives, as browsers and proxies save them. Only the model calls in one are kept."""

import binascii
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from msgspec import structs

from reheard.common.jsonutil import (
    Object,
    as_count,
    as_number,
    as_object,
    as_objects,
    as_text,
)
from reheard.traces.importers.base import Log, moment
from reheard.traces.importers.files import LogFile
from reheard.traces.ingest.capture import Entry, Exchange, Side, capture
from reheard.traces.ingest.model_traffic import is_model_traffic
from reheard.traces.ingest.socket_calls import SocketCalls
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.call import CallError
from reheard.traces.wires import wire_for


def read(file: LogFile) -> list[Log]:
    entries = as_object(as_object(file.document).get("log")).get("entries")
    if not isinstance(entries, list):
        return []
    return [Log(tool=None, entries=_entries(as_objects(entries)))]


def _entries(entries: list[Object]) -> Iterator[Entry]:
    redactor = Redactor()
    exchanges: list[Exchange] = []
    for entry in entries:
        exchange = _exchange(entry)
        redactor.learn_headers(exchange.request.headers)
        path = unquote(urlsplit(exchange.url).path)
        wire = wire_for(path)
        if wire and wire.has_websocket and (messages := entry.get("_webSocketMessages")):
            exchanges += _socket_calls(exchange, as_objects(messages))
        elif wire and is_model_traffic(exchange):
            exchanges.append(exchange)
    for exchange in sorted(exchanges, key=lambda one: one.started + one.duration):
        captured = capture(exchange, redactor)
        started = captured.call.started if exchange.started else None
        call = structs.replace(
            captured.call, started=started, first_token_ms=None, queue_ms=None, pace=()
        )
        yield replace(captured, call=call)


def _socket_calls(upgrade: Exchange, messages: list[Object]) -> Iterator[Exchange]:
    """Reads the messages that Chrome and mitmproxy keep beside a WebSocket's handshake."""
    calls = SocketCalls(upgrade)
    for message in messages:
        data = as_text(message.get("data")).encode(errors="replace")
        time = as_number(message.get("time")) or upgrade.started
        if message.get("type") == "send":
            calls.from_tool(data, time)
        elif exchange := calls.from_server(data, time):
            yield exchange
    yield from calls.close(CallError("broken", "the archive ends before the reply does"))


def _exchange(entry: Object) -> Exchange:
    request, response = as_object(entry.get("request")), as_object(entry.get("response"))
    started, status = moment(entry.get("startedDateTime")), as_count(response.get("status"))
    return Exchange(
        method=as_text(request.get("method")).upper(),
        url=as_text(request.get("url")),
        started=started.timestamp() if started else 0,
        request=_side(request, as_object(request.get("postData"))),
        response=_side(response, as_object(response.get("content"))),
        arrivals=[0],
        duration=(as_number(entry.get("time")) or 0) / 1000,
        status=status or None,
        fault=None if status else CallError("broken", "the archive holds no response"),
        source="imported",
    )


def _side(message: Object, content: Object) -> Side:
    named = as_objects(message.get("headers"))
    headers = [(as_text(h.get("name")).lower(), as_text(h.get("value"))) for h in named]
    body = as_text(content.get("text")).encode(errors="replace")
    if content.get("encoding") == "base64":
        body = binascii.a2b_base64(body)
    # An archive holds a body after its Content-Encoding is undone.
    return Side([header for header in headers if header[0] != "content-encoding"], [body])
