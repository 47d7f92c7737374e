"""Grades a workspace. A grader that could not run gives an error, never a FAIL."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.grading.junit import Results
from reheard.sandbox.isolation.process import Finished, run_limited
from reheard.sandbox.workspace import Workspace
from reheard.traces.schema.grade import Grade

GRADER_SECONDS = 1800

_CANNOT_EXECUTE = (126, 127)
_PYTEST_DID_NOT_RUN = (3, 4, 5)  # an internal error, bad usage, no tests
_LARGEST_REPORT = 64 * 2**20


def grade(copy: Workspace, grader: Grader, seconds: float = GRADER_SECONDS) -> Grade:
    """The hidden files go over a further copy, which no action ever sees."""
    with copy.fork() as graded:
        _lay_over(graded, grader)
        temporary = "/tmp" if copy.stage.isolation.is_sealed else graded.scratch / "tmp"
        report = f"{temporary}/reheard-junit.xml"
        variables = {"PYTEST_ADDOPTS": f"--junitxml={report}"} if grader.tests else {}
        before = dict(_reports(graded.scratch)) if grader.tests else {}
        done = graded.run(
            grader.command.replace("{junit}", report), seconds=seconds, variables=variables
        )
        if not grader.tests or _why_not_run(grader.command, done):
            return _by_exit_code(grader.command, done)
        written = (path for path, when in _reports(graded.scratch) if before.get(path) != when)
        results = Results(path.read_bytes() for path in written)
    if not results.found_a_report:
        advice = "have the command write one to {junit}"
        return Grade(result=None, error=f"it wrote no JUnit XML ({done.last_line}); {advice}")
    passed, total = sum(map(results.passed, grader.tests)), len(grader.tests)
    return Grade(result="pass" if passed == total else "fail", passed=passed, total=total)


def grade_in_place(command: str, folder: Path, variables: Mapping[str, str]) -> Grade:
    """The user's own command, in their own folder."""
    done = run_limited(
        ["/bin/sh", "-c", command], seconds=GRADER_SECONDS, folder=folder, environment=variables
    )
    return _by_exit_code(command, done)


def _by_exit_code(command: str, done: Finished) -> Grade:
    if error := _why_not_run(command, done):
        return Grade(result=None, error=error)
    return Grade(result="fail" if done.exit_code else "pass")


def _why_not_run(command: str, done: Finished) -> str | None:
    if done.limit or not done.exit_code:
        return done.limit
    # The interpreter itself, not a traceback, says that what the command names is missing.
    missing = re.search(
        r"(?m)^\S*(?:python[\d.]*: (?:No module named|can't open file)"
        r"|sh: (?:\d+: )?(?:cannot|can't) open|bwrap: )",
        done.output[:500],
    )
    runs_pytest = "pytest" in command and done.exit_code in _PYTEST_DID_NOT_RUN
    broke_conftest = "while loading conftest" in done.output  # which the tool's own change can do
    if missing or done.exit_code in _CANNOT_EXECUTE or (runs_pytest and not broke_conftest):
        return f"exit code {done.exit_code}: {done.last_line}"
    return None


def _lay_over(copy: Workspace, grader: Grader) -> None:
    if grader.hidden:
        with copy.stage.objects.view(copy.folder, grader.hidden) as view:
            view.git("checkout-index", "--all", "--force")  # replaces a link; never follows one
    for path in (copy.folder / name for name in grader.removed):
        if path.parent.resolve() == path.parent and (path.is_symlink() or path.is_file()):
            path.unlink()


def _reports(folder: Path) -> Iterator[tuple[Path, int]]:
    """With the time of each one's last change, so that a report planted by the tool is not read."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names if name.endswith(".xml")):
            if not path.is_symlink() and path.is_file() and path.stat().st_size <= _LARGEST_REPORT:
                yield path, path.stat().st_ctime_ns
