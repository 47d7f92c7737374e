"""Public recordings of real providers and real agents, from $REHEARD_CORPUS."""

import gzip
import json
import random
from base64 import b64decode
from dataclasses import asdict
from itertools import pairwise
from urllib.parse import urlsplit

import genai_prices
import httpx
import pytest
from genai_prices.data_snapshot import get_snapshot
from provider import response, streamed
from support import PROJECT, exchange, make_run, reheard, reheard_json, serving
from test_bridge import Clients

from reheard.analysis import calls_frame
from reheard.replay import is_stall, parse
from reheard.replay.audit import audit
from reheard.traces import Tool, find_runs
from reheard.traces.wires import WIRES


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        return list(map(json.loads, lines))


def bodies_of(row):
    response = row.get("response_body") or ""
    return (row["request_body"] or "").encode(), b64decode(
        row.get("response_b64") or ""
    ) or response.encode()


def as_value(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


@pytest.fixture(scope="module")
def exchanges(corpus):
    return [row for row in rows_of(corpus / "wire/exchanges.jsonl.gz") if row["wire"] in WIRES]


@pytest.mark.parametrize("most_cuts", [0, 200])
def test_every_exchange_passes_unchanged_and_reads_as_expected(exchanges, provider, most_cuts):
    chance = random.Random(most_cuts)
    with serving("--upstream", provider.url) as proxy, httpx.Client() as tool:
        for row in exchanges:
            request, body = bodies_of(row)
            cuts = sorted(chance.sample(range(len(body)), min(most_cuts, len(body))))
            pieces = [body[start:end] for start, end in pairwise([0, *cuts, len(body)])]
            provider.answer = lambda _, p=pieces, r=row: streamed(p, r["status"], r["content_type"])
            got = tool.post(proxy.url + httpx.URL(row["url"]).raw_path.decode(), content=request)
            assert (got.status_code, got.content, provider.seen[-1].body) == (
                row["status"],
                body,
                request,
            )
    for row, call in zip(exchanges, proxy.calls, strict=True):
        failed = row["status"] != 200 or "error_in_200" in row["tags"]
        assert (call.wire, call.error is not None) == (row["wire"], failed), row["id"]
        if expect := row["expect"]:
            calls = [
                {"name": c.name, "arguments": as_value(c.arguments)} for c in call.reply.tool_calls
            ]
            assert call.reply.text == expect["text"], row["id"]
            assert expect["tool_calls"] in (None, calls), row["id"]
            assert all(getattr(call.usage, k) == n for k, n in (expect["usage"] or {}).items()), (
                row["id"]
            )
            assert proxy.run.response_body(call) == bodies_of(row)[1], row["id"]


@pytest.mark.parametrize("upstream", ["chat", "responses"])
def test_every_reply_reads_alike_in_each_wires_sdk_once_translated(exchanges, provider, upstream):
    rows = [
        row
        for row in exchanges
        if row["wire"] == upstream
        and row["expect"]
        and not {"refusal", "arguments_not_json"} & set(row["tags"])
    ]
    with serving("--upstream", provider.url, "--wire", upstream) as proxy:
        clients = Clients(proxy.url)
        for number, row in enumerate(rows):
            provider.answer = lambda _, r=row: response(
                bodies_of(r)[1], content_type=r["content_type"]
            )
            expect = row["expect"]
            for index, wire in enumerate(
                sorted({"chat", "responses", "anthropic", "gemini"} - {upstream})
            ):
                text, calls, counts = getattr(clients, wire)(stream=(number + index) % 2)
                calls = [{"name": name, "arguments": as_value(it) or {}} for name, it in calls]
                assert text == expect["text"], (row["id"], wire)
                if expect["tool_calls"] is not None:
                    assert calls == [
                        c | {"arguments": c["arguments"] or {}} for c in expect["tool_calls"]
                    ], (row["id"], wire)
                if usage := expect["usage"]:
                    assert counts == (
                        usage["input"] + usage["cache_write"],
                        usage["cache_read"],
                        usage["output"],
                    ), (row["id"], wire)


@pytest.fixture
def priced_calls(exchanges):
    answered = [exchange(*bodies_of(row), row["url"]) for row in exchanges if row["status"] == 200]
    return calls_frame([make_run("run", answered)]).to_dicts()


def test_dollars_equal_those_of_genai_prices(priced_calls):
    ours, theirs = {}, {}
    for call in priced_calls:
        usage = call["usage"]
        if not usage or call["priced_by"] != "list" or usage["passes"]:
            continue
        if usage["service_tier"] not in (None, "default", "standard") or usage["speed"] == "fast":
            continue
        is_listed = call["provider"] in {provider.id for provider in get_snapshot().providers}
        host = {"provider_id": call["provider"]} if is_listed else {"provider_api_url": call["url"]}
        counts = genai_prices.Usage(
            input_tokens=usage["input"] + usage["cache_read"] + usage["cache_write"],
            cache_read_tokens=usage["cache_read"],
            cache_write_tokens=usage["cache_write"],
            cache_write_1h_tokens=usage["cache_write_1h"],
            input_audio_tokens=usage["input_audio"],
            output_tokens=usage["output"],
            output_audio_tokens=usage["output_audio"],
            output_image_tokens=usage["output_image"],
            web_searches=usage["web_searches"],
        )
        price = genai_prices.calc_price(
            counts,
            call["model"],
            **host,
            genai_request_timestamp=call["started"],
        )
        key = call["seq"], call["model"]
        ours[key], theirs[key] = call["cost_usd"], float(price.total_price)
    assert len(ours) > 400
    assert ours == pytest.approx(theirs)


def test_no_real_model_loses_its_price_to_the_check_for_similar_names(priced_calls):
    unpriced = set()
    for call in priced_calls:
        if (
            call["usage"]
            and call["priced_by"] is None
            and call["usage"]["service_tier"] in (None, "default", "standard")
        ):
            try:
                genai_prices.calc_price(
                    genai_prices.Usage(input_tokens=1), call["model"], provider_api_url=call["url"]
                )
            except LookupError:
                continue
            unpriced.add((urlsplit(call["url"]).hostname, call["model"]))
    assert unpriced == set()


@pytest.mark.parametrize(
    ("model", "rounds", "recovered", "dollars", "wasted", "solved"),
    [("gpt-5-nano", 1120, 196, 0.8911, 0.233, 17), ("gpt-5-mini", 823, 40, 1.7475, 0.158, 26)],
)
def test_real_runs_replay_and_audit(corpus, model, rounds, recovered, dollars, wasted, solved):
    reheard("import", corpus / "runs/mini-swe-agent" / model, "--out", "runs")
    totals = reheard_json(
        "replay", "runs", "--baseline", f"{PROJECT}/examples/one_bash_block.py:parse"
    )["totals"]
    assert [totals[name] for name in ("rounds", "recovered", "lost", "changed")] == [
        rounds,
        recovered,
        0,
        0,
    ]
    assert (round(totals["cost_usd"], 4), round(totals["wasted_cost_usd"], 3)) == (dollars, wasted)
    tasks = {row["run"]: row for row in reheard_json("runs", "runs")}
    assert sum(row["result"] == "pass" for row in tasks.values()) == solved

    rejected = {
        (r["task"], r["message_index"] // 2)
        for r in rows_of(corpus / "runs/rejected.jsonl")
        if r["model"] == model and r["one_command"]
    }
    dropped = {
        (tasks[f["run"]]["task"], f["round"])
        for f in reheard_json("audit", "runs")
        if f["kind"] == "dropped"
    }
    assert dropped == rejected


@pytest.mark.slow
def test_every_log_imports_with_its_replies(corpus):
    skipped = ("swebench-report", "mini-swe-agent-1", "claude-tap-trace", "tomo-labs-proxy-trace")
    logs = [row for row in rows_of(corpus / "runs/MANIFEST.jsonl") if row["format"] not in skipped]
    for number, row in enumerate(logs):
        reheard("import", corpus / "runs" / row["path"], "--out", f"runs/{number}")
        assert [run.summary.calls for run in find_runs(f"runs/{number}")] == [row["replies"]], row[
            "path"
        ]


def test_model_labelled_replies(corpus):
    for row in rows_of(corpus / "runs/dialects.jsonl"):
        assert list(map(asdict, parse(row["reply"], row["model"]))) == row["expect"], row["id"]


def test_the_guards_precision_and_recall(corpus):
    rows = rows_of(corpus / "runs/stalls.jsonl")
    flagged = [row["label"] for row in rows if is_stall(row["reply"])]
    caught = flagged.count("stall")
    assert caught >= 0.95 * len(flagged)
    assert caught >= 0.9 * sum(row["label"] == "stall" for row in rows)


def test_other_projects_parser_tests(corpus):
    rows = rows_of(corpus / "runs/peer-parsers.jsonl")
    right = 0
    for row in rows:
        tools = [Tool(t["name"], "", json.dumps(t.get("parameters"))) for t in row["tools"]]
        actions = parse(row["reply"], row["model"], tools=tools)
        calls = [{"name": a.name, "arguments": a.arguments} for a in actions if a.kind == "tool"]
        assert calls in ([], row["expect"]), row["id"]  # a call may be missed, but never invented
        right += bool(calls)
    assert right >= 0.96 * sum(bool(row["expect"]) for row in rows)


def test_each_of_aiders_rejections_is_found(corpus):
    for number, log in enumerate(sorted((corpus / "runs/aider").glob("*.md"))):
        reheard("import", log, "--out", f"runs/{number}")
        (run,) = find_runs(f"runs/{number}")
        assert len(audit(run)) == log.read_text().count("> The LLM did not conform"), log.name
