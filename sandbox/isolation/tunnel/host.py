"""The host's end of the tunnel, which joins each of its connections to one port of ours."""

import socket
import subprocess
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Lock, Thread
from typing import IO

from reheard.common.errors import SandboxError
from reheard.sandbox.isolation.base import Layout
from reheard.sandbox.isolation.container import Container
from reheard.sandbox.isolation.engine import last_line

_CHUNK_BYTES = 2**16
_LONGEST_LINE = 2 * _CHUNK_BYTES
_MOST_CONNECTIONS = 512


@contextmanager
def running_with_tunnel(container: Container, layout: Layout, port: int) -> Iterator[None]:
    """Keeps a container running, in which `port` leads to the same port on our loopback.

    Raises SandboxError if it does not start.
    """
    shell, python = (Path(__file__).with_name(f"listener.{it}").read_text() for it in ("sh", "py"))
    call = container.invocation(layout, ["/bin/sh", "-c", shell, "sh", str(port), python])
    with (
        TemporaryFile() as errors,
        subprocess.Popen(
            call.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=call.folder,
            env=call.variables,
            start_new_session=True,
        ) as client,
    ):
        assert client.stdin and client.stdout
        tunnel = Thread(target=_Tunnel(client.stdout, client.stdin, port).serve, daemon=True)
        try:
            if b"ready\n" not in iter(partial(client.stdout.readline, _LONGEST_LINE), b""):
                client.wait()
                errors.seek(0)
                cause = last_line(errors.read().decode(errors="replace"))
                raise SandboxError(f"the image {container.image} does not start: {cause}")
            tunnel.start()
            yield
        finally:
            container.stop(layout)
            client.kill()
            with suppress(OSError):  # it may hold what the container never read
                client.stdin.close()


class _Tunnel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], port: int) -> None:
        self._incoming, self._outgoing, self._port = incoming, outgoing, port
        self._writing = Lock()
        self._open: dict[int, tuple[socket.socket, Event]] = {}
        """Each connection, and an event that is set once the container has ended its side."""

    def serve(self) -> None:
        """Passes on what the container sends, until it ends."""
        with suppress(ValueError):  # the pipe has been closed
            for line in iter(partial(self._incoming.readline, _LONGEST_LINE), b""):
                head, _, data = line.strip().partition(b" ")
                with suppress(ValueError, OSError):  # not a line of ours, or the proxy has hung up
                    self._deliver(int(head), b64decode(data, validate=True))
        for number in list(self._open):
            self._end(number)

    def _deliver(self, number: int, data: bytes) -> None:
        if number not in self._open:
            if not data or len(self._open) >= _MOST_CONNECTIONS:
                self._send(number, b"")
                return
            connection = socket.create_connection(("127.0.0.1", self._port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open[number] = connection, Event()
            Thread(target=self._send_back, args=(number, *self._open[number]), daemon=True).start()
        if data:
            self._open[number][0].sendall(data)
        else:
            self._end(number)

    def _end(self, number: int) -> None:
        connection, ended = self._open.pop(number)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        ended.set()

    def _send_back(self, number: int, connection: socket.socket, ended: Event) -> None:
        with connection:
            with suppress(OSError):
                while data := connection.recv(_CHUNK_BYTES):
                    self._send(number, data)
            self._send(number, b"")
            ended.wait()

    def _send(self, number: int, data: bytes) -> None:
        with self._writing, suppress(OSError, ValueError):  # the container has ended
            self._outgoing.write(b"%d %s\n" % (number, b64encode(data)))
            self._outgoing.flush()
