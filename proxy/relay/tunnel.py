"""The start of a tunnel to a recorded host, whose first bytes tell what is to read it."""

from collections.abc import Callable

from reheard.proxy.relay.connector import Connector
from reheard.proxy.relay.link import Handler, Link
from reheard.proxy.relay.pipe import Pipe
from reheard.proxy.routing.url import Origin
from reheard.proxy.state import ProxyState, refusal_for

_TLS_HANDSHAKE = b"\x16"


class TunnelStart:
    def __init__(
        self,
        shared: ProxyState,
        connector: Connector,
        tool: Link,
        origin: Origin,
        relay_for: Callable[[Link, Origin], Handler],
    ) -> None:
        self._shared, self._connector, self._tool = shared, connector, tool
        self._origin, self._relay_for = origin, relay_for
        self._received = b""
        tool.handler = self

    def received(self, link: Link, data: bytes) -> None:
        self._received += data
        origin = self._origin
        if not self._received.startswith(_TLS_HANDSHAKE):
            link.handler = self._relay_for(link, Origin("http", origin.host, origin.port))
        elif (is_http2 := self._connector.engine().offers_only_http2(self._received)) is None:
            return
        elif is_http2 and self._shared.lets_http2_pass(origin):
            Pipe(self._shared, link, self._connector.tunnel(origin, self))
        else:
            inside = self._connector.engine().impersonate(origin, link)
            inside.start(self._relay_for(inside, origin))
        link.handler.received(link, self._received)

    def ended(self, link: Link) -> None:
        link.close()

    def failed(self, error: Exception) -> None:
        refusal_for(error)  # which the tool cannot be sent, but the user is told
        self._tool.close()

    def opened(self, link: Link, error: str | None) -> None:
        pass

    def filled(self, link: Link, *, is_full: bool) -> None:
        pass
