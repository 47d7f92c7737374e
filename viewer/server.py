"""Serves the live viewer on loopback, to those who have its token."""

import logging
import secrets
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Thread

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from reheard.analysis.prices.own import OwnPrice
from reheard.common.errors import InputError, ReheardError
from reheard.viewer.api import Api
from reheard.viewer.live import LiveRuns
from reheard.viewer.page import page
from reheard.viewer.parser_change import ParserChange
from reheard.viewer.watch import Watched

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1", "localhost"
_LAUNCH_SECONDS = 60
_HEADERS = [
    ("cache-control", "no-store"),
    ("content-security-policy", "frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
]


@dataclass(frozen=True, slots=True)
class Viewer:
    """A running viewer."""

    port: int
    token: str = field(default_factory=secrets.token_urlsafe)
    launch_token: str = field(default_factory=secrets.token_urlsafe)
    """It soon lapses, since other users can read a browser's command line."""
    started: float = field(default_factory=time.monotonic)

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.port}/?token={self.token}"

    @property
    def launch_address(self) -> str:
        return f"http://127.0.0.1:{self.port}/?token={self.launch_token}"

    def accepts(self, token: str) -> bool:
        valid = [self.token]
        if time.monotonic() < self.started + _LAUNCH_SECONDS:
            valid.append(self.launch_token)
        return any(secrets.compare_digest(token.encode(), one.encode()) for one in valid)


@contextmanager
def serving(
    watched: Watched,
    prices: Sequence[OwnPrice],
    *,
    port: int = 0,
    timezone: str = "UTC",
    change: ParserChange | None = None,
) -> Iterator[Viewer]:
    """Serves the watched runs from a thread. Raises InputError if the port cannot be had."""
    try:
        listener = socket.create_server((_LOOPBACK[0], port))
    except OSError as error:
        raise InputError(
            f"cannot listen on port {port}: {error.strerror}; name another with --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    viewer = Viewer(listener.getsockname()[1])
    live = LiveRuns(watched, prices, timezone)
    api = Api(live, change)
    app = Starlette(
        routes=[Route("/", lambda request: HTMLResponse(page(token=viewer.token))), *api.routes()],
        exception_handlers={ReheardError: _explained, OSError: _explained},
    )
    config = uvicorn.Config(
        _guarded(app, viewer),
        headers=_HEADERS,
        log_config=None,
        access_log=False,
        lifespan="off",
        loop="asyncio",
        ws="none",
    )
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    Thread(target=_prepare, args=[live], daemon=True).start()
    try:
        yield viewer
    finally:
        api.is_stopping = server.should_exit = True
        thread.join(2)


def _prepare(live: LiveRuns) -> None:
    """Reads the runs while the browser starts. A fault comes again when the page asks."""
    with suppress(ReheardError, OSError):
        live.catalog()


def _guarded(app: ASGIApp, viewer: Viewer) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(Request(scope), viewer)
        await (PlainTextResponse(refusal, 403) if refusal else app)(scope, receive, send)

    return guard


def _refusal(request: Request, viewer: Viewer) -> str | None:
    """Says why a request is refused. Any port will do, since SSH may forward another."""
    host = request.headers.get("host", "")
    name, _, port = host.lower().partition(":")
    if name not in _LOOPBACK or not (port or "80").isdigit():
        return "This viewer answers only as 127.0.0.1 or localhost."
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return "This viewer answers only its own pages."
    if not viewer.accepts(request.query_params.get("token", "")):
        return "Open the whole address that `reheard view` printed, with its ?token=."
    return None


def _explained(request: Request, error: Exception) -> Response:
    log.debug("the viewer could not answer", exc_info=error)
    return PlainTextResponse(str(error), 400 if isinstance(error, InputError) else 500)
