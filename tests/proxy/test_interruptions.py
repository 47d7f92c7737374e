"""Kills, resets, stalls, full disks and damaged files."""

import json
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import httpx
import pytest
from provider import chat, chat_stream, head, response, streamed
from support import REHEARD, conversation, eventually, reheard, reheard_json, serving, write

from reheard.lab.demo import stories
from reheard.traces import Run

PATH = "/v1/chat/completions"
STALL_SECONDS = float(os.environ.get("REHEARD_STALL_SECONDS", "2"))


def ask(text):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}


def test_calls_are_stored_almost_as_fast_as_they_end_so_a_kill_loses_few(provider):
    """Bounded by count, since a test must not depend on the clock: each takes a few milliseconds."""
    provider.answer = lambda request: response(b"".join(chat_stream(*"word" * 75)))
    ended = []

    def ask_until_killed(tool_number):
        tool = HTTPConnection("127.0.0.1", proxy.port)
        with suppress(OSError, HTTPException):
            while True:
                tool.request("POST", PATH, json.dumps(ask(said := f"{tool_number} {len(ended)}")))
                tool.getresponse().read()
                ended.append(said)
        tool.close()

    with serving("--upstream", provider.url) as proxy, ThreadPoolExecutor(40) as pool:
        pool.map(ask_until_killed, range(40))
        eventually(lambda: len(ended) > 500)
        proxy.process.kill()
    assert len(set(ended) - {call.messages[0].text for call in proxy.calls}) <= 10


@pytest.mark.parametrize("framing", [{}, {"content_length": 9999}])
def test_a_reset_reaches_the_tool_as_a_reset(provider, framing):
    arrived = threading.Event()

    def answer(request):
        yield head(**framing) + chat_stream("So far")[0]
        arrived.wait(20)
        request.peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        yield None

    provider.answer = answer
    with (
        serving("--upstream", provider.url) as proxy,
        httpx.stream("POST", proxy.url + PATH, json=ask("Hi")) as reply,
        pytest.raises(httpx.ReadError, match="reset"),
    ):
        for _ in reply.iter_raw():
            arrived.set()
    assert [(call.error.kind, call.reply.text) for call in proxy.calls] == [("broken", "So far")]
    assert len(provider.seen) == 1


@pytest.mark.timeout(120 + STALL_SECONDS)
def test_a_model_may_stay_silent_for_as_long_as_the_tool_will_wait(provider):
    def answer(request):
        first, *rest = streamed(chat_stream("Late"))
        yield first
        time.sleep(STALL_SECONDS)
        yield from rest

    provider.answer = answer
    with serving("--upstream", provider.url) as proxy:
        assert "Late" in httpx.post(proxy.url + PATH, json=ask("Hi"), timeout=None).text
    (call,) = proxy.calls
    assert (call.error, call.first_token_ms >= STALL_SECONDS * 1000) == (None, True)


def test_a_tool_that_reads_slowly_holds_the_server_back(provider):
    sent = []

    def answer(request):
        yield head(content_length=200 * 2**20)
        for number in range(200):
            sent.append(number)
            yield bytes(2**20)

    provider.answer = answer
    with serving() as proxy, httpx.stream("GET", provider.url, proxy=proxy.url) as reply:
        time.sleep(1)
        assert len(sent) < 100
        assert sum(map(len, reply.iter_raw())) == 200 * 2**20


def test_a_proxy_that_is_its_own_upstream_says_so():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    with serving("--port", port, "--upstream", f"http://127.0.0.1:{port}") as proxy:
        assert "leads back to this proxy" in httpx.post(proxy.url + PATH, json=ask("Hi")).text
    assert len(proxy.calls) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_mid_call_ends_the_tool_and_the_trace_says_so(provider, number):
    provider.answer = lambda request: head() + chat_stream("So far")[0]
    command = [
        REHEARD,
        "record",
        "--out",
        "run",
        "--upstream",
        provider.url,
        "--",
        REHEARD,
        "agent",
        "Go",
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as recorder:
        eventually(lambda: provider.seen, 60)
        os.killpg(recorder.pid, number)
    (call,) = Run("run").calls()
    assert (call.error.kind, Run("run").summary.cut_short, len(provider.seen)) == (
        "cancelled",
        False,
        1,
    )
    assert Run("run").summary.exit_code == recorder.returncode != 0


def test_two_recorders_never_mix_and_only_one_gets_a_folder(provider):
    def record(name, out):
        command = [
            REHEARD,
            "record",
            "--out",
            out,
            "--upstream",
            provider.url,
            "--",
            REHEARD,
            "agent",
            name,
        ]
        return subprocess.run(command, capture_output=True, check=False).returncode

    with ThreadPoolExecutor(3) as pool:
        codes = list(pool.map(record, ["one", "two", "two"], ["a", "b", "b"]))
    assert sorted(codes) == [0, 0, 2]
    assert [[call.messages[-1].text for call in Run(out).calls()] for out in "ab"] == [
        ["one"],
        ["two"],
    ]


FILLER = """
import httpx, os
for number in range(3):
    print(httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json={"model": "gpt-4o"}).status_code)
    while number == 0 and not os.path.getsize("disk/run/trace.jsonl"):
        pass
    os.system("cat /dev/zero >>disk/filler")
"""


def test_a_disk_that_is_really_full_breaks_no_call_and_the_summary_says_so(provider):
    provider.answer = lambda request: response(chat(random.randbytes(9000).hex()))
    write("tool.py", FILLER)
    script = 'mkdir disk; mount -t tmpfs -o size=1m none disk; "$@" 2>disk/log; cp -r disk/run .'
    on_a_small_disk = ["unshare", "--mount", "--map-root-user", "sh", "-ec", script, "sh"]
    record = (
        "record",
        "--out",
        "disk/run",
        "--upstream",
        provider.url,
        "--",
        sys.executable,
        "tool.py",
    )
    assert reheard(*record, prefix=on_a_small_disk).stdout == "200\n" * 3
    summary = Run("run").summary
    assert (summary.ended, summary.calls, summary.lost_calls) == ("finished", 1, 2)
    assert "could not be written: 2 calls" in reheard("cost", "run").stderr


@pytest.mark.parametrize("line", [1, 3, 40])
def test_every_command_reads_all_but_a_damaged_line(line):
    run = conversation("run", [f"```sh\necho {number}```" for number in range(40)])
    lines = run.trace.read_bytes().splitlines(keepends=True)
    lines[line - 1] = lines[line - 1][:200] + b"\n" * (line < 40)
    run.trace.write_bytes(b"".join(lines))

    def told(*words):
        done = reheard(*words)
        assert done.stderr.count(f"line {line} is damaged") == 1
        return json.loads(done.stdout)

    assert told("cost", "run", "--format", "json")[0]["calls"] == 39
    assert len(told("analyze", "run", "--format", "json")) == 39
    assert told("replay", "run", "--format", "json")["totals"]["recovered"] == 39
    assert len(told("export", "run", "--to", "har")["log"]["entries"]) == 39
    assert told("export", "run", "--to", "atif")["final_metrics"]["total_completion_tokens"] == 3900
    last = list(run.calls())[-1]
    assert len(run.prompt(last).messages) == 2 * last.round - 1


def saved_on_windows(file):
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_files_from_windows_under_an_odd_path_give_the_same_results(provider, monkeypatch):
    provider.script(["```sh\nsed -i 's,//,/,' calc.py```", "Done."])
    outcomes = []
    for folder in Path("plain").absolute(), Path("Mes données [2] (à #1 100%)").absolute():
        monkeypatch.setenv("REHEARD_HOME", str(folder / "store"))
        stories.write_task(folder / "tasks" / folder.name)
        suite = f'tasks = ["tasks/*"]\nupstream = "{provider.url}"\n'
        write(folder / "suite.toml", suite + 'tools.a.command = "reheard agent --parser none Go"\n')
        write(folder / "prices.csv", "model,input,output\ngpt-4o,1,2\n")
        write(
            folder / "log.jsonl",
            "\n".join(json.dumps({"role": it, "content": "é"}) for it in ("user", "assistant")),
        )
        is_odd = folder.name != "plain"
        for file in [*folder.rglob("*.toml"), folder / "prices.csv", folder / "log.jsonl"] * is_odd:
            saved_on_windows(file)
        grid = reheard_json("grid", folder / "suite.toml", "--out", folder / "runs")
        reheard("import", folder / "log.jsonl", "--out", folder / "imported")
        for file in [*folder.glob("runs/**/*.json*")] * is_odd:
            saved_on_windows(file)
        bill = reheard_json("cost", folder / "runs", "--prices", folder / "prices.csv")
        replayed = reheard_json("replay", folder / "runs", "--execute")
        reheard("rerun", folder / "runs", "--strict")
        imported = reheard_json("runs", folder / "imported")
        outcomes.append(
            (grid[0]["result"], bill[0]["cost_usd"], replayed["totals"], imported[0]["run"])
        )
    assert outcomes[0] == outcomes[1]
    assert (*outcomes[0][:2], outcomes[0][2]["passed_after"]) == ("fail", 0.0024, 1)
