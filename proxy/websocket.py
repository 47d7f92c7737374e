"""WebSocket frames, read from the bytes that the relay passes on, or written from a recording."""

import time
from collections.abc import Iterator
from http import HTTPStatus

from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import CloseConnection, Event, Message, Ping, TextMessage
from wsproto.utilities import generate_accept_token

from reheard.proxy.playback.matcher import NoReplyError, Playback
from reheard.traces.ingest.capture import Exchange
from reheard.traces.ingest.socket_calls import SocketCalls
from reheard.traces.wires import responses_socket


class _Messages:
    """Joins the frames in one direction of a connection into whole messages."""

    def __init__(self, receiver: ConnectionType) -> None:
        self.connection = Connection(receiver)
        self.control_frames: list[Event] = []
        """Those in the bytes that were fed last."""
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[bytes]:
        self.control_frames.clear()
        if self.connection.state is ConnectionState.CLOSED:
            return
        self.connection.receive_data(data)
        for event in self.connection.events():
            if not isinstance(event, Message):
                self.control_frames.append(event)
                continue
            self._pieces.append(
                event.data.encode() if isinstance(event.data, str) else bytes(event.data)
            )
            if event.message_finished:
                message, self._pieces = b"".join(self._pieces), []
                yield message


class SocketTap:
    """Follows the bytes of a WebSocket that carries model calls."""

    def __init__(self, upgrade: Exchange) -> None:
        self.calls = SocketCalls(upgrade)
        self._key = upgrade.request.header("sec-websocket-key").encode()
        self._tool = _Messages(ConnectionType.SERVER)
        self._server = _Messages(ConnectionType.CLIENT)

    def from_tool(self, data: bytes) -> list[Exchange]:
        """Takes the tool's bytes, and returns the calls that they begin."""
        begun = (self.calls.from_tool(message, time.time()) for message in self._tool.feed(data))
        return list(filter(None, begun))

    def from_server(self, data: bytes) -> list[Exchange]:
        """Takes the server's bytes, and returns the calls that they end."""
        ended = (self.calls.from_server(one, time.time()) for one in self._server.feed(data))
        return list(filter(None, ended))

    def acceptance(self) -> bytes:
        """Returns the response with which a server would agree to the WebSocket."""
        head = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        return head + b"Sec-WebSocket-Accept: %s\r\n\r\n" % generate_accept_token(self._key)

    def play(self, playback: Playback, data: bytes) -> tuple[bytes, bool]:
        """Returns a recording's answer to the tool's bytes, and whether to close after it."""
        events: list[Event] = []
        closes = False
        for exchange in self.from_tool(data):
            exchange.source = "replayed"
            try:
                recorded = playback.answer(exchange)
            except NoReplyError as error:
                request, why = exchange.request.decoded().body, f"reheard: {error}"
                refusal = responses_socket.error_for(request, HTTPStatus.FORBIDDEN.value, why)
                events.append(TextMessage(refusal))
                continue
            if recorded is None:  # the tool connects again, and then reaches the real model
                self.calls.forget(exchange)
                closes = True
            else:
                body = b"".join(piece for _, piece in recorded.pieces)
                events += map(TextMessage, responses_socket.messages_in(body))
        for frame in self._tool.control_frames:
            if isinstance(frame, Ping | CloseConnection):
                events.append(frame.response())
                closes |= isinstance(frame, CloseConnection)
        return b"".join(map(self._tool.connection.send, events)), closes
