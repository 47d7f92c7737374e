"""Tells a model call from other traffic.

A path is not enough: an MCP server or a chat site also takes a POST to `…/messages`. Paths are
given unquoted and without their query, and `document` is the request's body as parsed JSON, or
None.
"""

import re

from reheard.common.jsonutil import as_object, as_objects, as_text
from reheard.traces.wires import Wire, wire_for

API_VERSION = re.compile(r"/v\d+(?:(?:alpha|beta|internal)\d*)?(?=[/:]|$)")

_COUNTS_TOKENS = re.compile(r"count[-_]?tokens|/input_tokens$|/tokenize$", re.IGNORECASE)
# Listing models, and fetching or cancelling a response that runs in the background.
_BESIDE_A_CALL = re.compile(r"/v\d\w*(?:/models(?:/[^:]*)?|/responses/resp_[^/]+(?:/\w+)?)$")
_MODEL_ENDPOINT = re.compile(
    r"/(?:completions|embed|embeddings|rerank|moderations|chat|interactions|generations|speech)/?$"
)
_MODEL_IN_PATH = re.compile(
    r"/models/([^/:]+):(?:embedContent|batchEmbedContents|batchGenerateContent|predict\w*)$"
    r"|/deployments/([^/]+)/(?:embeddings|completions|images/generations|audio/speech)$"
)
_BATCH = re.compile(r"/v1/(?:messages/)?batches$")
_INPUT_FIELDS = frozenset({"contents", "input", "inputs", "messages", "prompt", "query", "texts"})


def wire_of_request(path: str, body: bytes, document: object) -> Wire | None:
    """Returns the wire of a request, or None if it is no call in a wire that we read."""
    wire = wire_for(path)
    if wire is None or wire.is_request is None or wire.is_request(as_object(document)):
        return wire
    # The body tells nothing if it was not kept, or is past a limit.
    tells_nothing = not document and body.lstrip()[:1] in (b"", b"{")
    if tells_nothing and wire.usual_path and path.endswith(wire.usual_path):
        return wire
    return None


def wire_of_exchange(path: str, body: bytes, document: object, response: bytes) -> Wire | None:
    """As `wire_of_request`, but a request of any shape is a call if its reply counts tokens."""
    if wire := wire_of_request(path, body, document):
        return wire
    wire = wire_for(path)
    usage = wire.read_response(response).usage if wire else None
    return wire if usage and (usage.prompt or usage.output) else None


def model_without_wire(path: str, document: object) -> str | None:
    """Returns the model that is given work in a format that no wire reads, as for embeddings."""
    request = as_object(document)
    if wire_for(path) or counts_tokens(path) or not may_be_for_a_model(path):
        return None
    if named := _MODEL_IN_PATH.search(path):
        return as_text(request.get("model")).removeprefix("models/") or named[named.lastindex or 0]
    if _BATCH.search(path) and not request.keys().isdisjoint(("requests", "input_file_id")):
        first = as_object(next(iter(as_objects(request.get("requests"))), {}).get("params"))
        return as_text(first.get("model")) or "batch"
    if path.endswith("/ai/language-model") and "prompt" in request:  # a header names its model
        return "language-model"
    return None if _INPUT_FIELDS.isdisjoint(request) else as_text(request.get("model")) or None


def may_be_for_a_model(path: str) -> bool:
    """Whether a POST to this path is worth a look at its body."""
    is_api = API_VERSION.search(path) or _MODEL_ENDPOINT.search(path)
    return bool(is_api or wire_for(path)) or counts_tokens(path)


def counts_tokens(path: str) -> bool:
    return _COUNTS_TOKENS.search(path) is not None


def is_for_a_model(method: str, path: str, body: bytes, document: object) -> bool:
    """Whether a request is a model call, or one that only the server of the calls can answer."""
    if _BESIDE_A_CALL.search(path):
        return True
    if method != "POST":
        return False
    is_call = wire_of_request(path, body, document) or model_without_wire(path, document)
    return bool(is_call) or counts_tokens(path)
