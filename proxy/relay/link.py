"""A link is one connection, to a tool or to a server. It tells its handler what happens on it."""

import asyncio
import logging
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, cast

log = logging.getLogger(__name__)

_NO_LINGER = struct.pack("ii", 1, 0)


class Handler(Protocol):
    """It hears nothing more from a link that it has closed."""

    def opened(self, link: "Link", error: str | None) -> None:
        """A connection to a server has been made, or has failed."""

    def received(self, link: "Link", data: bytes) -> None: ...

    def ended(self, link: "Link") -> None:
        """The peer has finished sending. This comes again if the connection is then lost."""

    def filled(self, link: "Link", *, is_full: bool) -> None:
        """The peer has fallen behind what is written to it, or has caught up."""

    def failed(self, error: Exception) -> None:
        """One of the other methods has raised."""


class Link(Protocol):
    handler: Handler
    is_tls: bool

    @property
    def is_lost(self) -> bool:
        """Whether nothing can be written any more."""

    @property
    def was_reset(self) -> bool: ...

    def write(self, data: bytes) -> None: ...

    def write_eof(self) -> None: ...

    def pause_reading(self, *, is_paused: bool) -> None: ...

    def close(self, *, reset: bool = False) -> None:
        """With `reset`, the peer sees an error, and not the end of the data."""


class SocketLink(asyncio.Protocol):
    """A link on a socket. What is written before it has opened is sent once it has."""

    is_tls = False

    def __init__(self, handler_for: Callable[[Link], Handler]) -> None:
        self.is_lost = self.was_reset = False
        self._is_closed = self._has_read_all = False
        self._transport: asyncio.Transport | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._unsent: list[bytes] = []
        self.handler = handler_for(self)

    def connect(self, host: str, port: int) -> None:
        self._connecting = asyncio.create_task(self._connect(host, port))

    async def _connect(self, host: str, port: int) -> None:
        try:
            await asyncio.get_running_loop().create_connection(lambda: self, host, port)
        except (OSError, ValueError) as error:
            log.debug("cannot connect to %s:%d", host, port, exc_info=True)
            self.is_lost, cause = True, str(error)
            self._report(lambda: self.handler.opened(self, cause))

    def write(self, data: bytes) -> None:
        if self._transport is None:
            self._unsent.append(data)
        elif not self._transport.is_closing():
            self._transport.write(data)

    def write_eof(self) -> None:
        if self._transport and not self._transport.is_closing():
            with suppress(OSError):  # the peer is gone, which reading will show
                self._transport.write_eof()

    def pause_reading(self, *, is_paused: bool) -> None:
        if self._transport is None or self._transport.is_closing() or self._has_read_all:
            return
        if is_paused:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()

    def close(self, *, reset: bool = False) -> None:
        self._is_closed = self.is_lost = True
        if self._transport is None:
            if self._connecting:
                self._connecting.cancel()
        elif not self._transport.is_closing():
            if reset:
                own = self._transport.get_extra_info("socket")
                own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
            self._transport.close()

    # The event loop calls the rest.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        if self._is_closed:
            transport.close()
            return
        # A long silence is usual while a model thinks, so only the kernel can tell a dead peer.
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if self._connecting:
            self.write(b"".join(self._unsent))
            self._unsent.clear()
            self._report(lambda: self.handler.opened(self, None))

    def data_received(self, data: bytes) -> None:
        try:  # as `_report`, spelt out since this runs for each event of a stream
            self.handler.received(self, data)
        except Exception as error:
            self.handler.failed(error)

    def eof_received(self) -> bool:
        self._has_read_all = True
        self._report(lambda: self.handler.ended(self))
        return True  # the handler may have more to write

    def connection_lost(self, error: Exception | None) -> None:
        self.is_lost, self.was_reset = True, error is not None
        self._report(lambda: self.handler.ended(self))
        self._is_closed = True

    def pause_writing(self) -> None:
        self._report(lambda: self.handler.filled(self, is_full=True))

    def resume_writing(self) -> None:
        self._report(lambda: self.handler.filled(self, is_full=False))

    def _report(self, tell: Callable[[], None]) -> None:
        if not self._is_closed:
            try:
                tell()
            except Exception as error:  # the loop would only log it, and leave the tool waiting
                self.handler.failed(error)
