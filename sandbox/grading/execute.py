"""Runs a grader once, on a workspace that may be spoiled."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp

from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.grading.junit import Results
from reheard.sandbox.grading.results import (
    Status,
    by_exit_code,
    by_tests,
    cause_in,
    not_graded,
    why_not_run,
)
from reheard.sandbox.isolation.process import Finished
from reheard.sandbox.tasks import harness
from reheard.sandbox.workspace import Workspace
from reheard.traces.schema.grade import Grade

_LARGEST_REPORT = 65 * 2**20
_HARNESS_STATUS: dict[str, Status] = {"PASSED": "passed", "XFAIL": "passed", "SKIPPED": "skipped"}


def run_grader(workspace: Workspace, grader: Grader) -> Grade:
    """Lays the hidden files over the workspace, and runs the grader there."""
    _lay_over(workspace, grader)
    # A new folder, so that no action can have left a report in it.
    outside = Path(mkdtemp(prefix="reheard-", dir=workspace.scratch / "tmp"))
    inside = Path("/tmp", outside.name) if workspace.sandbox.isolation.is_isolated else outside
    command = grader.command.replace("{junit}", f"{inside}/junit.xml")
    if not grader.tests:
        return by_exit_code(grader.command, workspace.run(command, seconds=grader.time_limit))
    if grader.log_parser:
        folder = shlex.quote(str(inside))
        script = f"{{ (\n{command}\n); echo $? >{folder}/code; }} 2>&1 | tee {folder}/log"
        done = workspace.run(f"{script}; exit $(cat {folder}/code)", seconds=grader.time_limit)
        return _by_log(grader, grader.log_parser, done, outside / "log")
    started = outside.stat().st_ctime_ns
    options = f'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS --junitxml={inside}/junit.xml"'
    done = workspace.run(f"{options}; {command}", seconds=grader.time_limit)
    if done.limit:
        return not_graded(done, done.limit)
    results = Results([_read(outside / "junit.xml")])
    if not all(map(results.status, grader.tests)):  # the runner may have its own place for them
        results = Results(_reports(workspace.scratch, started))
    return _by_reports(grader, done, results)


def _by_reports(grader: Grader, done: Finished, results: Results) -> Grade:
    statuses = {test: status for test in grader.tests if (status := results.status(test))}
    if not statuses and (error := why_not_run(grader.command, done)):
        return not_graded(done, error)
    if not results.found_a_report:
        advice = "have the command write one to {junit}"
        return not_graded(done, f"it wrote no JUnit XML ({cause_in(done)}); {advice}")
    return by_tests(grader, done, statuses)


def _by_log(grader: Grader, parser: str, done: Finished, log: Path) -> Grade:
    if done.limit:
        return not_graded(done, done.limit)
    found = harness.parse_log(parser, _read(log).decode(errors="replace"))
    if not found:
        return not_graded(done, f"no test ran: {cause_in(done)}")
    statuses: dict[str, Status] = {}
    for test in grader.tests:
        # The parsers cut pytest's ids at the first space, and newer data sets do not.
        name = test.partition(" ")[0] if "::" in test and test not in found else test
        if name in found:
            statuses[test] = _HARNESS_STATUS.get(found[name], "failed")
    return by_tests(grader, done, statuses)


def _lay_over(workspace: Workspace, grader: Grader) -> None:
    if grader.hidden:
        with workspace.sandbox.store.index(workspace.folder, grader.hidden) as index:
            index.git("checkout-index", "--all", "--force")  # replaces a link; never follows one
    for path in (workspace.folder / name for name in grader.removed):
        if path.parent.resolve() == path.parent and (path.is_symlink() or path.is_file()):
            path.unlink()


def _reports(folder: Path, since: int) -> Iterator[bytes]:
    """Reads the XML files written after `since`, and so none that the tool planted."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names if name.endswith(".xml")):
            if path.lstat().st_ctime_ns > since:
                yield _read(path)


def _read(file: Path) -> bytes:
    is_plain = file.resolve() == file and file.is_file()
    return file.read_bytes() if is_plain and file.stat().st_size <= _LARGEST_REPORT else b""
