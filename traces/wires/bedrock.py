"""Amazon Bedrock: Converse, and invoke, which carries the model's own format."""

import re
from collections.abc import Iterator

from msgspec import structs

from reheard.common.jsonutil import Object, as_count, as_json_text, as_object, as_objects, as_text
from reheard.traces.schema.messages import Message, Part, PartType, Prompt, Tool, role_named
from reheard.traces.wires import anthropic
from reheard.traces.wires.base import Wire

_PATH = r"/model/(?P<model>.+)/(?:converse|converse-stream|invoke|invoke-with-response-stream)$"


def read_request(body: Object, path: str) -> Prompt:
    if "anthropic_version" in body:
        prompt = anthropic.read_request(body, path)
    else:
        specs = (
            as_object(t.get("toolSpec"))
            for t in as_objects(as_object(body.get("toolConfig")).get("tools"))
        )
        bare = as_text(body.get("prompt") or body.get("inputText"))
        messages = (
            Message(role_named(m.get("role")), tuple(_parts(m)))
            for m in as_objects(body.get("messages"))
        )
        prompt = Prompt(
            system="\n".join(part.text for part in _parts({"content": body.get("system")})),
            tools=tuple(_read_tool(spec) for spec in specs if spec),
            messages=tuple(messages) or (Message.of("user", bare),),
        )
    in_path = re.search(_PATH, path)
    return structs.replace(
        prompt, model=in_path and in_path["model"], stream=path.endswith("stream")
    )


def _read_tool(spec: Object) -> Tool:
    schema = as_json_text(as_object(spec.get("inputSchema")).get("json"))
    return Tool(as_text(spec.get("name")), as_text(spec.get("description")), schema)


def _parts(message: Object) -> Iterator[Part]:
    for block in as_objects(message.get("content")):
        if "text" in block or "json" in block:
            yield Part("text", as_json_text(block.get("text", block.get("json"))))
        elif call := as_object(block.get("toolUse")):
            id, name = as_text(call.get("toolUseId")) or None, as_text(call.get("name"))
            kind: PartType = "other" if call.get("type") == "server_tool_use" else "tool_call"
            yield Part(kind, as_json_text(call.get("input") or {}), id, name)
        elif result := as_object(block.get("toolResult")):
            output = "\n".join(part.text for part in _parts(result))
            yield Part("tool_result", output, as_text(result.get("toolUseId")) or None)
        elif "reasoningContent" in block:
            thought = as_object(as_object(block["reasoningContent"]).get("reasoningText"))
            yield Part("reasoning", as_text(thought.get("text")))
        elif "citationsContent" in block:
            yield from _parts(as_object(block["citationsContent"]))
        elif "cachePoint" not in block:  # which moves from call to call
            yield Part("image") if "image" in block else Part("other", name=next(iter(block), None))


class BedrockReader(anthropic.AnthropicReader):
    """Converse has Anthropic's blocks and stop reasons, under other names."""

    def read(self, event: Object) -> None:
        delta = as_object(event.get("contentBlockDelta"))
        start = as_object(event.get("contentBlockStart"))
        message = as_object(as_object(event.get("output")).get("message"))
        if delta:
            self._read_converse_delta(
                as_count(delta.get("contentBlockIndex")), as_object(delta.get("delta"))
            )
        elif start:
            self._read_parts(
                as_count(start.get("contentBlockIndex")), _parts({"content": [start.get("start")]})
            )
        elif message or "messageStop" in event or "metadata" in event:
            self._read_parts(0, _parts(message))
            totals = as_object(event.get("messageStop") or event.get("metadata")) or event
            self._read_totals({"stop_reason": totals.get("stopReason")}, _counts(totals))
        elif "type" in event or "error" in event:
            super().read(event)
        else:
            self._read_plain_text(event)

    def _read_converse_delta(self, index: int, delta: Object) -> None:
        thought = as_object(delta.get("reasoningContent")).get("text")
        self._read_delta(index, {"type": "text_delta", "text": delta.get("text")})
        self._read_delta(index, {"type": "thinking_delta", "thinking": thought})
        piece = as_object(delta.get("toolUse")).get("input")
        self._read_delta(index, {"type": "input_json_delta", "partial_json": piece})

    def _read_plain_text(self, event: Object) -> None:
        """Reads Titan's and Llama's own formats."""
        result = next(iter(as_objects(event.get("results"))), event)
        if "outputText" in result or "generation" in result:
            self.choices[0].text.append(
                as_text(result.get("outputText") or result.get("generation"))
            )
            reason = as_text(result.get("completionReason") or result.get("stop_reason")).lower()
            metrics = as_object(event.get("amazon-bedrock-invocationMetrics"))
            if event.get("amazon-bedrock-guardrailAction") == "INTERVENED":
                reason = "guardrail_intervened"
            counts = {
                "input_tokens": metrics.get("inputTokenCount")
                or event.get("inputTextTokenCount")
                or event.get("prompt_token_count"),
                "output_tokens": metrics.get("outputTokenCount")
                or result.get("tokenCount")
                or event.get("generation_token_count"),
            }
            self._read_totals({"stop_reason": "stop" if reason == "finish" else reason}, counts)


def _counts(totals: Object) -> Object:
    usage = as_object(totals.get("usage"))
    details = as_objects(usage.get("cacheDetails"))
    for_an_hour = sum(as_count(one.get("inputTokens")) for one in details if one.get("ttl") == "1h")
    return {
        "input_tokens": usage.get("inputTokens"),
        "output_tokens": usage.get("outputTokens"),
        "cache_read_input_tokens": usage.get("cacheReadInputTokens"),
        "cache_creation_input_tokens": usage.get("cacheWriteInputTokens"),
        "cache_creation": {"ephemeral_1h_input_tokens": for_an_hour},
        "service_tier": as_object(totals.get("serviceTier")).get("type"),
        "speed": as_object(totals.get("performanceConfig")).get("latency"),
    }


WIRE = Wire(
    name="bedrock",
    path=_PATH,
    read_request=read_request,
    reader=BedrockReader,
    model_in_path=r"(?<=/model/).+(?=/)",
)
