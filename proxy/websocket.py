"""Responses over WebSocket, where one connection carries call after call."""

import re
import time
from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha1

from wsproto.connection import Connection, ConnectionType
from wsproto.events import CloseConnection, Event, Message, Ping, TextMessage
from wsproto.utilities import ACCEPT_GUID

from reheard.common.jsonutil import as_object, as_text, dumps, loads_or_none
from reheard.proxy.http import Request
from reheard.proxy.playback.matcher import NoReplyError, Playback
from reheard.traces.ingest.capture import WEBSOCKET, Exchange, Side
from reheard.traces.schema.call import CallError
from reheard.traces.translate.base import present
from reheard.traces.wires.responses import LAST_EVENTS


class _Messages:
    """The whole messages in one direction of a connection."""

    def __init__(self, receiver: ConnectionType) -> None:
        self.connection = Connection(receiver)
        self.others: list[Event] = []
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[bytes]:
        self.others.clear()
        if self.connection.state.name == "CLOSED":
            return
        self.connection.receive_data(data)
        for event in self.connection.events():
            if not isinstance(event, Message):
                self.others.append(event)
                continue
            self._pieces.append(
                event.data.encode() if isinstance(event.data, str) else bytes(event.data)
            )
            if event.message_finished:
                message, self._pieces = b"".join(self._pieces), []
                yield message


class SocketTap:
    """Makes an exchange of each `response.create` and the events that answer it.

    A connection may have several lanes, each with its `stream_id`. Within one, calls go in turn.
    """

    def __init__(self, upgrade: Exchange) -> None:
        self._upgrade = upgrade
        self.from_tool_side = _Messages(ConnectionType.SERVER)
        self._from_server_side = _Messages(ConnectionType.CLIENT)
        self._open: list[tuple[object, Exchange]] = []
        self._steering = b"{}"

    def from_tool(self, data: bytes) -> list[Exchange]:
        """The calls that begin."""
        begun = []
        for message in self.from_tool_side.feed(data):
            event = as_object(loads_or_none(message))
            if event.get("type") == "response.create":
                begun.append(self._begin(message, event.get("stream_id")))
            elif event.get("type") == "response.steer":
                self._steering = message
        return begun

    def from_server(self, data: bytes) -> Iterator[Exchange]:
        """The calls that end."""
        for message in self._from_server_side.feed(data):
            event = as_object(loads_or_none(message))
            kind, lane = as_text(event.get("type")), event.get("stream_id")
            exchange = next((one for its_lane, one in self._open if its_lane == lane), None)
            if exchange is None and kind == "response.created":  # by the server, after steering
                exchange = self._begin(self._steering, lane)
            if exchange is None or kind.startswith("response.steer."):
                continue
            exchange.duration = time.time() - exchange.started
            exchange.response.pieces.append(b"data: %s\n\n" % re.sub(rb"[\r\n]", b" ", message))
            exchange.arrivals.append(exchange.duration)
            if kind in (*LAST_EVENTS, "error"):
                self.forget(exchange)
                yield exchange

    def forget(self, exchange: Exchange) -> None:
        self._open = [pair for pair in self._open if pair[1] is not exchange]

    def cut(self, fault: CallError | None) -> list[Exchange]:
        unfinished, self._open = [exchange for _, exchange in self._open], []
        for exchange in unfinished:
            exchange.fault = fault or CallError("broken", "the connection closed")
        return unfinished

    def _begin(self, message: bytes, lane: object) -> Exchange:
        exchange = Exchange(
            method=WEBSOCKET,
            url=self._upgrade.url,
            started=time.time(),
            request=Side(self._upgrade.request.headers, [message]),
            status=200,
            run_name=self._upgrade.run_name,
            flat_rate=self._upgrade.flat_rate,
        )
        self._open.append((lane, exchange))
        return exchange


def acceptance(request: Request) -> bytes:
    digest = sha1(request.header("sec-websocket-key").encode() + ACCEPT_GUID, usedforsecurity=False)
    head = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    return head + b"Sec-WebSocket-Accept: %s\r\n\r\n" % b64encode(digest.digest())


def played(tap: SocketTap, playback: Playback, data: bytes) -> tuple[bytes, bool]:
    """What a recording says to the tool's bytes, and whether the connection is then to close."""
    side, events, closes = tap.from_tool_side, list[Event](), False
    for exchange in tap.from_tool(data):
        exchange.source = "replayed"
        try:
            canned = playback.answer(exchange)
        except NoReplyError as error:
            refusal = {"type": "error", "status": 403, "error": {"message": f"reheard: {error}"}}
            asked = as_object(loads_or_none(exchange.request.decoded().body))
            events.append(TextMessage(dumps(refusal | present(stream_id=asked.get("stream_id")))))
            continue
        if canned is None:  # the tool connects again, and then reaches the real model
            tap.forget(exchange)
            closes = True
        else:
            lines = b"".join(piece for _, piece in canned.pieces).split(b"\n")
            events += (
                TextMessage(line[5:].strip().decode()) for line in lines if line[:5] == b"data:"
            )
    for other in side.others:
        if isinstance(other, Ping | CloseConnection):
            events.append(other.response())
            closes |= isinstance(other, CloseConnection)
    return b"".join(map(side.connection.send, events)), closes
