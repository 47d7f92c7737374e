"""Made-up agent traffic, seeded, and a scripted provider that answers it at once."""

import json
import random
import socket
import sysconfig
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from pathlib import Path

EVENTS = 300
USAGE = {"prompt_tokens": 20_000, "completion_tokens": EVENTS, "total_tokens": 20_000 + EVENTS}


@cache
def _source() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text(encoding="utf-8") for file in files)


def code(chance: random.Random, size: int) -> str:
    """Real source text, as a tool's output would hold."""
    start = chance.randrange(len(_source()) - size)
    return _source()[start : start + size]


def completion(text: str) -> dict:
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "gpt-4o"}
    return head | {"choices": [choice], "usage": USAGE}


def _stream() -> list[bytes]:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o"}
    events = [{"choices": [{"index": 0, "delta": {"content": f"word{n} "}}]} for n in range(EVENTS)]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": USAGE})
    lines = [*(json.dumps(head | event) for event in events), "[DONE]"]
    return [f"data: {line}\n\n".encode() for line in lines]


TEXT = "".join(f"word{n} " for n in range(EVENTS))
WHOLE, STREAM = json.dumps(completion(TEXT)).encode(), _stream()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        head = b"HTTP/1.1 200 OK\r\nContent-Type: "
        if b'"stream":true' not in body[-100:].replace(b" ", b""):
            self.wfile.write(
                head + b"application/json\r\nContent-Length: %d\r\n\r\n" % len(WHOLE) + WHOLE
            )
            return
        self.wfile.write(head + b"text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        for event in [*STREAM, b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))


def start_provider() -> int:
    """In a process of its own, which ends with ours. Returns its port."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    return server.server_port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
