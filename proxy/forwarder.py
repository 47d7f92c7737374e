"""Keeps the proxy's port working once a recording is over, for processes that still point at it.

A forwarder records nothing, opens no TLS and holds no key. Each request goes where it would have
gone without us, and our own base URLs lead to the upstream for which they stood.
"""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from reheard.proxy.bridge.rewrite import Bridge, BridgeSettings
from reheard.proxy.routing.router import Router
from reheard.proxy.routing.url import Url
from reheard.proxy.server import Proxy
from reheard.proxy.state import ProxyState


@dataclass(frozen=True, slots=True)
class ForwardingRoutes:
    """What the paths at a proxy stood for."""

    upstream: Url | None
    aliases: list[Url]

    @classmethod
    def of(cls, shared: ProxyState) -> Self:
        # Without the bridge or the budget, a call would not be the one that the user allowed.
        is_plain = not (shared.steers_calls or shared.bridge.holds_a_secret)
        return cls(shared.router.upstream if is_plain else None, shared.router.aliases)


def forwarder(
    listener: socket.socket, routes: ForwardingRoutes, environment: Mapping[str, str]
) -> Proxy:
    """Returns a proxy that, while it is entered, only forwards what comes to `listener`."""
    router = Router(None, (), environment)
    router.only_forwards, router.upstream, router.aliases = True, routes.upstream, routes.aliases
    bridge = Bridge(BridgeSettings(), None, environment)
    return Proxy(ProxyState(router, None, bridge), environment, listener=listener)
