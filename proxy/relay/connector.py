"""Makes links. mitmproxy is loaded only for those that need TLS or the user's own proxy."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING

from reheard.proxy.mitm.certificates import Trust
from reheard.proxy.relay.link import Handler, Link, SocketLink
from reheard.proxy.routing.url import Origin, Url
from reheard.proxy.state import ProxyState, RefusedError

if TYPE_CHECKING:
    from reheard.proxy.mitm.engine import Engine


class Connector:
    def __init__(self, shared: ProxyState, trust: Trust, environment: Mapping[str, str]) -> None:
        self._shared, self._trust, self._environment = shared, trust, environment
        self._engine: Engine | None = None

    def engine(self) -> "Engine":
        """Returns mitmproxy, which the first call takes half a second to load."""
        if self._engine is None:
            from reheard.proxy.mitm.engine import Engine

            self._engine = Engine(self._shared, self._trust, self._environment)
        return self._engine

    def connect(self, origin: Origin, handler: Handler, *, tls: bool, via: Url | None) -> Link:
        """Begins to connect to a server. Raises RefusedError."""
        if self._shared.router.is_us(via.origin if via else origin):
            raise RefusedError(
                HTTPStatus.BAD_GATEWAY, "--upstream or HTTPS_PROXY leads back to this proxy"
            )
        if tls or via:
            return self.engine().connect(origin, handler, tls=tls, via=via)
        link = SocketLink(lambda _: handler)
        link.connect(origin.host, origin.port)
        return link

    def tunnel(self, origin: Origin, handler: Handler) -> Link:
        """Begins to connect to a server that is to get the tool's bytes as they are."""
        via = self._shared.router.user_proxy.for_origin(origin)
        return self.connect(origin, handler, tls=False, via=via)

    async def stop(self) -> None:
        if self._engine:
            await self._engine.stop()
