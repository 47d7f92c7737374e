"""Runs a suite's cells, each as a recording of its own, and picks up where it left off."""

import fcntl
import hashlib
import logging
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from reheard.common.errors import InputError
from reheard.common.parallel import Workers
from reheard.common.text import one_line
from reheard.lab.grid.suite import Cell
from reheard.lab.record.budget import SPENT, Budget
from reheard.sandbox.run_setup import load_setup
from reheard.sandbox.snapshots.git_store import GitStore, changed
from reheard.traces.schema.call import CallStats
from reheard.traces.store.find import list_in_store, private_folder
from reheard.traces.store.run import TRACE, Run

log = logging.getLogger(__name__)

_A_TEST = re.compile(r"(?:^|/)(?:tests?/|test_|conftest\.py$)|[._](?:test|spec)\.\w+$")
_TOOLS_OWN_FAULT = (400, 413, 422)
_SIGNALLED = (129, 130, 143)


@dataclass(frozen=True, slots=True)
class CellResult:
    cell: Cell
    run: Run | None
    error: str | None
    """Why the cell says nothing of its tool. It is run again next time."""
    edited_tests: bool = False


class Grid:
    def __init__(self, suite: Path, out: Path | None, budget: str | None) -> None:
        name = hashlib.sha256(bytes(suite.resolve())).hexdigest()[:10]
        self.folder = (out or private_folder("grids") / f"{suite.stem}-{name}").absolute()
        self._suite, self._budget_text = suite, budget
        self._budget = budget and Budget.parse(budget, self.folder)

    def play(self, cells: Sequence[Cell], workers: Workers) -> Iterator[CellResult]:
        """Each cell as it ends."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.folder / ".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"another grid is at work in {self.folder}") from error
            finished = {cell: played for cell in cells if (played := self._finished(cell))}
            yield from finished.values()
            waiting = deque(cell for cell in cells if cell not in finished)

            def affordable() -> Iterator[Cell]:
                while waiting and not self._overrun():
                    yield waiting.popleft()

            yield from workers.each(self._play, affordable())
            why = self._overrun() if waiting else None
            yield from (CellResult(cell, None, why or SPENT) for cell in waiting)

    def _overrun(self) -> str | None:
        return self._budget.overrun(self.folder) if self._budget else None

    def _attempts(self, cell: Cell) -> list[Path]:
        """Every one is kept, since a failed one may have been billed."""
        return sorted(
            trace.parent
            for trace in (self.folder / cell.name).glob(f"attempt-[0-9][0-9][0-9]/{TRACE}")
        )

    def _finished(self, cell: Cell) -> CellResult | None:
        attempts = self._attempts(cell)
        for attempt in reversed(attempts):
            question = attempt.with_suffix(".question")
            if question.exists() and question.read_text() == cell.question:
                played = _judged(cell, Run(attempt))
                return played if played.error is None else None
        if attempts:
            log.info("a cell whose tool or task has changed is run again")
        return None

    def _play(self, cell: Cell) -> CellResult:
        (folder := self.folder / cell.name).mkdir(parents=True, exist_ok=True)
        # The recorder holds this lock too. If it outlives us, the next to try waits for its result.
        with (folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if played := self._finished(cell):
                return played
            earlier = self._attempts(cell)
            number = int(earlier[-1].name.removeprefix("attempt-")) if earlier else 0
            out = folder / f"attempt-{number + 1:03}"
            out.with_suffix(".question").write_text(cell.question)
            said = self._record(cell, out, lock.fileno())
        if not (out / TRACE).exists():
            return CellResult(cell, None, one_line(said.removeprefix("reheard: "), 300))
        if self.folder.is_relative_to(private_folder("grids")):
            list_in_store(Run(out))
        return _judged(cell, Run(out))

    def _record(self, cell: Cell, out: Path, lock: int) -> str:
        """The last line that the recorder printed."""
        options = [f"--out={out}", f"--grid-folder={self.folder}"]
        options += [f"--budget={self._budget_text}"] * bool(self._budget)
        with TemporaryFile() as output:
            subprocess.run(
                [sys.executable, "-P", "-m", "reheard.cli", "record", *options, *cell.words],
                cwd=self._suite.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock],
                check=False,
            )
            output.seek(max(output.tell() - 2000, 0))
            return output.read().decode(errors="replace").strip().rpartition("\n")[2]


def _judged(cell: Cell, run: Run) -> CellResult:
    return CellResult(cell, run, _error(run), _edited_tests(run))


def _error(run: Run) -> str | None:
    summary = run.summary
    if summary.result == "pass":
        return None
    if summary.cut_short or summary.exit_code is None or summary.exit_code in _SIGNALLED:
        return "it was interrupted"
    calls = [call for call in run.read(CallStats) if call.is_model_call]
    if not calls:
        return f"the tool made no model call, and exited with {summary.exit_code}"
    last = calls[-1]
    if last.error and last.error.kind != "cancelled" and last.status not in _TOOLS_OWN_FAULT:
        is_ours = SPENT in last.error.message
        return (
            SPENT
            if is_ours
            else f"the provider failed ({last.status}): {one_line(last.error.message, 200)}"
        )
    return None if summary.result else str(summary.grade or "the task has no grader")


def _edited_tests(run: Run) -> bool:
    scene = load_setup(run.id)
    if not (scene and scene.start and scene.end):
        return False
    objects = GitStore()
    start = objects.files(scene.start.tree)
    hidden = objects.files(scene.grader.hidden) if scene.grader and scene.grader.hidden else {}
    touched = changed(start, objects.files(scene.end))
    return any(name in hidden or (name in start and _A_TEST.search(name)) for name in touched)
