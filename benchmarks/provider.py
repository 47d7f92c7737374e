"""A scripted model on loopback, in a process of its own. A request whose `user` is `paced` gets one
event each `PACE` seconds; any other is answered at once, but for one such pause after a
stream's first event."""

import asyncio
import json
import socket
import ssl
import time
from collections.abc import Iterator
from multiprocessing import get_context

import httptools
import traffic
import trustme

PORT, TLS_PORT = 9000, 9443
AUTHORITY = "provider-ca.pem"
EVENTS, PACE = 300, 0.005
WORDS = [f"word{number} " for number in range(EVENTS)]
WHOLE = traffic.completion("".join(WORDS))


def _stream() -> list[bytes]:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o"}
    events = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in WORDS]
    last = {"index": 0, "delta": {}, "finish_reason": "stop"}
    events.append({"choices": [last], "usage": WHOLE["usage"]})
    lines = [*(f"data: {json.dumps(head | event)}\n\n" for event in events), "data: [DONE]\n\n", ""]
    return [f"{len(line):x}\r\n{line}\r\n".encode() for line in lines]


_OK, _BODY = b"HTTP/1.1 200 OK\r\nContent-Type: ", json.dumps(WHOLE).encode()
_JSON = [_OK + b"application/json\r\nContent-Length: %d\r\n\r\n" % len(_BODY) + _BODY]
_STREAM = [_OK + b"text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n", *_stream()]
_paced: dict[asyncio.Transport, Iterator[bytes]] = {}


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.transport, self.tail = transport, b""
        self.data_received = httptools.HttpRequestParser(self).feed_data

    def on_body(self, piece: bytes) -> None:
        self.tail = (self.tail + piece[-300:])[-300:]

    def on_message_complete(self) -> None:
        tail, self.tail = self.tail.replace(b" ", b""), b""
        if b'"user":"paced"' in tail:
            _paced[self.transport] = iter(_STREAM)
            return
        for piece in _STREAM if b'"stream":true' in tail else _JSON:
            self.transport.write(piece)
            if piece is _STREAM[1]:  # or the first byte would wait for us to leave the core
                time.sleep(PACE)


async def _serve(plain: socket.socket, secure: socket.socket, tls: ssl.SSLContext) -> None:
    loop = asyncio.get_running_loop()
    await loop.create_server(_Connection, sock=plain, backlog=512)
    await loop.create_server(_Connection, sock=secure, ssl=tls)
    while True:
        due = loop.time() + PACE
        for transport, pieces in list(_paced.items()):
            transport.write(piece := next(pieces))
            if piece is _STREAM[-1]:
                del _paced[transport]
        await asyncio.sleep(due - loop.time())


def start() -> None:
    """It ends when we do."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(AUTHORITY)
    sockets = [socket.create_server(("127.0.0.1", port)) for port in (PORT, TLS_PORT)]
    serve = lambda: asyncio.run(_serve(*sockets, tls))  # noqa: E731
    get_context("fork").Process(target=serve, daemon=True).start()
