"""OTLP's JSON for traces, to the OpenTelemetry GenAI conventions: a span for the run, and under it
one for each call. The conventions make a message's content opt-in, and it is left out."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from urllib.parse import urlsplit

from reheard.common.jsonutil import Object
from reheard.traces.providers import otel_name
from reheard.traces.schema.call import CallReply
from reheard.traces.store.run import Run
from reheard.traces.translate.base import present
from reheard.traces.wires import WIRES

_INTERNAL, _CLIENT, _STATUS_ERROR = 1, 3, 2


def document(run: Run, costs: Mapping[int, float | None]) -> Object:
    summary = run.summary
    trace_id = hashlib.sha256(run.id.encode()).hexdigest()[:32]
    about = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": summary.tool}
    about |= {"reheard.run": run.id, "reheard.task": summary.task, "reheard.result": summary.result}
    root = {
        "traceId": trace_id,
        "spanId": trace_id[:16],
        "name": f"invoke_agent {summary.tool or ''}".strip(),
        "kind": _INTERNAL,
        "startTimeUnixNano": _nanoseconds(summary.started),
        "endTimeUnixNano": _nanoseconds(summary.finished or summary.started),
        "attributes": _attributes(about),
    }
    under = {"traceId": trace_id, "parentSpanId": root["spanId"]}
    calls = (call for call in run.read(CallReply) if call.is_model_call)
    spans = [root, *(under | _span(run, call, costs.get(call.seq)) for call in calls)]
    resource = {"attributes": _attributes({"service.name": summary.tool or "reheard"})}
    return {
        "resourceSpans": [
            {"resource": resource, "scopeSpans": [{"scope": {"name": "reheard"}, "spans": spans}]}
        ]
    }


def _span(run: Run, call: CallReply, cost: float | None) -> Object:
    usage, reply = call.usage, call.reply
    operation = WIRES[call.wire].otel_operation if call.wire in WIRES else "chat"
    about = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": otel_name(call.provider or "unknown"),
        "gen_ai.conversation.id": f"{run.id}-{call.thread}",
        "gen_ai.request.model": call.requested_model,
        "gen_ai.response.model": call.model,
        "gen_ai.response.id": reply and reply.id,
        "gen_ai.response.finish_reasons": [reply.stop_reason]
        if reply and reply.stop_reason
        else None,
        "gen_ai.usage.input_tokens": usage and usage.prompt,  # cached tokens included
        "gen_ai.usage.output_tokens": usage and usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage and usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": usage and usage.cache_write,
        "server.address": urlsplit(call.url or "").hostname,
        "error.type": call.error
        and (str(call.status) if call.error.kind == "http" else call.error.kind),
        "reheard.cost_usd": cost,
    }
    return present(
        spanId=f"{call.seq:016x}",
        name=f"{operation} {call.requested_model or call.model or ''}".strip(),
        kind=_CLIENT,
        startTimeUnixNano=_nanoseconds(call.started, call.queue_ms),
        endTimeUnixNano=_nanoseconds(call.started, (call.queue_ms or 0) + (call.duration_ms or 0)),
        attributes=_attributes(about),
        status=call.error and {"code": _STATUS_ERROR, "message": call.error.message},
    )


def _nanoseconds(moment: datetime | None, later_ms: float | None = None) -> str:
    return str(round(moment.timestamp() * 1e6 + (later_ms or 0) * 1e3) * 1000 if moment else 0)


def _attributes(values: Mapping[str, object]) -> list[Object]:
    return [
        {"key": key, "value": _value(value)} for key, value in values.items() if value is not None
    ]


def _value(value: object) -> Object:
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_value, value))}}
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"doubleValue" if isinstance(value, float) else "stringValue": value}
