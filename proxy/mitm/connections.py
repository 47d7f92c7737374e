"""Runs mitmproxy's layers on sockets.

mitmproxy's own server wakes a task and takes two locks for each piece of a stream, which costs more
than relaying it. Here the event loop calls the layers directly.
"""

import asyncio
import logging
import socket
import struct
import time
from collections import deque
from contextlib import suppress
from typing import cast

from mitmproxy.connection import Client, Connection, ConnectionState
from mitmproxy.master import Master
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context

log = logging.getLogger(__name__)


class Reset(commands.CloseConnection):
    """Close so that the peer sees an error, not the end of the data."""


class ConnectionHandler:
    """One connection from a tool, and those to servers that its layers open."""

    def __init__(self, master: Master) -> None:
        self._master, self._loop = master, master.event_loop
        self._client = Client(peername=("", 0), sockname=("", 0), timestamp_start=time.time())
        self._layer = layer.NextLayer(Context(self._client, master.options))
        self._transports: dict[Connection, asyncio.Transport] = {}
        self._pending: set[asyncio.Task[None]] = set()

    def protocol(self) -> asyncio.Protocol:
        return _SocketProtocol(self, self._client)

    def connected(self, connection: Connection, transport: asyncio.Transport) -> None:
        connection.state = ConnectionState.OPEN
        connection.peername = transport.get_extra_info("peername")
        connection.sockname = transport.get_extra_info("sockname")
        self._transports[connection] = transport
        if connection is self._client:
            self.handle(events.Start())

    def lost(self, connection: Connection) -> None:
        del self._transports[connection]
        if connection is self._client:
            for task in self._pending:
                task.cancel()
            for transport in list(self._transports.values()):
                transport.close()

    def hold_back(self, slow: Connection, *, is_full: bool) -> None:
        """Stops reading the other ends while `slow` cannot take more, and resumes once it can."""
        for connection, transport in self._transports.items():
            if connection is slow:
                continue
            if is_full:
                transport.pause_reading()
            else:
                transport.resume_reading()

    def handle(self, event: events.Event) -> None:
        """Gives the layers an event, and carries out their commands."""
        waiting = deque([event])
        while waiting:
            for command in self._layer.handle_event(waiting.popleft()):
                if isinstance(command, commands.SendData):
                    transport = self._transports.get(command.connection)
                    if transport and not transport.is_closing():
                        transport.write(command.data)
                elif isinstance(command, commands.CloseConnection):
                    self._close(command)
                elif isinstance(command, commands.StartHook):
                    self._master.addons.trigger(command)
                    if command.blocking:
                        waiting.append(events.HookCompleted(command))
                elif isinstance(command, commands.OpenConnection | commands.RequestWakeup):
                    self._pending.add(task := self._loop.create_task(self._await(command)))
                    task.add_done_callback(self._pending.discard)
                elif isinstance(command, commands.Log):  # such as why a TLS handshake failed
                    log.debug("%s", command.message)

    async def _await(self, command: commands.OpenConnection | commands.RequestWakeup) -> None:
        if isinstance(command, commands.RequestWakeup):
            await asyncio.sleep(command.delay)
            return self.handle(events.Wakeup(command))
        server = command.connection
        assert server.address is not None
        try:
            await self._loop.create_connection(
                lambda: _SocketProtocol(self, server, opened_by=command), *server.address
            )
        except (OSError, ValueError) as error:
            log.debug("cannot connect to %s", server.address, exc_info=True)
            server.error = str(error)
            self.handle(events.OpenConnectionCompleted(command, server.error))
        return None

    def _close(self, command: commands.CloseConnection) -> None:
        connection = command.connection
        transport = self._transports.get(connection)
        if transport is None or transport.is_closing():
            return
        if isinstance(command, commands.CloseTcpConnection) and command.half_close:
            connection.state &= ~ConnectionState.CAN_WRITE
        else:
            connection.state = ConnectionState.CLOSED
        if isinstance(command, Reset):
            at_once = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, at_once
            )
        if connection.state is ConnectionState.CLOSED:
            transport.close()
        else:
            with suppress(OSError):  # the peer is gone, which reading will show
                transport.write_eof()


class _SocketProtocol(asyncio.Protocol):
    def __init__(
        self,
        handler: ConnectionHandler,
        connection: Connection,
        opened_by: commands.OpenConnection | None = None,
    ) -> None:
        self._handler, self._connection, self._opened_by = handler, connection, opened_by
        self._has_ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # A long silence is usual while a model thinks, so only the kernel can tell a dead peer.
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._handler.connected(self._connection, cast("asyncio.Transport", transport))
        if self._opened_by:
            self._handler.handle(events.OpenConnectionCompleted(self._opened_by, None))

    def data_received(self, data: bytes) -> None:
        self._handler.handle(events.DataReceived(self._connection, data))

    def eof_received(self) -> bool:
        """True keeps the connection open for writing."""
        self._connection.state &= ~ConnectionState.CAN_READ
        self._end()
        return self._connection.state is ConnectionState.CAN_WRITE

    def connection_lost(self, error: Exception | None) -> None:
        self._connection.state = ConnectionState.CLOSED
        if error:
            self._connection.error = str(error)
        self._end()
        self._handler.lost(self._connection)

    def pause_writing(self) -> None:
        self._handler.hold_back(self._connection, is_full=True)

    def resume_writing(self) -> None:
        self._handler.hold_back(self._connection, is_full=False)

    def _end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._handler.handle(events.ConnectionClosed(self._connection))
