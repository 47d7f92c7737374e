"""Translation between wires. Each is read into one neutral form and written from it, so a wire
needs one module here, not one for each pair."""

from collections import defaultdict, deque
from collections.abc import Callable

from msgspec import structs

from reheard.common.jsonutil import Object
from reheard.traces.schema.messages import Message, Prompt
from reheard.traces.translate import anthropic, chat, gemini, responses
from reheard.traces.translate.base import Options, UntranslatableError, Writer

TOOL_WIRES: dict[str, tuple[Callable[[Object], Options], Callable[[Prompt], Writer]]] = {
    "chat": (chat.read_options, chat.ChatWriter),
    "responses": (responses.read_options, responses.ResponsesWriter),
    "anthropic": (anthropic.read_options, anthropic.AnthropicWriter),
    "gemini": (gemini.read_options, gemini.GeminiWriter),
}
UPSTREAM_WIRES: dict[str, Callable[[Prompt, Options], Object]] = {
    "chat": chat.write_request,
    "responses": responses.write_request,
}


def translate_request(prompt: Prompt, options: Options, upstream_wire: str) -> Object:
    """Writes a request's body in the upstream's wire, or raises UntranslatableError."""
    messages, unanswered = [], defaultdict[str | None, deque[str]](deque)
    for number, message in enumerate(prompt.messages):
        parts = []
        for index, part in enumerate(message.parts):
            is_url = (part.opaque or "").startswith(("data:", "http"))
            if part.type == "other" or (part.type == "image" and not is_url):
                raise UntranslatableError(f"a part of the type {part.name or 'uploaded file'}")
            # Gemini may pair a call with its result by name and order alone.
            if part.type == "tool_call" and not part.id:
                unanswered[part.name].append(f"call_{number}_{index}")
                part = structs.replace(part, id=unanswered[part.name][-1])
            elif part.type == "tool_result" and unanswered[part.name]:
                part = structs.replace(part, id=unanswered[part.name].popleft())
            parts.append(part)
        messages.append(Message(message.role, tuple(parts)))
    write_request = UPSTREAM_WIRES[upstream_wire]
    return write_request(structs.replace(prompt, messages=tuple(messages)), options)
