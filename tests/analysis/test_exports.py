import json
from base64 import b64encode

import polars as pl
import pytest
from atif import Trajectory
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from provider import chat
from support import conversation, refusal, reheard

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}
USAGE["prompt_tokens_details"] = {"cached_tokens": 400}
DOLLARS = (600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6


@pytest.fixture
def run():
    replies = [chat(text, "gpt-4o", usage=USAGE) for text in ("```sh\nls\n```", "Done é.")]
    return conversation("runs/one", replies, ["a.py"])


def exported(run, format):
    return json.loads(reheard("export", run.folder, "--to", format).stdout)


def test_atif(run):
    trajectory = Trajectory.model_validate(exported(run, "atif"))
    replies = [step for step in trajectory.steps if step.source == "agent"]
    assert [step.message for step in replies] == ["```sh\nls\n```", "Done é."]
    assert trajectory.final_metrics.total_prompt_tokens == 2000
    assert trajectory.final_metrics.total_cost_usd == pytest.approx(2 * DOLLARS)


def test_har_holds_the_bodies(run):
    entries = exported(run, "har")["log"]["entries"]
    for entry, call in zip(entries, run.calls(), strict=True):
        assert entry["request"]["postData"]["text"].encode() == run.request_body(call)
        assert entry["response"]["content"]["text"].encode() == run.response_body(call)


def test_otlp(run):
    document = exported(run, "otlp")
    # OTLP's JSON spells ids in hex, where protobuf's own has base64.
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = b64encode(bytes.fromhex(span[key])).decode()
    root, *calls = ParseDict(document, TracesData()).resource_spans[0].scope_spans[0].spans
    assert [call.parent_span_id for call in calls] == [root.span_id] * 2
    assert all(len(call.span_id) == 8 and any(call.span_id) for call in calls)
    about = {one.key: one.value for one in calls[0].attributes}
    assert about["gen_ai.usage.input_tokens"].int_value == 1000
    assert calls[0].name == "chat gpt-4o"


def test_parquet_alone_takes_many_runs(run):
    conversation("runs/two", [chat("", "gpt-4o", usage=USAGE)])
    reheard("export", "runs", "--to", "parquet", "-o", "calls.parquet")
    calls = pl.read_parquet("calls.parquet")
    assert sorted(calls["run"]) == ["one", "one", "two"]
    assert calls["cost_usd"].sum() == pytest.approx(3 * DOLLARS)
    assert "holds one run" in refusal("export", "runs", "--to", "har")
