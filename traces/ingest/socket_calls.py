"""Groups the messages of a WebSocket into exchanges, one for each call."""

from reheard.traces.ingest.capture import WEBSOCKET, Exchange, Side
from reheard.traces.schema.call import CallError
from reheard.traces.wires.responses_socket import Event, as_server_sent


class SocketCalls:
    """The calls that are open on one connection. Times are seconds since the epoch."""

    def __init__(self, upgrade: Exchange) -> None:
        self._upgrade = upgrade
        self._open: list[tuple[object, Exchange]] = []
        """Each with its lane."""
        self._steering = b"{}"

    def from_tool(self, message: bytes, now: float) -> Exchange | None:
        """Takes a message of the tool's, and returns the call that it begins."""
        event = Event.read(message)
        if event.is_steering:
            self._steering = message
        return self._begin(message, event.lane, now) if event.is_request else None

    def from_server(self, message: bytes, now: float) -> Exchange | None:
        """Takes a message of the server's, and returns the call that it ends."""
        event = Event.read(message)
        exchange = next((one for lane, one in self._open if lane == event.lane), None)
        if exchange is None and event.begins_a_reply:
            exchange = self._begin(self._steering, event.lane, now)
        if exchange is None or not event.is_part_of_a_reply:
            return None
        exchange.duration = now - exchange.started
        exchange.response.pieces.append(as_server_sent(message))
        exchange.arrivals.append(exchange.duration)
        if not event.ends_a_reply:
            return None
        self.forget(exchange)
        return exchange

    def forget(self, exchange: Exchange) -> None:
        self._open = [(lane, one) for lane, one in self._open if one is not exchange]

    def close(self, fault: CallError | None) -> list[Exchange]:
        """Returns the calls that the end of the connection cuts short."""
        unfinished, self._open = [exchange for _, exchange in self._open], []
        for exchange in unfinished:
            exchange.fault = fault or CallError("broken", "the connection closed")
        return unfinished

    def _begin(self, message: bytes, lane: object, now: float) -> Exchange:
        exchange = Exchange(
            method=WEBSOCKET,
            url=self._upgrade.url,
            started=now,
            request=Side(self._upgrade.request.headers, [message]),
            status=200,
            source=self._upgrade.source,
            run_name=self._upgrade.run_name,
            flat_rate=self._upgrade.flat_rate,
        )
        self._open.append((lane, exchange))
        return exchange
