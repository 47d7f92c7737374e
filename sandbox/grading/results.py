"""Reads a grade from how a grader ended, and from the results of its named tests."""

import re
from collections.abc import Mapping
from typing import Literal

from reheard.common.text import one_line
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.isolation.process import Finished
from reheard.traces.schema.grade import Grade, Result

type Status = Literal["passed", "failed", "skipped"]

_CANNOT_EXECUTE = (126, 127)
_PYTEST_DID_NOT_RUN = (3, 4, 5)  # an internal error, bad usage, no tests
# The interpreter itself, not a traceback, says that what the command names is missing.
_NOT_STARTED = re.compile(
    r"(?m)^\S*(?:python[\d.]*: (?:No module named|can't open file)"
    r"|sh: (?:\d+: )?(?:cannot|can't) open)"
)
_FAILED_TEST = re.compile(r"(?m)^(?:FAILED|ERROR) (\S+::\S+)|^(?:FAIL|ERROR): (\w+ \([\w.]+\))")
_EXCEPTION = re.compile(r"(?m)^(?:E +)?([\w.]*(?:Error|ERROR|Exception): .+)")


def by_exit_code(command: str, done: Finished) -> Grade:
    """Grades a command that names no tests."""
    if error := why_not_run(command, done):
        return not_graded(done, error)
    if not done.exit_code:
        return _graded(done, "pass")
    failed = (pytest or unittest for pytest, unittest in _FAILED_TEST.findall(done.output))
    return _graded(done, "fail", failed=tuple(dict.fromkeys(failed)))


def by_tests(grader: Grader, done: Finished, statuses: Mapping[str, Status]) -> Grade:
    """Grades by the named tests. Those that `statuses` lacks did not run."""
    may_skip = set(grader.may_skip)
    failed, missing = [], []
    for test in grader.tests:
        status = statuses.get(test)
        if status is None:
            missing.append(test)
        elif status == "failed" or (status == "skipped" and test not in may_skip):
            failed.append(test)
    stopped = not statuses and (done.exit_code or _EXCEPTION.search(done.output))
    return Grade(
        result="fail" if failed or missing else "pass",
        passed=len(grader.tests) - len(failed) - len(missing),
        total=len(grader.tests),
        exit_code=done.exit_code,
        output=done.output,
        failed=tuple(failed),
        missing=tuple(missing),
        tried_network=done.tried_network,
        reason=f"none of the named tests ran: {cause_in(done)}" if stopped else None,
    )


def not_graded(done: Finished, error: str) -> Grade:
    return _graded(done, None, error=error)


def why_not_run(command: str, done: Finished) -> str | None:
    """Says what kept the grader from giving a verdict, if anything did."""
    if done.limit or not done.exit_code:
        return done.limit
    pytest_stopped = "pytest" in command and done.exit_code in _PYTEST_DID_NOT_RUN
    if (
        pytest_stopped
        or done.exit_code in _CANNOT_EXECUTE
        or _NOT_STARTED.search(done.output[:500])
    ):
        return f"exit code {done.exit_code}: {cause_in(done)}"
    return None


def cause_in(done: Finished) -> str:
    """Picks the line that best says what went wrong: the last exception, or the last line."""
    exceptions = _EXCEPTION.findall(done.output)
    return one_line(exceptions[-1], 200) if exceptions else done.last_line


def _graded(
    done: Finished, result: Result | None, error: str | None = None, failed: tuple[str, ...] = ()
) -> Grade:
    return Grade(
        result=result,
        error=error,
        exit_code=done.exit_code,
        output=done.output,
        failed=failed,
        hit_limit=done.limit is not None,
        tried_network=done.tried_network,
    )
