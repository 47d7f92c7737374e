"""The one data path: a mitmproxy layer that passes a tool's requests on and the replies back.

mitmproxy's own HTTP layer parses, re-frames and fires a hook for each chunk. This one sends the
server's bytes to the tool as they are, and only then looks at them.
"""

import logging
from collections import deque
from http import HTTPStatus

from mitmproxy.connection import Connection, ConnectionState, Server
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context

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
from reheard.proxy.playback.matcher import NoReplyError
from reheard.proxy.routing.router import NoRouteError, Origin, Url
from reheard.proxy.state import ProxyState, RefusedError
from reheard.proxy.upstream_call import UpstreamCall
from reheard.traces.ingest.capture import Exchange
from reheard.traces.schema.call import CallError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.005

type Commands = layer.CommandGenerator[None]


class Relay(layer.Layer):
    """Serves one connection from the tool, a request at a time."""

    def __init__(self, context: Context, shared: ProxyState) -> None:
        super().__init__(context)
        self._shared = shared
        self._client = context.client
        address = context.server.address
        scheme = "https" if context.client.tls else "http"
        self._tunnel = Origin(scheme, *address[:2]) if address else None
        self._requests = http.RequestReader()
        self._owners: dict[Connection | commands.Command, UpstreamLayer] = {}
        self._link: UpstreamLayer | None = None
        """Kept between requests. A tool's connection nearly always serves one origin."""
        self._tap: http.ResponseTap | None = None
        self._passage: UpstreamCall | None = None
        self._is_waiting = False
        self._socket: websocket.SocketTap | None = None
        self._piping = False
        """Whether bytes now pass both ways unread, as in a tunnel."""
        self._successor: layer.Layer | None = None
        self._due: deque[tuple[float, bytes]] = deque()
        """What is left to send of a recorded reply."""
        self._closed = False

    def _handle_event(self, event: events.Event) -> Commands:
        try:
            yield from self._dispatch(event)
            while self._requests.ready and not (self._tap or self._piping or self._closed):
                yield from self._begin(self._requests.ready.popleft())
        except RefusedError as error:
            yield from self._refuse(error.status, str(error))
        except Exception as error:  # mitmproxy would only log it, and leave the tool waiting
            log.warning("a fault in the proxy ended a call: %r", error)
            yield from self._refuse(HTTPStatus.BAD_GATEWAY, f"a fault in the proxy: {error!r}")

    def _dispatch(self, event: events.Event) -> Commands:
        if isinstance(event, events.CommandCompleted):
            link = self._owners.pop(event.command, None)
        elif isinstance(event, events.ConnectionClosed):
            link = self._owners.pop(event.connection, None)
        else:
            link = self._owners.get(getattr(event, "connection", self._client))
        if link:
            yield from self._drive(link, event)
        elif self._successor:
            yield from self._successor.handle_event(event)
        elif isinstance(event, events.Wakeup):
            yield from self._forward() if self._is_waiting else self._play()
        elif isinstance(event, events.DataReceived) and event.connection is self._client:
            yield from self._from_tool(event.data)
        elif isinstance(event, events.ConnectionClosed) and event.connection is self._client:
            if self._piping and self._link and self._is_half_open(self._link):
                yield from self._drive(self._link, Close(half=True))
            else:
                yield from self._hang_up(CallError("cancelled", "the tool hung up"))

    def _from_tool(self, data: bytes) -> Commands:
        if self._piping:
            return (yield from self._pipe(data))
        try:
            self._requests.feed(data)
        except http.MalformedError as error:
            yield from self._refuse(HTTPStatus.BAD_REQUEST, f"this is not HTTP/1.1: {error}")
        if self._requests.awaits_continue and not (self._tap or self._requests.ready):
            self._requests.awaits_continue = False
            yield commands.SendData(self._client, http.CONTINUE)

    def _pipe(self, data: bytes) -> Commands:
        if self._link:
            yield from self._drive(self._link, Send(data))
            if self._socket:
                self._socket.from_tool(data)
        elif self._socket and self._shared.playback:
            answer, closes = websocket.played(self._socket, self._shared.playback, data)
            yield from self._emit(answer)
            if closes:
                yield from self._hang_up()

    def _begin(self, request: http.Request) -> Commands:
        shared, router = self._shared, self._shared.router
        try:
            if request.method == "CONNECT":
                return (yield from self._connect(Url.parse(f"https://{request.target}").origin))
            route = router.route(request.target, self._tunnel)
        except (NoRouteError, ValueError) as error:
            log.warning("%s", error)
            raise RefusedError(HTTPStatus.BAD_REQUEST, str(error)) from error
        url, wire = route.url, shared.check(request, route, in_tunnel=self._tunnel is not None)
        if shared.keys:
            named = router.was_named(url.origin.host, url.origin.port)
            request, url = shared.keys.put_in(request, url, chosen_by_user=named)

        tap = self._tap = http.ResponseTap(request, url, keep_body=route.recorded)
        tap.exchange.run_name = route.run_name
        if route.recorded:
            shared.busy.add(self)
        else:
            shared.passed_by[url.origin.authority] += 1
        is_socket = wire is not None and request.wants_websocket
        self._socket = websocket.SocketTap(tap.exchange) if is_socket else None
        if is_socket and shared.playback and not shared.playback.is_live:
            yield from self._emit(websocket.acceptance(request))
        elif is_socket or not (yield from self._from_recording(tap.exchange)):
            self._passage = UpstreamCall(shared, request, url, wire, tap.exchange)
            yield from self._forward()

    def _from_recording(self, exchange: Exchange) -> layer.CommandGenerator[bool]:
        if self._shared.playback is None:
            return False
        exchange.source = "replayed"
        try:
            canned = self._shared.playback.answer(exchange)
        except NoReplyError as error:
            # Of all statuses, only this one makes every known tool stop and show the message.
            yield from self._refuse(HTTPStatus.FORBIDDEN, str(error))
            return True
        if canned is None:
            exchange.source = "live"
            return False
        self._due = http.chunked_response(canned.status, canned.headers, canned.pieces)
        yield from self._play()
        return True

    def _play(self) -> Commands:
        while self._tap and self._due:
            if (wait := self._due[0][0] - self._tap.elapsed()) > 0:
                yield commands.RequestWakeup(wait)
                return
            yield from self._emit(self._due.popleft()[1])

    def _forward(self) -> Commands:
        if self._passage is None or self._tap is None:
            return
        if not self._passage.is_cleared():
            self._is_waiting = True
            yield commands.RequestWakeup(_POLL_SECONDS)
            return
        if self._is_waiting:
            self._tap.exchange.queued, self._is_waiting = self._tap.elapsed(), False
        request, url = self._passage.crossing.request, self._passage.crossing.url
        proxy = self._shared.router.proxy_for(url.origin)
        plain_proxy = proxy if url.origin.scheme == "http" else None
        origin = plain_proxy.origin if plain_proxy else url.origin
        link = self._link
        if link is None or link.origin != origin:
            via = None if plain_proxy else proxy
            link = yield from self._open(origin, tls=origin.scheme == "https", via=via)
        yield from self._drive(link, Send(request.addressed_to(url, plain_proxy)))

    def _connect(self, origin: Origin) -> Commands:
        router = self._shared.router
        early = bytes(self._requests.surplus or b"")
        is_opened = router.is_us(origin) or router.serves_models(origin.host, origin.port)
        self._shared.check_tunnel(origin, is_opened=is_opened)
        if is_opened:
            # The addon picks what comes next, TLS or another relay, from the tool's first bytes.
            yield from self._drop_link()
            yield commands.SendData(self._client, http.TUNNEL_OPEN)
            self.context.server = Server(address=(origin.host, origin.port))
            self._successor = layer.NextLayer(self.context)
            yield from self._successor.handle_event(events.Start())
            if early:
                yield from self._successor.handle_event(events.DataReceived(self._client, early))
        else:
            link = yield from self._open(origin, tls=False, via=router.proxy_for(origin))
            self._piping = True
            yield from self._drive(link, Send(early))

    def _open(
        self, origin: Origin, *, tls: bool, via: Url | None
    ) -> layer.CommandGenerator[UpstreamLayer]:
        if self._shared.router.is_us(via.origin if via else origin):
            raise RefusedError(
                HTTPStatus.BAD_GATEWAY, "--upstream or HTTPS_PROXY leads back to this proxy"
            )
        yield from self._drop_link()
        link = self._link = UpstreamLayer(self.context, origin, tls=tls, via=via)
        yield from self._drive(link, events.Start())
        return link

    def _drop_link(self) -> Commands:
        link, self._link = self._link, None
        if link:
            yield from self._drive(link, Close())

    def _drive(self, link: UpstreamLayer, event: events.Event) -> Commands:
        """Give a link an event, and note which of mitmproxy's later events will be for it."""
        news: list[UpstreamEvent] = []
        for command in link.outermost.handle_event(event):
            if isinstance(command, UpstreamEvent):
                news.append(command)
                continue
            if command.blocking:
                self._owners[command] = link
            if isinstance(command, commands.OpenConnection):
                self._owners[command.connection] = link
            yield command
        for item in news:
            if link is self._link:
                yield from self._from_server(link, item)

    def _from_server(self, link: UpstreamLayer, news: UpstreamEvent) -> Commands:
        if isinstance(news, Received):
            if self._passage and not self._is_waiting:
                yield from self._pass_back(self._passage, news.data)
            elif self._piping:
                yield from self._emit(news.data)
            else:  # such as a 408 on an idle connection, which answers no request
                yield from self._drop_link()
        elif isinstance(news, Opened) and news.error:
            message = f"cannot reach {link.origin}: {news.error}"
            if self in self._shared.busy:
                log.warning("%s; check the address, and that the server is up", message)
            yield from self._refuse(HTTPStatus.BAD_GATEWAY, message)
        elif isinstance(news, Opened) and self._piping:
            yield commands.SendData(self._client, http.TUNNEL_OPEN)
        elif isinstance(news, Closed):
            yield from self._server_closed(link)

    def _pass_back(self, passage: UpstreamCall, data: bytes) -> Commands:
        answer = passage.take(data)
        upstream = passage.upstream
        if answer is None or (upstream and upstream.complete and not upstream.keep_alive):
            yield from self._drop_link()
        if answer is None:
            yield from self._forward()
        elif answer:
            yield from self._emit(answer)

    def _server_closed(self, link: UpstreamLayer) -> Commands:
        if self._piping and self._is_half_open(link):
            yield commands.CloseTcpConnection(self._client, half_close=True)
        elif self._passage and not self._is_waiting and (ending := self._passage.at_close()):
            yield from self._drop_link()
            yield from self._emit(ending)
        elif self._piping or (self._passage and not self._is_waiting):
            # Nothing is sent again: the server may have acted on it. The tool sees the same close.
            was_reset = link.context.server.error is not None
            whole = self._tap is not None and self._tap.ends_at_close and not was_reset
            fault = CallError("broken", "the server closed the connection before the reply ended")
            yield from self._hang_up(None if whole else fault, reset=was_reset)
        else:
            yield from self._drop_link()

    def _is_half_open(self, link: UpstreamLayer) -> bool:
        """Whether one end of a plain tunnel has finished sending while the other has not."""
        states = {self._client.state, link.context.server.state}
        plain = not (self._client.tls or link.context.server.tls)
        return plain and states == {ConnectionState.OPEN, ConnectionState.CAN_WRITE}

    def _emit(self, data: bytes) -> Commands:
        """Every byte of a reply leaves here: send first, parse afterwards."""
        yield commands.SendData(self._client, data)
        if (tap := self._tap) is None:
            for exchange in self._socket.from_server(data) if self._socket and self._piping else ():
                self._shared.recorder.submit(exchange)
            return
        try:
            tap.feed(data)
        except http.MalformedError as error:
            self.finish(CallError("unreadable", f"the server's answer is not HTTP/1.1: {error}"))
            self._piping = True
            return
        if tap.surplus is not None:
            self.finish()
            self._piping = True
            if self._socket:
                self._shared.busy.add(self)
                list(self._socket.from_server(tap.surplus))  # no call can have begun yet
            yield from self._pipe(bytes(self._requests.surplus or b""))
        elif tap.complete:
            self.finish()
            if not tap.keep_alive or self._requests.surplus is not None:
                yield from self._hang_up()

    def _refuse(self, status: HTTPStatus, message: str) -> Commands:
        tap = self._tap
        fault = CallError("broken" if tap and tap.begun else "unreachable", message)
        if not (self._piping and self._socket) and not (tap and tap.begun):
            if tap and status == HTTPStatus.BAD_GATEWAY:
                tap.exchange.fault = fault
            yield from self._emit(http.error_response(status, message))
        yield from self._hang_up(fault)

    def _hang_up(self, fault: CallError | None = None, *, reset: bool = False) -> Commands:
        """Closing the tool's connection closes those to servers too."""
        self.finish(fault)
        self._closed, self._link = True, None
        yield (Reset if reset else commands.CloseConnection)(self._client)

    def finish(self, fault: CallError | None = None) -> None:
        """Hand the open call to the recorder, however it ended."""
        tap, self._tap = self._tap, None
        if self._passage:
            self._passage.end(fault)
        self._passage, self._is_waiting = None, False
        for exchange in self._socket.cut(fault) if self._socket else ():
            self._shared.recorder.submit(exchange)
        if tap:
            tap.close()
        is_recorded = self in self._shared.busy
        self._shared.busy.discard(self)
        if tap and is_recorded:
            tap.exchange.duration = tap.elapsed()
            tap.exchange.fault = tap.exchange.fault or fault
            self._shared.recorder.submit(tap.exchange)
