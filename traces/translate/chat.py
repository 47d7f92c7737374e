"""OpenAI chat, as a tool's wire and as an upstream's."""

import time
from collections.abc import Iterator
from typing import Any

from reheard.common.jsonutil import Object, as_object
from reheard.traces.schema.call import Usage
from reheard.traces.schema.messages import Message, Part, Prompt
from reheard.traces.translate.base import (
    Answer,
    Options,
    Words,
    Writer,
    as_function,
    function_arguments,
    present,
    refuse_unknown,
)

_CARRIED = """model messages tools stream max_tokens max_completion_tokens temperature top_p stop
    reasoning_effort tool_choice parallel_tool_calls response_format"""
_NO_EFFECT_ON_THE_REPLY = "stream_options user metadata store prompt_cache_key safety_identifier"
_STOP_REASONS = ("tool_calls", "length", "content_filter")


def read_options(body: Object) -> Options:
    known = f"{_CARRIED} {_NO_EFFECT_ON_THE_REPLY}".split()
    if body.get("n") == 1:
        known.append("n")
    refuse_unknown(body, known)
    choice, shape = body.get("tool_choice"), as_object(body.get("response_format"))
    schema = as_object(as_object(shape.get("json_schema")).get("schema"))
    return Options(
        max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop"),
        effort=body.get("reasoning_effort"),
        tool_choice=choice if isinstance(choice, str) else None,
        forced_tool=as_object(as_object(choice).get("function")).get("name"),
        parallel_calls=body.get("parallel_tool_calls"),
        json_schema=schema if shape.get("type", "text") != "text" else None,
    )


def write_request(prompt: Prompt, options: Options) -> Object:
    messages: list[Object] = []
    if prompt.system:
        messages.append({"role": "system", "content": prompt.system})
    images: list[Part] = []
    for message in prompt.messages:
        results = [part for part in message.parts if part.type == "tool_result"]
        rest = [part for part in message.parts if part.type != "tool_result"]
        messages += ({"role": "tool", "tool_call_id": r.id, "content": r.text} for r in results)
        if message.role == "tool":  # a result holds only text, so its images follow the last one
            images += rest
            continue
        if images:
            messages.append(_message(Message("user", tuple(images)), prompt))
        if rest:
            messages.append(_message(Message(message.role, tuple(rest)), prompt))
        images = []
    if images:
        messages.append(_message(Message("user", tuple(images)), prompt))
    tools = [{"type": "function", "function": as_function(tool)} for tool in prompt.tools]
    forced = options.forced_tool and {"type": "function", "function": {"name": options.forced_tool}}
    shape: Object = {"type": "json_object"}
    if options.json_schema:
        shape = {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": options.json_schema},
        }
    return present(
        model=prompt.model,
        messages=messages,
        tools=tools or None,
        tool_choice=(forced or options.tool_choice) if tools else None,
        parallel_tool_calls=options.parallel_calls if tools else None,
        max_tokens=options.max_tokens,
        temperature=options.temperature,
        top_p=options.top_p,
        stop=options.stop or None,
        reasoning_effort=options.effort,
        response_format=None if options.json_schema is None else shape,
        stream=prompt.stream or None,
        stream_options={"include_usage": True} if prompt.stream else None,
    )


def _message(message: Message, prompt: Prompt) -> Object:
    shown = [part for part in message.parts if part.type in ("text", "image")]
    content: Any = "\n".join(part.text for part in shown)
    if any(part.type == "image" for part in shown):
        content = [
            {"type": "image_url", "image_url": {"url": part.opaque}}
            if part.type == "image"
            else {"type": "text", "text": part.text}
            for part in shown
        ]
    calls = [
        _call(part.id, part.name, function_arguments(part.name, part.text, prompt))
        for part in message.parts
        if part.type == "tool_call"
    ]
    reasoning = "".join(part.text for part in message.parts if part.type == "reasoning")
    extras = present(tool_calls=calls or None, reasoning_content=reasoning or None)
    return {"role": message.role, "content": content or (None if calls else ""), **extras}


def _call(id: str | None, name: str | None, arguments: str) -> Object:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


class ChatWriter(Writer):
    def whole(self, answer: Answer) -> Object:
        reply = answer.reply
        message = {"role": "assistant", "content": reply.text} | present(
            reasoning_content=reply.reasoning or None,
            refusal=reply.refusal or None,
            tool_calls=self._calls(answer) or None,
        )
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer)}
        return self._envelope("chat.completion", answer.model, [choice], answer.usage)

    def words(self, kind: Words, piece: str) -> Iterator[Object]:
        yield self._chunk({"content" if kind == "text" else "reasoning_content": piece})

    def ending(self, answer: Answer) -> Iterator[Object | str]:
        calls = [call | {"index": index} for index, call in enumerate(self._calls(answer))]
        delta = present(tool_calls=calls or None, refusal=answer.reply.refusal or None)
        yield self._chunk({"content": ""} | delta)
        choice = {"index": 0, "delta": {}, "finish_reason": _finish_reason(answer)}
        yield self._envelope("chat.completion.chunk", answer.model, [choice], answer.usage)
        yield "[DONE]"

    def _chunk(self, delta: Object) -> Object:
        role = {} if self.has_begun else {"role": "assistant"}
        self.has_begun = True
        choice = {"index": 0, "delta": role | delta, "finish_reason": None}
        return self._envelope("chat.completion.chunk", self.prompt.model, [choice], None)

    def _calls(self, answer: Answer) -> list[Object]:
        calls = enumerate(answer.reply.tool_calls)
        return [_call(self.call_id(call.id, n), call.name, call.arguments) for n, call in calls]

    def _envelope(
        self, kind: str, model: str | None, choices: list[Object], usage: Usage | None
    ) -> Object:
        head = {"id": f"chatcmpl-{self.id}", "object": kind, "created": int(time.time())}
        counts = usage and openai_counts(usage, "prompt_tokens", "completion_tokens")
        return head | present(model=model or "", choices=choices, usage=counts)


def _finish_reason(answer: Answer) -> str | None:
    reason = answer.reply.stop_reason
    return (
        reason if reason in _STOP_REASONS else "tool_calls" if answer.reply.tool_calls else "stop"
    )


def openai_counts(usage: Usage, prompt_name: str, output_name: str) -> Object:
    cache = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    return {
        prompt_name: usage.prompt,
        f"{prompt_name}_details": cache,
        output_name: usage.output,
        f"{output_name}_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.output,
    }
