"""One request's way to its server and back, through the bridge and the repair, if any."""

from concurrent.futures import Future
from dataclasses import replace
from http import HTTPStatus

from reheard.common.jsonutil import as_object
from reheard.proxy.bridge.adapt import REFUSALS
from reheard.proxy.bridge.rewrite import UpstreamRequest
from reheard.proxy.bridge.serial import Ticket
from reheard.proxy.http import Request, ResponseTap
from reheard.proxy.repair import RepairFilter
from reheard.proxy.routing.url import Url
from reheard.proxy.state import ProxyState, RefusedError
from reheard.traces.ingest.capture import Exchange
from reheard.traces.schema.call import CallError, Repair
from reheard.traces.translate.base import UntranslatableError
from reheard.traces.translate.edit.base import STALL
from reheard.traces.wires import Wire
from reheard.traces.wires.recognize import model_without_wire


class UpstreamCall:
    """A response is first translated into the tool's wire, and then repaired in that."""

    def __init__(
        self, shared: ProxyState, request: Request, url: Url, wire: Wire | None, exchange: Exchange
    ) -> None:
        """`exchange` is the tool's own. Raises RefusedError."""
        self._shared, self._exchange = shared, exchange
        self._request, self._url, self._wire = request, url, wire
        self.pending: Future[str | None] | None = None
        """The budget's verdict, or a new key."""
        self._may_renew_key = shared.bridge.settings.key_command is not None
        self._must_ask_budget = shared.over_budget is not None and self._is_billed()
        self._held = b""
        """The start of a response, until its status shows that the tool is to get it."""
        self._adaptation = shared.bridge.adaptation_for(wire)
        self._repair: RepairFilter | None = None
        self._idle_reply: bytes | None = None
        """Once the model has been nudged: the response that the tool gets if that does not help."""
        self._idleness = ""
        self.outgoing, self.tap = self._prepare()
        """`tap` follows the upstream's response, where that may differ from the tool's."""
        self._ticket: Ticket | None = shared.bridge.ticket() if wire else None

    def may_be_sent(self) -> bool:
        """Whether the queue, the budget and the key now let the request go. Raises RefusedError."""
        if self._ticket and not self._ticket.is_first():
            return False
        if self._must_ask_budget and self._shared.over_budget:
            self.pending = self._shared.background.submit(self._shared.over_budget)
            self._must_ask_budget = False
        if self.pending:
            if not self.pending.done():
                return False
            if why := self.pending.result():
                raise RefusedError(HTTPStatus.FORBIDDEN, why)
            self.pending = None
            self.outgoing, self.tap = self._prepare()
        return True

    def was_sent(self) -> None:
        """Reads the request for the repair, now that this no longer delays the model."""
        settings, wire = self._shared.repair, self._wire
        if settings and wire and self._repair is None:
            self._repair = RepairFilter.for_request(settings, wire, self._request, self._url)

    def receive(self, data: bytes) -> bytes | None:
        """Returns the tool's bytes for the server's, or None: send `outgoing` again.

        Without a `tap`, the tool gets the server's own, and this is not called.
        """
        tap = self.tap
        assert tap is not None
        tap.feed(data)
        if self._may_renew_key and tap.exchange.status == HTTPStatus.UNAUTHORIZED:
            self._may_renew_key, self._held = False, b""
            self.pending = self._shared.background.submit(self._shared.bridge.renew_key)
            return None
        self._held += data
        may_be_remedied = self._adaptation and tap.exchange.status in REFUSALS
        if tap.exchange.status is None or (may_be_remedied and not tap.complete):
            return b""
        return self._passed_on(tap, has_ended=tap.complete)

    def at_close(self) -> bytes | None:
        """As `receive`, for when the server closes the connection."""
        if self.tap is None:
            return b""
        data = self._passed_on(self.tap, has_ended=True)
        if data is None or self._repair is None or self._repair.tap.complete:
            return data
        return self._after_nudge(self._repair, data + self._repair.at_close())

    def end(self, fault: CallError | None) -> None:
        if self._ticket:
            self._ticket.release()
        if self.pending:
            self.pending.cancel()
        if self.tap:
            if not (self.tap.complete or self.tap.ends_at_close):
                self.tap.exchange.fault = fault
            self._note_adaptations(self.tap, self._exchange)
            self.tap.close()
        if self._repair:
            self._repair.note_in(self._exchange)
            self._repair.tap.close()

    def _passed_on(self, tap: ResponseTap, *, has_ended: bool) -> bytes | None:
        data, self._held = self._held, b""
        if has_ended and self._has_remedy(tap):
            self._try_again(tap)
            return None
        if translation := self.outgoing.translation:
            data = (translation.finish if has_ended else translation.advance)(tap.exchange)
        if self._repair is None or not data:
            return data
        data = self._repair.feed(data)
        return self._after_nudge(self._repair, data) if self._repair.tap.complete else data

    def _has_remedy(self, tap: ResponseTap) -> bool:
        if self._adaptation is None or tap.exchange.status not in REFUSALS:
            return False
        refusal = tap.exchange.response.decoded().body[:4000].decode(errors="replace")
        body = as_object(self._request.content()[1])
        return self._adaptation.has_remedy(tap.exchange.status, refusal, body, self._url)

    def _after_nudge(self, repair: RepairFilter, response: bytes) -> bytes | None:
        """Returns the response that the tool gets, or None if the model is to be nudged first."""
        if not (self._shared.repair and self._shared.repair.nudges):
            return response
        if self._idle_reply is not None:
            # A reply that was taken for a stall may be an answer, and only an action replaces it.
            is_better = repair.acts() or (self._idleness != STALL and repair.has_reply())
            outcome = "the second reply" if is_better else "the first reply, as the second was idle"
            repair.repairs.append(
                Repair("nudge", f"after {self._idleness}; the tool got {outcome}")
            )
            return response if is_better else self._idle_reply
        if (idleness := repair.idleness()) is None:
            return response
        assert self.tap is not None
        self._idle_reply, self._idleness = response, idleness
        self._record_withheld(repair, self.tap, f"{idleness}, after which the model was nudged")
        self._exchange.queued = repair.tap.elapsed()
        self._request = repair.nudged(self._request)
        self._repair = None
        self._must_ask_budget = self._shared.over_budget is not None
        self._try_again(self.tap)
        return None

    def _record_withheld(self, repair: RepairFilter, tap: ResponseTap, why: str) -> None:
        own, first = self._exchange, repair.tap.exchange
        withheld = replace(own, response=first.response, status=first.status, withheld=why)
        withheld.arrivals, withheld.duration = first.arrivals, repair.tap.elapsed()
        self._note_adaptations(tap, withheld)
        self._shared.record(withheld)
        repair.tap.close()

    def _try_again(self, tap: ResponseTap) -> None:
        tap.close()
        self.outgoing, self.tap = self._prepare()

    def _note_adaptations(self, tap: ResponseTap, exchange: Exchange) -> None:
        if self._adaptation:
            exchange.adaptations = tuple(sorted(self._adaptation.notes))
            if tap.exchange.status == HTTPStatus.OK:
                self._adaptation.succeeded()

    def _is_billed(self) -> bool:
        if self._wire:
            return True
        _, document = self._request.content()
        is_recorded = self._shared.router.is_recorded(self._url.origin)
        return is_recorded and model_without_wire(self._url.path, document) is not None

    def _prepare(self) -> tuple[UpstreamRequest, ResponseTap | None]:
        request, bridge, exchange = self._request, self._shared.bridge, self._exchange
        if self._wire and request.wants_websocket:  # compressed frames could not be read
            request = request.without("sec-websocket-extensions")
        may_repair = self._wire is not None and self._shared.repair is not None
        if may_repair:  # nor could a compressed stream be repaired as it comes
            request = request.without("accept-encoding")
        try:
            outgoing = bridge.prepare(request, self._url, self._wire, self._adaptation)
        except UntranslatableError as error:
            raise RefusedError(
                HTTPStatus.BAD_REQUEST, f"the bridge cannot carry {error}"
            ) from error
        exchange.flat_rate = bridge.settings.flat_rate
        if bridge.key:
            exchange.secrets.append(bridge.key)
        # Another host's 401 is no reason to renew the upstream's key, or to send a request twice.
        self._may_renew_key &= bridge.is_upstream(self._url)
        if not (outgoing.is_rewritten or self._may_renew_key or may_repair):
            return outgoing, None
        tap = ResponseTap(outgoing.request, outgoing.url, keep_body=outgoing.is_rewritten)
        if outgoing.is_rewritten:
            exchange.source, exchange.upstream = "bridged", tap.exchange
        return outgoing, tap
