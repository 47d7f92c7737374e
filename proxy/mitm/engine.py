"""Sets mitmproxy up for the relay: its TLS and its tunnels, with none of its other addons."""

import time
from collections.abc import Mapping

from mitmproxy import http as flows
from mitmproxy import master, options, tls
from mitmproxy.addonmanager import Loader
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.connection import Client, ConnectionState, Server
from mitmproxy.proxy import layers, tunnel
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy
from mitmproxy.proxy.layers.tls import parse_client_hello

from reheard.proxy.http import basic_credentials
from reheard.proxy.mitm.certificates import Trust
from reheard.proxy.mitm.layered_link import LayeredLink, PlainTextLayer
from reheard.proxy.relay.link import Handler, Link
from reheard.proxy.routing.url import Origin, Url
from reheard.proxy.state import ProxyState

_HTTP1 = b"http/1."
_LOOPBACK = ("127.0.0.1", 0)


class Engine:
    """mitmproxy, on the running event loop. It allows one of these to a process at a time."""

    def __init__(self, shared: ProxyState, trust: Trust, environment: Mapping[str, str]) -> None:
        settings = options.Options(
            confdir=str(trust.folder),
            http2=False,
            ssl_verify_upstream_trusted_ca=trust.for_upstream(),
            ssl_verify_upstream_trusted_confdir=environment.get("SSL_CERT_DIR") or None,
        )
        self._master = master.Master(settings)
        self._tls_config = TlsConfig()
        self._master.addons.add(_Hooks(shared), self._tls_config)

    def connect(self, origin: Origin, handler: Handler, *, tls: bool, via: Url | None) -> Link:
        """Begins to connect to a server, with TLS, or through the user's proxy, or both."""
        context = self._context(origin)
        server = context.server
        server.sni = origin.host
        stack = tunnel.LayerStack()
        if via:
            address = via.origin.host, via.origin.port
            server.via = ("https" if via.origin.scheme == "https" else "http"), address
            stack /= HttpUpstreamProxy.make(context, send_connect=True)
        if tls:
            server.alpn_offers = [b"http/1.1"]
            stack /= layers.ServerTLSLayer(context)
        stack /= PlainTextLayer(context, server)
        link = LayeredLink(self._master.addons, stack[0], server, None, is_tls=tls)
        link.start(handler)
        return link

    def impersonate(self, origin: Origin, tool: Link) -> LayeredLink:
        """Returns a link that answers the tool's TLS as `origin`, once it is started."""
        if self._tls_config.certstore is None:  # checking the authority's key takes 50 ms
            self._tls_config.running()
        context = self._context(origin)
        inner = PlainTextLayer(context, context.client)
        outer = layers.ClientTLSLayer(context)
        outer.child_layer = inner
        return LayeredLink(self._master.addons, outer, context.client, tool, is_tls=True)

    @staticmethod
    def offers_only_http2(received: bytes) -> bool | None:
        """Reads the start of a client's TLS. Returns None if more of it must come first."""
        if _HTTP1 in received:  # which spares most clients a second parse
            return False
        try:
            hello = parse_client_hello(received)
        except ValueError:  # the TLS layer will report it
            return False
        return None if hello is None else b"h2" in hello.alpn_protocols

    async def stop(self) -> None:
        await self._master.done()

    def _context(self, origin: Origin) -> Context:
        client = Client(peername=_LOOPBACK, sockname=_LOOPBACK, timestamp_start=time.time())
        client.state = ConnectionState.OPEN
        context = Context(client, self._master.options)
        context.server = Server(address=(origin.host, origin.port))
        return context


class _Hooks:
    """mitmproxy calls these by name."""

    def __init__(self, shared: ProxyState) -> None:
        self._shared = shared

    def load(self, loader: Loader) -> None:
        loader.add_option(
            "connection_strategy", str, "lazy", "The relay opens its own connections."
        )

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if address := data.context.server.address:
            self._shared.distrusting.add(address[0])

    def http_connect_upstream(self, flow: flows.HTTPFlow) -> None:
        origin = Origin("https", flow.request.host, flow.request.port)
        proxy = self._shared.router.user_proxy.for_origin(origin)
        if proxy and proxy.userinfo:
            flow.request.headers["Proxy-Authorization"] = basic_credentials(proxy)
