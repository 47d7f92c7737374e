"""Passes bytes both ways once HTTP is over, as in a tunnel or a WebSocket."""

from typing import TYPE_CHECKING

from reheard.proxy.relay.link import Link
from reheard.proxy.state import ProxyState, refusal_for
from reheard.traces.ingest.capture import SERVER_CLOSED, TOOL_HUNG_UP
from reheard.traces.schema.call import CallError

if TYPE_CHECKING:
    from reheard.proxy.websocket import SocketTap


class Pipe:
    """Takes the links over. With no server, a recording answers the tool's WebSocket."""

    def __init__(
        self, shared: ProxyState, tool: Link, server: Link | None, tap: "SocketTap | None" = None
    ) -> None:
        """`tap` follows a WebSocket that carries model calls."""
        self._shared, self._tool, self._server, self._tap = shared, tool, server, tap
        self._has_one_ended = False
        tool.handler = self
        if server:
            server.handler = self
        if tap:
            shared.open_calls.add(self)

    def opened(self, link: Link, error: str | None) -> None:
        if error:
            self._hang_up(None)

    def received(self, link: Link, data: bytes) -> None:
        if link is not self._tool:
            self._to_tool(data)
        elif self._server:
            self._server.write(data)
            if self._tap:
                self._tap.from_tool(data)
        elif self._tap and self._shared.playback:
            answer, closes = self._tap.play(self._shared.playback, data)
            self._to_tool(answer)
            if closes:
                self._hang_up(None)

    def ended(self, link: Link) -> None:
        other = self._other(link)
        if other and not (self._has_one_ended or link.is_lost or link.is_tls or other.is_tls):
            self._has_one_ended = True  # the other may go on sending
            other.write_eof()
        elif link is self._tool:
            self._hang_up(TOOL_HUNG_UP)
        else:
            self._hang_up(SERVER_CLOSED, reset=link.was_reset)

    def filled(self, link: Link, *, is_full: bool) -> None:
        if other := self._other(link):
            other.pause_reading(is_paused=is_full)

    def failed(self, error: Exception) -> None:
        self._hang_up(CallError("broken", str(refusal_for(error))))

    def finish(self, fault: CallError | None = None) -> None:
        """Hands the calls that are still open to the recorder."""
        self._shared.open_calls.discard(self)
        if self._tap:
            for exchange in self._tap.calls.close(fault):
                self._shared.record(exchange)

    def _other(self, link: Link) -> Link | None:
        return self._server if link is self._tool else self._tool

    def _to_tool(self, data: bytes) -> None:
        self._tool.write(data)
        if self._tap:
            for exchange in self._tap.from_server(data):
                self._shared.record(exchange)

    def _hang_up(self, fault: CallError | None, *, reset: bool = False) -> None:
        self.finish(fault)
        self._tool.close(reset=reset)
        if self._server:
            self._server.close()
