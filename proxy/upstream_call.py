"""One request's way to its server and back, through the bridge where there is one."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from http import HTTPStatus

from reheard.proxy.bridge.rewrite import UpstreamRequest
from reheard.proxy.http import Request, ResponseTap
from reheard.proxy.routing.router import Url
from reheard.proxy.state import ProxyState, RefusedError
from reheard.traces.ingest.capture import Exchange
from reheard.traces.schema.call import CallError
from reheard.traces.translate.base import UntranslatableError
from reheard.traces.wires import Wire

_slow_work = ThreadPoolExecutor(1)  # keeps other tools' streams flowing meanwhile


class UpstreamCall:
    def __init__(
        self, shared: ProxyState, request: Request, url: Url, wire: Wire | None, exchange: Exchange
    ) -> None:
        """`exchange` is the tool's own. Raises RefusedError."""
        self._shared, self._asked, self._exchange = shared, (request, url, wire), exchange
        self._ticket = None
        self._pending: Future[str | None] | None = None
        self._may_renew = shared.bridge.settings.key_command is not None
        self.crossing, self.upstream = self._cross()
        self._held = b""
        self._ticket = shared.bridge.ticket() if wire else None
        self._must_ask_budget = wire is not None

    def is_cleared(self) -> bool:
        """Whether the request may now be sent. Raises RefusedError."""
        if self._ticket and not self._ticket.is_up():
            return False
        if self._must_ask_budget and self._shared.over_budget:
            self._pending, self._must_ask_budget = (
                _slow_work.submit(self._shared.over_budget),
                False,
            )
        if self._pending:
            if not self._pending.done():
                return False
            if why := self._pending.result():
                raise RefusedError(HTTPStatus.FORBIDDEN, why)
            self._pending = None
            self.crossing, self.upstream = self._cross()
        return True

    def take(self, data: bytes) -> bytes | None:
        """What the tool gets for these bytes. None: send the request again, with a new key."""
        upstream, translation = self.upstream, self.crossing.translation
        if upstream is None:
            return data
        upstream.feed(data)
        if self._may_renew and upstream.exchange.status == HTTPStatus.UNAUTHORIZED:
            self._may_renew, self._held = False, b""
            self._pending = _slow_work.submit(self._shared.bridge.renew_key)
            return None
        if translation:
            return (translation.finish if upstream.complete else translation.advance)(
                upstream.exchange
            )
        self._held += data
        if upstream.exchange.status is None:
            return b""
        data, self._held = self._held, b""
        return data

    def at_close(self) -> bytes:
        """What the tool gets when the server closes the connection."""
        translation, upstream = self.crossing.translation, self.upstream
        return translation.finish(upstream.exchange) if translation and upstream else b""

    def end(self, fault: CallError | None) -> None:
        if self._ticket:
            self._ticket.give_back()
        if self.upstream and not (self.upstream.complete or self.upstream.ends_at_close):
            self.upstream.exchange.fault = fault
        if self.upstream:
            self.upstream.close()

    def _cross(self) -> tuple[UpstreamRequest, ResponseTap | None]:
        request, url, wire = self._asked
        if request.wants_websocket and wire:  # compressed frames could not be read
            kept = [h for h in request.headers if h[0].lower() != "sec-websocket-extensions"]
            request = replace(request, headers=kept)
        try:
            crossing = self._shared.bridge.cross(request, url, wire)
        except UntranslatableError as error:
            raise RefusedError(
                HTTPStatus.BAD_REQUEST, f"the bridge cannot carry {error}"
            ) from error
        exchange = self._exchange
        exchange.flat_rate = self._shared.bridge.settings.flat_rate
        if self._shared.bridge.key:
            exchange.secrets.append(self._shared.bridge.key)
        if not (crossing.is_rewritten or self._may_renew):
            return crossing, None
        upstream = ResponseTap(crossing.request, crossing.url, keep_body=crossing.is_rewritten)
        if crossing.is_rewritten:
            exchange.source, exchange.upstream = "bridged", upstream.exchange
        return crossing, upstream
