"""Signals, the limit on open files, and budgets, for `serve` and `record` alike."""

import os
import resource
import sys
import threading
from pathlib import Path

import httpx
import pytest
from provider import chat, response
from support import eventually, reheard, serving, write

from reheard.traces import Run

PATH = "/v1/chat/completions"
ASK = {"model": "gpt-4o", "messages": []}
AT_ONCE = 1000
MANY_CALLS = """
import os, resource, socket, sys
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
port = int(os.environ["HTTPS_PROXY"].rpartition(":")[2])
peers = [socket.create_connection(("127.0.0.1", port)) for _ in range(int(sys.argv[1]))]
for peer in peers:
    peer.sendall(b"POST /v1/chat/completions HTTP/1.1\\r\\nContent-Length: 2\\r\\n\\r\\n{}")
print(sum(peer.recv(99).startswith(b"HTTP/1.1 200") for peer in peers))
"""


def test_ctrl_c_stops_a_serve_that_has_priced_a_call(provider):
    with serving("--upstream", provider.url, "--budget", "5usd") as proxy:
        for _ in range(2):
            httpx.post(proxy.url + PATH, json=ASK).raise_for_status()
    assert (proxy.process.returncode, proxy.run.summary.ended) == (0, "finished")


def test_ctrl_c_stops_a_serve_whose_key_command_hangs(provider):
    provider.answer = lambda request: response({"error": "expired"}, 401)
    os.mkfifo("never")
    command = "if [ -e asked ]; then touch hangs; cat never; else touch asked; echo key; fi"
    with serving("--upstream", provider.url, "--key-command", command) as proxy:
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(proxy.url + PATH, json=ASK, timeout=httpx.Timeout(60, read=1))
        eventually(Path("hangs").exists)
    Path("never").write_text("")
    assert proxy.process.returncode == 0


def test_record_passes_a_signal_on_after_it_has_priced_a_call(provider):
    tool = f"""
        import httpx, os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        for _ in range(2):
            httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json={ASK})
        os.kill(os.getppid(), signal.SIGINT)
        signal.sigwait([signal.SIGINT])
        """
    options = "--upstream", provider.url, "--budget", "5usd", "--timeout", "60"
    reheard("record", *options, "--", sys.executable, write("tool.py", tool))


def test_a_budget_counts_the_named_runs_and_holds_back_embeddings_too(provider):
    with serving("--upstream", provider.url, "--budget", "2 calls") as proxy:
        got = [httpx.post(f"{proxy.url}/run/{name}{PATH}", json=ASK).status_code for name in "abc"]
        embedding = {"model": "text-embedding-3-small", "input": "Hi"}
        got.append(httpx.post(f"{proxy.url}/v1/embeddings", json=embedding).status_code)
        got.append(httpx.get(f"{proxy.url}/v1/models").status_code)
    assert got == [200, 200, 403, 403, 200]
    assert all(f"run {name}-{proxy.run.id} is in" in proxy.said for name in "ab")


@pytest.mark.parametrize("limit", ["5usd", "2M tokens"])
def test_a_reply_without_token_counts_is_not_free(provider, limit):
    provider.answer = lambda request: response(chat("Hello.") | {"usage": None})
    advice = "stream_options.include_usage=true"
    with serving("--upstream", provider.url, "--budget", limit, "--set", advice) as proxy:
        first, second = (httpx.post(proxy.url + PATH, json=ASK) for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 403)
    assert advice in second.text
    assert provider.seen[0].json["stream_options"] == {"include_usage": True}


@pytest.mark.slow
def test_a_thousand_calls_at_once_under_the_usual_limit_which_the_tool_keeps(provider):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    all_have_come = threading.Barrier(AT_ONCE, timeout=120)

    def answer(request):
        all_have_come.wait()
        return response(chat("Hello."))

    provider.answer = answer
    options = "--out", "run", "--upstream", provider.url, "--grade", "test $(ulimit -n) = 1024"
    tool = sys.executable, write("tool.py", MANY_CALLS), AT_ONCE
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    try:
        done = reheard("record", *options, "--", *tool, prefix=["prlimit", "--nofile=1024:4096"])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    summary = Run("run").summary
    assert done.stdout.split() == ["1024", str(AT_ONCE)]
    assert (summary.calls, summary.failed_calls, summary.result) == (AT_ONCE, 0, "pass")
