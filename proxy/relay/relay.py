"""The relay passes a tool's requests on, and the replies back. It sends the server's bytes to the
tool as they are, and only then looks at them.

One relay serves one connection from the tool, a request at a time:

    IDLE --request--> WAITING --> FORWARDING --reply ends--> IDLE
         --request--> PLAYING --reply ends--> IDLE
         --CONNECT to a host that is not recorded--> CONNECTING

FORWARDING goes back to WAITING to send a request again: with a new key, in a form that the upstream
takes, or with a nudge. Any state may go to DONE: the connection is closed, or has been handed to a
`Pipe` or a `TunnelStart`.
"""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING

from reheard.proxy import http
from reheard.proxy.playback.response import played_response
from reheard.proxy.relay.connector import Connector
from reheard.proxy.relay.link import Link
from reheard.proxy.relay.pipe import Pipe
from reheard.proxy.relay.tunnel import TunnelStart
from reheard.proxy.routing.router import NoRouteError
from reheard.proxy.routing.url import Origin, Url
from reheard.proxy.state import ProxyState, RefusedError, refusal_for
from reheard.proxy.upstream_call import UpstreamCall
from reheard.traces.ingest.capture import SERVER_CLOSED, TOOL_HUNG_UP
from reheard.traces.schema.call import CallError

if TYPE_CHECKING:
    from reheard.proxy.websocket import SocketTap

log = logging.getLogger(__name__)

_QUEUE_POLL_SECONDS = 0.005


class State(Enum):
    IDLE = auto()
    """Reading the next request."""
    WAITING = auto()
    """Holding a request for the queue, the budget or a new key."""
    FORWARDING = auto()
    """Passing the server's reply on as it comes."""
    PLAYING = auto()
    """Sending a recorded reply."""
    CONNECTING = auto()
    """Opening a tunnel that the tool has asked for."""
    DONE = auto()


class Relay:
    def __init__(
        self, shared: ProxyState, connector: Connector, tool: Link, tunnel: Origin | None = None
    ) -> None:
        """`tunnel` is where the tool believes its connection to lead."""
        self._shared, self._connector, self._tool, self._tunnel = shared, connector, tool, tunnel
        self._loop = asyncio.get_running_loop()
        self._state = State.IDLE
        self._requests = http.RequestReader()
        self._server: Link | None = None
        """Kept between requests. A tool's connection nearly always serves one origin."""
        self._origin: Origin | None = None
        """Where that leads."""
        self._tap: http.ResponseTap | None = None
        """While WAITING, FORWARDING or PLAYING: follows what the tool is sent."""
        self._call: UpstreamCall | None = None
        """While WAITING or FORWARDING."""
        self._due: deque[tuple[float, bytes]] = deque()
        """While PLAYING: what is left to send."""
        self._socket: SocketTap | None = None
        """If the request asks for a WebSocket that is to carry model calls."""

    # What the links and the loop report

    def opened(self, link: Link, error: str | None) -> None:
        if error:
            self._unreachable(error)
        elif self._state is State.CONNECTING:
            self._tool.write(http.TUNNEL_OPEN)
            self._hand_to_pipe(None)

    def received(self, link: Link, data: bytes) -> None:
        if link is self._tool:
            self._from_tool(data)
        elif self._call is None or self._state is not State.FORWARDING:
            self._drop_server()  # such as a 408 on an idle connection, which answers no request
        elif self._call.tap is None:
            self._emit(data)
        else:
            self._pass_back(self._call, data)
        if self._requests.ready:
            self._serve_requests()

    def ended(self, link: Link) -> None:
        if link is self._tool:
            self._hang_up(TOOL_HUNG_UP)
        elif self._call and self._state is State.FORWARDING:
            self._reply_cut_by_close(self._call, was_reset=link.was_reset)
        else:
            self._drop_server()
        self._serve_requests()

    def filled(self, link: Link, *, is_full: bool) -> None:
        if other := self._server if link is self._tool else self._tool:
            other.pause_reading(is_paused=is_full)

    def failed(self, error: Exception) -> None:
        refusal = refusal_for(error)
        self._refuse(refusal.status, str(refusal))

    def _wake(self) -> None:
        try:
            if self._state is State.WAITING:
                self._forward()
            elif self._state is State.PLAYING:
                self._play()
            self._serve_requests()
        except Exception as error:
            self.failed(error)

    def _wake_from_thread(self, _: object) -> None:
        with suppress(RuntimeError):  # the proxy has stopped meanwhile
            self._loop.call_soon_threadsafe(self._wake)

    # From the tool

    def _from_tool(self, data: bytes) -> None:
        try:
            self._requests.feed(data)
        except http.MalformedError as error:
            raise RefusedError(HTTPStatus.BAD_REQUEST, f"this is not HTTP/1.1: {error}") from error
        is_next = self._state is State.IDLE and not self._requests.ready
        if self._requests.awaits_continue and is_next:
            self._requests.awaits_continue = False
            self._tool.write(http.CONTINUE)

    def _serve_requests(self) -> None:
        while self._requests.ready and self._state is State.IDLE:
            self._begin(self._requests.ready.popleft())

    def _begin(self, request: http.Request) -> None:
        shared = self._shared
        try:
            if request.method == "CONNECT":
                self._connect(Url.parse(f"https://{request.target}").origin)
                return
            route = shared.route(request, self._tunnel)
        except (NoRouteError, ValueError) as error:
            log.warning("%s", error, exc_info=True)
            raise RefusedError(HTTPStatus.BAD_REQUEST, str(error)) from error
        url = route.url
        if shared.keys:
            was_named = shared.router.was_named(url.origin)
            request, url = shared.keys.put_in(request, url, chosen_by_user=was_named)

        self._tap = http.ResponseTap(request, url, keep_body=route.recorded)
        exchange = self._tap.exchange
        exchange.run_name = route.run_name
        if route.recorded:
            shared.open_calls.add(self)
        else:
            shared.passed_by[url.origin.authority] += 1
        self._socket = None
        if route.wire and request.wants_websocket:
            from reheard.proxy import websocket

            self._socket = websocket.SocketTap(exchange)

        is_played = shared.playback is not None and not shared.playback.is_live
        if shared.answers_itself(route):
            answer = shared.bridge.own_answer(request, url)
            self._emit(http.json_response(HTTPStatus.OK, answer, []))
        elif is_played and self._socket:
            self._drop_server()
            self._emit(self._socket.acceptance())
        elif is_played and (due := played_response(shared, request, url, route.wire, exchange)):
            self._state, self._due = State.PLAYING, due
            self._play()
        else:
            self._call = UpstreamCall(shared, request, url, route.wire, exchange)
            self._forward()

    def _play(self) -> None:
        while self._tap and self._due:
            if (wait := self._due[0][0] - self._tap.elapsed()) > 0:
                self._loop.call_later(wait, self._wake)
                return
            self._emit(self._due.popleft()[1])

    def _connect(self, origin: Origin) -> None:
        router = self._shared.router
        is_opened = router.is_us(origin) or router.is_recorded(origin)
        self._shared.check_tunnel(origin, is_opened=is_opened)
        self._drop_server()
        if not is_opened:
            self._state, self._origin = State.CONNECTING, origin
            self._server = self._connector.tunnel(origin, self)
            return
        self._tool.write(http.TUNNEL_OPEN)
        self._state = State.DONE
        relay_for = partial(Relay, self._shared, self._connector)
        start = TunnelStart(self._shared, self._connector, self._tool, origin, relay_for)
        if early := self._requests.surplus:
            start.received(self._tool, bytes(early))

    # To and from the server

    def _forward(self) -> None:
        call, tap = self._call, self._tap
        assert call and tap
        if not call.may_be_sent():
            self._state = State.WAITING
            if call.pending:
                call.pending.add_done_callback(self._wake_from_thread)
            else:
                self._loop.call_later(_QUEUE_POLL_SECONDS, self._wake)
            return
        if self._state is State.WAITING:
            tap.exchange.queued = tap.elapsed()
        self._state = State.FORWARDING
        request, url = call.outgoing.request, call.outgoing.url
        proxy = self._shared.router.user_proxy.for_origin(url.origin)
        plain_proxy = proxy if url.origin.scheme == "http" else None
        origin = plain_proxy.origin if plain_proxy else url.origin
        if self._server is None or self._origin != origin:
            self._drop_server()
            tls, via = origin.scheme == "https", None if plain_proxy else proxy
            self._server = self._connector.connect(origin, self, tls=tls, via=via)
            self._origin = origin
        self._server.write(request.addressed_to(url, plain_proxy))
        call.was_sent()

    def _drop_server(self) -> None:
        if self._server:
            self._server.close()
            self._server = None
            self._tool.pause_reading(is_paused=False)

    def _unreachable(self, cause: str) -> None:
        message = f"cannot reach {self._origin}: {cause}"
        if "Too many open files" in cause:
            log.warning("%s; raise the hard limit, with `ulimit -Hn`", message)
        elif self in self._shared.open_calls:
            log.warning("%s; check the address, and that the server is up", message)
        self._refuse(HTTPStatus.BAD_GATEWAY, message)

    def _pass_back(self, call: UpstreamCall, data: bytes) -> None:
        answer = call.receive(data)
        if answer is None or (call.tap and call.tap.complete and not call.tap.keep_alive):
            self._drop_server()
        if answer is None:
            self._forward()
        elif answer:
            self._emit(answer)

    def _reply_cut_by_close(self, call: UpstreamCall, *, was_reset: bool) -> None:
        self._drop_server()
        ending = call.at_close()
        if ending is None:
            self._forward()
            return
        if ending:
            self._emit(ending)
        if self._state is not State.IDLE:
            # Nothing is sent again: the server may have acted on it. The tool sees the same close.
            whole = self._tap is not None and self._tap.ends_at_close and not was_reset
            self._hang_up(None if whole else SERVER_CLOSED, reset=was_reset)

    # To the tool

    def _emit(self, data: bytes) -> None:
        """Sends bytes of a reply, and only then parses them. Every reply leaves this way."""
        self._tool.write(data)
        if (tap := self._tap) is None:
            return
        try:
            tap.feed(data)
        except http.MalformedError as error:
            log.debug("the server's answer is not HTTP/1.1", exc_info=True)
            self.finish(CallError("unreadable", f"the server's answer is not HTTP/1.1: {error}"))
            self._hand_to_pipe(None)
            return
        if tap.surplus is not None:
            self.finish()
            if self._socket:
                self._socket.from_server(tap.surplus)  # no call can have begun yet
            self._hand_to_pipe(self._socket)
        elif tap.complete:
            self.finish()
            self._state = State.IDLE
            if not tap.keep_alive or self._requests.surplus is not None:
                self._hang_up()

    def _hand_to_pipe(self, socket: "SocketTap | None") -> None:
        self._state = State.DONE
        pipe = Pipe(self._shared, self._tool, self._server, socket)
        if early := self._requests.surplus:
            pipe.received(self._tool, bytes(early))

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        """Answers with an error, unless an answer has already begun, and hangs up."""
        tap = self._tap
        has_begun = tap is not None and tap.begun
        fault = CallError("broken" if has_begun else "unreachable", message)
        if not has_begun:
            if tap and status == HTTPStatus.BAD_GATEWAY:
                tap.exchange.fault = fault
            self._emit(http.error_response(status, message))
        self._hang_up(fault)

    def _hang_up(self, fault: CallError | None = None, *, reset: bool = False) -> None:
        self.finish(fault)
        self._tool.close(reset=reset)
        self._drop_server()

    def finish(self, fault: CallError | None = None) -> None:
        """Hands the open call to the recorder, however it ended.

        This leaves the relay DONE: a caller that goes on sets the next state.
        """
        tap, call = self._tap, self._call
        self._state, self._tap, self._call = State.DONE, None, None
        if call:
            call.end(fault)
        is_recorded = self in self._shared.open_calls
        self._shared.open_calls.discard(self)
        if tap:
            tap.close()
        if tap and is_recorded:
            tap.exchange.duration = tap.elapsed()
            tap.exchange.fault = tap.exchange.fault or fault
            self._shared.record(tap.exchange)
