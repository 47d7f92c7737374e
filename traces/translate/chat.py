"""OpenAI chat, as a tool's wire."""

import time
from collections.abc import Iterator

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text
from reheard.traces.schema.call import ToolCall, Usage
from reheard.traces.schema.messages import Prompt, Tool
from reheard.traces.translate import attachments, signatures
from reheard.traces.translate.base import (
    Answer,
    Notes,
    Options,
    Words,
    Writer,
    arguments_object,
    free_text,
    note_unknown,
    present,
    with_grammar,
)
from reheard.traces.translate.quirks import Quirks
from reheard.traces.translate.upstream import UPSTREAM_WIRES

_CARRIED = """model messages tools functions stream max_tokens max_completion_tokens temperature
    top_p stop seed frequency_penalty presence_penalty reasoning_effort tool_choice
    parallel_tool_calls response_format n"""
_NO_EFFECT_ON_THE_REPLY = "stream_options user metadata store prompt_cache_key safety_identifier"
_STOP_REASONS = ("tool_calls", "length", "content_filter")


def simplify(body: Object, path: str, notes: Notes) -> Options:
    """Rewrites in `body` what the neutral form has no place for, and returns the options."""
    note_unknown(body, f"{_CARRIED} {_NO_EFFECT_ON_THE_REPLY}".split(), notes)
    for message in as_objects(body.get("messages")):
        for part in as_objects(message.get("content")):
            if part.get("type") == "file":
                part.update(type="image_url", image_url=file_url(as_object(part.get("file"))))
    tools = as_objects(body.get("tools"))
    for tool in tools:
        with_grammar(as_object(tool.get("custom")))
    choice, shape = body.get("tool_choice"), as_object(body.get("response_format"))
    allowed = as_object(as_object(choice).get("allowed_tools"))
    schema = as_object(as_object(shape.get("json_schema")).get("schema"))
    return Options(
        max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop"),
        seed=body.get("seed"),
        frequency_penalty=body.get("frequency_penalty") or None,
        presence_penalty=body.get("presence_penalty") or None,
        effort=body.get("reasoning_effort"),
        tool_choice=choice if isinstance(choice, str) else allowed.get("mode"),
        forced_tool=_spec(as_object(choice)).get("name"),
        allowed_tools=_names(as_objects(allowed.get("tools"))) if allowed else None,
        strict_tools=_names([tool for tool in tools if _spec(tool).get("strict")]),
        parallel_calls=body.get("parallel_tool_calls"),
        json_schema=schema if shape.get("type", "text") != "text" else None,
        essential="the field n" if as_count(body.get("n")) > 1 else None,
    )


def file_url(file: Object) -> str:
    """Returns an OpenAI file part as a data URL, or nothing if it only names an upload."""
    data = as_text(file.get("file_data"))
    if not data or data.startswith("data:"):
        return data
    return attachments.data_url(attachments.PDF, data)


def _spec(tool: Object) -> Object:
    return as_object(tool.get("function") or tool.get("custom"))


def _names(tools: list[Object]) -> list[str]:
    return [as_text(_spec(tool).get("name")) for tool in tools]


def write_request(prompt: Prompt, options: Options) -> Object:
    """Writes the request of a client of our own."""
    return UPSTREAM_WIRES["chat"].request_for(prompt, options, Quirks(), set())


class ChatWriter(Writer):
    """Writes a reply as OpenAI chat does."""

    def __init__(self, prompt: Prompt) -> None:
        super().__init__(prompt)
        self._signature = ""
        """Waits for the next call, since an id is all that every client sends back."""
        self._is_custom = False

    def whole(self, answer: Answer) -> Object:
        reply, self._signature = answer.reply, answer.signature
        calls = [self._call(call, n, call.arguments) for n, call in enumerate(reply.tool_calls)]
        message = {"role": "assistant", "content": reply.text} | present(
            reasoning_content=reply.reasoning or None,
            refusal=reply.refusal or None,
            tool_calls=calls or None,
        )
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer)}
        return self._envelope("chat.completion", answer.model, [choice], answer.usage)

    def words(self, kind: Words, piece: str) -> Iterator[Object]:
        yield self._chunk({"content" if kind == "text" else "reasoning_content": piece})

    def signature(self, signature: str) -> Iterator[Object]:
        self._signature = signatures.joined(self._signature, signature)
        yield from ()

    def call_begins(self, call: ToolCall) -> Iterator[Object]:
        self._is_custom = self.tool_of(call).kind == "custom"
        if not self._is_custom:
            yield self._call_chunk(self._call(call, self.calls_said, ""))

    def call_goes_on(self, piece: str) -> Iterator[Object]:
        if not self._is_custom:
            yield self._call_chunk({"function": {"arguments": piece}})

    def call_ends(self, call: ToolCall) -> Iterator[Object]:
        if self._is_custom:
            yield self._call_chunk(self._call(call, self.calls_said, call.arguments))
        self.calls_said += 1

    def last_events(self, answer: Answer) -> Iterator[Object | str]:
        yield self._chunk(present(content="", refusal=answer.reply.refusal or None))
        choice = {"index": 0, "delta": {}, "finish_reason": _finish_reason(answer)}
        yield self._envelope("chat.completion.chunk", answer.model, [choice], answer.usage)
        yield "[DONE]"

    def _call_chunk(self, piece: Object) -> Object:
        return self._chunk({"tool_calls": [{"index": self.calls_said} | piece]})

    def _chunk(self, delta: Object) -> Object:
        role = {} if self.has_begun else {"role": "assistant"}
        self.has_begun = True
        choice = {"index": 0, "delta": role | delta, "finish_reason": None}
        return self._envelope("chat.completion.chunk", self.prompt.model, [choice], None)

    def _call(self, call: ToolCall, index: int, arguments: str) -> Object:
        id = self.call_id(call.id, index)
        if self._signature:
            id, self._signature = signatures.in_id(id, self._signature), ""
        return call_object(self.tool_of(call), id, arguments)

    def _envelope(
        self, kind: str, model: str | None, choices: list[Object], usage: Usage | None
    ) -> Object:
        head = {"id": f"chatcmpl-{self.id}", "object": kind, "created": int(time.time())}
        counts = usage and openai_counts(usage, "prompt_tokens", "completion_tokens")
        return head | present(model=model or "", choices=choices, usage=counts)


def call_object(tool: Tool, id: str, arguments: str) -> Object:
    """Writes an entry of `tool_calls`."""
    if tool.kind == "custom":
        custom = {"name": tool.name, "input": free_text(arguments_object(arguments))}
        return {"id": id, "type": "custom", "custom": custom}
    return {"id": id, "type": "function", "function": {"name": tool.name, "arguments": arguments}}


def _finish_reason(answer: Answer) -> str | None:
    if answer.reply.stop_reason in _STOP_REASONS:
        return answer.reply.stop_reason
    return "tool_calls" if answer.reply.tool_calls else "stop"


def openai_counts(usage: Usage, prompt_name: str, output_name: str) -> Object:
    """Writes `usage` for either of OpenAI's wires, which name the two counts differently."""
    cache = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    return {
        prompt_name: usage.prompt,
        f"{prompt_name}_details": cache,
        output_name: usage.output,
        f"{output_name}_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.output,
    }
