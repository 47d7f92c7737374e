"""Follows one of mitmproxy's flows, and makes an exchange of it."""

import time
from collections.abc import Callable, Iterable
from typing import Self
from urllib.parse import unquote

from mitmproxy.http import HTTPFlow, Message

from reheard.common.jsonutil import loads_or_none
from reheard.common.limits import MAX_BODY_BYTES
from reheard.traces.ingest.capture import TOOL_HUNG_UP, Exchange, Side
from reheard.traces.schema.call import CallError, Source
from reheard.traces.wires import wire_for
from reheard.traces.wires.recognize import is_for_a_model, may_be_for_a_model

type Stream = Callable[[bytes], Iterable[bytes] | bytes]


class _Tee:
    """A `stream` function for mitmproxy: it passes each piece of a body on, and keeps a copy."""

    def __init__(self, message: Message) -> None:
        self.pieces: list[bytes] = []
        self.arrivals: list[float] = []
        self.is_whole = True
        self._size = 0
        self._earlier: Stream | None = message.stream if callable(message.stream) else None
        """Another addon's, which still decides what is sent."""
        message.stream = self

    def __call__(self, piece: bytes) -> Iterable[bytes] | bytes:
        self.is_whole = self._size <= MAX_BODY_BYTES
        if piece and self.is_whole:
            self._size += len(piece)
            self.pieces.append(piece)
            self.arrivals.append(time.time())
        if self._earlier:
            return self._earlier(piece)
        return [piece] if piece else []  # an empty piece would end a chunked body


class FlowTap:
    def __init__(self, flow: HTTPFlow) -> None:
        self.flow = flow
        self._request = _Tee(flow.request) if flow.request.stream else None
        self._response: _Tee | None = None
        self._source: Source = "live"

    @classmethod
    def if_of_interest(cls, flow: HTTPFlow) -> Self | None:
        """Returns a tap for a request whose head leaves open that it is a model call."""
        request, path = flow.request, _path(flow)
        wire = wire_for(path)
        if request.method == "POST" and may_be_for_a_model(path):
            # A large upload is streamed so that it is not held, and is no call without a wire.
            return cls(flow) if wire or not request.stream else None
        is_socket = request.headers.get("upgrade", "").lower() == "websocket"
        return cls(flow) if is_socket and wire and wire.has_websocket else None

    def follow_response(self) -> None:
        """Has a model's reply streamed, which mitmproxy would otherwise hold until its end."""
        request, response = self.flow.request, self.flow.response
        assert response is not None
        if response.raw_content is not None:
            if self.flow.live:  # another addon has answered, and nobody is billed
                self._source = "replayed"
            return
        body = _side(request, self._request).decoded().body
        if is_for_a_model(request.method, _path(self.flow), body, loads_or_none(body)):
            self._response = _Tee(response)

    def finish(self, fault: CallError | None) -> Exchange:
        request, response = self.flow.request, self.flow.response
        started, ended = request.timestamp_start, time.time()
        if response and response.timestamp_end:
            ended = response.timestamp_end
        elif self.flow.error:
            ended = self.flow.error.timestamp
        arrivals = self._response.arrivals if self._response else [ended]
        exchange = Exchange(
            method=request.method,
            url=request.pretty_url,
            started=started,
            request=_side(request, self._request),
            response=_side(response, self._response) if response else Side(),
            arrivals=[arrival - started for arrival in arrivals],
            duration=ended - started,
            status=response.status_code if response else None,
            fault=fault,
            source=self._source,
        )
        if response and self._response and self._response.is_whole and not fault:
            response.raw_content = b"".join(self._response.pieces)  # for mitmweb, and for `-w`
        return exchange


def fault_of(flow: HTTPFlow) -> CallError:
    """Returns why a flow ended in an error."""
    message = flow.error.msg if flow.error else "the connection closed"
    if "client" in message.lower():  # mitmproxy says so in words alone
        return TOOL_HUNG_UP
    server = flow.server_conn
    was_sent = server.timestamp_tcp_setup and (server.timestamp_tls_setup or not server.tls)
    return CallError("broken" if was_sent else "unreachable", message)


def _path(flow: HTTPFlow) -> str:
    return unquote(flow.request.path.partition("?")[0])


def _side(message: Message, tee: _Tee | None) -> Side:
    fields = message.headers.fields
    headers = [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in fields]
    if tee:
        return Side(headers, tee.pieces)
    return Side(headers, [message.raw_content] if message.raw_content else [])
