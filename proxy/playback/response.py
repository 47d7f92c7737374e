"""A recorded reply as the bytes of an HTTP response, each piece with the time when it is due."""

from collections import deque
from http import HTTPStatus

from reheard.proxy.http import Request, chunked_response
from reheard.proxy.playback.matcher import NoReplyError
from reheard.proxy.repair import RepairFilter
from reheard.proxy.routing.url import Url
from reheard.proxy.state import ProxyState, RefusedError
from reheard.traces.ingest.capture import Exchange
from reheard.traces.wires import Wire


def played_response(
    shared: ProxyState, request: Request, url: Url, wire: Wire | None, exchange: Exchange
) -> deque[tuple[float, bytes]] | None:
    """Returns None if the real model is to go on from here. Raises RefusedError."""
    assert shared.playback is not None
    exchange.source = "replayed"
    try:
        recorded = shared.playback.answer(exchange)
    except NoReplyError as error:
        # Of all statuses, only this one makes every known tool stop and show the message.
        raise RefusedError(HTTPStatus.FORBIDDEN, str(error)) from error
    if recorded is None:
        exchange.source = "live"
        return None
    pieces = chunked_response(recorded.status, recorded.headers, recorded.pieces)
    repair = shared.repair and wire and RepairFilter.for_request(shared.repair, wire, request, url)
    if repair:
        repaired = ((due, repair.feed(piece)) for due, piece in pieces)
        pieces = deque((due, piece) for due, piece in repaired if piece)
        repair.note_in(exchange)
        repair.tap.close()
    return pieces
