"""Runs mitmproxy, with our addon, on a thread of its own."""

import asyncio
import socket
import sys
from collections.abc import Mapping
from concurrent.futures import Future
from threading import Thread
from types import TracebackType
from typing import Self

from mitmproxy import http as flows
from mitmproxy import master, options, tls
from mitmproxy.addonmanager import Loader
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.proxy import layer, layers

from reheard.common.errors import InputError
from reheard.proxy.http import basic_credentials
from reheard.proxy.mitm.certificates import Trust
from reheard.proxy.mitm.connections import ConnectionHandler
from reheard.proxy.mitm.relay import Relay
from reheard.proxy.routing.router import Origin
from reheard.proxy.routing.tool_env import proxy_variables
from reheard.proxy.state import ProxyState
from reheard.traces.schema.call import CallError

_TLS_HANDSHAKE = b"\x16"
# Python lets a busy thread hold the interpreter for 5 ms. A reply must not wait so long for the
# recorder.
_THREAD_SWITCH_SECONDS = 0.0001


class Addon:
    def __init__(self, shared: ProxyState) -> None:
        self.shared = shared
        self.tls = TlsConfig()
        self.distrusting: set[str] = set()
        """Hosts for which the tool refused our certificate."""

    def load(self, loader: Loader) -> None:
        loader.add_option(
            "connection_strategy", str, "lazy", "The relay opens its own connections."
        )

    def next_layer(self, data: layer.NextLayer) -> None:
        context = data.context
        if context.server.address and data.data_client().startswith(_TLS_HANDSHAKE):
            if self.tls.certstore is None:  # checking the authority's key takes 50 ms
                self.tls.running()
            data.layer = layers.ClientTLSLayer(context)
        else:
            data.layer = Relay(context, self.shared)

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        offers = data.client_hello.alpn_protocols
        if offers and {b"http/1.1", b"http/1.0"}.isdisjoint(offers) and not self.shared.sealed:
            data.ignore_connection = True  # gRPC, which the relay could only break
            self.shared.passed_by[f"{data.client_hello.sni} (HTTP/2 only)"] += 1

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if address := data.context.server.address:
            self.distrusting.add(address[0])

    def http_connect_upstream(self, flow: flows.HTTPFlow) -> None:
        proxy = self.shared.router.proxy_for(Origin("https", flow.request.host, flow.request.port))
        if proxy and proxy.userinfo:
            flow.request.headers["Proxy-Authorization"] = basic_credentials(proxy)

    def done(self) -> None:
        for relay in list(self.shared.busy):
            relay.finish(CallError("cancelled", "the recording ended first"))


class Proxy:
    """Listens on loopback while it is entered. mitmproxy allows one to a process at a time."""

    def __init__(
        self,
        shared: ProxyState,
        environment: Mapping[str, str],
        port: int = 0,
        address: str = "127.0.0.1",
    ) -> None:
        self.router = shared.router
        self.addon = Addon(shared)
        self._servers: list[asyncio.Server] = []
        self._stop = asyncio.Event()
        self._environment = environment
        self._trust = Trust(environment)
        self._port, self._address = port, address
        self._listening: Future[master.Master] = Future()
        self._thread = Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self) -> Self:
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        self._thread.start()
        self._listening.result()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._listening.result().event_loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What to add to a tool's environment for its model calls to come here."""
        return proxy_variables(self.router, environment) | self._trust.for_tool()

    def also_serve(self, listener: socket.socket) -> None:
        """Take connections from a socket that listens elsewhere, such as inside a sandbox."""
        running = self._listening.result()
        opening = self._accept(running, listener)
        asyncio.run_coroutine_threadsafe(opening, running.event_loop).result()

    async def _serve(self) -> None:
        try:
            running = self._master()
            await self._accept(running, self._listener())
        except Exception as error:
            return self._listening.set_exception(error)
        self._listening.set_result(running)
        await self._stop.wait()
        for server in self._servers:
            server.close()
        return await running.done()

    def _master(self) -> master.Master:
        settings = options.Options(
            confdir=str(self._trust.folder),
            http2=False,
            ssl_verify_upstream_trusted_ca=self._trust.for_upstream(),
            ssl_verify_upstream_trusted_confdir=self._environment.get("SSL_CERT_DIR") or None,
        )
        running = master.Master(settings)
        running.addons.add(self.addon, self.addon.tls)
        return running

    def _listener(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self._address else socket.AF_INET
        try:
            listener = socket.create_server((self._address, self._port), family=family)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise InputError(
                f"cannot listen on port {self._port} of {self._address}: {cause}; "
                "choose another --port or --listen"
            ) from error
        self.router.port = listener.getsockname()[1]
        return listener

    async def _accept(self, running: master.Master, listener: socket.socket) -> None:
        server = await running.event_loop.create_server(
            lambda: ConnectionHandler(running).protocol(), sock=listener, backlog=socket.SOMAXCONN
        )
        self._servers.append(server)
