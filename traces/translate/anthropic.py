"""Anthropic Messages, as a tool's wire."""

from collections.abc import Iterator

from reheard.common.jsonutil import Object, as_count, as_object, dumps
from reheard.traces.schema.call import Reply, Usage
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate.base import (
    OUR_SIGNATURE,
    Answer,
    Options,
    Words,
    Writer,
    arguments_object,
    refuse_unknown,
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


def read_options(body: Object) -> Options:
    refuse_unknown(body, f"{_CARRIED} {_NO_EFFECT_ON_THE_REPLY}".split())
    choice, output = as_object(body.get("tool_choice")), as_object(body.get("output_config"))
    budget = as_count(as_object(body.get("thinking")).get("budget_tokens"))
    effort = output.get("effort") or effort_for(budget)
    return Options(
        max_tokens=body.get("max_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop_sequences"),
        effort="high" if effort in ("max", "xhigh") else effort,
        tool_choice={"any": "required", "auto": "auto", "none": "none"}.get(
            str(choice.get("type"))
        ),
        forced_tool=choice.get("name"),
        parallel_calls=False if choice.get("disable_parallel_tool_use") else None,
        json_schema=as_object(output.get("format")).get("schema"),
    )


def effort_for(budget: int) -> str | None:
    """The level nearest to a budget of reasoning tokens."""
    return (
        None if not budget else "low" if budget < 4096 else "medium" if budget < 16384 else "high"
    )


class AnthropicWriter(Writer):
    def __init__(self, prompt: Prompt) -> None:
        super().__init__(prompt)
        self._open: Words | None = None
        self._index = 0

    def whole(self, answer: Answer) -> Object:
        reply, signature = answer.reply, OUR_SIGNATURE + answer.signature
        thinking = {"type": "thinking", "thinking": reply.reasoning, "signature": signature}
        content: list[Object] = [thinking] if reply.reasoning else []
        content += [{"type": "text", "text": text} for text in (reply.text, reply.refusal) if text]
        content += self._calls(reply)
        ending = {"stop_reason": _stop_reason(reply), "usage": _counts(answer.usage)}
        return self._message(answer.model) | {"content": content} | ending

    def words(self, kind: Words, piece: str) -> Iterator[Object]:
        yield from self._begin()
        name = "text" if kind == "text" else "thinking"
        if kind != self._open:
            yield from self._close()
            self._open = kind
            block = {"type": name, name: ""} | ({"signature": ""} if kind == "reasoning" else {})
            yield self._block("start", content_block=block)
        yield self._block("delta", delta={"type": f"{name}_delta", name: piece})

    def ending(self, answer: Answer) -> Iterator[Object]:
        yield from self._begin()
        if answer.reply.refusal:
            yield from self.words("text", answer.reply.refusal)
        yield from self._close(answer.signature)
        for call in self._calls(answer.reply):
            yield self._block("start", content_block=call | {"input": {}})
            yield self._block(
                "delta", delta={"type": "input_json_delta", "partial_json": dumps(call["input"])}
            )
            yield self._block("stop")
            self._index += 1
        delta = {"stop_reason": _stop_reason(answer.reply), "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": _counts(answer.usage)}
        yield {"type": "message_stop"}

    def error(self, status: int, message: str) -> Object:
        kind = _ERROR_TYPES.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def _begin(self) -> Iterator[Object]:
        if not self.has_begun:
            self.has_begun = True
            yield {"type": "message_start", "message": self._message(None)}

    def _close(self, signature: str = "") -> Iterator[Object]:
        if self._open == "reasoning":
            delta = {"type": "signature_delta", "signature": OUR_SIGNATURE + signature}
            yield self._block("delta", delta=delta)
        if self._open:
            yield self._block("stop")
            self._open, self._index = None, self._index + 1

    def _block(self, step: str, **fields: Object) -> Object:
        return {"type": f"content_block_{step}", "index": self._index, **fields}

    def _calls(self, reply: Reply) -> list[Object]:
        return [
            {"type": "tool_use", "id": self.call_id(call.id, index), "name": call.name}
            | {"input": arguments_object(call.arguments)}
            for index, call in enumerate(reply.tool_calls)
        ]

    def _message(self, model: str | None) -> Object:
        head = {"type": "message", "id": f"msg_{self.id}", "role": "assistant"}
        empty: Object = {"content": [], "stop_reason": None, "stop_sequence": None}
        return head | empty | {"model": model or self.prompt.model, "usage": _counts(None)}


def _stop_reason(reply: Reply) -> str:
    usual = "refusal" if reply.refusal else "tool_use" if reply.tool_calls else "end_turn"
    return _STOP_REASONS.get(reply.stop_reason or "", usual)


def _counts(usage: Usage | None) -> Object:
    usage = usage or Usage()  # this wire cannot say "unknown", though the trace does
    return {
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
    }
