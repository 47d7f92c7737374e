"""A scripted model provider on loopback, with control over every byte that it sends."""

import json
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Provider(socketserver.ThreadingTCPServer):
    """`answer` takes a request and returns bytes, or yields them. A yielded None hangs up."""

    daemon_threads = True
    request_queue_size = 2048

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.tls = None
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(self.tls)
        self.url = (
            f"https://localhost:{self.port}" if certificate else f"http://127.0.0.1:{self.port}"
        )
        self.seen = []
        self.connections = 0
        self.answer = lambda request: response(chat("Hello."))
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self.shutdown()
        self.server_close()

    def script(self, replies, model="gpt-4o"):
        """Give each chat request the reply for its round."""

        def answer(request):
            round = sum(message["role"] == "assistant" for message in request.json["messages"])
            return response(chat(replies[min(round, len(replies) - 1)], model))

        self.answer = answer


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.connections += 1
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            tls = self.server.tls
            peer = tls.wrap_socket(self.request, server_side=True) if tls else self.request
            with peer, peer.makefile("rb") as stream:
                self.converse(peer, stream)

    def converse(self, peer, stream):
        while line := stream.readline():
            method, target, _ = line.decode().split()
            fields = (field.decode().partition(":") for field in iter(stream.readline, b"\r\n"))
            headers = {name.lower(): value.strip() for name, _, value in fields}
            request = Seen(
                method, target, headers, stream.read(int(headers.get("content-length", 0)))
            )
            request.peer = peer
            self.server.seen.append(request)
            answer = self.server.answer(request)
            for piece in [answer] if isinstance(answer, bytes) else answer:
                if piece is None:
                    return
                peer.sendall(piece)


def head(status=200, **headers):
    lines = "".join(f"{k.replace('_', '-')}: {v}\r\n" for k, v in headers.items() if v is not None)
    return f"HTTP/1.1 {status} Scripted\r\n{lines}\r\n".encode()


def response(body, status=200, content_type="application/json", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return head(status, content_type=content_type, content_length=len(body), **headers) + body


def chunk(piece):
    return b"%x\r\n%s\r\n" % (len(piece), piece)


def streamed(pieces, status=200, content_type="text/event-stream", **headers):
    yield head(status, content_type=content_type, transfer_encoding="chunked", **headers)
    yield from map(chunk, filter(None, pieces))
    yield chunk(b"")


def sse(*events):
    """With each event named after its type, as Anthropic's SDK needs."""
    lines = []
    for event in events:
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
        lines.append(f"{name}data: {data}\n\n".encode())
    return lines


def chat(text, model="gpt-4o", finish_reason="stop", usage=None, **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice | {"finish_reason": finish_reason}],
        "usage": usage or {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100},
    }


def delta(finish_reason=None, **fields):
    return {
        "model": "gpt-4o",
        "choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}],
    }


def chat_stream(*texts):
    counts = {"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
    return sse(*(delta(content=text) for text in texts), delta("stop"), counts, "[DONE]")
