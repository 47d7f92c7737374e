"""What all of a proxy's connections share, and which requests it turns away."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NoReturn, Protocol
from urllib.parse import unquote

from reheard.common.errors import ReheardError
from reheard.proxy.background import Background
from reheard.proxy.bridge.keys import Keys
from reheard.proxy.bridge.rewrite import Bridge
from reheard.proxy.http import Request
from reheard.proxy.playback.matcher import Playback
from reheard.proxy.recorder import Recorder
from reheard.proxy.repair import RepairSettings
from reheard.proxy.routing.router import Route, Router
from reheard.proxy.routing.url import Origin, Url
from reheard.traces.ingest.capture import Exchange
from reheard.traces.providers import provider_at
from reheard.traces.schema.call import CallError

log = logging.getLogger(__name__)

# Storing a call competes for the interpreter with a request that the tool sends at once.
_GIVE_WAY_SECONDS = 0.002


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def refusal_for(error: Exception) -> RefusedError:
    """Returns what to answer a tool whose call an error has ended, and logs a fault."""
    if isinstance(error, RefusedError):
        return error
    if isinstance(error, ReheardError):
        log.warning("%s", error, exc_info=error)
        return RefusedError(HTTPStatus.BAD_GATEWAY, str(error))
    log.warning("a fault in the proxy ended a call: %r; see --debug", error, exc_info=error)
    return RefusedError(HTTPStatus.BAD_GATEWAY, f"a fault in the proxy: {error!r}")


class OpenCall(Protocol):
    def finish(self, fault: CallError | None = None) -> None: ...


@dataclass
class ProxyState:
    router: Router
    recorder: Recorder | None
    """None for a proxy that only forwards."""
    bridge: Bridge
    model_calls_only: bool = False
    """For a sandboxed tool, anything but a model call is refused, or its network would be on."""
    keys: Keys | None = None
    playback: Playback | None = None
    over_budget: Callable[[], str | None] | None = None
    """Why no further call may be made. It may take a while, and is called in the background."""
    repair: RepairSettings | None = None
    background: Background = field(default_factory=Background)
    open_calls: set[OpenCall] = field(default_factory=set)
    """Connections with a call to record, should the proxy stop first."""
    passed_by: Counter[str] = field(default_factory=Counter)
    """Hosts that the tool asked for without being recorded."""
    distrusting: set[str] = field(default_factory=set)
    """Hosts for which the tool refused our certificate."""
    refusals: int = 0
    """How often a sandboxed tool has asked for something other than a model call."""

    def serve_model_calls_only(self, keys: Keys, playback: Playback | None = None) -> None:
        """Sets the proxy up for a sandboxed tool, which holds dummy keys."""
        self.model_calls_only, self.keys, self.playback = True, keys, playback

    @property
    def steers_calls(self) -> bool:
        """Whether a model call may be changed, queued or refused, and not just passed on."""
        is_bridged = self.bridge.rewrites or self.bridge.settings.serial
        return is_bridged or self.over_budget is not None or self.repair is not None

    def record(self, exchange: Exchange) -> None:
        if self.recorder:
            # A limit waits for the call to be stored, and a playback has no model to wait for.
            delay = 0 if self.over_budget or self.playback else _GIVE_WAY_SECONDS
            self.recorder.submit(exchange, delay=delay)

    def route(self, request: Request, tunnel: Origin | None) -> Route:
        """Returns where a request goes. Raises NoRouteError or RefusedError."""
        route = self.router.route(
            request, tunnel, reads_body=self.model_calls_only or self.steers_calls
        )
        bridge = self.bridge
        is_served = route.wire is not None or self.answers_itself(route)
        if self.model_calls_only and (not is_served or ".." in unquote(route.url.path)):
            self._refuse_the_network()
        is_origin_form = request.target.startswith("/")
        if bridge.token and not (is_origin_form and bridge.admits(request, route.url)):
            raise RefusedError(HTTPStatus.UNAUTHORIZED, "give the proxy's token as the API key")
        if bridge.holds_a_secret and not bridge.token:
            # A web page can reach loopback too, directly or under a name of its own.
            host = request.header("host") if is_origin_form and tunnel is None else ""
            if not all(map(_is_local, (request.header("origin"), host and f"http://{host}"))):
                raise RefusedError(
                    HTTPStatus.FORBIDDEN, "this proxy holds a key, and serves no other site"
                )
        if route.wire and request.wants_websocket and not self._takes_websockets():
            # On this status a tool falls back at once to plain HTTP.
            raise RefusedError(HTTPStatus.UPGRADE_REQUIRED, "use HTTP, not WebSocket")
        return route

    def answers_itself(self, route: Route) -> bool:
        return route.wire is None and route.recorded and self.bridge.answers_itself(route.url)

    def check_tunnel(self, origin: Origin, *, is_opened: bool) -> None:
        """Raises RefusedError if the tool may not have this tunnel."""
        if self.bridge.token:
            raise RefusedError(HTTPStatus.FORBIDDEN, "a shared proxy serves only its base URL")
        if not is_opened:
            self.passed_by[origin.authority] += 1
            if self.model_calls_only:
                self._refuse_the_network()

    def lets_http2_pass(self, origin: Origin) -> bool:
        """Decides on a client that speaks only HTTP/2 to a recorded host, and tells the user.

        Its traffic cannot be read, so it passes only where that evades nothing the user asked for.
        """
        evades_upstream = self.router.upstream and provider_at(origin.host)
        passes = not (self.model_calls_only or self.steers_calls or evades_upstream)
        outcome = (
            "its traffic passed unread, and is in neither the trace nor the bill"
            if passes
            else "it was refused, since it would evade the sandbox, upstream, bridge or budget"
        )
        log.warning(
            "a client of %s speaks only HTTP/2: %s; let it use HTTP/1.1, or see `reheard addon -h`",
            origin.authority,
            outcome,
        )
        return passes

    def _refuse_the_network(self) -> NoReturn:
        self.refusals += 1
        raise RefusedError(
            HTTPStatus.FORBIDDEN, "the sandbox has no network, and only model calls are served"
        )

    def _takes_websockets(self) -> bool:
        if self.playback and not self.playback.is_live:
            if self.repair and self.playback.used_websockets:
                log.warning("replies that were recorded on a WebSocket are served unrepaired")
            return self.playback.used_websockets
        return not self.steers_calls


def _is_local(url: str) -> bool:
    try:
        return not url or Url.parse(url).origin.is_loopback
    except ValueError:
        return False
