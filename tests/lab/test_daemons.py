"""What a tool leaves running goes on working once `record` has ended."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from support import eventually, needs, reheard, write

from reheard.proxy.forwarder import ForwardingRoutes, forwarder
from reheard.traces import Run

# For each line on the pipe `asks`, it posts to that URL, with the environment of its start.
DAEMON = """
import httpx, os, pathlib
while url := os.path.expandvars(open("asks").read()):
    status = httpx.post(url, json={"model": "m", "messages": []}).status_code
    pathlib.Path("answers").write_text(str(status))
"""
START = f'setsid {sys.executable} daemon.py >log 2>&1 </dev/null & echo "$HTTPS_PROXY"'


@pytest.fixture
def ask():
    write("daemon.py", DAEMON)
    os.mkfifo("asks")

    def ask(url):
        Path("asks").write_text(url)
        if url:
            eventually(lambda: Path("answers").exists() and Path("answers").read_text())
            status = int(Path("answers").read_text())
            Path("answers").unlink()
            return status
        return None

    yield ask
    with suppress(OSError):  # it has ended already
        os.close(os.open("asks", os.O_WRONLY | os.O_NONBLOCK))


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0


def test_a_daemon_is_forwarded_for_until_it_ends(ask, provider, tls_provider):
    options = "--out", "run", "--upstream", provider.url, "--host", tls_provider.url
    options += "--env", f"LLM_BASE_URL={tls_provider.url}/own"
    done = reheard("record", *options, "--", "sh", "-c", START)
    assert "passed on but not recorded" in done.stderr
    bases = "$OPENAI_BASE_URL", "$LLM_BASE_URL", tls_provider.url
    assert [ask(f"{base}/chat/completions") for base in bases] == [200] * 3
    assert [seen.target for seen in provider.seen] == ["/v1/chat/completions"]
    assert [seen.target for seen in tls_provider.seen] == [
        "/own/chat/completions",
        "/chat/completions",
    ]
    assert list(Run("run").calls()) == []
    ask("")
    eventually(lambda: not is_listening(done.stdout))


def test_a_daemon_is_not_led_to_an_upstream_past_its_budget(ask, provider):
    reheard("record", "--upstream", provider.url, "--budget", "1usd", "--", "sh", "-c", START)
    assert (ask("$OPENAI_BASE_URL/chat/completions"), provider.seen) == (400, [])


def test_a_tool_that_leaves_nothing_leaves_no_forwarder():
    done = reheard("record", "--", "sh", "-c", 'echo "$HTTPS_PROXY"')
    assert (is_listening(done.stdout), "left" in done.stderr) == (False, False)


def test_a_proxy_gives_the_interpreter_its_switch_interval_back():
    before = sys.getswitchinterval()
    with forwarder(socket.create_server(("127.0.0.1", 0)), ForwardingRoutes(None, []), {}):
        assert sys.getswitchinterval() < before
    assert sys.getswitchinterval() == pytest.approx(before)


def test_tmux_keeps_its_session_and_gets_the_users_variables_back(provider, monkeypatch):
    needs("tmux", "tmux")
    monkeypatch.setenv("https_proxy", "http://it's me:$pw@proxy.test:1")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        tmux = "tmux", "-f", os.devnull, "-S", f"{folder}/socket"
        reheard("record", "--upstream", provider.url, "--", *tmux, "new", "-d", "sleep 300")
        try:
            shown = subprocess.check_output([*tmux, "show-environment", "-g"], text=True)
        finally:
            subprocess.run([*tmux, "kill-server"], check=True)
    variables = dict(line.split("=", 1) for line in shown.splitlines() if "=" in line)
    for name in "https_proxy", "HTTPS_PROXY", "OPENAI_BASE_URL", "SSL_CERT_FILE", "REHEARD_RUN":
        assert variables.get(name) == os.environ.get(name)
