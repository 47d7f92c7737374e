import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from reheard.common import parallel
from reheard.common.errors import InputError
from reheard.common.parallel import parallel_map, processes


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 2)


def test_results_come_in_order_from_other_processes_which_then_end():
    offset = 7
    with parallel_map(lambda n: (n + offset, os.getpid()), range(100)) as results:
        numbers, pids = zip(*results, strict=True)
    assert numbers == tuple(range(7, 107))
    assert os.getpid() not in pids
    assert not any(map(psutil.pid_exists, pids))


def test_workers_that_keep_pace_do_not_run_far_ahead():
    def work(number):
        Path(f"done-{number}").touch()
        return number

    with parallel_map(work, range(640), keep_pace=True) as results:
        assert [next(results) for _ in range(40)] == list(range(40))
        time.sleep(0.3)
        assert len(list(Path().glob("done-*"))) <= 6 * 32
        assert list(results) == list(range(40, 640))


def test_a_script_needs_no_main_guard_and_is_never_forked():
    Path("beside.py").write_text("def double(n): return 2 * n")
    Path("script.py").write_text(
        "import os, dataclasses, beside\n"
        "from reheard.common import parallel\n"
        "os.register_at_fork(before=lambda: print('forked'))\n"
        "parallel.cores = lambda: 2\n"
        "print('started')\n"
        "@dataclasses.dataclass\n"
        "class Box: n: int\n"
        "def work(n): return Box(beside.double(n))\n"
        "with parallel.parallel_map(work, range(64)) as results:\n"
        "    print(list(results) == [Box(2 * n) for n in range(64)])\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\nTrue\n", "")


def test_a_job_that_prints_or_reads_does_not_garble_the_results(capfd):
    def work(word):
        print(word)
        subprocess.run(["sh", "-c", "cat; echo child"], check=True)
        return word.upper()

    with processes(1) as workers:
        assert list(workers.each(work, ["a", "b"])) == ["A", "B"]
    printed = capfd.readouterr()
    assert (printed.out, sorted(printed.err.split())) == ("", ["a", "b", "child", "child"])


def test_errors_and_log_records_reach_the_parent(caplog):
    def work(number):
        log = logging.getLogger("reheard.job")
        log.debug("hidden")
        try:
            return 1 / number
        except ZeroDivisionError:
            log.warning("%d%% failed", 100, exc_info=True)
        except TypeError as error:
            raise InputError("not a number") from error

    caplog.set_level(logging.INFO, "reheard")
    with processes(1) as workers:
        assert list(workers.each(work, [2, 0])) == [0.5, None]
        with pytest.raises(InputError, match="not a number"):
            list(workers.each(work, ["x"]))
    assert caplog.messages == ["100% failed"]
    assert "ZeroDivisionError" in caplog.text


def test_a_killed_worker_is_an_error_and_not_a_hang():
    with pytest.raises(ChildProcessError, match="a worker was killed"), processes(2) as workers:
        list(workers.each(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(4)))


def test_a_busy_worker_ends_with_its_parent():
    script = (
        "import os, time\n"
        "from reheard.common.parallel import processes\n"
        "def work(_): print(os.getpid(), flush=True); time.sleep(600)\n"
        "with processes(1) as workers: list(workers.each(work, [0]))\n"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as parent:
        assert int(parent.stderr.readline()) != parent.pid
        parent.kill()
        assert parent.communicate(timeout=60)[1] == b""  # the worker held this pipe too
