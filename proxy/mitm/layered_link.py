"""A link whose bytes go through mitmproxy's layers: TLS, or a tunnel through the user's proxy.

A layer does no I/O: it is given events, and yields commands. Here these are carried out on the
link below.
"""

import logging
from collections import deque
from dataclasses import dataclass

from mitmproxy.addonmanager import AddonManager
from mitmproxy.connection import Connection, ConnectionState
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context

from reheard.proxy.relay.link import Handler, Link, SocketLink

log = logging.getLogger(__name__)


@dataclass
class _Write(events.Event):
    data: bytes


class _WriteEof(events.Event):
    pass


@dataclass(eq=False)
class _Report(commands.Command):
    """Carries an event in plain text out through the layers, as any command rises."""

    event: events.Event


class PlainTextLayer(layer.Layer):
    """The innermost layer. It opens its connection, unless that is open already."""

    def __init__(self, context: Context, connection: Connection) -> None:
        super().__init__(context)
        self.connection = connection

    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        connection = self.connection
        if isinstance(event, _Write):
            if connection.state & ConnectionState.CAN_WRITE and not connection.error:
                yield commands.SendData(connection, event.data)
        elif isinstance(event, _WriteEof):
            yield commands.CloseTcpConnection(connection, half_close=True)
        elif not isinstance(event, events.Start):
            yield _Report(event)
        elif connection is self.context.server:
            opening = commands.OpenConnection(self.context.server)
            yield _Report(events.OpenConnectionCompleted(opening, (yield opening)))


class LayeredLink:
    """It is a link to its own handler, and the handler of the link below."""

    handler: Handler

    def __init__(
        self,
        addons: AddonManager,
        outermost: layer.Layer,
        connection: Connection,
        below: Link | None,
        *,
        is_tls: bool,
    ) -> None:
        """`connection` stands for `below`. With none below, the layers ask for a socket."""
        self.is_tls = is_tls
        self._addons, self._outermost, self._connection = addons, outermost, connection
        self._socket = SocketLink(lambda _: self)
        self._below = below or self._socket
        self._below.handler = self
        self._opening: commands.OpenConnection | None = None
        self._has_ended = self._is_closed = False

    def start(self, handler: Handler) -> None:
        self.handler = handler
        self._run(events.Start())

    @property
    def is_lost(self) -> bool:
        return self._below.is_lost

    @property
    def was_reset(self) -> bool:
        return self._below.was_reset

    def write(self, data: bytes) -> None:
        self._run(_Write(data))

    def write_eof(self) -> None:
        self._run(_WriteEof())

    def pause_reading(self, *, is_paused: bool) -> None:
        self._below.pause_reading(is_paused=is_paused)

    def close(self, *, reset: bool = False) -> None:
        self._is_closed = True
        self._below.close(reset=reset)

    # From the link below

    def opened(self, link: Link, error: str | None) -> None:
        assert self._opening is not None
        if error is None:
            self._connection.state = ConnectionState.OPEN
        self._connection.error = error
        self._run(events.OpenConnectionCompleted(self._opening, error))

    def received(self, link: Link, data: bytes) -> None:
        self._run(events.DataReceived(self._connection, data))

    def ended(self, link: Link) -> None:
        if self._has_ended:  # the layers take only one end
            self.handler.ended(self)
            return
        self._has_ended = True
        self._connection.state &= ~ConnectionState.CAN_READ
        self._run(events.ConnectionClosed(self._connection))

    def filled(self, link: Link, *, is_full: bool) -> None:
        self.handler.filled(self, is_full=is_full)

    def failed(self, error: Exception) -> None:
        self.handler.failed(error)

    def _run(self, event: events.Event) -> None:
        """Gives the layers an event. The handler hears of it last, since it may write to us."""
        waiting, reports = deque([event]), []
        while waiting:
            for command in self._outermost.handle_event(waiting.popleft()):
                if isinstance(command, _Report):
                    reports.append(command.event)
                elif isinstance(command, commands.SendData):
                    self._below.write(command.data)
                elif answer := self._carry_out(command):
                    waiting.append(answer)
        for report in reports:
            if self._is_closed:
                return
            if isinstance(report, events.DataReceived):
                self.handler.received(self, report.data)
            elif isinstance(report, events.OpenConnectionCompleted):
                self.handler.opened(self, report.reply)
            else:
                self.handler.ended(self)

    def _carry_out(self, command: commands.Command) -> events.Event | None:
        if isinstance(command, commands.StartHook):
            self._addons.trigger(command)
            if command.blocking:
                return events.HookCompleted(command)
        elif isinstance(command, commands.OpenConnection):
            assert command.connection.address is not None
            self._opening, self._connection = command, command.connection
            self._socket.connect(*command.connection.address[:2])
        elif isinstance(command, commands.CloseTcpConnection) and command.half_close:
            self._below.write_eof()
        elif isinstance(command, commands.CloseConnection):  # as when a handshake fails
            self._connection.state = ConnectionState.CLOSED
            self._below.close()
        elif isinstance(command, commands.Log):
            log.debug("%s", command.message)
        return None
