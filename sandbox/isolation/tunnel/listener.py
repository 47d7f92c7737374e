"""The container's end of the tunnel. It runs on the image's own Python, 3.8 or newer."""

from __future__ import annotations

import os
import signal
import socket
import sys
from base64 import b64decode, b64encode
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from threading import Lock, Thread

_CHUNK_BYTES = 2**16
_writing = Lock()
_replies: dict[int, SimpleQueue[bytes]] = {}
"""A queue for each connection, so that one that is not being read holds up no other."""


def _print(line: bytes) -> None:
    with _writing:
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()


def _send_out(number: int, connection: socket.socket) -> None:
    with suppress(OSError):
        while data := connection.recv(_CHUNK_BYTES):
            _print(b"%d %s" % (number, b64encode(data)))
    _print(b"%d" % number)


def _serve(number: int, connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    replies = _replies[number] = SimpleQueue()
    sender = Thread(target=_send_out, args=(number, connection))
    sender.start()
    with connection:
        with suppress(OSError):
            while data := replies.get():
                connection.sendall(data)
        del _replies[number]
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        sender.join()


def _accept(listener: socket.socket) -> None:
    for number in count():
        Thread(target=_serve, args=(number, listener.accept()[0])).start()


def main(port: int) -> None:
    # As the container's first process, it reaps orphans, and no signal from inside can end it.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    listener = socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN)
    _print(b"ready")
    Thread(target=_accept, args=(listener,)).start()
    try:
        for line in sys.stdin.buffer:
            number, _, data = line.partition(b" ")
            if replies := _replies.get(int(number)):
                replies.put(b64decode(data))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
