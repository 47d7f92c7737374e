"""Runs a suite's cells, each as a recording of its own, and picks up where it left off."""

import hashlib
import logging
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from reheard.common.errors import InputError
from reheard.common.files import lock, write_atomic
from reheard.common.parallel import Workers
from reheard.common.text import counted, one_line
from reheard.lab.grid.cell import record_cell
from reheard.lab.grid.suite import Cell
from reheard.lab.record.budget import SPENT, Budget
from reheard.lab.record.repeats import RepeatLimit
from reheard.sandbox.grading.machinery import is_test_file
from reheard.sandbox.run_setup import load_setup
from reheard.sandbox.snapshots.git_store import GitStore, changed
from reheard.traces.schema.call import CallStats
from reheard.traces.store.find import list_in_store, private_folder
from reheard.traces.store.run import TRACE, Run

log = logging.getLogger(__name__)

_BESIDE_TESTS = re.compile(r"(?:^|/)(?:tests?/|conftest\.py$)")
_BAD_REQUEST = (400, 413, 422)
# Anthropic answers 400 when the credit is used up, and Gemini when the key has expired.
_ABOUT_THE_ACCOUNT = re.compile(r"(?i)credit|billing|quota|usage limit|api[ _-]?key")
_SIGNALLED = (129, 130, 143)
# Files beside an attempt's folder, with the fingerprints of its cell and of its tool.
_CELL_SUFFIX, _TOOL_SUFFIX = ".question", ".tool"


@dataclass(frozen=True, slots=True)
class CellResult:
    """A cell's latest run, if it got as far as one."""

    cell: Cell
    run: Run | None
    error: str | None
    """Why the cell says nothing of its tool. It is run again next time."""
    edited_tests: bool = False


class Grid:
    """The folder of a suite's runs, with the budget that they share."""

    def __init__(self, suite: Path, out: Path | None, budget: str | None) -> None:
        name = hashlib.sha256(bytes(suite.resolve())).hexdigest()[:10]
        self.folder = (out or private_folder("grids") / f"{suite.stem}-{name}").absolute()
        self._suite_folder = suite.parent.absolute()
        self._budget = Budget.parse(budget, self.folder) if budget else None

    def run(self, cells: Sequence[Cell], workers: Workers) -> Iterator[CellResult]:
        """Runs the cells that are not finished, and yields every cell's result as it is known."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.folder / ".lock").open("w") as held:
            if not lock(held.fileno(), wait=False):
                raise InputError(f"another grid is at work in {self.folder}")
            finished = {cell: result for cell in cells if (result := self._finished(cell))}
            waiting = deque(cell for cell in cells if cell not in finished)
            stale = [
                cell for cell in waiting if self._attempts(cell) and not self._attempt_of(cell)
            ]
            if stale:
                how_many = counted(len(stale), "cell")
                log.info("running %s again: the tool or task has changed", how_many)
            yield from finished.values()

            def affordable() -> Iterator[Cell]:
                while waiting and not self._overrun():
                    yield waiting.popleft()

            yield from workers.each(self._run_cell, affordable())
            why = self._overrun() if waiting else None
            yield from (CellResult(cell, None, why or SPENT) for cell in waiting)

    def _overrun(self) -> str | None:
        return self._budget.overrun() if self._budget else None

    def _attempts(self, cell: Cell) -> list[Path]:
        """Lists the attempts in order. All are kept, since a failed one may have been billed."""
        traces = (self.folder / cell.name).glob(f"attempt-[0-9][0-9][0-9]/{TRACE}")
        return sorted(trace.parent for trace in traces)

    def _attempt_of(self, cell: Cell) -> Path | None:
        """Finds the latest attempt that had today's task, options and tool."""
        for attempt in reversed(self._attempts(cell)):
            of_cell, of_tool = attempt.with_suffix(_CELL_SUFFIX), attempt.with_suffix(_TOOL_SUFFIX)
            if not of_cell.exists() or of_cell.read_text() != cell.fingerprint:
                continue
            if not of_tool.exists():  # release 0.1 kept none, so changes count from now on
                write_atomic(of_tool, cell.tool.fingerprint.encode())
            if of_tool.read_text() == cell.tool.fingerprint:
                return attempt
        return None

    def _finished(self, cell: Cell) -> CellResult | None:
        attempt = self._attempt_of(cell)
        result = self._result(cell, Run(attempt)) if attempt else None
        return result if result and result.error is None else None

    def _run_cell(self, cell: Cell) -> CellResult:
        folder = self.folder / cell.name
        folder.mkdir(parents=True, exist_ok=True)
        # The recorder holds this lock too. If it outlives us, the next to try waits for its result.
        with (folder / ".lock").open("w") as held:
            lock(held.fileno())
            if result := self._finished(cell):
                return result
            earlier = self._attempts(cell)
            number = int(earlier[-1].name.removeprefix("attempt-")) if earlier else 0
            out = folder / f"attempt-{number + 1:03}"
            write_atomic(out.with_suffix(_TOOL_SUFFIX), cell.tool.fingerprint.encode())
            write_atomic(out.with_suffix(_CELL_SUFFIX), cell.fingerprint.encode())
            said = record_cell(cell, out, self._budget, self._suite_folder, held.fileno())
        if not (out / TRACE).exists():
            return CellResult(cell, None, one_line(said, 300) or "the recorder ended with no word")
        if self.folder.is_relative_to(private_folder("grids")):
            list_in_store(Run(out))
        return self._result(cell, Run(out))

    def _result(self, cell: Cell, run: Run) -> CellResult:
        return CellResult(cell, run, self._error(cell, run), _edited_tests(run))

    def _error(self, cell: Cell, run: Run) -> str | None:
        """Says why a run is no result for its tool, if something else ended it."""
        summary = run.summary
        if summary.result == "pass":
            return None
        if summary.cut_short or summary.exit_code is None or summary.exit_code in _SIGNALLED:
            return "it was interrupted"
        calls = [call for call in run.read(CallStats) if call.is_model_call]
        if not calls:
            return f"the tool made no model call, and exited with {summary.exit_code}"
        last = calls[-1]
        ungraded = None if summary.result else str(summary.grade or "it was not graded")
        if last.status == HTTPStatus.FORBIDDEN:  # which is how our own limits refuse a call
            repeats = cell.tool.options.max_repeats
            if repeats and RepeatLimit(repeats).overrun(run.folder):
                return ungraded  # a loop is the model's own failure
            if overrun := self._overrun():
                return overrun
        if last.error and last.error.kind != "cancelled" and not _is_the_tools_fault(calls):
            return f"the provider failed ({last.status}): {one_line(last.error.message, 200)}"
        if all(call.error and call.first_token_ms is None for call in calls):
            return "the model never began to answer"
        return ungraded


def _is_the_tools_fault(calls: Sequence[CallStats]) -> bool:
    """Says whether the last call was refused for what the tool sent, such as too long a prompt.

    If no call ever worked, the cause may as well be the suite's: a wrong model's name or option.
    """
    last = calls[-1]
    if last.status not in _BAD_REQUEST or all(call.error for call in calls):
        return False
    return not (last.error and _ABOUT_THE_ACCOUNT.search(last.error.message))


def _edited_tests(run: Run) -> bool:
    """Says whether the run changed a test that the task had, or wrote where a hidden one goes."""
    setup = load_setup(run.id)
    if not (setup and setup.start and setup.end):
        return False
    store = GitStore()
    start = store.files(setup.start.tree)
    hidden = store.files(setup.grader.hidden) if setup.grader and setup.grader.hidden else {}
    touched = changed(start, store.files(setup.end))
    tests = {name for name in touched if is_test_file(name) or _BESIDE_TESTS.search(name)}
    return bool(touched & hidden.keys() or tests & start.keys())
