"""Gemini, as a tool's wire."""

import re
from collections.abc import Iterator

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text
from reheard.traces.schema.call import ToolCall
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate import signatures
from reheard.traces.translate.anthropic import effort_for
from reheard.traces.translate.attachments import NO_IMAGE
from reheard.traces.translate.base import (
    Answer,
    Notes,
    Options,
    Words,
    Writer,
    arguments_object,
    note_unknown,
    plain_schema,
    present,
)

_KNOWN = "contents systemInstruction tools toolConfig generationConfig labels model"
_KNOWN_SETTINGS = """maxOutputTokens temperature topP stopSequences thinkingConfig seed
    candidateCount frequencyPenalty presencePenalty responseMimeType responseSchema
    responseJsonSchema"""
_FINISH_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}
_STATUSES |= {404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


def _camel(holder: object) -> Object:
    fields = as_object(holder).items()
    return {re.sub(r"_(\w)", lambda found: found[1].upper(), key): value for key, value in fields}


def simplify(body: Object, path: str, notes: Notes) -> Options:
    """Rewrites in `body` what the neutral form has no place for, and returns the options."""
    body = _camel(as_object(body.get("request")) or body)  # Code Assist has an envelope
    settings = _camel(body.get("generationConfig"))
    note_unknown(body, _KNOWN.split(), notes)
    note_unknown(settings, _KNOWN_SETTINGS.split(), notes, "generationConfig.")
    for content in as_objects(body.get("contents")):
        if isinstance(content.get("parts"), list):
            content["parts"] = [it for part in as_objects(content["parts"]) for it in _simple(part)]
    thinking = _camel(settings.get("thinkingConfig"))
    calling = _camel(_camel(body.get("toolConfig")).get("functionCallingConfig"))
    choice = {"ANY": "required", "NONE": "none"}.get(as_text(calling.get("mode")).upper())
    names = calling.get("allowedFunctionNames")
    allowed = list(map(as_text, names)) if isinstance(names, list) and names else None
    schema = plain_schema(settings.get("responseJsonSchema") or settings.get("responseSchema"))
    is_json = settings.get("responseMimeType") == "application/json"
    budget = thinking.get("thinkingBudget")
    level = as_text(thinking.get("thinkingLevel")).lower()
    return Options(
        max_tokens=settings.get("maxOutputTokens"),
        temperature=settings.get("temperature"),
        top_p=settings.get("topP"),
        stop=settings.get("stopSequences"),
        seed=settings.get("seed"),
        frequency_penalty=settings.get("frequencyPenalty"),
        presence_penalty=settings.get("presencePenalty"),
        effort=level or ("none" if budget == 0 else effort_for(as_count(budget))),
        tool_choice=choice,
        forced_tool=allowed[0] if allowed and len(allowed) == 1 and choice == "required" else None,
        allowed_tools=allowed,
        json_schema=as_object(schema) if is_json else None,
        essential="candidateCount" if as_count(settings.get("candidateCount")) > 1 else None,
    )


def _simple(part: Object) -> Iterator[Object]:
    """Yields a part, and then any that a function's result holds."""
    fields = _camel(part)
    blob = _camel(fields.get("inlineData"))
    if blob and not as_text(blob.get("mimeType")).startswith("image/"):
        part = {"inlineData": blob | {"mimeType": NO_IMAGE + as_text(blob.get("mimeType"))}}
    yield part
    for inner in as_objects(as_object(fields.get("functionResponse")).pop("parts", None)):
        yield from _simple(inner)


class GeminiWriter(Writer):
    """Writes a reply as Gemini does."""

    def __init__(self, prompt: Prompt) -> None:
        super().__init__(prompt)
        self._signature = ""
        """Waits for the next call, which is where Gemini's clients keep one."""

    def whole(self, answer: Answer) -> Object:
        reply, self._signature = answer.reply, answer.signature
        parts: list[Object] = []
        if reply.reasoning:
            parts.append({"text": reply.reasoning, "thought": True})
        if reply.text:
            parts.append({"text": reply.text})
        parts += (self._call(call, index) for index, call in enumerate(reply.tool_calls))
        return self._last(answer, parts)

    def words(self, kind: Words, piece: str) -> Iterator[Object]:
        yield self._chunk([{"text": piece} | ({"thought": True} if kind == "reasoning" else {})])

    def signature(self, signature: str) -> Iterator[Object]:
        self._signature = signatures.joined(self._signature, signature)
        yield from ()

    def call_begins(self, call: ToolCall) -> Iterator[Object]:
        yield from ()  # this wire has a call only as a whole

    def call_goes_on(self, piece: str) -> Iterator[Object]:
        yield from ()

    def call_ends(self, call: ToolCall) -> Iterator[Object]:
        yield self._chunk([self._call(call, self.calls_said)])
        self.calls_said += 1

    def last_events(self, answer: Answer) -> Iterator[Object]:
        yield self._last(answer, [])

    def error(self, status: int, message: str, *, is_overflow: bool = False) -> Object:
        return {
            "error": {
                "code": status,
                "message": message,
                "status": _STATUSES.get(status, "INTERNAL"),
            }
        }

    def _call(self, call: ToolCall, index: int) -> Object:
        about = {"id": self.call_id(call.id, index), "name": self.tool_of(call).name}
        signature, self._signature = self._signature, ""
        function = about | {"args": arguments_object(call.arguments)}
        return present(functionCall=function, thoughtSignature=signature or None)

    def _last(self, answer: Answer, parts: list[Object]) -> Object:
        reply, usage = answer.reply, answer.usage
        if reply.refusal:
            parts.append({"text": reply.refusal})
        reason = _FINISH_REASONS.get(reply.stop_reason or "", "STOP")
        thoughts = min(usage.reasoning, usage.output) if usage else 0
        counts = usage and {
            "promptTokenCount": usage.prompt,
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": usage.output - thoughts,
            "thoughtsTokenCount": thoughts,
            "totalTokenCount": usage.prompt + usage.output,
        }
        chunk = self._chunk(
            parts or ([] if self.calls_said else [{"text": ""}]), finishReason=reason
        )
        return chunk | present(usageMetadata=counts, modelVersion=answer.model)

    def _chunk(self, parts: list[Object], **fields: str) -> Object:
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **fields}
        return {"candidates": [candidate], "responseId": self.id}
