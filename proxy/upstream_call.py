"""One request's way to its server and back, through the bridge where there is one."""

from concurrent.futures import Future
from dataclasses import replace
from http import HTTPStatus

from reheard.proxy.bridge.rewrite import UpstreamRequest
from reheard.proxy.bridge.serial import Ticket
from reheard.proxy.http import Request, ResponseTap
from reheard.proxy.routing.url import Url
from reheard.proxy.state import ProxyState, RefusedError
from reheard.traces.ingest.capture import Exchange
from reheard.traces.schema.call import CallError
from reheard.traces.translate.base import UntranslatableError
from reheard.traces.wires import Wire
from reheard.traces.wires.recognize import model_without_wire


class UpstreamCall:
    def __init__(
        self, shared: ProxyState, request: Request, url: Url, wire: Wire | None, exchange: Exchange
    ) -> None:
        """`exchange` is the tool's own. Raises RefusedError."""
        self._shared, self._exchange = shared, exchange
        self._request, self._url, self._wire = request, url, wire
        self._pending: Future[str | None] | None = None
        """The budget's verdict, or a new key."""
        self._may_renew_key = shared.bridge.settings.key_command is not None
        self._must_ask_budget = shared.over_budget is not None and self._is_billed()
        self._held = b""
        """The start of a response, until its status shows that the tool is to get it."""
        self.outgoing, self.tap = self._prepare()
        """`tap` follows the upstream's response, where that may differ from the tool's."""
        self._ticket: Ticket | None = shared.bridge.ticket() if wire else None

    def may_be_sent(self) -> bool:
        """Whether the queue, the budget and the key now let the request go. Raises RefusedError."""
        if self._ticket and not self._ticket.is_first():
            return False
        if self._must_ask_budget and self._shared.over_budget:
            self._pending = self._shared.background.submit(self._shared.over_budget)
            self._must_ask_budget = False
        if self._pending:
            if not self._pending.done():
                return False
            if why := self._pending.result():
                raise RefusedError(HTTPStatus.FORBIDDEN, why)
            self._pending = None
            self.outgoing, self.tap = self._prepare()
        return True

    def receive(self, data: bytes) -> bytes | None:
        """Returns the tool's bytes for the server's, or None: send it again, with a new key."""
        tap, translation = self.tap, self.outgoing.translation
        if tap is None:
            return data
        tap.feed(data)
        if self._may_renew_key and tap.exchange.status == HTTPStatus.UNAUTHORIZED:
            self._may_renew_key, self._held = False, b""
            self._pending = self._shared.background.submit(self._shared.bridge.renew_key)
            return None
        if translation and tap.complete:
            return translation.finish(tap.exchange)
        if translation:
            return translation.advance(tap.exchange)
        self._held += data
        if tap.exchange.status is None:
            return b""
        data, self._held = self._held, b""
        return data

    def at_close(self) -> bytes:
        """Returns what the tool still gets when the server closes the connection."""
        translation = self.outgoing.translation
        return translation.finish(self.tap.exchange) if translation and self.tap else b""

    def end(self, fault: CallError | None) -> None:
        if self._ticket:
            self._ticket.release()
        if self._pending:
            self._pending.cancel()
        if self.tap:
            if not (self.tap.complete or self.tap.ends_at_close):
                self.tap.exchange.fault = fault
            self.tap.close()

    def _is_billed(self) -> bool:
        if self._wire:
            return True
        _, document = self._request.content()
        is_recorded = self._shared.router.is_recorded(self._url.origin)
        return is_recorded and model_without_wire(self._url.path, document) is not None

    def _prepare(self) -> tuple[UpstreamRequest, ResponseTap | None]:
        request, bridge, exchange = self._request, self._shared.bridge, self._exchange
        if self._wire and request.wants_websocket:  # compressed frames could not be read
            kept = [h for h in request.headers if h[0].lower() != "sec-websocket-extensions"]
            request = replace(request, headers=kept)
        try:
            outgoing = bridge.prepare(request, self._url, self._wire)
        except UntranslatableError as error:
            raise RefusedError(
                HTTPStatus.BAD_REQUEST, f"the bridge cannot carry {error}"
            ) from error
        exchange.flat_rate = bridge.settings.flat_rate
        if bridge.key:
            exchange.secrets.append(bridge.key)
        # Another host's 401 is no reason to renew the upstream's key, or to send a request twice.
        self._may_renew_key &= bridge.is_upstream(self._url)
        if not (outgoing.is_rewritten or self._may_renew_key):
            return outgoing, None
        tap = ResponseTap(outgoing.request, outgoing.url, keep_body=outgoing.is_rewritten)
        if outgoing.is_rewritten:
            exchange.source, exchange.upstream = "bridged", tap.exchange
        return outgoing, tap
