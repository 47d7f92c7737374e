"""Reads a response and removes its secrets, which a stream may spell out in pieces."""

from msgspec import json, structs

from reheard.common.jsonutil import encode
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.redaction.streams import scrub_stream
from reheard.traces.redaction.syntax import finder
from reheard.traces.schema.call import Reply
from reheard.traces.wires import Reading, Wire
from reheard.traces.wires.amazon_events import is_event_stream

# What a provider's own tool has printed is no part of the reply, and may show a secret.
_PROVIDER_TOOL_RESULT = finder(
    [b"_tool_result", b"mcp_call", b"interpreter_call", b"ExecutionResult"]
)


def read_redacted(
    wire: Wire | None, body: bytes, redactor: Redactor, request: bytes
) -> tuple[Reading, bytes | None]:
    """Returns what a response says and its body, both redacted.

    The body is None if a secret cannot be taken out of it, so that it must not be kept.
    """
    if wire is None:
        if body.count(b"data:") > 1 or b"}\n{" in body:
            return Reading(), scrub_stream(redactor.scrub_known(body), redactor)
        return Reading(), redactor.scrub(body)
    reading = wire.read_response(body)
    if reading.reply:
        redactor.learn_reply(encode(reading.reply), request)
    if reading.reply is None or _PROVIDER_TOOL_RESULT.find_matches_as_indexes(body):
        redactor.learn_printed(body)
    scrubbed = redactor.scrub_known(body)
    reply = _scrubbed(reading.reply, redactor)
    has_secret = reply is not None or scrubbed != body
    is_binary = is_event_stream(body)  # its lengths and checksums would not survive a change
    if has_secret and (is_binary or b'"logprob"' in body):  # logprobs repeat each token in numbers
        return structs.replace(reading, reply=reply or reading.reply), None
    # The input of a provider's own tools is streamed too, but is no part of the reply.
    if not is_binary and (has_secret or not reading.ended or b"_tool_use" in body):
        scrubbed = redactor.scrub_known(scrub_stream(body, redactor))
        reading = wire.read_response(scrubbed)
        if reply := _scrubbed(reading.reply, redactor):
            return structs.replace(reading, reply=reply), None
    return reading, scrubbed


def _scrubbed(reply: Reply | None, redactor: Redactor) -> Reply | None:
    """Returns the reply without its secrets, or None if it holds none."""
    text = encode(reply)
    scrubbed = redactor.scrub_known(text)
    return None if scrubbed == text else json.decode(scrubbed, type=Reply)
