"""What all of a proxy's connections share, and which requests it turns away."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Protocol
from urllib.parse import unquote

from reheard.proxy.bridge.keys import Keys
from reheard.proxy.bridge.rewrite import Bridge
from reheard.proxy.http import Request
from reheard.proxy.playback.matcher import Playback
from reheard.proxy.recorder import Recorder
from reheard.proxy.routing.router import Origin, Route, Router, Url
from reheard.traces.schema.call import CallError
from reheard.traces.wires import Wire, wire_for

_SEALED = "the sandbox has no network, and only model calls are served"


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class OpenCall(Protocol):
    def finish(self, fault: CallError | None = None) -> None: ...


@dataclass
class ProxyState:
    router: Router
    recorder: Recorder
    bridge: Bridge
    sealed: bool = False
    """For a sandboxed tool, anything but a model call is refused, or its network would be on."""
    keys: Keys | None = None
    playback: Playback | None = None
    over_budget: Callable[[], str | None] | None = None
    """Why no further call may be made. It may take a while, and is called on another thread."""
    busy: set[OpenCall] = field(default_factory=set)
    """Connections with a call to record, should the proxy stop first."""
    passed_by: Counter[str] = field(default_factory=Counter)
    """Hosts that the tool asked for without being recorded."""

    def check_tunnel(self, origin: Origin, *, is_opened: bool) -> None:
        if self.bridge.token:
            raise RefusedError(HTTPStatus.FORBIDDEN, "a shared proxy serves only its base URL")
        if not is_opened:
            self.passed_by[origin.authority] += 1
            if self.sealed:
                raise RefusedError(HTTPStatus.FORBIDDEN, _SEALED)

    def check(self, request: Request, route: Route, *, in_tunnel: bool) -> Wire | None:
        """The wire, if this is a model call. Raises RefusedError."""
        path, bridge = unquote(route.url.path), self.bridge
        is_call = route.recorded and (request.method == "POST" or request.wants_websocket)
        wire = wire_for(path) if is_call else None
        if self.sealed and (wire is None or ".." in path):
            raise RefusedError(HTTPStatus.FORBIDDEN, _SEALED)
        if bridge.token and not (
            request.target.startswith("/") and bridge.admits(request, route.url)
        ):
            raise RefusedError(HTTPStatus.UNAUTHORIZED, "give the proxy's token as the API key")
        if bridge.holds_a_secret and not bridge.token:
            # A web page can reach loopback too, directly or under a name of its own.
            host = request.header("host") if request.target[0] == "/" and not in_tunnel else ""
            if not all(map(_is_local, (request.header("origin"), host and f"http://{host}"))):
                raise RefusedError(
                    HTTPStatus.FORBIDDEN, "this proxy holds a key, and serves no other site"
                )
        if wire and request.wants_websocket and not self._takes_websockets():
            # On this status a tool falls back at once to plain HTTP.
            raise RefusedError(HTTPStatus.UPGRADE_REQUIRED, "use HTTP, not WebSocket")
        return wire

    def _takes_websockets(self) -> bool:
        if self.playback and not self.playback.is_live:
            return self.playback.used_websockets
        return not (self.bridge.rewrites or self.bridge.settings.serial or self.over_budget)


def _is_local(url: str) -> bool:
    try:
        return not url or Url.parse(url).origin.is_loopback
    except ValueError:
        return False
