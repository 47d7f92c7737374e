"""`--repair` on public replies from $REHEARD_CORPUS, judged by the real mini-swe-agent."""

import gzip
import json
import re
import subprocess
from pathlib import Path

import agents
import httpx
import pytest
import sdists
from provider import chat, chat_stream, response, streamed
from support import offline, reheard, release, serving, write

from reheard.replay import parse
from reheard.traces import Run

MINIS_PARSER = """
import json, sys
from minisweagent.agents.default import DefaultAgent, FormatError
agent = DefaultAgent(None, None)
agent.render_template = lambda template, **_: template
def action(text):
    try:
        return agent.parse_action({"content": text})["action"]
    except FormatError:
        return None
json.dump([action(text) for text in json.load(sys.stdin)], open("actions.json", "w"))
"""


def minis_actions(texts, tmp_path):
    python = release("mini-swe-agent==1.17.5") / "bin/python"
    command = [*offline(tmp_path), python, "-c", MINIS_PARSER]
    subprocess.run(command, input=json.dumps(texts), text=True, check=True, capture_output=True)
    return json.loads(Path("actions.json").read_text())


def answer(tool, provider, text, model, *, stream, **request):
    """The text and the calls that a chat client gets, where the model wrote `text`."""
    pieces = [text[at : at + 5] for at in range(0, len(text), 5)]
    events = b"".join(chat_stream(*pieces)).replace(b"gpt-4o", model.encode())
    provider.answer = lambda _: streamed([events]) if stream else response(chat(text, model))
    got = tool.post("/v1/chat/completions", json={"model": model, "stream": stream, **request})
    if stream:
        chunks = [
            json.loads(line[5:]) for line in got.text.split("\n") if line.startswith("data: {")
        ]
        messages = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    else:
        messages = [got.json()["choices"][0]["message"]]
    calls = [call["function"] for message in messages for call in message.get("tool_calls", [])]
    said = "".join(message.get("content") or "" for message in messages)
    return said, [{"name": it["name"], "arguments": json.loads(it["arguments"])} for it in calls]


@pytest.mark.slow
def test_mini_swe_agent_reads_all_but_one_reply(corpus, provider, tmp_path):
    written, repaired = [], []
    with (
        serving("--upstream", provider.url, "--repair") as proxy,
        httpx.Client(base_url=proxy.url) as tool,
    ):
        for log in sorted(corpus.glob("runs/mini-swe-agent/*/*.traj.json*")):
            with (gzip.open if log.suffix == ".gz" else open)(log, "rb") as file:
                messages = json.load(file)["messages"]
            for text in (m["content"] for m in messages if m["role"] == "assistant"):
                written.append(text)
                repaired.append(
                    answer(
                        tool, provider, text, log.parent.name, stream=False, messages=messages[:1]
                    )[0]
                )
    actions = minis_actions([*written, *repaired], tmp_path)
    before, after = actions[: len(written)], actions[len(written) :]
    assert (len(written), before.count(None), after.count(None)) == (1943, 237, 1)
    for text, old, new in zip(written, before, after, strict=True):
        if old is not None:
            assert new == old
        elif new is not None:
            assert [new] == [action.code.strip() for action in parse(text)]


@pytest.mark.slow
def test_the_calls_in_peers_tests_become_native_and_leave_no_markup(corpus, provider):
    rows = list(map(json.loads, (corpus / "runs/peer-parsers.jsonl").read_bytes().splitlines()))
    missed, invented, untidy = [], [], []
    with (
        serving("--upstream", provider.url, "--repair") as proxy,
        httpx.Client(base_url=proxy.url) as tool,
    ):
        for row in rows:
            offered = {call["name"]: {"name": call["name"]} for call in row["expect"]}
            offered |= {one["name"]: one for one in row["tools"]}
            tools = [
                {"type": "function", "function": it}
                for it in offered.values() or [{"name": "bash"}]
            ]
            whole, in_pieces = (
                answer(
                    tool,
                    provider,
                    row["reply"],
                    row["model"],
                    stream=stream,
                    messages=[],
                    tools=tools,
                )
                for stream in (False, True)
            )
            assert whole[1] == in_pieces[1], row["id"]
            if whole[0].split() != in_pieces[0].split() or (
                whole[1]
                and re.search(r"call[s_▁]?(?:begin|end)?\W?>", whole[0])
                and "atem" not in whole[0]
            ):
                untidy.append((row["id"], whole[0], in_pieces[0]))
            if whole[1] != row["expect"]:
                (missed if row["expect"] else invented).append(row["id"])
    assert (len(missed) <= 1, invented, untidy) == (True, [], []), missed


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_real_mini_swe_agent_passes_a_failed_task_when_rerun_with_repair(corpus, tmp_path):
    mini = release("mini-swe-agent==1.17.5")
    log = corpus / "runs/mini-swe-agent/gpt-5-nano/sphinx-doc__sphinx-10323.traj.json"
    reheard("import", log, "--out", "runs")
    config = next(mini.glob("lib/*/site-packages/minisweagent/config/extra/swebench.yaml"))
    config = write(
        "local.yaml", config.read_text().replace("  environment_class: docker\n", "")
    ).absolute()
    tool = mini / "bin/mini", "-y", "--exit-immediately", "-m", "openai/gpt-5-nano", "-c", config
    variables = [
        f"--env={k}={v}" for k, v in agents.VARIABLES.items() if k.startswith(("MSW", "LITE"))
    ]
    options = "--repair", "--out", "again", "--task", sdists.sdist_tasks(corpus), *variables
    done = reheard(
        "rerun",
        *Path("runs").iterdir(),
        *options,
        "--",
        *tool,
        "-t",
        "{prompt}",
        prefix=offline(tmp_path, XDG_CACHE_HOME=sdists.CACHE),
    )
    outcome = Run("again").summary.outcome
    assert (outcome.before, outcome.after) == ("fail", "pass"), done.stderr[-3000:]
    assert "served from the recording, $0" in done.stderr
