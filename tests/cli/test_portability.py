"""The commands that only read runs, on a Python that lacks what only Unix has."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import reheard, reheard_json, write

# Every Python that a test starts runs this first, workers and parsers included.
WITHOUT_UNIX = """
    import multiprocessing, os, select, signal, stat, sys

    multiprocessing.set_start_method("spawn")
    for name in "fcntl termios tty pty resource grp".split():
        sys.modules[name] = None
    for name in "fork forkpty killpg setsid setns sched_getaffinity".split():
        delattr(os, name)
    for name in "SIGHUP SIGKILL SIGUSR1 SIGUSR2 SIGALRM SIGWINCH alarm setitimer".split():
        delattr(signal, name)
    os.cpu_count = os.process_cpu_count = lambda: 2

    def select_sockets(*arguments, real=select.select):
        for file in (*arguments[0], *arguments[1]):
            if not stat.S_ISSOCK(os.stat(file if type(file) is int else file.fileno()).st_mode):
                raise OSError("not a socket")
        return real(*arguments)

    select.select = select_sockets
"""
RUNS = 40  # enough for two workers
GLUED = "```sh\nls\n``````sh\npwd\n```"


@pytest.fixture(autouse=True)
def without_unix(monkeypatch):
    monkeypatch.setenv(
        "PYTHONPATH", str(write("site/sitecustomize.py", WITHOUT_UNIX).parent.absolute())
    )


def test_the_stand_in_system_lacks_fcntl_and_the_library_loads_there():
    script = (
        "import reheard.replay, reheard.traces, reheard.analysis; print('loaded'); import fcntl"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "loaded\n", done.stderr
    assert "import of fcntl halted" in done.stderr


@pytest.mark.slow
def test_logs_are_imported_replayed_audited_priced_and_reported():
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    for number in range(RUNS):
        messages = [
            {"role": "user", "content": f"Fix bug {number}."},
            {"role": "assistant", "content": GLUED, "usage": usage},
            {"role": "user", "content": "SyntaxError: invalid syntax"},
            {"role": "assistant", "content": "Let me look at the files.", "usage": usage},
        ]
        write(f"logs/{number}.json", json.dumps({"model": "gpt-4o", "messages": messages}))
    write("mine.py", "def parse(text): return []")

    reheard("import", "logs", "--out", "runs")
    assert reheard_json("replay", "runs")["totals"]["recovered"] == RUNS
    assert reheard_json("replay", "runs", "--parser", "mine.py:parse")["totals"]["lost"] == RUNS
    assert [row["kind"] for row in reheard_json("audit", "runs")].count("stall") == RUNS
    (row,) = reheard_json("cost", "runs", "--details")
    assert row["cost_usd"] == pytest.approx(2 * RUNS * 0.0035)
    reheard("report", "runs")
    assert Path("report.html").read_text().count('id="data-run-') == RUNS
    assert len(reheard_json("search", "syntaxerror", "runs")) == RUNS
