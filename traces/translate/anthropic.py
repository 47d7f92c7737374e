"""Anthropic Messages, as a tool's wire."""

from collections.abc import Iterator

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text, dumps
from reheard.traces.schema.call import Reply, ToolCall, Usage
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate import signatures
from reheard.traces.translate.base import (
    Answer,
    Notes,
    Options,
    Words,
    Writer,
    arguments_object,
    note_unknown,
)

_CARRIED = """model messages system tools stream max_tokens temperature top_p stop_sequences
    thinking tool_choice output_config"""
# These only ask Anthropic's own servers to save tokens or to keep notes.
_NO_EFFECT_ON_THE_REPLY = """metadata anthropic_version anthropic_beta cache_control service_tier
    context_management diagnostics"""
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def simplify(body: Object, path: str, notes: Notes) -> Options:
    """Rewrites in `body` what the neutral form has no place for, and returns the options."""
    note_unknown(body, f"{_CARRIED} {_NO_EFFECT_ON_THE_REPLY}".split(), notes)
    for message in as_objects(body.get("messages")):
        _simplify_content(message)
    choice, output = as_object(body.get("tool_choice")), as_object(body.get("output_config"))
    thinking = as_object(body.get("thinking"))
    effort = output.get("effort") or effort_for(as_count(thinking.get("budget_tokens")))
    choices = {"any": "required", "auto": "auto", "none": "none"}
    return Options(
        max_tokens=body.get("max_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop_sequences"),
        effort="none" if thinking.get("type") == "disabled" else effort,
        tool_choice=choices.get(str(choice.get("type"))),
        forced_tool=choice.get("name"),
        strict_tools=[
            as_text(t.get("name")) for t in as_objects(body.get("tools")) if t.get("strict")
        ],
        parallel_calls=False if choice.get("disable_parallel_tool_use") else None,
        json_schema=as_object(output.get("format")).get("schema"),
    )


def _simplify_content(holder: Object) -> None:
    if isinstance(holder.get("content"), list):
        holder["content"] = [it for block in as_objects(holder["content"]) for it in _simple(block)]


def _simple(block: Object) -> list[Object]:
    """Returns a block as text, attachments, calls and results."""
    source = as_object(block.get("source"))
    match block.get("type"):
        case "tool_result":
            if block.get("is_error"):
                block["content"] = [_text("[The call failed.]"), *_blocks(block.get("content"))]
            _simplify_content(block)
        case "tool_reference":
            return [_text(f"The tool {block.get('tool_name')} can now be called.")]
        case "document" if source.get("type") in ("text", "content"):
            return _blocks(source.get("data") or source.get("content"))
        case "document" if source.get("type") == "url":
            return [_text(f"[A document at {source.get('url')}]")]
        case "document":
            return [{"type": "image", "source": source}]
        case "search_result":
            return [
                _text(f"{block.get('title')} ({block.get('source')})"),
                *_blocks(block.get("content")),
            ]
        case "compaction":
            return _blocks(block.get("content"))
    return [block]


def _blocks(content: object) -> list[Object]:
    return [_text(content)] if isinstance(content, str) else as_objects(content)


def _text(text: str) -> Object:
    return {"type": "text", "text": text}


def effort_for(budget: int) -> str | None:
    """Returns the level nearest to a budget of reasoning tokens."""
    if not budget:
        return None
    if budget < 4096:
        return "low"
    return "medium" if budget < 16384 else "high"


class AnthropicWriter(Writer):
    """Writes a reply as Anthropic Messages does."""

    def __init__(self, prompt: Prompt) -> None:
        super().__init__(prompt)
        self._open: Words | None = None
        self._index = 0

    def whole(self, answer: Answer) -> Object:
        reply = answer.reply
        content: list[Object] = []
        if reply.reasoning or answer.signature:
            signature = answer.signature or signatures.EMPTY
            content.append(
                {"type": "thinking", "thinking": reply.reasoning, "signature": signature}
            )
        content += [_text(text) for text in (reply.text, reply.refusal) if text]
        for index, call in enumerate(reply.tool_calls):
            content.append(self._call(call, index) | {"input": arguments_object(call.arguments)})
        ending = {"stop_reason": _stop_reason(reply), "usage": _counts(answer.usage)}
        return self._message(answer.model) | {"content": content} | ending

    def words(self, kind: Words, piece: str) -> Iterator[Object]:
        yield from self._open_block(kind)
        name = "text" if kind == "text" else "thinking"
        yield self._block("delta", delta={"type": f"{name}_delta", name: piece})

    def signature(self, signature: str) -> Iterator[Object]:
        yield from self._open_block("reasoning")
        yield from self._close(signature)

    def call_begins(self, call: ToolCall) -> Iterator[Object]:
        yield from self._begin()
        yield from self._close()
        yield self._block("start", content_block=self._call(call, self.calls_said))

    def call_goes_on(self, piece: str) -> Iterator[Object]:
        yield self._block("delta", delta={"type": "input_json_delta", "partial_json": piece})

    def call_ends(self, call: ToolCall) -> Iterator[Object]:
        yield self._block("stop")
        self._index += 1
        self.calls_said += 1

    def whole_arguments(self, call: ToolCall) -> str:
        return dumps(arguments_object(call.arguments))

    def last_events(self, answer: Answer) -> Iterator[Object]:
        yield from self._begin()
        if answer.reply.refusal:
            yield from self.words("text", answer.reply.refusal)
        yield from self._close()
        delta = {"stop_reason": _stop_reason(answer.reply), "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": _counts(answer.usage)}
        yield {"type": "message_stop"}

    def error(self, status: int, message: str, *, is_overflow: bool = False) -> Object:
        if is_overflow:
            message = f"prompt is too long: {message}"
        kind = _ERROR_TYPES.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def _begin(self) -> Iterator[Object]:
        if not self.has_begun:
            self.has_begun = True
            yield {"type": "message_start", "message": self._message(None)}

    def _open_block(self, kind: Words) -> Iterator[Object]:
        yield from self._begin()
        if kind != self._open:
            yield from self._close()
            self._open = kind
            thinking = {"type": "thinking", "thinking": "", "signature": ""}
            yield self._block("start", content_block=_text("") if kind == "text" else thinking)

    def _close(self, signature: str = signatures.EMPTY) -> Iterator[Object]:
        if self._open == "reasoning":
            yield self._block("delta", delta={"type": "signature_delta", "signature": signature})
        if self._open:
            yield self._block("stop")
            self._open, self._index = None, self._index + 1

    def _block(self, step: str, **fields: Object) -> Object:
        return {"type": f"content_block_{step}", "index": self._index, **fields}

    def _call(self, call: ToolCall, index: int) -> Object:
        id, name = self.call_id(call.id, index), self.tool_of(call).name
        return {"type": "tool_use", "id": id, "name": name, "input": {}}

    def _message(self, model: str | None) -> Object:
        head = {"type": "message", "id": f"msg_{self.id}", "role": "assistant"}
        empty: Object = {"content": [], "stop_reason": None, "stop_sequence": None}
        return head | empty | {"model": model or self.prompt.model, "usage": _counts(None)}


def _stop_reason(reply: Reply) -> str:
    if reason := _STOP_REASONS.get(reply.stop_reason or ""):
        return reason
    if reply.refusal:
        return "refusal"
    return "tool_use" if reply.tool_calls else "end_turn"


def _counts(usage: Usage | None) -> Object:
    usage = usage or Usage()  # this wire cannot say "unknown", though the trace does
    return {
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
    }
