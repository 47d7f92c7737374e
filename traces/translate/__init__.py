"""Translation between wires. Each is read into one neutral form and written from it, so a wire
needs one module here to be a tool's, and one in `upstream/` to be an upstream's."""

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from reheard.common.jsonutil import Object, as_object, as_objects
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate import anthropic, chat, gemini, responses
from reheard.traces.translate.base import Notes, Options, Writer
from reheard.traces.translate.upstream import UPSTREAM_WIRES
from reheard.traces.translate.upstream.responses import CallStreamingReader
from reheard.traces.wires import Wire
from reheard.traces.wires.reader import Reader

__all__ = [
    "TOOL_WIRES",
    "UPSTREAM_WIRES",
    "read_request",
    "read_without_history",
    "streaming_reader",
]


class ToolWire(NamedTuple):
    """A wire in which a tool can ask, and be answered."""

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


def read_without_history(wire: Wire, body: Object, path: str) -> tuple[Prompt, Options]:
    """Reads a request as `read_request` does, but of its messages only the last, to be quick."""
    request = as_object(body.get("request")) or body
    for key in request.keys() & {"messages", "input", "contents"}:
        if items := as_objects(request[key]):
            leading = list(takewhile(_is_instruction, items))
            rest = items[len(leading) :]
            request[key] = [*leading, *(it for it in rest[:-1] if "tools" in it), *rest[-1:]]
    return read_request(wire, body, path)


def _is_instruction(item: Object) -> bool:
    return item.get("role") in ("system", "developer") or "tools" in item


def streaming_reader(wire: Wire) -> Reader:
    """Returns a reader whose `so_far()` has the tool calls too, as they arrive."""
    return CallStreamingReader() if wire.name == "responses" else wire.reader()
