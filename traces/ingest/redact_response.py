"""Reads a response and clears it of secrets, which a stream may spell out in pieces."""

import msgspec

from reheard.common.jsonutil import encode
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.call import Reply
from reheard.traces.wires import Reading, Wire
from reheard.traces.wires.amazon_events import is_event_stream


def read_redacted(
    wire: Wire | None, body: bytes, redactor: Redactor
) -> tuple[Reading, bytes | None]:
    """The body is None if it cannot be cleared, and so must not be kept."""
    scrubbed = redactor.scrub(body)
    if wire is None:
        is_stream = body.count(b"data:") > 1 or b"}\n{" in body
        return Reading(), redactor.scrub_pieces(scrubbed) if is_stream else scrubbed
    is_binary = is_event_stream(body)  # its lengths and checksums would not survive a change
    reading = wire.read_response(body if is_binary else scrubbed)
    reply = _scrubbed(reading.reply, redactor)
    has_secret = reply is not None or scrubbed != body
    if has_secret and (is_binary or b'"logprob"' in body):  # logprobs repeat each token in numbers
        return msgspec.structs.replace(reading, reply=reply or reading.reply), None
    # The input of a provider's own tools is streamed too, but is no part of the reply.
    if not is_binary and (has_secret or not reading.ended or b"_tool_use" in body):
        scrubbed = redactor.scrub_pieces(scrubbed)
        reading = wire.read_response(scrubbed)
        if reply := _scrubbed(reading.reply, redactor):
            return msgspec.structs.replace(reading, reply=reply), None
    return reading, scrubbed


def _scrubbed(reply: Reply | None, redactor: Redactor) -> Reply | None:
    """The reply without its secrets, or None if it holds none."""
    text = encode(reply)
    redactor.excuse_printed(text)
    scrubbed = redactor.scrub(text)
    return None if scrubbed == text else msgspec.json.decode(scrubbed, type=Reply)
