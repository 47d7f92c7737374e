import base64
import codecs
import gzip
import json
from pathlib import Path

import pytest
from provider import chat
from support import everything_in, refusal, reheard, reheard_json, write

from reheard.traces import find_runs
from reheard.traces.importers.swebench import Reports

KEY = "zq81-Plant3d-value-7741"


def trajectory(task="demo__demo-1", status="Submitted"):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "cost": 99}
    messages = [
        {"role": "system", "content": "Rules"},
        {"role": "user", "content": f"Fix it {KEY}"},
    ]
    for text in "One", "Two":
        extra = {"response": chat(text, usage=usage), "timestamp": 1_750_000_000}
        messages += [
            {"role": "assistant", "content": text, "extra": extra},
            {"role": "user", "content": "ok"},
        ]
    model = {"model_name": "openai/gpt-4o", "model_kwargs": {"api_key": KEY}}
    info = {"exit_status": status, "config": {"model": model}, "model_stats": {"instance_cost": 99}}
    return {
        "trajectory_format": "mini-swe-agent-1",
        "instance_id": task,
        "info": info,
        "messages": messages,
    }


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def claude(kind, uuid, **message):
    return {"type": kind, "sessionId": "s", "uuid": uuid, "message": {"role": kind, **message}}


def codex(kind, **payload):
    return {"type": kind, "payload": payload}


def codex_count(total):
    last = {"input_tokens": 1000, "output_tokens": 100}
    return codex(
        "event_msg",
        type="token_count",
        info={"total_token_usage": {"total_tokens": total}, "last_token_usage": last},
    )


def said(text):
    return codex("response_item", type="message", role="assistant", content=text)


def har_entry(url, messages, text):
    request = {"method": "POST", "url": url, "headers": [{"name": "X-Api-Key", "value": KEY}]}
    request["postData"] = {"text": json.dumps({"model": "gpt-4o", "messages": messages})}
    content = {
        "text": base64.b64encode(json.dumps(chat(text)).encode()).decode(),
        "encoding": "base64",
    }
    headers = [{"name": "Content-Encoding", "value": "gzip"}]
    return {"request": request, "response": {"status": 200, "headers": headers, "content": content}}


ASKED = codex("response_item", type="message", role="user", content="Go")
COUNTS = {"input_tokens": 1000, "output_tokens": 100}
CHAT = [
    {"role": role, "content": text}
    for role, text in zip(["user", "assistant"] * 2, ["Go", "One", KEY[:3], "Two"], strict=True)
]
METRICS = {"prompt_tokens": 1000, "completion_tokens": 100, "cost_usd": 99}
URL = "https://api.openai.com/v1/chat/completions"
LOGS = {
    "mini.traj.json": (json.dumps(trajectory(), indent=1), 1000),
    "swe.traj": (
        json.dumps(
            {
                "trajectory": [{"response": "One"}, {"response": "Two"}],
                "history": [{**CHAT[3], "is_demo": True}, *CHAT[:3]],
            }
        ),
        None,
    ),
    "old-aider.md": (
        "\n# aider chat started at 2024-05-21 20:19:48\n\n> Models: gpt-4o with diff  \n\n#### Go  \n"
        "> 1000 prompt tokens, 100 completion tokens, $9 cost  \n\nOne\n\n> Applied  \n"
        "> 1000 prompt tokens, 100 completion tokens, $9 cost  \n\nTwo\n",
        1000,
    ),
    ".aider.chat.history.md": (
        "\n# aider chat started at 2025-05-21 20:19:48\n\n> Model: gpt-4o with diff  \n\n#### Go  \n\nOne\n\n"
        "> Tokens: 1.0k sent, 100 received. Cost: $9 message  \n> Failed:\nno match  \n\nTwo\n\n"
        "> Tokens: 1.0k sent, 100 received.  \n",
        1000,
    ),
    "atif.json": (
        json.dumps(
            {
                "schema_version": "ATIF-v1.6",
                "steps": [
                    {"source": "user", "message": "Go"},
                    {"source": "agent", "message": "Old", "is_copied_context": True},
                    *(
                        {"source": "agent", "message": text, "metrics": METRICS}
                        for text in ("One", "Two")
                    ),
                ],
            }
        ),
        1000,
    ),
    "claude.jsonl": (
        lines(
            claude("user", "1", content="Go"),
            claude(
                "assistant",
                "2",
                id="a",
                content=[{"type": "text", "text": "On"}],
                usage=COUNTS | {"output_tokens": 1},
            ),
            claude("assistant", "3", id="a", content=[{"type": "text", "text": "e"}], usage=COUNTS),
            claude("assistant", "4", id="x", model="<synthetic>", content=[]),
            claude("assistant", "5", id="b", content="Two", usage=COUNTS),
        ),
        1000,
    ),
    "codex-counts-first.jsonl": (
        lines(
            codex("session_meta", id="s"),
            ASKED,
            codex_count(1),
            said("One"),
            ASKED,
            codex_count(1),
            codex_count(2),
            said("Two"),
        ),
        1000,
    ),
    "codex-counts-last.jsonl": (
        lines(
            codex("session_meta", id="s"),
            ASKED,
            said("One"),
            codex_count(1),
            ASKED,
            said("Two"),
            codex_count(2),
            codex_count(2),
        ),
        1000,
    ),
    "capture.har": (
        json.dumps(
            {
                "log": {
                    "entries": [
                        har_entry(URL, CHAT[:1], "One"),
                        har_entry("https://x/login", [], ""),
                        har_entry(URL, CHAT[:3], "Two"),
                    ]
                }
            }
        ),
        1000,
    ),
    "messages.jsonl": (lines(*CHAT), None),
    "dataset.jsonl": (lines({"messages": CHAT}), None),
}


@pytest.mark.parametrize("name", LOGS)
def test_each_format_imports_once_however_it_was_saved(name):
    text, fresh = LOGS[name]
    write(f"logs/clean/{name}", "").write_text(text)
    write(f"logs/é dir/{name}", "").write_bytes(
        codecs.BOM_UTF8 + f"{text}\n".replace("\n", "\r\n").encode()
    )
    Path(f"logs/{name}.gz").write_bytes(gzip.compress(text.encode()))
    assert "Imported 1 run (2 calls" in reheard("import", "logs", "--out", "runs").stdout
    (run,) = find_runs("runs")
    calls = list(run.calls())
    assert [(call.thread, call.round, call.reply.text) for call in calls] == [
        (1, 1, "One"),
        (1, 2, "Two"),
    ]
    counts = [
        call.usage and (call.usage.input, call.usage.output, call.usage.cost_usd) for call in calls
    ]
    assert counts == [fresh and (fresh, 100, None)] * 2
    assert b"Plant3d" not in everything_in(run)


def test_grades_come_from_the_report_beside_the_logs_even_later():
    for task, status in ("a", "Submitted"), ("b", "LimitsExceeded"), ("c", "KeyError"):
        write(f"logs/{task}/{task}.traj.json", json.dumps(trajectory(task, status)))
    write("logs/other__model.run.json", json.dumps({"resolved_ids": ["a", "b", "c"]}))
    reheard("import", "logs")
    assert {row["result"] for row in reheard_json("runs")} == {None}
    write(
        "logs/openai__gpt-4o.run.json",
        json.dumps({"resolved_ids": ["a"], "empty_patch_ids": ["b"]}),
    )
    assert "3 already there" in reheard("import", "logs").stdout
    rows = [
        (row["task"], row["result"], row["ended"], row["cost_usd"]) for row in reheard_json("runs")
    ]
    assert rows == [
        ("a", "pass", "finished", 0.007),
        ("b", "fail", "step limit", 0.007),
        ("c", None, "crash", 0.007),
    ]


def test_a_log_that_grew_is_the_same_run_and_one_that_branched_is_not():
    for messages in CHAT[:2], CHAT, CHAT[:2], [*CHAT[:3], CHAT[1]]:
        write("chat.jsonl", lines(*messages))
        reheard("import", "chat.jsonl")
    assert [row["calls"] for row in reheard_json("runs")] == [2, 2]


def test_a_damaged_line_is_named():
    write("chat.jsonl", lines(*CHAT[:2]) + '{"role": "user",\n' + lines(CHAT[3]))
    done = reheard("import", "chat.jsonl")
    assert ("line 3 is not valid JSON" in done.stderr, "2 calls" in done.stdout) == (True, True)


def test_one_bad_file_is_named_and_the_rest_import():
    write("logs/good.traj.json", json.dumps(trajectory()))
    write("logs/torn.traj.json", json.dumps(trajectory())[:-9])
    write("logs/not-gzip.traj.json.gz", "plain")
    write("logs/README.md", "# Notes")
    done = reheard("import", "logs", code=2)
    assert (
        "torn.traj.json is not valid JSON" in done.stderr,
        "not-gzip" in done.stderr,
        "README" in done.stderr,
    ) == (True, True, False)
    assert len(reheard_json("runs")) == 1
    assert "in no format" in refusal("import", "logs/README.md")
    assert "no such file" in refusal("import", "nowhere")


def test_copies_and_branches_of_a_log_may_be_imported_at_once():
    opening = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "One."}]
    for number in range(64):
        ending = [opening[0], {"role": "assistant", "content": f"Branch {number % 2}."}]
        write(f"logs/{number}.json", json.dumps(opening + ending))
    assert "2 runs (4 calls" in reheard("import", "logs", "--out", "runs").stdout
    endings = {list(run.calls())[-1].reply.text for run in find_runs("runs")}
    assert endings == {"Branch 0.", "Branch 1."}


def test_rejected_replies_join_the_run_that_was_imported_without_them():
    log = trajectory()
    write("a.traj.json", json.dumps(log))
    reheard("import", "a.traj.json")
    rejected = {"role": "user", "content": "Format error", "extra": {"response": chat("Oops")}}
    log["messages"].insert(2, rejected)
    write("a.traj.json", json.dumps(log))
    reheard("import", "a.traj.json")
    assert [row["calls"] for row in reheard_json("runs")] == [3]


def test_swe_agents_word_on_why_it_stopped_is_no_reply():
    steps = [{"response": "One"}, {"response": "Exit due to cost limit"}]
    write("a.traj", json.dumps({"trajectory": steps, "history": CHAT[:2]}))
    assert "(1 call," in reheard("import", "a.traj").stdout


@pytest.mark.parametrize(
    ("report", "result"),
    [
        ("openai__gpt-5.run.json", "pass"),
        ("openai__gpt-5.1.json", "pass"),
        ("agent-gpt-5.20260301.v2.json", "pass"),
        ("openai__gpt-5.1.run.json", None),
        ("gpt-5.1-codex.run.json", None),
        ("openai__chatgpt-5.run.json", None),
    ],
)
def test_a_log_never_takes_the_grade_of_a_model_with_a_longer_name(report, result):
    write(f"logs/{report}", json.dumps({"resolved_ids": ["a"]}))
    assert Reports().grade(Path("logs/a.traj"), Path("logs"), "a", "openai/gpt-5") == result
