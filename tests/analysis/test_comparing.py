import json
from pathlib import Path

import pytest
from provider import chat
from support import JUNE_2025, conversation, exchange, make_run, refusal, reheard, reheard_json

from reheard.analysis.comparison import _of_amounts

MILLION = 1_000_000


def usage(prompt, cached=0):
    details = {"cached_tokens": cached}
    return {"prompt_tokens": prompt, "completion_tokens": 0, "prompt_tokens_details": details}


def one_call(folder, millions=1, model="gpt-4o", started=JUNE_2025, **facts):
    reply = chat("", model, usage=usage(millions * MILLION))
    return make_run(folder, [exchange({"model": model}, reply, started=started)], **facts)


def contest(**results):
    for tool, marks in results.items():
        for task, mark in enumerate(marks):
            result = "pass" if mark == "+" else "fail"
            one_call(f"runs/{tool}{task}", 1 + task % 2, tool=tool, task=f"t{task}", result=result)


def cost_of(*words):
    return [row["cost_usd"] for row in reheard_json("cost", *words)]


def test_runs_are_paired_by_task():
    contest(a="+++++++-+-", b="-------+++-")
    (pair,) = reheard_json("cost", "runs", "--compare", "tool")
    assert [pair[key] for key in ("tasks", "wins", "losses", "ties")] == [10, 7, 2, 1]
    assert pair["only_second"] == ["t7", "t9"]
    # By hand: (7.5 - 2.5) / 12, give or take 1.96 * sqrt(10 - 25 / 12) / 12.
    expected = {"tasks": 10, "mean": 0.5, "low": -0.0429, "high": 0.8762, "p_value": 92 / 512}
    assert pair["pass_rate"] == pytest.approx(expected, abs=1e-4)
    assert pair["cost_usd"]["mean"] == 0


def test_the_interval_of_a_cost_is_students():
    interval = _of_amounts([1, 2, 3, 4, 5, 6])
    assert (interval.low, interval.high) == pytest.approx((1.5367, 5.4633), abs=0.01)


def test_too_few_tasks_are_said_to_be_too_few():
    contest(a="+++", b="---")
    assert "too few tasks" in " ".join(reheard("cost", "runs", "--compare", "tool").stdout.split())
    assert "two values of model" in refusal("cost", "runs", "--compare", "model")
    assert "the same task" in refusal("cost", "runs", "--compare", "task")


def test_a_pass_costs_the_failures_too_and_reruns_do_not_count():
    contest(a="+-")
    one_call("runs/again", 0, tool="a", task="t1", result="pass", rerun_of="a1")
    (row,) = reheard_json("cost", "runs")
    assert (row["graded"], row["passes"], row["cost_per_pass"]) == (2, 1, 7.5)
    assert reheard_json("cost", "runs", "--reruns")[0]["passes"] == 2


def test_filters():
    one_call("runs/old", 1, labels={"team": "Red"})
    one_call("runs/new", 2, started=JUNE_2025 + 86_400, labels={"team": "blue"})
    assert cost_of("runs", "--since", "2025-06-16") == [5]
    assert cost_of("runs", "--until", "2025-06-15") == [2.5]
    assert cost_of("runs", "--where", "team=red") == [2.5]
    assert cost_of("runs", "--since", "7d") == []
    assert "did you mean team" in refusal("cost", "runs", "--where", "tema=red")


def test_a_period_says_that_it_leaves_out_calls_with_no_time():
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Done."}]
    Path("log.json").write_text(json.dumps(messages))
    reheard("import", "log.json", "--out", "runs")
    assert "no recorded time: 1 call" in reheard("cost", "runs", "--since", "7d").stderr
    assert "no recorded time" not in reheard("cost", "runs").stderr


def test_what_if():
    outputs = ["x" * 10_000, "y" * 10_000]
    replies = [chat("", "gpt-4o", usage=usage(n * MILLION)) for n in (1, 2, 4)]
    conversation("run", replies, outputs)
    assert cost_of("run") == [17.5]
    assert cost_of("run", "--as-model", "gpt-4o-mini") == [1.05]
    assert cost_of("run", "--perfect-cache") == [4 * 2.5 + 3 * 1.25]
    assert cost_of("run", "--keep-outputs", 1) == pytest.approx([12.5], abs=0.01)
    assert "as many tokens" in reheard("cost", "run", "--as-model", "gpt-4o-mini").stderr


def test_analyze_names_the_text_that_broke_the_cache():
    def ask(clock, *later):
        system = {"role": "system", "content": f"Be a careful agent. The time is {clock}."}
        messages = [system, {"role": "user", "content": "Fix it."}, *later]
        return exchange({"model": "gpt-4o", "messages": messages}, chat("ls", "gpt-4o"))

    later = {"role": "assistant", "content": "ls"}, {"role": "user", "content": "a.py"}
    make_run("run", [ask("09:00"), ask("09:01", *later)])
    said = " ".join(reheard("analyze", "run").stdout.split())
    assert "the system prompt" in said
    assert '09:00." -> "' in said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.toml", "[own-4.1]\ninput = 1.5\noutput = 6\n"),
        ("p.toml", '\ufeff[[prices]]\r\nmodel = "Own-4.1"\r\ninput = "$1.50"\r\noutput = 6\r\n'),
        ("p.csv", "model,input,output\nown-4.1,1.5,6\n"),
        ("p.CSV", "\ufeffOur prices\r\n\r\nModel;Input ($/M);Output\r\n;;\r\nOWN-4.1 ;1,50;6\r\n"),
        ("p.csv", "model,since,input,output\nown-4.1,14.1.2025,1.5,6\nown-4.1,1 Jul 2025,9,9\n"),
    ],
)
def test_prices_of_ones_own(name, text):
    one_call("runs/own", 2, "own-4.1")
    one_call("runs/similar", 2, "own-4.1-large")
    Path(name).write_bytes(text.encode())
    assert cost_of("runs", "--prices", name) == [3, None]


def test_ones_own_price_overrides_the_list():
    one_call("run")
    Path("p.csv").write_text("model,input,output\ngpt-4o,1,1\n")
    assert cost_of("run", "--prices", "p.csv") == [1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model,input,ouput\nm,1,2\n", "output"),
        ("model;input;output\nm;1,250;2\n", "two ways"),
        ("model,input,output\nm,-1,2\n", "line 2: input is -1"),
        ("model,input,output\nm,1,2\nM,2,2\n", "two prices"),
        ("model,input,output,since\nm,1,2,01/02/2026\n", "2026-03-31"),
        ("", "holds no price"),
    ],
)
def test_a_bad_price_list_is_refused_with_its_cause(text, cause):
    Path("p.csv").write_text(text)
    assert cause in refusal("cost", "--prices", "p.csv")
