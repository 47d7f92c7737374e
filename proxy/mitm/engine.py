"""Sets mitmproxy up to run the relay: its TLS and its layers, with none of its stock addons."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from mitmproxy import http as flows
from mitmproxy import master, options, tls
from mitmproxy.addonmanager import Loader
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.proxy import layer, layers
from mitmproxy.proxy.layers.tls import parse_client_hello

from reheard.proxy.http import basic_credentials
from reheard.proxy.mitm.certificates import Trust
from reheard.proxy.mitm.connections import ConnectionHandler
from reheard.proxy.mitm.relay import Relay
from reheard.proxy.routing.url import Origin
from reheard.proxy.state import ProxyState

_TLS_HANDSHAKE = b"\x16"
_HTTP1 = b"http/1."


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
        tls_config = TlsConfig()
        self._master.addons.add(_Hooks(shared, tls_config), tls_config)

    def protocol(self) -> asyncio.Protocol:
        """Returns what serves one new connection from a tool."""
        return ConnectionHandler(self._master).protocol()

    async def stop(self) -> None:
        await self._master.done()


class _Hooks:
    """mitmproxy calls these by name."""

    def __init__(self, shared: ProxyState, tls_config: TlsConfig) -> None:
        self._shared, self._tls_config = shared, tls_config

    def load(self, loader: Loader) -> None:
        loader.add_option(
            "connection_strategy", str, "lazy", "The relay opens its own connections."
        )

    def next_layer(self, data: layer.NextLayer) -> None:
        """Chooses what reads a connection: the relay, or first TLS."""
        context, received = data.context, data.data_client()
        if not (context.server.address and received.startswith(_TLS_HANDSHAKE)):
            data.layer = Relay(context, self._shared)
            return
        if _HTTP1 not in received:  # which spares most clients a second parse
            with suppress(ValueError):  # the TLS layer will report it
                hello = parse_client_hello(received)
                if hello is None:
                    return  # it is asked again when more has come
                origin = Origin("https", *context.server.address[:2])
                if b"h2" in hello.alpn_protocols and self._shared.lets_http2_pass(origin):
                    data.layer = Relay(context, self._shared, pipe_to=origin)
                    return
        if self._tls_config.certstore is None:  # checking the authority's key takes 50 ms
            self._tls_config.running()
        data.layer = layers.ClientTLSLayer(context)

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if address := data.context.server.address:
            self._shared.distrusting.add(address[0])

    def http_connect_upstream(self, flow: flows.HTTPFlow) -> None:
        origin = Origin("https", flow.request.host, flow.request.port)
        proxy = self._shared.router.user_proxy.for_origin(origin)
        if proxy and proxy.userinfo:
            flow.request.headers["Proxy-Authorization"] = basic_credentials(proxy)
