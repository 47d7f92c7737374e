"""One connection to a server: through the user's own proxy and TLS, where those apply."""

from dataclasses import dataclass

from mitmproxy import connection
from mitmproxy.proxy import commands, events, layer, layers, tunnel
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy

from reheard.proxy.routing.url import Origin, Url


@dataclass
class Send(events.Event):
    data: bytes


@dataclass
class Close(events.Event):
    half: bool = False


class UpstreamEvent(commands.Command):
    """What an upstream layer tells the relay. It rises through the layers like any command."""


@dataclass(eq=False)
class Opened(UpstreamEvent):
    error: str | None


@dataclass(eq=False)
class Received(UpstreamEvent):
    data: bytes


class Closed(UpstreamEvent):
    pass


class UpstreamLayer(layer.Layer):
    """The innermost layer, which sees plain text. Events go in at `outermost`."""

    def __init__(self, parent: Context, origin: Origin, *, tls: bool, via: Url | None) -> None:
        context = parent.fork()
        server = context.server = connection.Server(address=(origin.host, origin.port))
        server.sni = origin.host
        stack = tunnel.LayerStack()
        if via:
            address = via.origin.host, via.origin.port
            server.via = ("https" if via.origin.scheme == "https" else "http"), address
            stack /= HttpUpstreamProxy.make(context, send_connect=True)
        if tls:
            server.alpn_offers = [b"http/1.1"]
            stack /= layers.ServerTLSLayer(context)
        super().__init__(context)
        stack /= self
        self.outermost = stack[0]
        self.origin = origin

    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        server = self.context.server
        if isinstance(event, events.DataReceived):
            yield Received(event.data)
        elif isinstance(event, Send):
            if server.state & connection.ConnectionState.CAN_WRITE and not server.error:
                yield commands.SendData(server, event.data)
        elif isinstance(event, events.Start):
            yield Opened((yield commands.OpenConnection(server)))
        elif isinstance(event, events.ConnectionClosed):
            yield Closed()
        elif isinstance(event, Close):
            yield commands.CloseTcpConnection(server, half_close=event.half)
