"""Gemini, as a tool's wire."""

import re
from collections.abc import Iterator

from reheard.common.jsonutil import Object, as_count, as_object, as_text
from reheard.traces.translate.anthropic import effort_for
from reheard.traces.translate.base import (
    Answer,
    Options,
    Words,
    Writer,
    arguments_object,
    plain_schema,
    present,
    refuse_unknown,
)

_KNOWN = "contents systemInstruction tools toolConfig generationConfig safetySettings labels model"
# No upstream takes topK, which Gemini CLI always sends and which only narrows sampling.
_KNOWN_SETTINGS = """maxOutputTokens temperature topP topK stopSequences thinkingConfig
    responseMimeType responseSchema responseJsonSchema"""
_FINISH_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}
_STATUSES |= {404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


def _camel(holder: object) -> Object:
    fields = as_object(holder).items()
    return {re.sub(r"_(\w)", lambda found: found[1].upper(), key): value for key, value in fields}


def read_options(body: Object) -> Options:
    body = _camel(body)
    settings = _camel(body.get("generationConfig"))
    refuse_unknown(body, _KNOWN.split())
    known = _KNOWN_SETTINGS.split()
    if settings.get("candidateCount") == 1:
        known.append("candidateCount")
    refuse_unknown(settings, known, "generationConfig.")
    thinking = _camel(settings.get("thinkingConfig"))
    calling = _camel(_camel(body.get("toolConfig")).get("functionCallingConfig"))
    allowed = calling.get("allowedFunctionNames")
    schema = as_object(
        plain_schema(settings.get("responseJsonSchema") or settings.get("responseSchema"))
    )
    level = as_text(thinking.get("thinkingLevel")).lower()
    return Options(
        max_tokens=settings.get("maxOutputTokens"),
        temperature=settings.get("temperature"),
        top_p=settings.get("topP"),
        stop=settings.get("stopSequences"),
        effort=level or effort_for(as_count(thinking.get("thinkingBudget"))),
        tool_choice={"ANY": "required", "NONE": "none"}.get(as_text(calling.get("mode")).upper()),
        forced_tool=allowed[0] if isinstance(allowed, list) and len(allowed) == 1 else None,
        json_schema=schema if settings.get("responseMimeType") == "application/json" else None,
    )


class GeminiWriter(Writer):
    def whole(self, answer: Answer) -> Object:
        reply = answer.reply
        parts: list[Object] = []
        if reply.reasoning:
            parts.append({"text": reply.reasoning, "thought": True})
        if reply.text:
            parts.append({"text": reply.text})
        return self._last(answer, parts)

    def words(self, kind: Words, piece: str) -> Iterator[Object]:
        self.has_begun = True
        yield self._chunk([{"text": piece} | ({"thought": True} if kind == "reasoning" else {})])

    def ending(self, answer: Answer) -> Iterator[Object]:
        yield self._last(answer, [])

    def error(self, status: int, message: str) -> Object:
        return {
            "error": {
                "code": status,
                "message": message,
                "status": _STATUSES.get(status, "INTERNAL"),
            }
        }

    def _last(self, answer: Answer, parts: list[Object]) -> Object:
        reply, usage = answer.reply, answer.usage
        if reply.refusal:
            parts.append({"text": reply.refusal})
        for index, call in enumerate(reply.tool_calls):
            about = {"id": self.call_id(call.id, index), "name": call.name}
            parts.append({"functionCall": about | {"args": arguments_object(call.arguments)}})
        reason = _FINISH_REASONS.get(reply.stop_reason or "", "STOP")
        thoughts = min(usage.reasoning, usage.output) if usage else 0
        counts = usage and {
            "promptTokenCount": usage.prompt,
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": usage.output - thoughts,
            "thoughtsTokenCount": thoughts,
            "totalTokenCount": usage.prompt + usage.output,
        }
        chunk = self._chunk(parts or [{"text": ""}], finishReason=reason)
        return chunk | present(usageMetadata=counts, modelVersion=answer.model)

    def _chunk(self, parts: list[Object], **fields: str) -> Object:
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **fields}
        return {"candidates": [candidate], "responseId": self.id}
