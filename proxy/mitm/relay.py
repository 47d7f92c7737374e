"""The relay: a mitmproxy layer that passes a tool's requests on, and the replies back.

mitmproxy's own HTTP layer parses, re-frames and fires a hook for each chunk. This one sends the
server's bytes to the tool as they are, and only then looks at them.

One relay serves one connection from the tool, a request at a time:

    IDLE --request--> WAITING --> FORWARDING --reply ends--> IDLE
         --request--> PLAYING --reply ends--> IDLE
         --CONNECT to a recorded host--> HANDED_OVER
         --CONNECT to another--> CONNECTING --> PIPING

FORWARDING goes back to WAITING to send a request again: with a new key, in a form that the upstream
takes, or with a nudge. FORWARDING and PLAYING go to PIPING when the reply switches protocols, or is
not HTTP. Any state may go to CLOSED.
"""

import logging
from collections import deque
from enum import Enum, auto
from http import HTTPStatus

from mitmproxy.connection import Connection, ConnectionState, Server
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context

from reheard.common.errors import ReheardError
from reheard.proxy import http, websocket
from reheard.proxy.mitm.connections import Reset
from reheard.proxy.mitm.upstream import (
    Close,
    Closed,
    Opened,
    Received,
    Send,
    UpstreamEvent,
    UpstreamLayer,
)
from reheard.proxy.playback.matcher import NoReplyError, Playback
from reheard.proxy.repair import RepairFilter
from reheard.proxy.routing.router import NoRouteError
from reheard.proxy.routing.url import Origin, Url
from reheard.proxy.state import ProxyState, RefusedError
from reheard.proxy.upstream_call import UpstreamCall
from reheard.traces.ingest.capture import Exchange
from reheard.traces.schema.call import CallError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.005

type Commands = layer.CommandGenerator[None]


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
    PIPING = auto()
    """Passing bytes both ways, as in a tunnel or a WebSocket."""
    HANDED_OVER = auto()
    """Giving every event to the layers inside a tunnel that we look into."""
    CLOSED = auto()


class Relay(layer.Layer):
    def __init__(self, context: Context, shared: ProxyState, pipe_to: Origin | None = None) -> None:
        """With `pipe_to`, the tool is already in a tunnel, whose bytes are to go there unread."""
        super().__init__(context)
        self._shared, self._pipe_to = shared, pipe_to
        self._state = State.IDLE
        self._client = context.client
        address = context.server.address
        scheme = "https" if context.client.tls else "http"
        self._tunnel = Origin(scheme, *address[:2]) if address else None
        self._requests = http.RequestReader()
        self._upstream: UpstreamLayer | None = None
        """Kept between requests. A tool's connection nearly always serves one origin."""
        self._owners: dict[Connection | commands.Command, UpstreamLayer] = {}
        """The upstream layer that is to get the events of a connection, or a command's result."""
        self._tap: http.ResponseTap | None = None
        """While WAITING, FORWARDING or PLAYING: follows what the tool is sent."""
        self._call: UpstreamCall | None = None
        """While WAITING or FORWARDING."""
        self._due: deque[tuple[float, bytes]] = deque()
        """While PLAYING: what is left to send."""
        self._socket: websocket.SocketTap | None = None
        """While PIPING a WebSocket that carries model calls."""
        self._inner: layer.Layer | None = None
        """Once HANDED_OVER."""

    def _handle_event(self, event: events.Event) -> Commands:
        try:
            yield from self._dispatch(event)
            while self._requests.ready and self._state is State.IDLE:
                yield from self._begin(self._requests.ready.popleft())
        except RefusedError as error:
            yield from self._refuse(error.status, str(error))
        except ReheardError as error:
            log.warning("%s", error, exc_info=True)
            yield from self._refuse(HTTPStatus.BAD_GATEWAY, str(error))
        except Exception as error:  # mitmproxy would only log it, and leave the tool waiting
            log.warning("a fault in the proxy ended a call: %r; see --debug", error, exc_info=True)
            yield from self._refuse(HTTPStatus.BAD_GATEWAY, f"a fault in the proxy: {error!r}")

    def _dispatch(self, event: events.Event) -> Commands:
        if isinstance(event, events.CommandCompleted):
            upstream = self._owners.pop(event.command, None)
        elif isinstance(event, events.ConnectionClosed):
            upstream = self._owners.pop(event.connection, None)
        else:
            upstream = self._owners.get(getattr(event, "connection", self._client))
        if upstream:
            yield from self._drive(upstream, event)
        elif self._inner:
            yield from self._inner.handle_event(event)
        elif isinstance(event, events.DataReceived) and event.connection is self._client:
            yield from self._from_tool(event.data)
        elif isinstance(event, events.ConnectionClosed) and event.connection is self._client:
            yield from self._tool_closed()
        elif isinstance(event, events.Wakeup) and self._state is State.WAITING:
            yield from self._forward()
        elif isinstance(event, events.Wakeup) and self._state is State.PLAYING:
            yield from self._play()
        elif isinstance(event, events.Start) and self._pipe_to:
            self._state = State.PIPING
            yield from self._open_tunnel(self._pipe_to)

    # From the tool

    def _from_tool(self, data: bytes) -> Commands:
        if self._state in (State.CONNECTING, State.PIPING):
            return (yield from self._pipe(data))
        try:
            self._requests.feed(data)
        except http.MalformedError as error:
            yield from self._refuse(HTTPStatus.BAD_REQUEST, f"this is not HTTP/1.1: {error}")
        is_next = self._state is State.IDLE and not self._requests.ready
        if self._requests.awaits_continue and is_next:
            self._requests.awaits_continue = False
            yield commands.SendData(self._client, http.CONTINUE)

    def _pipe(self, data: bytes) -> Commands:
        if self._upstream:
            yield from self._drive(self._upstream, Send(data))
            if self._socket:
                self._socket.from_tool(data)
        elif self._socket and self._shared.playback:
            answer, closes = self._socket.play(self._shared.playback, data)
            yield from self._emit(answer)
            if closes:
                yield from self._hang_up()

    def _tool_closed(self) -> Commands:
        if self._upstream and self._is_half_open(self._upstream):
            yield from self._drive(self._upstream, Close(half=True))
        else:
            yield from self._hang_up(CallError("cancelled", "the tool hung up"))

    def _begin(self, request: http.Request) -> Commands:
        shared = self._shared
        try:
            if request.method == "CONNECT":
                return (yield from self._connect(Url.parse(f"https://{request.target}").origin))
            route = shared.route(request, self._tunnel)
        except (NoRouteError, ValueError) as error:
            log.warning("%s", error, exc_info=True)
            raise RefusedError(HTTPStatus.BAD_REQUEST, str(error)) from error
        url = route.url
        if shared.keys:
            was_named = shared.router.was_named(url.origin)
            request, url = shared.keys.put_in(request, url, chosen_by_user=was_named)

        tap = self._tap = http.ResponseTap(request, url, keep_body=route.recorded)
        tap.exchange.run_name = route.run_name
        if route.recorded:
            shared.open_calls.add(self)
        else:
            shared.passed_by[url.origin.authority] += 1
        is_socket = route.wire is not None and request.wants_websocket
        self._socket = websocket.SocketTap(tap.exchange) if is_socket else None

        if route.wire is None and shared.answers_itself(route):
            answer = shared.bridge.own_answer(request, url)
            return (yield from self._emit(http.json_response(HTTPStatus.OK, answer, [])))
        if shared.playback and not shared.playback.is_live:
            self._state = State.PLAYING
            if is_socket:
                return (yield from self._emit(websocket.acceptance(request)))
            if self._load_recorded(shared.playback, tap.exchange):
                if shared.repair and route.wire:
                    repair = RepairFilter.for_request(shared.repair, route.wire, request, url)
                    self._repair_recorded(repair, tap.exchange)
                return (yield from self._play())
        self._call = UpstreamCall(shared, request, url, route.wire, tap.exchange)
        yield from self._forward()

    def _load_recorded(self, playback: Playback, exchange: Exchange) -> bool:
        """Finds the reply to play. Returns False if the real model is to go on from here."""
        exchange.source = "replayed"
        try:
            recorded = playback.answer(exchange)
        except NoReplyError as error:
            # Of all statuses, only this one makes every known tool stop and show the message.
            raise RefusedError(HTTPStatus.FORBIDDEN, str(error)) from error
        if recorded is None:
            exchange.source = "live"
            return False
        self._due = http.chunked_response(recorded.status, recorded.headers, recorded.pieces)
        return True

    def _repair_recorded(self, repair: RepairFilter | None, exchange: Exchange) -> None:
        if repair:
            pieces = ((due, repair.feed(piece)) for due, piece in self._due)
            self._due = deque((due, piece) for due, piece in pieces if piece)
            repair.note_in(exchange)
            repair.tap.close()

    def _play(self) -> Commands:
        while self._tap and self._due:
            if (wait := self._due[0][0] - self._tap.elapsed()) > 0:
                yield commands.RequestWakeup(wait)
                return
            yield from self._emit(self._due.popleft()[1])

    def _forward(self) -> Commands:
        assert self._call and self._tap
        if not self._call.may_be_sent():
            self._state = State.WAITING
            yield commands.RequestWakeup(_POLL_SECONDS)
            return
        if self._state is State.WAITING:
            self._tap.exchange.queued = self._tap.elapsed()
        self._state = State.FORWARDING
        request, url = self._call.outgoing.request, self._call.outgoing.url
        proxy = self._shared.router.user_proxy.for_origin(url.origin)
        plain_proxy = proxy if url.origin.scheme == "http" else None
        origin = plain_proxy.origin if plain_proxy else url.origin
        upstream = self._upstream
        if upstream is None or upstream.origin != origin:
            via = None if plain_proxy else proxy
            upstream = yield from self._open(origin, tls=origin.scheme == "https", via=via)
        yield from self._drive(upstream, Send(request.addressed_to(url, plain_proxy)))
        if self._call:
            self._call.was_sent()

    def _connect(self, origin: Origin) -> Commands:
        router = self._shared.router
        early = bytes(self._requests.surplus or b"")
        is_opened = router.is_us(origin) or router.is_recorded(origin)
        self._shared.check_tunnel(origin, is_opened=is_opened)
        if not is_opened:
            self._state = State.CONNECTING
            yield from self._open_tunnel(origin)
            return (yield from self._pipe(early))
        # The `next_layer` hook picks TLS or another relay, from the tool's first bytes.
        yield from self._drop_upstream()
        yield commands.SendData(self._client, http.TUNNEL_OPEN)
        self.context.server = Server(address=(origin.host, origin.port))
        self._state, self._inner = State.HANDED_OVER, layer.NextLayer(self.context)
        yield from self._inner.handle_event(events.Start())
        if early:
            yield from self._inner.handle_event(events.DataReceived(self._client, early))

    # To and from the server

    def _open_tunnel(self, origin: Origin) -> Commands:
        via = self._shared.router.user_proxy.for_origin(origin)
        yield from self._open(origin, tls=False, via=via)

    def _open(
        self, origin: Origin, *, tls: bool, via: Url | None
    ) -> layer.CommandGenerator[UpstreamLayer]:
        if self._shared.router.is_us(via.origin if via else origin):
            raise RefusedError(
                HTTPStatus.BAD_GATEWAY, "--upstream or HTTPS_PROXY leads back to this proxy"
            )
        yield from self._drop_upstream()
        upstream = self._upstream = UpstreamLayer(self.context, origin, tls=tls, via=via)
        yield from self._drive(upstream, events.Start())
        return upstream

    def _drop_upstream(self) -> Commands:
        upstream, self._upstream = self._upstream, None
        if upstream:
            yield from self._drive(upstream, Close())

    def _drive(self, upstream: UpstreamLayer, event: events.Event) -> Commands:
        """Gives an upstream layer an event, and notes which later events will be for it."""
        reported: list[UpstreamEvent] = []
        for command in upstream.outermost.handle_event(event):
            if isinstance(command, UpstreamEvent):
                reported.append(command)
                continue
            if command.blocking:
                self._owners[command] = upstream
            if isinstance(command, commands.OpenConnection):
                self._owners[command.connection] = upstream
            yield command
        for upstream_event in reported:
            if upstream is self._upstream:
                yield from self._from_server(upstream, upstream_event)

    def _from_server(self, upstream: UpstreamLayer, event: UpstreamEvent) -> Commands:
        if isinstance(event, Received):
            if self._call and self._state is State.FORWARDING:
                yield from self._pass_back(self._call, event.data)
            elif self._state is State.PIPING:
                yield from self._emit(event.data)
            else:  # such as a 408 on an idle connection, which answers no request
                yield from self._drop_upstream()
        elif isinstance(event, Opened) and event.error:
            yield from self._unreachable(upstream.origin, event.error)
        elif isinstance(event, Opened) and self._state is State.CONNECTING:
            self._state = State.PIPING
            yield commands.SendData(self._client, http.TUNNEL_OPEN)
        elif isinstance(event, Closed):
            yield from self._server_closed(upstream)

    def _unreachable(self, origin: Origin, cause: str) -> Commands:
        message = f"cannot reach {origin}: {cause}"
        if "Too many open files" in cause:
            log.warning("%s; raise the hard limit, with `ulimit -Hn`", message)
        elif self in self._shared.open_calls:
            log.warning("%s; check the address, and that the server is up", message)
        yield from self._refuse(HTTPStatus.BAD_GATEWAY, message)

    def _pass_back(self, call: UpstreamCall, data: bytes) -> Commands:
        answer = call.receive(data)
        if answer is None or (call.tap and call.tap.complete and not call.tap.keep_alive):
            yield from self._drop_upstream()
        if answer is None:
            yield from self._forward()
        elif answer:
            yield from self._emit(answer)

    def _server_closed(self, upstream: UpstreamLayer) -> Commands:
        if self._state not in (State.FORWARDING, State.PIPING):
            yield from self._drop_upstream()
        elif self._is_half_open(upstream):
            yield commands.CloseTcpConnection(self._client, half_close=True)
        else:
            yield from self._reply_cut_by_close(upstream)

    def _reply_cut_by_close(self, upstream: UpstreamLayer) -> Commands:
        was_reset = upstream.context.server.error is not None
        ending = self._call.at_close() if self._call else b""
        if ending != b"":
            yield from self._drop_upstream()
        if ending is None:
            return (yield from self._forward())
        if ending:
            yield from self._emit(ending)
        if self._state in (State.FORWARDING, State.PIPING):
            # Nothing is sent again: the server may have acted on it. The tool sees the same close.
            whole = self._tap is not None and self._tap.ends_at_close and not was_reset
            fault = CallError("broken", "the server closed the connection before the reply ended")
            yield from self._hang_up(None if whole else fault, reset=was_reset)

    def _is_half_open(self, upstream: UpstreamLayer) -> bool:
        """Whether one end of a plain tunnel has finished sending while the other has not."""
        server = upstream.context.server
        if self._state is not State.PIPING or self._client.tls or server.tls:
            return False
        ends = {self._client.state, server.state}
        return ends == {ConnectionState.OPEN, ConnectionState.CAN_WRITE}

    # To the tool

    def _emit(self, data: bytes) -> Commands:
        """Sends bytes of a reply, and only then parses them. Every reply leaves this way."""
        yield commands.SendData(self._client, data)
        if (tap := self._tap) is None:
            if self._socket:
                for exchange in self._socket.from_server(data):
                    self._shared.record(exchange)
            return
        try:
            tap.feed(data)
        except http.MalformedError as error:
            log.debug("the server's answer is not HTTP/1.1", exc_info=True)
            self.finish(CallError("unreadable", f"the server's answer is not HTTP/1.1: {error}"))
            self._state, self._socket = State.PIPING, None
            return
        if tap.surplus is not None:
            self.finish()
            self._state = State.PIPING
            if self._socket:
                self._shared.open_calls.add(self)
                self._socket.from_server(tap.surplus)  # no call can have begun yet
            yield from self._pipe(bytes(self._requests.surplus or b""))
        elif tap.complete:
            self.finish()
            self._state = State.IDLE
            if not tap.keep_alive or self._requests.surplus is not None:
                yield from self._hang_up()

    def _refuse(self, status: HTTPStatus, message: str) -> Commands:
        """Answers with an error, unless an answer has already begun, and hangs up."""
        tap = self._tap
        has_begun = self._state is State.PIPING or (tap is not None and tap.begun)
        fault = CallError("broken" if has_begun else "unreachable", message)
        if not has_begun:
            if tap and status == HTTPStatus.BAD_GATEWAY:
                tap.exchange.fault = fault
            yield from self._emit(http.error_response(status, message))
        yield from self._hang_up(fault)

    def _hang_up(self, fault: CallError | None = None, *, reset: bool = False) -> Commands:
        """Closes the tool's connection, and with it those to servers."""
        self.finish(fault)
        self._upstream = None
        yield (Reset if reset else commands.CloseConnection)(self._client)

    def finish(self, fault: CallError | None = None) -> None:
        """Hands the open call to the recorder, however it ended.

        This leaves the relay CLOSED: a caller that goes on sets the next state.
        """
        tap, call = self._tap, self._call
        self._state, self._tap, self._call = State.CLOSED, None, None
        if call:
            call.end(fault)
        if self._socket:
            for exchange in self._socket.calls.close(fault):
                self._shared.record(exchange)
        is_recorded = self in self._shared.open_calls
        self._shared.open_calls.discard(self)
        if tap:
            tap.close()
        if tap and is_recorded:
            tap.exchange.duration = tap.elapsed()
            tap.exchange.fault = tap.exchange.fault or fault
            self._shared.record(tap.exchange)
