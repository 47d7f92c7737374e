"""Gemini generateContent: direct, on Vertex, and inside Code Assist's envelope."""

import re
from typing import Any

from reheard.common.jsonutil import (
    Object,
    as_count,
    as_json_text,
    as_number,
    as_object,
    as_objects,
    as_text,
    dumps,
)
from reheard.traces.schema.call import Reply, Usage
from reheard.traces.schema.messages import Message, Part, Prompt, Tool, role_named
from reheard.traces.wires.base import MODEL_IN_GOOGLE_PATH, Wire, set_field
from reheard.traces.wires.reader import ChoiceDraft, Reader, ToolCallDraft, error_message

_FILTERS: tuple[str, ...] = (
    "SAFETY",
    "RECITATION",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "MODEL_ARMOR",
)
_FILTERS += ("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION")
_STOP_REASONS = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_STOP_REASONS |= dict.fromkeys(_FILTERS, "content_filter")
# Clients that ask for `enum-encoding=int` get the protobuf numbers.
_NUMBERED_REASONS = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION", 5: "OTHER"}
_TRAFFIC_TIERS = {
    "ON_DEMAND": "standard",
    "ON_DEMAND_FLEX": "flex",
    "ON_DEMAND_PRIORITY": "priority",
    "ON_DEMAND_OFFPEAK": "offpeak",
    "PROVISIONED_THROUGHPUT": "provisioned",
}
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\[["'](.*?)["']\]""")


def _either(holder: Object, camel: str, snake: str) -> Any:
    """Requests may spell a field either way, as protobuf's JSON allows."""
    return holder.get(camel) or holder.get(snake)


def read_request(body: Object, path: str) -> Prompt:
    request = as_object(body.get("request")) or body
    instruction = _either(request, "systemInstruction", "system_instruction")
    in_path = re.search(MODEL_IN_GOOGLE_PATH, path)
    return Prompt(
        model=in_path[0] if in_path else as_text(body.get("model")) or None,
        system=as_text(instruction) or read_message(as_object(instruction)).text,
        tools=tuple(one for tool in _listed(request.get("tools")) for one in _read_tools(tool)),
        messages=tuple(map(read_message, _listed(request.get("contents")))),
        stream=":stream" in path,
    )


def _listed(value: Any) -> list[Object]:
    """Reads a repeated field, which may be given as its one element."""
    return [value] if isinstance(value, dict) else as_objects(value)


def _read_tools(tool: Object) -> list[Tool]:
    declarations = _listed(_either(tool, "functionDeclarations", "function_declarations"))
    return [
        Tool(
            as_text(function.get("name")),
            as_text(function.get("description")),
            as_json_text(
                function.get("parameters")
                or _either(function, "parametersJsonSchema", "parameters_json_schema")
            ),
        )
        for function in declarations
    ] or [Tool(name, kind="built-in") for name in tool if not name.startswith("function")]


def read_message(content: Object) -> Message:
    parts = tuple(map(_read_part, _listed(content.get("parts"))))
    return Message(role_named(content.get("role")), parts)


def _read_part(part: Object) -> Part:
    signature = as_text(_either(part, "thoughtSignature", "thought_signature")) or None
    if call := as_object(_either(part, "functionCall", "function_call")):
        id, name = as_text(call.get("id")) or None, as_text(call.get("name"))
        return Part("tool_call", as_json_text(call.get("args") or {}), id, name, signature)
    if result := as_object(_either(part, "functionResponse", "function_response")):
        response = as_object(result.get("response"))
        output = as_json_text(response["output"] if response.keys() == {"output"} else response)
        id, name = as_text(result.get("id")) or None, as_text(result.get("name"))
        return Part("tool_result", output, id, name)
    if "text" in part:
        text = as_text(part["text"])
        return Part("reasoning" if part.get("thought") else "text", text, opaque=signature)
    blob = as_object(_either(part, "inlineData", "inline_data"))
    if (media_type := as_text(_either(blob, "mimeType", "mime_type"))).startswith("image/"):
        return Part("image", opaque=f"data:{media_type};base64,{as_text(blob.get('data'))}")
    return Part("other", name=next(iter(part), None))


class GeminiReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._usage: Object = {}
        self._queries: set[str] = set()
        self._piecemeal: list[tuple[ToolCallDraft, Object]] = []
        """Calls whose arguments come as `partialArgs`, each with the object built so far."""

    def read(self, event: Object) -> None:
        event = as_object(event.get("response")) or event
        self.note_identity(event.get("responseId"), event.get("modelVersion"))
        if error := event.get("error"):
            self.error = error_message(error)
        if as_object(event.get("promptFeedback")).get("blockReason"):
            self.choices[0].stop_reason, self.ended = "content_filter", True
        for candidate in as_objects(event.get("candidates")):
            draft = self.choices[as_count(candidate.get("index"))]
            for part in as_objects(as_object(candidate.get("content")).get("parts")):
                self._read_reply_part(draft, part)
            queries = as_object(candidate.get("groundingMetadata")).get("webSearchQueries")
            if isinstance(queries, list):
                self._queries.update(filter(None, map(as_text, queries)))
            if (reason := candidate.get("finishReason")) and reason != "FINISH_REASON_UNSPECIFIED":
                name = as_text(reason) or _NUMBERED_REASONS.get(as_count(reason), "OTHER")
                draft.stop_reason, self.ended = _STOP_REASONS.get(name, name.lower()), True
        self._usage |= as_object(event.get("usageMetadata"))

    def _read_reply_part(self, draft: ChoiceDraft, raw: Object) -> None:
        part = _read_part(raw)
        if part.type in ("text", "reasoning"):
            (draft.text if part.type == "text" else draft.reasoning).append(part.text)
        elif part.type == "tool_call":
            call = as_object(raw.get("functionCall"))
            if part.name:
                draft.tool_calls.append(ToolCallDraft(part.id, part.name, [part.text]))
                if call.get("willContinue") or call.get("partialArgs"):
                    self._piecemeal.append((draft.tool_calls[-1], as_object(call.get("args"))))
            if self._piecemeal:
                for piece in as_objects(call.get("partialArgs")):
                    _add_piece(self._piecemeal[-1][1], piece)

    def reply(self) -> Reply | None:
        for call, arguments in self._piecemeal:
            call.arguments = [dumps(arguments)]
        return super().reply()

    def usage(self) -> Usage | None:
        counts = self._usage
        if as_number(counts.get("promptTokenCount")) is None:
            return None
        cached = as_count(counts.get("cachedContentTokenCount"))
        thoughts = as_count(counts.get("thoughtsTokenCount"))
        fresh = max(as_count(counts["promptTokenCount"]) - cached, 0)
        tier = as_text(counts.get("serviceTier")).lower().replace("unspecified", "")
        return Usage(
            input=fresh + as_count(counts.get("toolUsePromptTokenCount")),
            cache_read=cached,
            output=as_count(counts.get("candidatesTokenCount")) + thoughts,
            reasoning=thoughts,
            input_audio=max(
                self._modality("prompt", "AUDIO") - self._modality("cache", "AUDIO"), 0
            ),
            output_audio=self._modality("candidates", "AUDIO"),
            output_image=self._modality("candidates", "IMAGE"),
            web_searches=self._billed_searches(),
            service_tier=tier or _TRAFFIC_TIERS.get(as_text(counts.get("trafficType"))),
        )

    def _billed_searches(self) -> int:
        """Counts each distinct query from Gemini 3 on, and before that one for the prompt."""
        is_by_prompt = re.search(r"gemini-[12]\b", self.model or "")
        return min(len(self._queries), 1) if is_by_prompt else len(self._queries)

    def _modality(self, side: str, modality: str) -> int:
        details = as_objects(self._usage.get(f"{side}TokensDetails"))
        return sum(as_count(d.get("tokenCount")) for d in details if d.get("modality") == modality)


def _add_piece(arguments: Object, piece: Object) -> None:
    """Puts a streamed value at its JSON path; the pieces of a string are joined."""
    found = _PATH_STEP.findall(as_text(piece.get("jsonPath")))
    steps: list[Any] = [int(index) if index else name or quoted for name, index, quoted in found]
    node: Any = arguments
    for position, step in enumerate(steps, 1):
        if isinstance(node, list) and isinstance(step, int) and step <= len(node):
            if step == len(node):
                node.append(None)
        elif isinstance(node, dict) and isinstance(step, str):
            node.setdefault(step, None)
        else:
            return
        if position == len(steps):
            node[step] = (
                as_text(node[step]) + as_text(piece["stringValue"])
                if "stringValue" in piece
                else piece.get("numberValue", piece.get("boolValue"))
            )
        elif node[step] is None:
            node[step] = [] if isinstance(steps[position], int) else {}
        node = node[step]


def _set_effort(body: Object, effort: str) -> None:
    if "generation_config" in body:
        body["generationConfig"] = body.pop("generation_config")
    set_field(body, "generationConfig.thinkingConfig.thinkingBudget", None)  # both are refused
    set_field(body, "generationConfig.thinkingConfig.thinkingLevel", effort)


WIRE = Wire(
    name="gemini",
    path=r":(?:streamG|g)enerateContent$",
    read_request=read_request,
    reader=GeminiReader,
    key_header="x-goog-api-key",
    model_in_path=MODEL_IN_GOOGLE_PATH,
    set_effort=_set_effort,
    sse_query="alt=sse",
    otel_operation="generate_content",
)
