"""A real Dask scheduler with two worker processes, on loopback."""

import json
import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import REHEARD, conversation, eventually, refusal, reheard, reheard_json, write

from reheard.lab.demo import stories
from reheard.traces import find_runs

pytestmark = [pytest.mark.usefixtures("bubblewrap"), pytest.mark.slow]

FIX = "sed -i 's,//,/,' calc.py"
DASK = [sys.executable, "-m", "dask"]
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def started(*command, **options):
    with subprocess.Popen(
        command, stderr=subprocess.DEVNULL, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def overheard(port):
    """A relay in front of the scheduler, and all the bytes that it was sent."""
    heard = bytearray()

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                heard.extend(data)
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as scheduler:
                threading.Thread(target=copy, args=(scheduler, self.request), daemon=True).start()
                copy(self.request, scheduler)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        yield f"tcp://127.0.0.1:{relay.server_address[1]}", heard
        relay.shutdown()


@pytest.fixture
def cluster(tmp_path_factory):
    """The workers stand elsewhere, know no store, and have a key of their own."""
    folder = tmp_path_factory.mktemp("dask")
    theirs = os.environ | {"REHEARD_HOME": "/nowhere", "MODEL_KEY": "workers-Plant3d-key"}
    file = folder / "scheduler.json"
    with ExitStack() as stack:
        scheduler = [*DASK, "scheduler", *ON_LOOPBACK, "--port", "0", "--scheduler-file", file]
        stack.enter_context(started(*scheduler, cwd=folder))
        eventually(lambda: file.exists() and file.read_text().endswith("}"), 60)
        port = int(json.loads(file.read_text())["address"].rpartition(":")[2])
        address, heard = stack.enter_context(overheard(port))
        worker = [*DASK, "worker", address, *ON_LOOPBACK, "--nthreads", "1", "--no-nanny"]
        workers = [stack.enter_context(started(*worker, cwd=folder, env=theirs)) for _ in range(2)]
        eventually(lambda: heard.count(b"register-worker") == 2, 60)
        yield SimpleNamespace(address=address, heard=heard, workers=workers)


@pytest.fixture
def suite(provider, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "own-Plant3d-key")
    provider.script([f"```sh\n{FIX}\n```", "Done."])
    stories.write_task(Path("tasks/half"))
    return write(
        "suite.toml",
        f"""
        tasks = ["tasks/*"]
        models = ["gpt-4o"]
        repeats = 2
        upstream = "{provider.url}"
        key_env = "MODEL_KEY"
        header = ["X-Team-Token: suite-Plant3d-token"]
        [tools.acts]
        command = ["reheard", "agent", "{{prompt}}"]
        [tools.idles]
        command = ["reheard", "agent", "--parser", "none", "{{prompt}}"]
        """,
    )


def results(rows):
    return [
        (row["tool"], row["repeat"], row["result"], row["calls"], row["cost_usd"]) for row in rows
    ]


EXPECTED = [
    (tool, repeat, *rest)
    for repeat in (1, 2)
    for tool, *rest in (("acts", "pass", 2, 0.007), ("idles", "fail", 1, 0.0035))
]


def test_results_equal_the_local_ones_and_no_credential_travels(cluster, suite, provider, home):
    there = reheard_json("grid", suite, "--out", "there", "--cluster", cluster.address)
    assert {seen.headers["authorization"] for seen in provider.seen} == {
        "Bearer workers-Plant3d-key"
    }
    assert results(there) == results(reheard_json("grid", suite, "--out", "here")) == EXPECTED
    conversation("runs/flips", [f"```sh\n{FIX}```", "Done."], result="fail")
    conversation("runs/limit", ["```sh\nls```"], result="fail", ended="step limit")
    grade = "TOKEN=grade-Plant3d python3 check.py"
    replay = "replay", "runs", "--execute", "--task", "tasks/half", "--grade", grade
    rescored = reheard_json(*replay, "--cluster", cluster.address)
    assert (rescored, rescored["totals"]["passed_after"]) == (reheard_json(*replay), 1)
    assert "--task" in refusal("replay", "runs", "--execute", "--cluster", cluster.address)
    assert b"_launch" in cluster.heard
    assert b"Plant3d" not in cluster.heard
    assert not list((home / "jobs").iterdir())


@contextmanager
def caught_in_mid_call(provider, *words):
    """A grid whose first two cells each wait for their first reply."""
    answer, released = provider.answer, threading.Event()
    provider.answer = lambda request: released.wait(100) and answer(request)
    with started(REHEARD, "grid", *words, "--format", "json", stdout=subprocess.PIPE) as grid:
        eventually(lambda: len(provider.seen) == 2, 100)
        yield grid, released.set


@pytest.mark.parametrize("with_its_job", [False, True])
def test_a_killed_worker_loses_no_result_and_doubles_none(cluster, suite, provider, with_its_job):
    words = suite, "--out", "grid", "--cluster", cluster.address
    with caught_in_mid_call(provider, *words) as (grid, release):
        (os.killpg if with_its_job else os.kill)(cluster.workers[0].pid, signal.SIGKILL)
        cluster.workers[0].wait()
        release()
        assert results(json.loads(grid.communicate(timeout=150)[0])) == EXPECTED
    assert results(reheard_json("grid", *words)) == EXPECTED
    # Only a cell that died before its end is begun again.
    assert (len(provider.seen), len(find_runs("grid"))) == (6 + with_its_job, 4 + with_its_job)


def test_cells_that_outlive_their_grid_are_waited_for_and_not_paid_again(suite, provider):
    with caught_in_mid_call(provider, suite, "--out", "grid") as (grid, release):
        workers = psutil.Process(grid.pid).children()
        grid.kill()
        eventually(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))
        threading.Timer(3, release).start()
        assert results(reheard_json("grid", suite, "--out", "grid")) == EXPECTED
    assert len(provider.seen) == 6


def test_ctrl_c_starts_no_further_cell(suite, provider):
    with caught_in_mid_call(provider, suite, "--out", "grid") as (grid, release):
        os.killpg(grid.pid, signal.SIGINT)
        assert grid.wait(60) != 0
        release()
    assert (len(provider.seen), len(find_runs("grid"))) == (2, 2)


def test_no_scheduler_is_said_plainly(suite):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert "no Dask scheduler answers" in refusal("grid", suite, "--cluster", address)
    assert "--execute" in reheard("replay", "last", "--cluster", address, code=2).stderr
