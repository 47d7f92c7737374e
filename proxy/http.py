"""HTTP/1.1 messages, read as their bytes arrive. No I/O happens here."""

import time
from base64 import b64encode
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from http.client import responses
from typing import Self

import httptools

from reheard.common.jsonutil import dumps, loads_or_none
from reheard.common.limits import MAX_BODY_BYTES
from reheard.common.text import one_line
from reheard.proxy.routing.url import Url
from reheard.traces.ingest.capture import Exchange, Side
from reheard.traces.schema.call import Header

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
TUNNEL_OPEN = b"HTTP/1.1 200 Connection established\r\n\r\n"

_FOR_THIS_HOP = {"host", "expect", "proxy-connection", "proxy-authorization", "trailer"}
_FRAMING = {"content-length", "transfer-encoding"}
_H2C_OFFER = {"upgrade", "connection", "http2-settings"}


class MalformedError(Exception):
    """The peer does not speak HTTP/1."""


@dataclass(slots=True)
class Request:
    method: str = ""
    target: str = ""
    version: str = "1.1"
    headers: list[tuple[str, str]] = field(default_factory=list)
    """In the tool's own order and spelling."""
    body: list[bytes] = field(default_factory=list)
    keep_alive: bool = True

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name), "")

    @property
    def wants_websocket(self) -> bool:
        return self.header("upgrade").lower() == "websocket"

    def without(self, name: str) -> Self:
        """Returns the request without a header, which is named in lower case."""
        return replace(self, headers=[it for it in self.headers if it[0].lower() != name])

    def side(self) -> Side:
        return Side([(name.lower(), value) for name, value in self.headers], self.body)

    def content(self) -> tuple[bytes, object]:
        """Returns the decoded body, and the JSON in it or None."""
        body = self.side().decoded().body
        return body, loads_or_none(body)

    def addressed_to(self, url: Url, plain_proxy: Url | None) -> bytes:
        """Returns the bytes for the server, or for a proxy that is not tunnelled through."""
        is_signed = self.header("authorization").startswith("AWS4-")  # over its Host too
        headers = [("Host", self.header("host") if is_signed else url.origin.authority)]
        headers += (h for h in self.headers if h[0].lower() not in _FOR_THIS_HOP | _FRAMING)
        if any(name.lower() in _FRAMING for name, _ in self.headers):
            headers.append(("Content-Length", str(sum(map(len, self.body)))))
        if url.userinfo:
            headers = [header for header in headers if header[0].lower() != "authorization"]
            headers.append(("Authorization", basic_credentials(url)))
        if plain_proxy and plain_proxy.userinfo:
            headers.append(("Proxy-Authorization", basic_credentials(plain_proxy)))
        head = self.head(str(url) if plain_proxy else url.target, headers)
        return b"".join([head, *self.body])

    def head(self, target: str, headers: list[tuple[str, str]]) -> bytes:
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers)
        return f"{self.method} {target} HTTP/{self.version}\r\n{lines}\r\n".encode("latin-1")


class RequestReader:
    """Collects whole requests: several, if the tool pipelines them."""

    def __init__(self) -> None:
        self.ready: deque[Request] = deque()
        self.awaits_continue = False
        self.surplus: bytearray | None = None
        """Once a request asks to leave HTTP, the bytes that came after it."""
        self._request = Request()
        self._in_body = False
        self._parser = httptools.HttpRequestParser(self)

    def feed(self, data: bytes) -> None:
        if self.surplus is not None:
            self.surplus += data
            return
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            rest = data[upgrade.args[0] :]
            request = self.ready[-1]
            if request.method == "CONNECT" or request.wants_websocket:
                self.surplus = bytearray(rest)
            else:  # an offer of HTTP/2, after which the parser skips the body: read it again
                self.ready.pop()
                headers = [h for h in request.headers if h[0].lower() not in _H2C_OFFER]
                self._parser = httptools.HttpRequestParser(self)
                self.feed(request.head(request.target, headers) + rest)
        except httptools.HttpParserError as error:
            raise MalformedError(str(error)) from error

    def on_message_begin(self) -> None:
        self._request, self._in_body = Request(), False

    def on_url(self, piece: bytes) -> None:
        self._request.target += piece.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # trailers are dropped with the chunked framing
            self._request.headers.append((name.decode("latin-1"), value.decode("latin-1")))

    def on_headers_complete(self) -> None:
        request, self._in_body = self._request, True
        request.method = self._parser.get_method().decode()
        request.version = self._parser.get_http_version()
        request.keep_alive = self._parser.should_keep_alive()
        self.awaits_continue = request.header("expect").lower() == "100-continue"

    def on_body(self, piece: bytes) -> None:
        self._request.body.append(piece)

    def on_message_complete(self) -> None:
        self.awaits_continue = False
        self.ready.append(self._request)
        self._request = Request()  # or an idle connection would hold the body


class ResponseTap:
    """Follows a response that has already gone to the tool, and fills in the exchange."""

    def __init__(self, request: Request, url: Url, *, keep_body: bool) -> None:
        self.exchange = Exchange(
            method=request.method, url=str(url), started=time.time(), request=request.side()
        )
        self.begun = False
        self.complete = False
        self.keep_alive = request.keep_alive
        self.surplus: bytes | None = None
        """Once the server has switched protocols, the bytes that came after its answer."""
        self._bytes_to_keep = MAX_BODY_BYTES if keep_body else -1
        self._start = time.perf_counter()
        self._now = 0.0
        self._parser = httptools.HttpResponseParser(self)
        # A tap must follow whatever the tool itself may accept.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    @property
    def ends_at_close(self) -> bool:
        response = self.exchange.response
        framed = "chunked" in response.header("transfer-encoding").lower()
        return self.exchange.status is not None and not (
            framed or response.header("content-length")
        )

    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    def feed(self, data: bytes) -> None:
        self.begun, self._now = True, time.perf_counter() - self._start
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.surplus = data[upgrade.args[0] :]
        except httptools.HttpParserError as error:
            self.keep_alive = False
            if not self.complete:
                raise MalformedError(str(error)) from error

    def close(self) -> None:
        """Drops the parser, whose reference to us would keep both bodies in memory."""
        del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        header = name.decode("latin-1").lower(), value.decode("latin-1")
        self.exchange.response.headers.append(header)

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < HTTPStatus.OK and status != HTTPStatus.SWITCHING_PROTOCOLS:
            self.exchange.response.headers.clear()  # the real answer is still to come
        elif not self.complete:
            self.exchange.status = status
            self.keep_alive &= self._parser.should_keep_alive()
            self.complete = self.exchange.method == "HEAD"

    def on_body(self, piece: bytes) -> None:
        if self._bytes_to_keep >= 0 and not self.complete:
            self._bytes_to_keep -= len(piece)
            self.exchange.response.pieces.append(piece)
            self.exchange.arrivals.append(self._now)

    def on_message_complete(self) -> None:
        self.complete = self.exchange.status is not None


def basic_credentials(url: Url) -> str:
    return f"Basic {b64encode(url.userinfo.encode()).decode()}"


def chunk(piece: bytes) -> bytes:
    """Frames a piece of a chunked body. An empty one ends the body."""
    return b"%x\r\n%s\r\n" % (len(piece), piece)


def chunked_head(status: int, headers: Iterable[Header]) -> bytes:
    return _head(status, [*headers, Header("transfer-encoding", "chunked")])


def chunked_response(
    status: int, headers: Iterable[Header], pieces: Iterable[tuple[float, bytes]]
) -> deque[tuple[float, bytes]]:
    """Returns the bytes to send, each piece with the time at which it is due."""
    frames = [(due, chunk(piece)) for due, piece in pieces if piece]
    first, last = (frames[0][0], frames[-1][0]) if frames else (0, 0)
    return deque([(first, chunked_head(status, headers)), *frames, (last, chunk(b""))])


def json_response(status: int, value: object, headers: Iterable[Header]) -> bytes:
    kind = Header("content-type", "application/json")
    return whole_response(status, [kind, *headers], dumps(value).encode())


def whole_response(status: int, headers: Iterable[Header], body: bytes) -> bytes:
    return _head(status, [*headers, Header("content-length", str(len(body)))]) + body


def error_response(status: HTTPStatus, message: str) -> bytes:
    """Returns an error in a shape from which every provider's SDK shows the message."""
    error = {"type": "proxy_error", "code": status.value, "message": f"reheard: {message}"}
    body = {"type": "error", "error": error, "message": error["message"]}
    return json_response(status, body, [Header("connection", "close")])


def _head(status: int, headers: Iterable[Header]) -> bytes:
    lines = "".join(f"{header.name}: {one_line(header.value)}\r\n" for header in headers)
    return f"HTTP/1.1 {status:d} {responses.get(status, 'Status')}\r\n{lines}\r\n".encode()
