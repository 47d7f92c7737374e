"""Picks what to keep from traffic that may be any site's, as in a browser's archive."""

from http import HTTPStatus
from urllib.parse import unquote, urlsplit

from reheard.common.jsonutil import as_object, loads_or_none
from reheard.traces.ingest.capture import Exchange
from reheard.traces.providers import provider_at
from reheard.traces.wires import wire_for
from reheard.traces.wires.recognize import (
    counts_tokens,
    may_be_for_a_model,
    model_without_wire,
    wire_of_exchange,
)


def is_model_traffic(exchange: Exchange) -> bool:
    """Whether an exchange is a model call, or counts the tokens of one.

    A chat site's own request may look just like a call. Away from a provider's host, the response
    must therefore fit the wire too, unless the call failed.
    """
    address = urlsplit(exchange.url)
    path = unquote(address.path)
    if exchange.method != "POST" or not may_be_for_a_model(path):
        return False
    request = exchange.request.decoded().body
    document = loads_or_none(request)
    if wire_for(path) is None:
        return counts_tokens(path) or model_without_wire(path, document) is not None
    response = exchange.response.decoded().body
    wire = wire_of_exchange(path, request, document, response)
    if wire is None:
        return False
    if wire.is_request is None or provider_at(address.hostname or ""):
        return True
    reading = wire.read_response(response)
    if reading.usage or reading.first_token_offset is not None:
        return True
    if reading.model and wire.usual_path and path.endswith(wire.usual_path):
        return True  # as for a response that runs in the background, and is empty so far
    has_failed = exchange.status != HTTPStatus.OK or exchange.fault or reading.error or not response
    return bool(has_failed) and (not request or wire.is_request(as_object(document)))
