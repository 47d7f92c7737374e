"""The time and memory of a command, and tables to print them in."""

import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from tempfile import TemporaryFile

import psutil

from reheard.traces.store.find import CACHE, home


@dataclass
class Taken:
    seconds: float
    megabytes: float
    """The most that the process and its children held at once, counting shared pages for each."""
    output: str


def timed(command: str) -> Taken:
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        start, most = time.perf_counter(), 0
        process = subprocess.Popen(command, shell=True, stdout=output, stderr=errors)
        while not _has_ended(process, within=0.05):
            with suppress(psutil.Error):
                most = max(most, sum(one.memory_info().rss for one in tree(process.pid)))
        seconds = time.perf_counter() - start
        output.seek(0), errors.seek(0)
        assert process.returncode == 0, f"{command}: {errors.read()}"
        return Taken(seconds, most / 2**20, output.read())


def _has_ended(process: subprocess.Popen, within: float) -> bool:
    deadline = time.perf_counter() + within
    while process.poll() is None and time.perf_counter() < deadline:
        time.sleep(0.002)  # wait() backs off to 50 ms
    return process.returncode is not None


def tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def in_turns(*commands: str, times: int = 3, before: Callable[[], object] = tuple) -> list[Taken]:
    """The median time and the most memory of each, run one after another and then again."""
    rounds = []
    for _ in range(times):
        before()
        rounds.append([timed(command) for command in commands])
    return [
        Taken(median(t.seconds for t in each), max(t.megabytes for t in each), each[-1].output)
        for each in zip(*rounds, strict=True)
    ]


def forget_cache() -> None:
    shutil.rmtree(home() / CACHE, ignore_errors=True)


def heading(*titles: str, words: int = 1) -> None:
    """The first `words` columns hold words, and the rest numbers."""
    print()
    row(*titles)
    print("|---" * words + "|--:" * (len(titles) - words) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(f"{c:,.2f}" if isinstance(c, float) else str(c) for c in cells), "|")
