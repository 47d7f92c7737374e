"""Providers' API formats. A wire is one module here and one entry in `WIRES`; none does I/O."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct

from reheard.common.jsonutil import Object
from reheard.traces.schema.call import Reply, Usage
from reheard.traces.schema.messages import Prompt
from reheard.traces.wires import anthropic, bedrock, chat, gemini, ollama, responses
from reheard.traces.wires.events import TOO_DEEP, read_events
from reheard.traces.wires.reader import Reader


class Reading(Struct, frozen=True):
    """What a response body says."""

    reply: Reply | None = None
    usage: Usage | None = None
    model: str | None = None
    error: str | None = None
    ended: bool = False
    first_token_offset: int | None = None
    """How much of the body had to arrive before it held any of the model's output."""
    signature: str = ""
    is_too_deep: bool = False
    """Some of it was nested past the limit, and was not read."""


@dataclass(frozen=True, slots=True)
class Wire:
    name: str
    path: str
    """A pattern for the URL paths to which this wire's requests are posted."""
    read_request: Callable[[Object, str], Prompt]
    reader: Callable[[], Reader]

    def read_response(self, body: bytes) -> Reading:
        reader = self.reader()
        first_token_offset, events, is_too_deep = None, 0, False
        for offset, event in read_events(body):
            events += 1
            is_too_deep |= event is TOO_DEEP
            reader.read(event)
            if first_token_offset is None and reader.has_content():
                first_token_offset = offset
        reply = reader.reply()
        # A reply that is not streamed is over once it parses, whether or not it names a reason.
        is_document = events == 1 and body.lstrip().startswith(b"{")
        ended = reader.ended or (reply is not None and is_document)
        about = reader.usage(), reader.model, reader.error
        return Reading(reply, *about, ended, first_token_offset, reader.signature, is_too_deep)


WIRES = {
    wire.name: wire
    for wire in (
        Wire("chat", chat.PATH, chat.read_request, chat.ChatReader),
        Wire("responses", responses.PATH, responses.read_request, responses.ResponsesReader),
        Wire("anthropic", anthropic.PATH, anthropic.read_request, anthropic.AnthropicReader),
        Wire("gemini", gemini.PATH, gemini.read_request, gemini.GeminiReader),
        Wire("bedrock", bedrock.PATH, bedrock.read_request, bedrock.BedrockReader),
        Wire("ollama", ollama.PATH, ollama.read_request, ollama.OllamaReader),
    )
}


def wire_for(path: str) -> Wire | None:
    """The wire that is spoken at a URL path, given unquoted and without its query."""
    path = path.rstrip("/")
    return next((wire for wire in WIRES.values() if re.search(wire.path, path)), None)
