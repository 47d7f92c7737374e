"""Prices that the list alone would get wrong, the user's own, and the periods of a bill."""

import json
from pathlib import Path

import pytest
from provider import chat
from session_logs import claude_turn, write_log
from support import conversation, exchange, make_run, reheard, reheard_json, write

from reheard.analysis import Bill, load_prices
from reheard.analysis.comparison import _of_rates
from reheard.common.errors import InputError
from reheard.lab.record.budget import Budget
from reheard.traces.wires.other_usage import usage_without_wire

COUNTS = {"input_tokens": 100_000, "output_tokens": 0}
CLAUDE = {"type": "message", "model": "claude-sonnet-4-5-20250929", "content": [], "usage": COUNTS}
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/{}.anthropic.claude-sonnet-4-5-20250929-v1:0/invoke"
VERTEX = "https://{}aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/anthropic/models/claude-sonnet-4-5@20250929:rawPredict"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent"
RESPONSES = "https://api.openai.com/v1/responses"
JUNE_2026 = 1_781_000_000


def grounded(model):
    candidate = {"groundingMetadata": {"webSearchQueries": ["a", "", "b", "a"]}}
    return {
        "modelVersion": model,
        "candidates": [candidate],
        "usageMetadata": {"promptTokenCount": 0},
    }


def responded(*kinds):
    return {"model": "gpt-4o", "output": [{"type": kind} for kind in kinds], "usage": COUNTS}


def spend_on(url, reply, request=None, started=JUNE_2026):
    request = request or {"anthropic_version": "v", "messages": []}
    return Bill([make_run("run", [exchange(request, reply, url, started=started)])]).total()


@pytest.mark.parametrize(
    ("url", "reply", "dollars", "unpriced"),
    [
        (BEDROCK.format("global"), CLAUDE, 0.3, 0),
        (BEDROCK.format("us"), CLAUDE, 0.33, 0),
        (VERTEX.format(""), CLAUDE, 0.3, 0),
        (VERTEX.format("us-east5-"), CLAUDE, 0.33, 0),
        (VERTEX.format("us-east5-"), CLAUDE | {"model": "claude-sonnet-4-20250514"}, 0.3, 0),
        ("https://opencode.ai/zen/v1/messages", CLAUDE, 0.3, 0),
        ("https://chatgpt.com/backend-api/codex/responses", responded(), 0.25, 0),
        (GEMINI, grounded("gemini-2.5-pro"), 0.035, 0),
        (GEMINI, grounded("gemini-3.1-pro-preview-customtools"), 0.028, 0),
        (RESPONSES, responded("file_search_call"), 0.2525, 0),
        (RESPONSES, responded("image_generation_call"), 0.25, 1),
        (RESPONSES, responded("code_interpreter_call"), 0.25, 1),
    ],
)
def test_a_price(url, reply, dollars, unpriced):
    spend = spend_on(url, reply)
    assert (spend.cost_usd, spend.unpriced_calls) == (pytest.approx(dollars), unpriced)


def test_gpt_4o_cost_twice_as_much_at_first():
    assert spend_on(RESPONSES, responded(), started=1_716_300_000).cost_usd == 0.5


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("https://ai-gateway.vercel.sh/v3/ai/language-model", {"prompt": []}),
        ("https://api.anthropic.com/v1/messages/batches", {"requests": [{"params": {}}]}),
        ("https://api.openai.com/v1/batches", {"input_file_id": "f"}),
        (GEMINI.replace("generate", "embed"), {"content": {}}),
        ("https://a.openai.azure.com/openai/deployments/d/embeddings", {"input": "a"}),
    ],
)
def test_a_billed_request_that_no_wire_reads_is_counted_as_unpriced(url, body):
    assert spend_on(url, {}, body).unpriced_calls == 1


def test_counts_outside_the_wires():
    interaction = b'data: {"interaction": {"usage": {"total_input_tokens": 9, "total_cached_tokens": 4, "total_thought_tokens": 2}}}\n\n'
    usages = map(usage_without_wire, [b'{"usage": {"prompt_tokens": 7}}', interaction])
    assert [(it.input, it.cache_read, it.output) for it in usages] == [(7, 0, 0), (5, 4, 2)]


@pytest.mark.parametrize(
    ("head", "rate"),
    [
        ("model,input,output", 2),
        ("Model,Input ($/1M tokens),Output (USD per million)", 2),
        ("Model,Input price ($/MTok),Output [$]", 2),
        ("Model,Input ($/1K tokens),Output ($/1K tokens)", 2000),
        ("model,input_per_1k,output_per_1k", 2000),
        ('Model,"Input (per 1,000 tokens)",Output (per thousand)', 2000),
        ("model,input_cost_per_token,output_cost_per_token", 2e6),
        ("Prices per 1K tokens\nmodel,input,output", 2000),
        ("Model,Input ($/1K),Output", None),
        ("Model,Input (€/1M),Output (€/1M)", None),
        ("Model,Input (cents/1K),Output (cents/1K)", None),
        ("Model,Input ($/1K characters),Output ($/1K characters)", None),
        ("Prices in EUR\nmodel,input,output", None),
    ],
)
def test_a_price_lists_unit_is_read_or_refused(head, rate):
    file = write("prices.csv", f"{head}\nm,2,2\n")
    if rate is None:
        with pytest.raises(InputError, match=r"unit|currency"):
            load_prices(file)
    else:
        assert load_prices(file)[0].rates == {"input": rate, "output": rate}


def test_own_prices_reach_every_bill_and_a_budget_reads_each_call_once(monkeypatch):
    monkeypatch.setenv("REHEARD_PRICES", str(write("p.toml", "[mine]\ninput = 1000\noutput = 0")))
    run = conversation("runs/a", [chat("One", "mine")], model="mine")
    budget = Budget.parse("2usd", Path("runs"))
    assert (Bill([run]).total().cost_usd, budget.overrun()) == (1, None)
    line = run.trace.read_bytes()
    with run.trace.open("r+b") as trace:
        trace.write(b"damaged" + line[7:] + line)
    assert budget.overrun() == "the budget is spent"
    run.trace.write_bytes(b"\n" * len(line) * 2 + line)  # written anew, under the same inode
    assert budget.overrun() is None


def test_an_own_price_for_the_exact_name_comes_before_one_for_the_bare_name():
    rows = "model,input,output,since\nazure/mine,1000,0,2020-01-01\nmine,5000,0,2021-01-01"
    prices = load_prices(write("p.csv", rows))
    models = "azure/mine", "mine", "other/mine"
    runs = [conversation(f"r{n}", [chat("One", it)], model=it) for n, it in enumerate(models)]
    assert [spend.cost_usd for spend in Bill(runs, prices).each_run()] == [1, 5, 5]


@pytest.mark.parametrize(("wins", "ties", "p"), [(4, 2, 0.125), (5, 30, 0.0625), (6, 0, 0.03125)])
def test_a_difference_is_claimed_only_where_the_sign_test_agrees(wins, ties, p):
    difference = _of_rates([1.0] * wins + [0.0] * ties)
    assert (difference.p_value, "unlikely" in difference.in_words(str)) == (p, p < 0.05)


def test_periods_follow_the_time_zone():
    reheard("import", write_log("s.jsonl", claude_turn("s", 1, stamp="2026-06-01T04:30:00Z")))
    keys = ["day", "week", "month", "project"]
    zoned = "--timezone", "america/los_angeles", "--until", "2026-05-31"
    rows = [reheard_json("cost", "--by", ",".join(keys), *more)[0] for more in ((), zoned)]
    assert [[row[key] for key in keys] for row in rows] == [
        ["2026-06-01", "2026-W23", "2026-06", "/srv/shop"],
        ["2026-05-31", "2026-W22", "2026-05", "/srv/shop"],
    ]
    assert "Europe/Berlin" in reheard("cost", "--timezone", "Europe/Berln", code=2).stderr


def test_a_label_named_project_keeps_its_meaning():
    run = conversation("run", ["One"], labels={"project": "mine"}, workspace="/srv")
    assert Bill([run]).by(["project"])["project"].to_list() == ["mine"]


def test_embeddings_are_priced():
    request = {"model": "text-embedding-3-small", "input": "a"}
    reply = {"usage": {"prompt_tokens": 1_000_000, "total_tokens": 1_000_000}}
    assert spend_on("https://api.openai.com/v1/embeddings", reply, request).cost_usd == 0.02


@pytest.mark.parametrize("started", ["9999-12-31T23:00:00Z", "0001-01-01T00:00:00+05:00"])
def test_a_call_at_an_end_of_the_calendar_has_no_price(started):
    run = conversation("a", ["One."])
    run.trace.write_text(json.dumps(json.loads(run.trace.read_text()) | {"started": started}))
    assert Bill([run]).total().unpriced_calls == 1


def test_times_with_other_offsets_are_read_as_the_same_moments():
    run = conversation("a", ["One.", "Two.", "Three."])
    times = "2026-03-01T23:30:00Z", "2026-03-02T04:30:00+05:00", "2026-03-01T23:30:00"
    lines = zip(map(json.loads, run.trace.read_text().splitlines()), times, strict=True)
    run.trace.write_text("".join(json.dumps(it | {"started": at}) + "\n" for it, at in lines))
    calls = Bill([run]).calls
    assert (calls["started"].n_unique(), calls["cost_usd"].null_count()) == (1, 0)
