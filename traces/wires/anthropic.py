"""Anthropic Messages, direct and on Vertex."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from msgspec import structs

from reheard.common.jsonutil import (
    Object,
    as_count,
    as_json_text,
    as_number,
    as_object,
    as_objects,
    as_text,
)
from reheard.traces.schema.call import Pass, Usage
from reheard.traces.schema.messages import Message, Part, Prompt, Tool, role_named, split_system
from reheard.traces.wires.base import MODEL_IN_GOOGLE_PATH, Wire, set_field
from reheard.traces.wires.openai_usage import reported_cost
from reheard.traces.wires.reader import Reader, ToolCallDraft, error_message

_VERTEX_PATH = r"/publishers/anthropic/models/(?!count-tokens)([^/]+):(?:streamR|r)awPredict$"

_UNBILLED_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")
_STOP_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
}


def read_request(body: Object, path: str) -> Prompt:
    given = "\n".join(part.text for part in _content_parts(body.get("system")))
    system, messages = split_system(map(read_message, as_objects(body.get("messages"))), given)
    in_path = re.search(_VERTEX_PATH, path)
    return Prompt(
        model=in_path[1] if in_path else as_text(body.get("model")) or None,
        system=system,
        tools=tuple(map(_read_tool, as_objects(body.get("tools")))),
        messages=messages,
        stream=bool(body.get("stream")),
    )


def _read_tool(tool: Object) -> Tool:
    name = as_text(tool.get("name") or tool.get("type"))
    schema, description = as_json_text(tool.get("input_schema")), as_text(tool.get("description"))
    is_function = tool.get("type") in (None, "custom")
    return Tool(name, description, schema, "function" if is_function else "built-in")


def read_message(message: Object) -> Message:
    return Message(role_named(message.get("role")), tuple(_content_parts(message.get("content"))))


def _content_parts(content: Any) -> Iterator[Part]:
    if isinstance(content, str):
        yield Part("text", content)
    for block in as_objects(content):
        match block.get("type"):
            case "text":
                yield Part("text", as_text(block.get("text")))
            case "thinking" | "redacted_thinking":
                signature = as_text(block.get("signature") or block.get("data")) or None
                yield Part("reasoning", as_text(block.get("thinking")), opaque=signature)
            case "image":
                yield Part("image", opaque=_image_url(as_object(block.get("source"))))
            case "tool_use":
                id, name = as_text(block.get("id")) or None, as_text(block.get("name"))
                yield Part("tool_call", as_json_text(block.get("input") or {}), id, name)
            case "tool_result":
                parts = list(_content_parts(block.get("content")))
                output = "\n".join(part.text for part in parts if part.type == "text")
                yield Part("tool_result", output, as_text(block.get("tool_use_id")) or None)
                yield from (part for part in parts if part.type != "text")
            case other:
                yield Part("other", name=as_text(other))


def _image_url(source: Object) -> str:
    if source.get("type") == "base64":
        return f"data:{as_text(source.get('media_type'))};base64,{as_text(source.get('data'))}"
    return as_text(source.get("url") or source.get("file_id"))


class AnthropicReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._usage: Object = {}
        self._open_calls: dict[int, ToolCallDraft] = {}
        self._streamed_calls: set[int] = set()
        self._handovers: list[Object] = []
        """Why each model that declined gave way to a fallback."""
        self._refusal: Object = {}

    def read(self, event: Object) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._read_delta(as_count(event.get("index")), as_object(event.get("delta")))
            case "content_block_start":
                self._read_block(as_count(event.get("index")), event.get("content_block"))
            case "message_start":
                self._read_message(as_object(event.get("message")))
            case "message_delta":
                self._read_totals(as_object(event.get("delta")), event.get("usage"))
            case "message_stop":
                self.ended = True
            case _ if error := event.get("error"):
                self.error = error_message(error)
            case _ if "content" in event:
                self._read_message(event)

    def _read_message(self, message: Object) -> None:
        self.note_identity(message.get("id"), message.get("model"))
        for index, block in enumerate(as_objects(message.get("content"))):
            self._read_block(index, block)
        self._read_totals(message, message.get("usage"))

    def _read_block(self, index: int, block: Any) -> None:
        if as_object(block).get("type") == "fallback":
            self._handovers.append(as_object(block.get("trigger")))
            self.note_identity(None, as_object(block.get("to")).get("model"))
        self._read_parts(index, _content_parts([block]))

    def _read_parts(self, index: int, parts: Iterator[Part]) -> None:
        draft = self.choices[0]
        for part in parts:
            if part.type == "tool_call":
                self._open_calls[index] = ToolCallDraft(part.id, part.name or "", [part.text])
                draft.tool_calls.append(self._open_calls[index])
            elif part.type in ("text", "reasoning"):
                (draft.text if part.type == "text" else draft.reasoning).append(part.text)

    def _read_delta(self, index: int, delta: Object) -> None:
        match delta.get("type"):
            case "text_delta":
                self.choices[0].text.append(as_text(delta.get("text")))
            case "thinking_delta":
                self.choices[0].reasoning.append(as_text(delta.get("thinking")))
            case "input_json_delta" if index in self._open_calls and delta.get("partial_json"):
                arguments = self._open_calls[index].arguments
                if index not in self._streamed_calls:  # the opening block held a placeholder
                    self._streamed_calls.add(index)
                    arguments.clear()
                arguments.append(as_text(delta["partial_json"]))

    def _read_totals(self, holder: Object, usage: Any) -> None:
        draft = self.choices[0]
        if reason := as_text(holder.get("stop_reason")):
            draft.stop_reason = _STOP_REASONS.get(reason, reason)
            self.ended = True
        if reason == "refusal":
            self._refusal = as_object(holder.get("stop_details"))
        # Later counts revise earlier ones; they never add to them.
        self._usage |= {name: n for name, n in as_object(usage).items() if n is not None}

    def usage(self) -> Usage | None:
        return read_usage(self._usage, self._handovers, self._refusal)


def read_usage(
    usage: Object, handovers: Sequence[Object] = (), refusal: Object | None = None
) -> Usage | None:
    if as_number(usage.get("input_tokens", usage.get("output_tokens"))) is None:
        return None
    # The top level leaves out advisor and compaction passes, which are billed too.
    passes = [_read_pass(counts) for counts in as_objects(usage.get("iterations")) or [usage]]
    passes = _with_waivers(passes, handovers, refusal)
    return Usage(
        input=sum(one.input for one in passes),
        cache_read=sum(one.cache_read for one in passes),
        cache_write=sum(one.cache_write for one in passes),
        output=sum(one.output for one in passes),
        cache_write_1h=sum(one.cache_write_1h for one in passes),
        reasoning=as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
        web_searches=as_count(as_object(usage.get("server_tool_use")).get("web_search_requests")),
        service_tier=as_text(usage.get("service_tier")) or None,
        speed=as_text(usage.get("speed")) or None,
        region=as_text(usage.get("inference_geo")) or None,
        cost_usd=reported_cost(usage),
        passes=tuple(passes) if len(passes) > 1 or passes[0].waived else (),
    )


def _with_waivers(
    passes: list[Pass], handovers: Sequence[Object], refusal: Object | None
) -> list[Pass]:
    """Marks the passes that were not charged for.

    A refusal before any output reports its tokens, but only some categories are billed.
    """
    last_of_each = [n for n, (one, then) in enumerate(pairwise(passes)) if one.model != then.model]
    declined = dict(zip(last_of_each, handovers, strict=False))
    if refusal:
        declined[len(passes) - 1] = refusal
    free = {n for n, why in declined.items() if why.get("category") in _UNBILLED_REFUSALS}
    return [
        structs.replace(one, waived=n in free and not one.output) for n, one in enumerate(passes)
    ]


def _read_pass(counts: Object) -> Pass:
    written = as_count(counts.get("cache_creation_input_tokens"))
    for_an_hour = as_object(counts.get("cache_creation")).get("ephemeral_1h_input_tokens")
    return Pass(
        model=as_text(counts.get("model")) or None,
        input=as_count(counts.get("input_tokens")),
        cache_read=as_count(counts.get("cache_read_input_tokens")),
        cache_write=written,
        output=as_count(counts.get("output_tokens")),
        cache_write_1h=min(as_count(for_an_hour), written),
    )


def _is_request(body: Object) -> bool:
    names_a_model = "model" in body or "anthropic_version" in body
    return names_a_model and isinstance(body.get("messages"), list)


WIRE = Wire(
    name="anthropic",
    path=rf"^(?!.*/threads/).*/messages$|{_VERTEX_PATH}",
    read_request=read_request,
    reader=AnthropicReader,
    is_request=_is_request,
    usual_path="/v1/messages",
    key_header="x-api-key",
    model_in_path=MODEL_IN_GOOGLE_PATH,
    set_effort=lambda body, effort: set_field(body, "output_config.effort", effort),
)
