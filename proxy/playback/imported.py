"""Writes a response for a reply that was imported from a log, and so has no body."""

from reheard.common.jsonutil import Object, dumps
from reheard.traces.schema.call import Call
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate import TOOL_WIRES
from reheard.traces.translate.base import Answer
from reheard.traces.wires.events import server_sent


def response_for(call: Call, wire: str, prompt: Prompt) -> tuple[str, bytes] | None:
    """Returns the content type and the body, in the wire in which the tool asks, if we write it."""
    if wire not in TOOL_WIRES or call.reply is None:
        return None
    writer = TOOL_WIRES[wire][1](prompt)
    answer = Answer(call.reply, call.usage, call.model or prompt.model)
    if not prompt.stream:
        return "application/json", dumps(writer.whole(answer)).encode()
    events: list[Object | str] = []
    if call.reply.text:
        events += writer.words("text", call.reply.text)
    return "text/event-stream", "".join(
        map(server_sent, [*events, *writer.ending(answer)])
    ).encode()
