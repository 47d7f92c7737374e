"""The viewer and the report in Chromium, on copies of the public runs, and beside agentsview."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count, cycle
from pathlib import Path
from statistics import median

from logs import AGENTSVIEW, write_session
from measure import heading, row, timed
from msgspec import structs
from playwright.sync_api import Browser, Error, Page, sync_playwright
from traffic import multiply

from reheard.traces import Call, Summary, find_runs
from reheard.traces.ingest.capture import Entry
from reheard.traces.ingest.writer import RunWriter

PORT = 9400
DRAWN = "main[aria-busy=false]"
RUNS_DRAWN = f"{DRAWN} [aria-label=Runs] td"
LOG_MEGABYTES = 300


@contextmanager
def running(command: str) -> Iterator[subprocess.Popen]:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, shell=True, text=True, start_new_session=True, **pipes) as it:
        try:
            yield it
        finally:
            os.killpg(it.pid, signal.SIGINT)


@contextmanager
def viewing(names: str = "", after: str = "true") -> Iterator[str]:
    with running(f"{after} >&2 && exec reheard view --no-open {names}") as process:
        yield process.stdout.readline().strip()


def until(page: Page, selector: str) -> None:
    """Waits frame by frame. Playwright's own wait for a selector backs off to half a second."""
    page.wait_for_function("it => document.querySelector(it)", arg=selector, timeout=300_000)


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def opening(page: Page, address: str, selector: str = DRAWN, times: int = 1) -> float:
    def load() -> None:
        page.goto(address, wait_until="commit")
        until(page, selector)

    taken = []
    for _ in range(times):
        page.goto("about:blank")
        taken.append(seconds(load))
    return median(taken)


def searching(page: Page, text: str) -> float:
    """Types into a run's page, from where the server has not lately looked for new runs."""
    time.sleep(2)
    page.fill("#search input", text)
    taken = seconds(lambda: (page.keyboard.press("Enter"), until(page, "#found")))
    page.go_back()
    until(page, ".card")
    return taken


class GrowingRun:
    """A run that is still being recorded, made of the public runs' calls."""

    def __init__(self, folder: str, rounds: int) -> None:
        calls = [call for run in find_runs("real") for call in run.calls() if call.parent]
        self._calls, self._numbers = cycle(calls), count(1)
        self._writer = RunWriter(Path(folder), Summary(id=Path(folder).name))
        self._last: Call | None = None
        for _ in range(rounds):
            self.add()

    def add(self) -> int:
        call, seq = next(self._calls), next(self._numbers)
        echo = (self._last.reply.as_message(),) if self._last else ()
        place = {"seq": seq, "round": seq, "parent": seq - 1 or None}
        self._last = structs.replace(call, messages=echo + call.messages[1:], **place)
        return self._writer.store(Entry(self._last)).seq

    def showing(self, page: Page) -> list[float]:
        """Returns the seconds from storing a call until it is on the page, for ten calls."""
        taken = []
        for _ in range(10):
            time.sleep(2)  # as a model takes
            taken.append(seconds(lambda: until(page, f"[data-round='{self.add()}']")))
        return taken


def many_runs(page: Page) -> None:
    multiply(Path("real"), Path("many"), 100)
    short, long = GrowingRun("many/short", 20), GrowingRun("many/long", 5000)
    time.sleep(2)  # what has just changed is not cached
    heading("On 10,000 runs", "Seconds")
    for when in "the first time", "again":
        start = time.perf_counter()
        with viewing("many") as address:
            opening(page, address, RUNS_DRAWN)
            row(f"From the command to the table of runs, {when}", time.perf_counter() - start)
            until(page, "[aria-label='Kinds of wasted round']")
            row(f"And to their wasted rounds, {when}", time.perf_counter() - start)
    with viewing("many") as address:
        opening(page, address, "[aria-label='Kinds of wasted round']")
        row("Opening the table of runs", opening(page, address, RUNS_DRAWN, 5))
        row("A key in the filter", seconds(lambda: page.fill("#filter", "n")))
        row("Opening a run of 5,000 rounds", opening(page, f"{address}#/run/long"))
        row("And then its wasted rounds", seconds(lambda: until(page, "#wasted-after")))
        for kind, text in ("no run", "zebra crossing"), ("a few", "dedent_filter"), ("all", "bash"):
            row(f"A search for a text that is in {kind}", searching(page, text))
        for name, run in ("short", short), ("long", long):
            opening(page, f"{address}#/run/{name}")
            taken = run.showing(page)
            rounds = "20" if run is short else "5,000"
            row(f"A new call in a run of {rounds} rounds, the median of ten", median(taken))
            row("The slowest of those", max(taken))
    row(
        "`search`, for a text that is in no run",
        timed("reheard search zebras many").seconds,
    )
    row("`show`, of 5,000 rounds", timed("reheard show many/long").seconds)
    row("`diff`, of 20 rounds and 5,000", timed("reheard diff many/short many/long").seconds)


def reports(page: Page) -> None:
    heading("Runs in a report", "Writing, s", "MB", "Opening, s", "Then a run, s", "A search, s")
    for copies in 1, 10:
        names = " ".join(f"many/{number}" for number in range(copies))
        writing = timed(f"reheard report {names}").seconds
        file = Path("report.html").absolute()
        assert file.read_bytes().count(b'id="data-run-') == 100 * copies
        opened = opening(page, file.as_uri(), RUNS_DRAWN, 3)
        run = seconds(lambda: (page.click("[aria-label=Runs] td a"), until(page, ".card")))
        size = file.stat().st_size / 1e6
        row(f"{100 * copies:,}", writing, size, opened, run, searching(page, "zebra crossing"))


@contextmanager
def reheard_on(page: Page) -> Iterator[None]:
    with viewing(after="reheard import") as address:
        opening(page, address, RUNS_DRAWN)
        yield
        until(page, f"{DRAWN}:not(:has(#auditing))")


@contextmanager
def agentsview_on(page: Page) -> Iterator[None]:
    with running(f"exec {AGENTSVIEW} serve --no-browser --no-update-check --port {PORT} >&2"):
        while True:
            with suppress(Error):  # it is not listening yet
                page.goto(f"http://127.0.0.1:{PORT}", wait_until="commit")
                break
            time.sleep(0.02)
        until(page, ".session-item")
        yield
        timed(f"{AGENTSVIEW} sync")


def to_the_first_page(browser: Browser, tool: Callable[[Page], AbstractContextManager]) -> float:
    """Each tool may finish its work in the background afterwards, off the clock."""
    with browser.new_page() as page:
        start = time.perf_counter()
        with tool(page):
            return time.perf_counter() - start


def beside_agentsview(browser: Browser) -> None:
    numbers, written = count(), 0
    while written < LOG_MEGABYTES * 10**6:
        written += write_session(next(numbers))
    heading("To the first page", "reheard, s", "agentsview, s", "Times as fast")
    for when, times in ("The first time", 1), ("Again", 5):
        turns = [
            [to_the_first_page(browser, tool) for tool in (reheard_on, agentsview_on)]
            for _ in range(times)
        ]
        ours, theirs = map(median, zip(*turns, strict=True))
        row(when, ours, theirs, theirs / ours)


def main() -> None:
    assert not any(Path.home().iterdir()), "this needs an empty home; use `make bench ONLY=viewer`"
    timed(f"reheard import {os.environ['REHEARD_CORPUS']}/runs/mini-swe-agent --out real")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        many_runs(page)
        reports(page)
        page.close()
        beside_agentsview(browser)


if __name__ == "__main__":
    main()
