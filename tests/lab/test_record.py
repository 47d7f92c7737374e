"""`record` is transparent to its tool."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import REHEARD, eventually, refusal, reheard, reheard_json, write

from reheard.lab.record.run import tool_name
from reheard.proxy.routing.router import Router
from reheard.proxy.routing.tool_env import proxy_variables
from reheard.traces import Run

CALL = "import openai; openai.OpenAI(api_key='none').chat.completions.create(model='gpt-4o', messages=[])"
COUNT_SIGNALS = """
import signal, sys, time
got = []
signal.signal(int(sys.argv[1]), lambda *_: got.append(1))
print("ready", sys.stdin.isatty(), flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.5)
sys.exit(10 + len(got))
"""


def test_streams_and_exit_code_are_the_tools():
    done = reheard(
        "record", "--", "sh", "-c", "cat; echo oops >&2; exit 7", code=7, input="piped\n"
    )
    assert (done.stdout, done.stderr.split("\n")[0]) == ("piped\n", "oops")
    assert reheard("record", "--", "sh", "-c", "kill -TERM $$", code=143).stdout == ""


def test_the_end_gives_calls_tokens_dollars_and_an_id_that_names_the_run(provider):
    options = "--out", "run", "--upstream", provider.url, "--label", "arm=b"
    said = reheard("record", *options, "--", sys.executable, "-c", CALL).stderr
    id = Run("run").id
    assert "1 call, 1,100 tokens, $0.0035" in said
    assert f"run {id}" in said
    assert [
        row["arm"] for name in (id[:4], "last") for row in reheard_json("cost", name, "--by", "arm")
    ] == ["b", "b"]


@pytest.mark.parametrize("server", ["provider", "tls_provider"])
def test_a_base_url_in_the_environment_is_enough(server, request, monkeypatch):
    provider = request.getfixturevalue(server)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/own/v1")
    reheard("record", "--out", "run", "--", sys.executable, "-c", CALL)
    assert [call.url for call in Run("run").calls()] == [f"{provider.url}/own/v1/chat/completions"]


def test_a_tool_that_knows_only_the_providers_host_trusts_the_proxy(provider):
    tool = CALL.replace("api_key=", "base_url='https://api.openai.com/v1', api_key=")
    reheard("record", "--out", "run", "--upstream", provider.url, "--", sys.executable, "-c", tool)
    assert Run("run").summary.calls == len(provider.seen) == 1


def test_with_no_call_it_names_the_hosts_and_what_to_try(tls_provider):
    tool = [
        sys.executable,
        "-c",
        f"import httpx; httpx.get('{tls_provider.url}').raise_for_status()",
    ]
    assert f"add: --host localhost:{tls_provider.port}" in reheard("record", "--", *tool).stderr
    assert "--upstream URL" in reheard("record", "--", "true").stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_tool_gets_each_signal_once(number, send):
    command = [REHEARD, "record", "--", sys.executable, "-c", COUNT_SIGNALS, str(number)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        send(process.pid, number)
    assert process.returncode == 11


def test_the_tool_keeps_its_terminal_and_gets_ctrl_c():
    ours, theirs = pty.openpty()
    command = [
        "setsid",
        "--ctty",
        REHEARD,
        "record",
        "--",
        sys.executable,
        "-c",
        COUNT_SIGNALS,
        "2",
    ]
    with (
        subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process,
        os.fdopen(ours, "r+b", buffering=0) as terminal,
    ):
        assert terminal.readline() == b"ready True\r\n"
        terminal.write(b"\x03")
        assert process.wait(60) == 11
    os.close(theirs)


def test_a_timeout_ends_the_whole_tree():
    write(
        "tool.sh",
        """
        trap '' TERM
        (setsid sh -c 'echo $$ >> pids; exec sleep 300' &)
        env -i sh -c 'echo $$ >> pids; exec sleep 300' &
        echo $$ >> pids; wait
        """,
    )
    reheard("record", "--out", "run", "--timeout", "1s", "--", "sh", "tool.sh", code=124)
    pids = list(map(int, Path("pids").read_text().split()))
    assert (len(pids), Run("run").summary.ended) == (3, "timeout")
    eventually(
        lambda: (
            not any(
                p.pid in pids and p.info["status"] != "zombie"
                for p in psutil.process_iter(["status"])
            )
        )
    )


def test_bad_input_runs_nothing_and_overwrites_nothing():
    assert "no such program" in refusal("record", "--out", "run", "--", "no-such-tool")
    reheard("record", "--out", "run", "--", "true")
    assert "already holds a run" in refusal("record", "--out", "run", "--", "touch", "ran")
    assert "90s, 14m" in reheard("record", "--timeout", "soon", "--", "touch", "ran", code=2).stderr
    assert not Path("ran").exists()


def test_no_proxy_still_holds_but_cannot_hide_a_model():
    environment = {"no_proxy": "intranet.test, .openai.com", "HTTPS_PROXY": "proxy.test:1"}
    variables = proxy_variables(
        Router(None, [], environment), environment | {"APP_BASE_URL": "http://x"}
    )
    assert (variables["NO_PROXY"], "APP_BASE_URL" in variables) == ("intranet.test", False)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python3 -u -m aider", "aider"),
        ("node ./agent.js", "agent"),
        ("/bin/pi -p x", "pi"),
        ("sh -c x", "sh"),
    ],
)
def test_tool_names(command, name):
    assert tool_name(command.split()) == name


@pytest.mark.usefixtures("bubblewrap")
def test_a_grade_given_for_a_task_without_one_still_gets_the_hidden_tests():
    write("task/task.toml", 'prompt = "Fix it."\nworkspace = "repo"\nhidden = "hidden"\n')
    write("task/repo/check.sh", "exit 0")
    write("task/hidden/check.sh", "exit 1")
    reheard("record", "--out", "run", "--task", "task", "--grade", "sh check.sh", "--", "true")
    assert Run("run").summary.result == "fail"
