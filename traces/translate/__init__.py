"""Translation between wires. Each is read into one neutral form and written from it, so a wire
needs one module here to be a tool's, and one in `upstream/` to be an upstream's."""

from collections.abc import Callable
from typing import NamedTuple

from reheard.common.jsonutil import Object
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate import anthropic, chat, gemini, responses
from reheard.traces.translate.base import Notes, Options, Writer
from reheard.traces.translate.upstream import UPSTREAM_WIRES
from reheard.traces.translate.upstream.responses import CallStreamingReader
from reheard.traces.wires import Wire
from reheard.traces.wires.reader import Reader

__all__ = ["TOOL_WIRES", "UPSTREAM_WIRES", "read_request", "streaming_reader"]


class ToolWire(NamedTuple):
    simplify: Callable[[Object, str, Notes], Options]
    """Takes a body and its path, rewrites in the body what the neutral form has no place for, and
    returns what the request asks for besides its prompt."""
    writer: Callable[[Prompt], Writer]


TOOL_WIRES = {
    "chat": ToolWire(chat.simplify, chat.ChatWriter),
    "responses": ToolWire(responses.simplify, responses.ResponsesWriter),
    "anthropic": ToolWire(anthropic.simplify, anthropic.AnthropicWriter),
    "gemini": ToolWire(gemini.simplify, gemini.GeminiWriter),
}


def read_request(
    wire: Wire, body: Object, path: str, notes: Notes | None = None
) -> tuple[Prompt, Options]:
    """Reads a tool's request into the neutral form. This uses up `body`."""
    options = TOOL_WIRES[wire.name].simplify(body, path, set() if notes is None else notes)
    return wire.read_request(body, path), options


def streaming_reader(wire: Wire) -> Reader:
    """Returns a reader whose `so_far()` has the tool calls too, as they arrive."""
    return CallStreamingReader() if wire.name == "responses" else wire.reader()
