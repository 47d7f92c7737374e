"""Sessions that tools keep adding to: each call counts once, however and whenever it is imported."""

import gzip
import json
import os
import pwd
import shutil
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from provider import chat
from session_logs import claude_turn, codex_count, codex_head, codex_line, codex_turn, write_log
from support import (
    PROJECT,
    everything_in,
    exchange,
    make_run,
    refusal,
    reheard,
    reheard_json,
    write,
)

from reheard.analysis import Bill, calls_frame
from reheard.traces import find_runs
from reheard.traces.importers.batch import discover_logs, import_logs
from reheard.traces.importers.files import find_logs

LATER = "2026-03-03T09:00:00.000Z"
SUBAGENT = {"isSidechain": True, "agentId": "a"}


def imported(*paths, out="runs"):
    report = import_logs(find_logs([Path(path) for path in paths or ["logs"]]), Path(out))
    assert report.failures == []
    return report


def billed(folder="runs"):
    return Bill(find_runs(folder)).total().input


def turns(session, *numbers, **more):
    return [line for n in numbers for line in claude_turn(session, n, **more)]


@settings(max_examples=15)
@given(st.data())
def test_forks_and_resumes_count_once_in_any_order_of_imports(data):
    with TemporaryDirectory() as folder:
        sessions, calls = [[]], data.draw(st.integers(1, 8))
        for n in range(1, calls + 1):
            index = data.draw(st.integers(0, len(sessions) - 1))
            if data.draw(st.booleans()):
                sessions.append(sessions[index][: data.draw(st.integers(0, n))])
                index = len(sessions) - 1
            sessions[index].append(n)
            log = write_log(f"{folder}/logs/{index}.jsonl", turns(f"s{index}", *sessions[index]))
            if data.draw(st.booleans()):
                imported(log, out=f"{folder}/runs")
        imported(f"{folder}/logs", out=f"{folder}/runs")
        assert billed(f"{folder}/runs") == 1000 * calls


def test_a_fork_is_whole_by_itself_and_every_table_counts_its_copies_once():
    write_log("logs/one.jsonl", turns("s1", 1, 2, 3))
    write_log(
        "logs/two.jsonl", [{"type": "queue-operation", "timestamp": LATER}], turns("s2", 1, 2, 4)
    )
    imported()
    runs = sorted(find_runs("runs"), key=lambda run: run.summary.session)
    assert [spend.calls for spend in Bill(runs).each_run()] == [3, 1]
    assert (Bill(runs[1:]).total().calls, len(calls_frame(runs))) == (3, 4)
    reheard("export", "runs", "--to", "parquet", "-o", "calls.parquet")
    assert pl.read_parquet("calls.parquet")["input"].sum() == 4000


def test_a_server_that_gives_every_reply_one_id_loses_nothing():
    same = {"id": "msg_00000000000000000000", "stamp": LATER}
    write_log("logs/one.jsonl", turns("s1", 1, 2, **same))
    write_log("logs/two.jsonl", turns("s2", 3, **same))
    imported()
    reply = claude_turn("s", 5, **same)[1]["message"]
    make_run(
        "runs/other", [exchange({"model": "m", "messages": []}, reply, "https://h/v1/messages")]
    )
    assert billed() == 4000


def test_a_subagent_joins_its_session_whenever_it_comes_and_stays_when_its_log_goes(home):
    imported(write_log("logs/s1/subagents/agent-a.jsonl", turns("s1", 2, 3, **SUBAGENT)))
    imported(write_log("logs/s1.jsonl", turns("s1", 1)))
    shutil.rmtree("logs/s1")
    shutil.rmtree(home / "imports")
    imported(write_log("logs/s1.jsonl", turns("s1", 1, 4)))
    (run,) = find_runs("runs")
    assert [(call.thread, call.round) for call in run.calls()] == [(1, 1), (2, 1), (2, 2), (1, 2)]
    texts = [message.text for message in run.prompt(list(run.calls())[2]).messages]
    assert texts == ["Question 2?", "Answer 2.", "Question 3?"]


@pytest.mark.parametrize("by", ["id", "time"])
def test_a_recorded_call_is_not_counted_again_from_its_log(by):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    when = datetime(2026, 3, 2, 10, 1, tzinfo=UTC).timestamp()
    reply = chat("Answer 1.", usage=usage) | {"id": f"msg_{1:024}"}
    make_run("runs/live", [exchange({"model": "m"}, reply, started=when if by == "time" else 1e9)])
    codex = codex_head("s") + codex_turn(1) + codex_turn(2)
    imported(write_log("logs/log.jsonl", turns("s", 1, 2) if by == "id" else codex))
    spends = Bill(sorted(find_runs("runs"), key=lambda run: run.id != "live")).each_run()
    assert [spend.calls for spend in spends] == [1, 1]


def test_codex_forks_share_only_what_they_copied():
    copied = codex_head("parent") + codex_turn(1, LATER)
    write_log("logs/parent.jsonl", codex_head("parent"), codex_turn(1), codex_turn(2))
    for name in "left", "right":
        own = codex_turn(2, LATER, answer=name)
        write_log(f"logs/{name}.jsonl", codex_head(name, forked_from_id="parent"), copied, own)
    write_log("logs/stranger.jsonl", codex_head("stranger"), codex_turn(1))
    imported()
    assert billed() == 5000


def test_codex_subagents_of_any_depth_are_one_run_without_their_inherited_counts():
    def spawned(parent):
        return {"source": {"subagent": {"thread_spawn": {"parent_thread_id": parent}}}}

    write_log("logs/a.jsonl", codex_head("a"), codex_turn(1))
    head = codex_head("b", forked_from_id="a", **spawned("a"))
    write_log("logs/b.jsonl", head, codex_count(1), codex_turn(2))
    write_log("logs/c.jsonl", codex_head("c", **spawned("b")), codex_turn(1))
    imported()
    assert [(run.summary.calls, run.summary.input) for run in find_runs("runs")] == [(3, 3000)]


def test_codex_tier_compaction_and_zstd():
    settings = {"thread_settings": {"service_tier": "priority"}}
    tier = [codex_line("event_msg", type="thread_settings_applied", **settings)]
    compaction = [*codex_count(2), codex_line("compacted", message="So far.")]
    log = write_log("plain", codex_head("s"), codex_turn(1), tier, compaction, codex_turn(3))
    write("logs/log.jsonl.zst", "").write_bytes(zstandard.compress(log.read_bytes()))
    (one,) = imported().imported
    calls = list(one.run.calls())
    assert [call.usage.service_tier for call in calls] == [None, "priority", "priority"]
    assert [it.text for it in one.run.prompt(calls[2]).messages] == ["So far.", "Question 3?"]


def test_runs_of_the_released_version_are_corrected():
    shutil.copytree(PROJECT / "tests/fixtures/per-file-imports", ".", dirs_exist_ok=True)
    before = {run.id for run in find_runs("runs")}
    assert (len(before), billed()) == (5, 10_000)
    for _ in range(2):
        imported()
        after = {run.id for run in find_runs("runs")}
        assert (len(after), billed()) == (4, 8000)
    assert after < before


def test_what_a_log_lacks_is_said():
    boundary = {"type": "system", "subtype": "compact_boundary", "timestamp": LATER}
    totals = {"type": "cost-state", "modelUsage": {"m": {"inputTokens": 1500, "outputTokens": 10}}}
    imported(write_log("logs/s.jsonl", turns("s", 1), [boundary, totals]))
    bill = Bill(find_runs("runs"))
    assert (bill.total().unpriced_calls, "no call: 500 tokens" in str(bill.caveats())) == (1, True)


@pytest.mark.parametrize("more", [{}, {"type": "assistant", "sessionId": "s"}])
def test_a_log_whose_counts_are_not_understood_is_named(more):
    reply = {"role": "assistant", "content": "Hello."}
    write_log("log.jsonl", [reply | {"message": reply, "spent": {"inputTokens": 5}, **more}])
    assert "holds token counts in a form" in refusal("import", "log.jsonl")


def test_logs_are_found_unasked_and_read_only_when_they_change(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    assert "found no log" in refusal("import")
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "else[where]"))
    write_log("else[where]/archived_sessions/rollout.jsonl", codex_head("a"), codex_turn(1))
    write_log("me/.codex/sessions/2026/03/02/idle.jsonl", codex_head("b"))
    log = write_log("me/.claude/projects/shop/s.jsonl", turns("s", 1))
    said = reheard("import").stdout
    assert all(it in said for it in ("1 session of Claude Code", "2 runs", "no model call: 1 log"))
    stat = log.stat()
    log.write_text(log.read_text().replace("1000", "9999"))
    os.utime(log, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert "2 already there" in reheard("import").stdout
    assert sum(row["input"] for row in reheard_json("cost")) == 2000
    write_log(log, turns("s", 1, 2))
    assert "1 run (2 calls" in reheard("import").stdout


def test_no_test_can_find_the_logs_of_the_machine_it_runs_on():
    assert os.environ["HOME"] != pwd.getpwuid(os.getuid()).pw_dir
    assert discover_logs() == []


def test_a_session_is_redacted():
    key = "sk-ant-api03-" + "Zq81Plant3d" * 8
    log = write_log("logs/s.jsonl", turns("s", 1))
    log.write_text(log.read_text().replace("Question", key))
    assert b"Plant3d" not in everything_in(imported().imported[0].run)


def test_tomo_labs_traces():
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Go"}]}
    paths = "/v1/models", "/v1/chat/completions", "/v1/chat/completions (from messages)"
    requests = [{"seq": n, "path": path, "body": body} for n, path in enumerate(paths, 1)]
    write_log("logs/trace/requests.jsonl", requests)
    write_log("logs/trace/usage.jsonl", [{"seq": 3, "prompt_tokens": 70, "cached_tokens": 20}])
    Path("logs/trace/resp-2.txt").write_bytes(gzip.compress(json.dumps(chat("One")).encode()))
    (one,) = imported().imported
    assert (one.run.summary.calls, one.run.summary.input) == (2, 1050)


def test_a_harbor_trial_gives_its_task_grade_and_cache_writes():
    metrics = {"prompt_tokens": 300_001, "extra": {"cache_write_input_tokens": 1}}
    step = {"source": "agent", "model_name": "anthropic/claude-sonnet-4-5", "metrics": metrics}
    step |= {"llm_call_count": 3, "timestamp": LATER}
    write_log("logs/agent/trajectory.json", [{"schema_version": "ATIF-v1.7", "steps": [step]}])
    write_log(
        "logs/result.json", [{"task_name": "t", "verifier_result": {"rewards": {"reward": 1}}}]
    )
    run = imported().imported[0].run
    assert (run.summary.task, run.summary.result, run.summary.cache_write) == ("t", "pass", 1)
    assert Bill([run]).total().cost_usd == pytest.approx(0.9, abs=1e-4)  # no long-context rate


@pytest.mark.parametrize(
    ("name", "records"),
    [
        (
            "s.messages.json",
            [
                {
                    "sessionId": "s",
                    "agent": "lead",
                    "messages": [
                        {
                            "role": "assistant",
                            "content": "Hi.",
                            "modelInfo": {"id": "gpt-4o"},
                            "metrics": {"inputTokens": None},
                        }
                    ],
                }
            ],
        ),
        (
            "session-s.json",
            [
                {
                    "sessionId": "s",
                    "projectHash": "p",
                    "messages": [
                        {
                            "id": "1",
                            "type": "gemini",
                            "content": "Hi.",
                            "model": "gemini-2.5-pro",
                            "tokens": {"input": None},
                        }
                    ],
                }
            ],
        ),
        (
            "rollout.jsonl",
            [
                {"type": "session_meta", "payload": {"id": "s", "model_provider": "openai"}},
                {"type": "turn_context", "payload": {"model": "gpt-5"}},
                {
                    "type": "response_item",
                    "payload": {
                        "type": "message",
                        "role": "assistant",
                        "content": [{"type": "output_text", "text": "Hi."}],
                    },
                },
                {"type": "token_usage_record", "payload": {"usage": None}},
            ],
        ),
        (
            "trajectory.json",
            [
                {
                    "schema_version": "ATIF-v1.4",
                    "agent": {"name": "a"},
                    "steps": [
                        {"source": "Agent", "message": "Hi.", "metrics": {"prompt_tokens": None}}
                    ],
                }
            ],
        ),
    ],
)
def test_counts_that_a_log_gives_as_null_are_unknown_and_not_free(name, records):
    reheard("import", write(f"logs/{name}", "\n".join(map(json.dumps, records))), "--out", "runs")
    (row,) = reheard_json("cost", "runs")
    assert (row["calls"], row["input"], row["cost_usd"]) == (1, None, None)
