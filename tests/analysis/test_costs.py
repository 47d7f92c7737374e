import csv
import json
import subprocess
import sys
from datetime import UTC, datetime
from io import StringIO

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given
from hypothesis import strategies as st
from odd_runs import reply
from provider import chat
from support import (
    CHAT_URL,
    JUNE_2025,
    PROJECT,
    conversation,
    exchange,
    make_run,
    refusal,
    reheard,
    reheard_json,
)

from reheard.analysis import Bill
from reheard.analysis.audit import audit_runs

ANTHROPIC = "https://api.anthropic.com/v1/messages"
NEW_YEAR_2026 = 1_767_225_600


def priced(*exchanges, folder="run"):
    return Bill([make_run(folder, exchanges)]).calls["cost_usd"].to_list()


def openai_call(model, url=CHAT_URL, started=NEW_YEAR_2026, tier=None, **usage):
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0, **usage}
    return exchange(
        {"model": model},
        chat("", model, usage=usage) | {"service_tier": tier},
        url,
        started=started,
    )


def claude_call(model="claude-sonnet-4-5", started=NEW_YEAR_2026, **usage):
    body = {"model": model, "content": [], "usage": {"input_tokens": 0, **usage}}
    return exchange({}, body, ANTHROPIC, started=started)


@pytest.mark.parametrize(
    ("call", "dollars"),
    [
        (openai_call("gpt-4o-2024-08-06", prompt_tokens_details={"cached_tokens": 600_000}), 1.75),
        (openai_call("o3", started=1_748_000_000), 10),
        (openai_call("o3", started=JUNE_2025), 2),
        (openai_call("gpt-5", tier="flex", started=NEW_YEAR_2026 + 365 * 86_400), 0.625),
        (openai_call("gpt-5", tier="flex", started=JUNE_2025), None),
        (openai_call("gpt-5", tier="default"), 1.25),
        (openai_call("gpt-5", tier="unheard-of"), None),
        (openai_call("gpt-5", cost=0.07), 0.07),
        (openai_call("gpt-4o-free"), 0),
        (openai_call("hy3"), None),
        (openai_call("gpt-4o-turbo-max"), None),
        (openai_call("gpt-4o", "https://opencode.ai/zen/v1/chat/completions"), 2.5),
        (openai_call("gpt-4o", "http://localhost:1/chat/completions"), 2.5),
        (openai_call("mistral:7b", "http://localhost:1/chat/completions"), None),
        (claude_call("claude-sonnet-4-9", input_tokens=1), None),
        (claude_call(cache_creation_input_tokens=1000), 0.00375),
        (
            claude_call(
                cache_creation_input_tokens=1000, cache_creation={"ephemeral_1h_input_tokens": 1000}
            ),
            0.006,
        ),
        (claude_call(input_tokens=10_000, cache_read_input_tokens=240_000), 0.06 + 0.144),
        (claude_call(server_tool_use={"web_search_requests": 2}), 0.02),
        (
            claude_call(
                iterations=[
                    {"input_tokens": 1000},
                    {"input_tokens": 1000, "model": "claude-opus-4-1"},
                ]
            ),
            0.018,
        ),
        (
            claude_call(
                iterations=[{"input_tokens": 1000}, {"input_tokens": 1000, "model": "mystery"}]
            ),
            None,
        ),
    ],
)
def test_the_price_of_one_call(call, dollars):
    assert priced(call) == [dollars and pytest.approx(dollars)]


HOSTS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "deepseek": "api.deepseek.com",
}
HOSTS |= {
    "google": "generativelanguage.googleapis.com",
    "x-ai": "api.x.ai",
    "openrouter": "openrouter.ai",
}
MODELS = [
    (provider.id, model.id)
    for provider in get_snapshot().providers
    if provider.id in HOSTS
    for model in provider.models[:60]
    if model.is_match(model.id)
    and "free" not in model.id
    and provider.find_model(model.id) is model
    if model.get_prices(datetime.now(UTC)).input_mtok
]
COUNT = st.integers(0, 400_000)
# From October 2024. Before that, gpt-4o had a price that genai-prices lacks; see test_price_rules.
MOMENT = st.integers(1_728_000_000, 1_800_000_000)


@given(st.lists(st.tuples(st.sampled_from(MODELS), MOMENT, COUNT, COUNT, COUNT, COUNT), min_size=5))
def test_dollars_equal_those_of_genai_prices(tmp_path_factory, rows):
    calls, expected = [], []
    for (provider, model), moment, fresh, read, written, output in rows:
        details = {"cached_tokens": read, "cache_write_tokens": written}
        usage = {"prompt_tokens": fresh + read + written, "completion_tokens": output}
        url = f"https://{HOSTS[provider]}/chat/completions"
        calls.append(openai_call(model, url, moment, prompt_tokens_details=details, **usage))
        counts = genai_prices.Usage(
            input_tokens=fresh + read + written,
            cache_read_tokens=read,
            cache_write_tokens=written,
            output_tokens=output,
        )
        when = datetime.fromtimestamp(moment, UTC)
        price = genai_prices.calc_price(
            counts, model, provider_id=provider, genai_request_timestamp=when
        )
        expected.append(float(price.total_price))
    assert priced(*calls, folder=tmp_path_factory.mktemp("run")) == pytest.approx(expected)


def test_a_total_says_what_it_leaves_out():
    refused = exchange({"model": "gpt-4o"}, {"error": "no"}, status=429)
    uncounted = exchange({"model": "gpt-4o"}, chat("x") | {"usage": None})
    side_traffic = exchange({"model": "gpt-4o"}, {}, f"{ANTHROPIC}/count_tokens")
    make_run("run", [openai_call("gpt-4o"), openai_call("hy3"), refused, uncounted, side_traffic])
    done = reheard("cost", "run", "--format", "json")
    assert [dict(list(row.items())[:10]) for row in json.loads(done.stdout)] == [
        {"tool": "agent", "model": model, "runs": 1, "calls": calls, "input": 1_000_000}
        | {"cache_read": 0, "cache_write": 0, "output": 0, "cost_usd": dollars, "unpriced_calls": 1}
        for model, calls, dollars in (("gpt-4o", 3, 2.5), ("hy3", 1, None))
    ]
    assert "no usage from the provider: 1 call" in done.stderr
    assert "no known price: 1 call to hy3" in done.stderr


def test_grouping():
    conversation("runs/a", ["1", "2"], task="half", labels={"arm": "x"})
    conversation("runs/b", ["1"], task="half")
    rows = reheard_json("cost", "runs", "--by", "task,day", "--by", "arm")
    assert [(r["task"], r["day"], r["arm"], r["calls"]) for r in rows] == [
        ("half", "2025-06-15", "x", 2),
        ("half", "2025-06-15", None, 1),
    ]
    assert "did you mean model?" in refusal("cost", "runs", "--by", "modle")
    assert reheard("cost", "runs", "--by", "run").stdout.split("\n")[3].split()[:3] == [
        "total",
        "2",
        "3",
    ]


def test_an_empty_store_and_a_run_with_no_call():
    assert reheard_json("cost") == reheard_json("runs") == []
    make_run("run", [])
    assert [(row["calls"], row["cost_usd"]) for row in reheard_json("runs", "run")] == [(0, None)]
    assert reheard_json("analyze", "run") == reheard_json("audit", "run") == []
    assert reheard_json("replay", "run")["totals"]["rounds"] == 0


def test_recorded_text_stays_text_in_every_format():
    conversation("run", ["x"], tool="=cmd|<b>\x1b[2J")
    assert (
        list(csv.reader(StringIO(reheard("cost", "run", "--format", "csv").stdout)))[1][0]
        == "'=cmd|<b>\\x1b[2J"
    )
    assert r"| =cmd\|\<b\>\\x1b\[2J |" in reheard("runs", "run", "--format", "markdown").stdout
    assert "\x1b" not in reheard("runs", "run").stdout


def test_analyze_shows_tokens_actions_and_errors():
    cached = {
        "prompt_tokens": 900,
        "completion_tokens": 5,
        "prompt_tokens_details": {"cached_tokens": 800},
    }
    native = [{"id": "c", "function": {"name": "grep", "arguments": '{"for": "x"}'}}]
    replies = ["```sh\nmake\n```", chat(None, usage=cached, tool_calls=native)]
    conversation("run", replies, ["exit code 2\nValueError: no rule\n"])
    first, second = reheard_json("analyze", "run")
    assert (first["actions"][0]["code"], first["action_error"]) == ("make", "ValueError: no rule")
    assert (second["input"], second["cache_read"], second["actions"][0]["name"]) == (
        100,
        800,
        "grep",
    )
    assert "! ValueError: no rule" in reheard("analyze", "run").stdout


def test_the_example_table():
    conversation("runs/one", ["first", "second"])
    script = PROJECT / "examples/cost_by_round.py"
    assert "gpt-4o" in subprocess.check_output([sys.executable, script, "runs"], text=True)


def test_a_wasted_round_with_no_usage_has_no_cost_and_no_tokens():
    stalled = reply("Let me start by exploring the repository.", prompt=None)
    audit = audit_runs([conversation("runs/a", [reply(), stalled])])
    (row,) = audit.bill.by(["model"], [(0, 2)]).to_dicts()
    assert (row["cost_usd"], row["wasted_cost_usd"]) == (0.0025, None)
    assert audit.causes()["tokens"].to_list() == [None]
    assert audit.bill.by(["model"], [])["wasted_cost_usd"].to_list() == [0]
