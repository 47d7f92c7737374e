"""The proxy's listening socket, and the thread on which it serves."""

import asyncio
import socket
import sys
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from threading import Thread
from types import TracebackType
from typing import Self

import uvloop

from reheard.common.errors import InputError
from reheard.proxy.mitm.certificates import Trust
from reheard.proxy.relay.connector import Connector
from reheard.proxy.relay.link import SocketLink
from reheard.proxy.relay.relay import Relay
from reheard.proxy.routing.tool_env import proxy_variables
from reheard.proxy.state import ProxyState
from reheard.traces.ingest.capture import RECORDING_ENDED

# Python lets a busy thread hold the interpreter for 5 ms. A reply must not wait so long for the
# recorder.
_THREAD_SWITCH_SECONDS = 0.0001


class Proxy:
    """Listens, by default on loopback, while it is entered. A process may run one at a time."""

    def __init__(
        self,
        shared: ProxyState,
        environment: Mapping[str, str],
        port: int = 0,
        address: str = "127.0.0.1",
        listener: socket.socket | None = None,
    ) -> None:
        """A `listener` is served in place of a new socket at `address` and `port`."""
        self.shared, self.router = shared, shared.router
        self.environment = environment
        """The user's own, with their proxy and their certificates."""
        self._trust = Trust(environment)
        self._connector = Connector(shared, self._trust, environment)
        self._port, self._address, self._listener = port, address, listener
        self._servers: list[asyncio.Server] = []
        self._stop = asyncio.Event()
        self._started: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = Thread(target=self._run, daemon=True)
        self._usual_switch_seconds = sys.getswitchinterval()

    def __enter__(self) -> Self:
        self._thread.start()
        self._started.result()
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._started.result().call_soon_threadsafe(self._stop.set)
        self._thread.join()
        sys.setswitchinterval(self._usual_switch_seconds)

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Returns what to add to a tool's environment for its model calls to come here."""
        return proxy_variables(self.router, environment) | self._trust.for_tool()

    def refusals(self) -> int:
        """Returns how often a sandboxed tool has asked for the network."""
        return self.shared.refusals

    def also_serve(self, listener: socket.socket) -> None:
        """Takes connections from a socket that listens elsewhere, such as inside a sandbox."""
        asyncio.run_coroutine_threadsafe(self._accept(listener), self._started.result()).result()

    def release_listener(self) -> socket.socket:
        """Stops taking new connections, and returns the socket, which goes on listening."""
        assert self._listener is not None
        listener = self._listener.dup()
        self._started.result().call_soon_threadsafe(self._servers[0].close)
        return listener

    def _run(self) -> None:
        uvloop.run(self._serve())

    async def _serve(self) -> None:
        try:
            # Loading it later would stall live streams. A playback may never need it.
            if self.shared.playback is None:
                self._connector.engine()
            self._listener = self._listener or self._listen()
            self.router.port = self._listener.getsockname()[1]
            await self._accept(self._listener)
        except Exception as error:  # raised in the thread that waits
            self._started.set_exception(error)
            return
        self._started.set_result(asyncio.get_running_loop())
        await self._stop.wait()
        for server in self._servers:
            server.close()
        for call in list(self.shared.open_calls):
            call.finish(RECORDING_ENDED)
        await self._connector.stop()

    def _listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self._address else socket.AF_INET
        try:
            return socket.create_server((self._address, self._port), family=family)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise InputError(
                f"cannot listen on port {self._port} of {self._address}: {cause}; "
                "choose another --port or --listen"
            ) from error

    async def _accept(self, listener: socket.socket) -> None:
        relay_for = partial(Relay, self.shared, self._connector)
        server = await asyncio.get_running_loop().create_server(
            partial(SocketLink, relay_for), sock=listener, backlog=socket.SOMAXCONN
        )
        self._servers.append(server)
