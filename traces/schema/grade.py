"""A grader's verdict on a workspace."""

from typing import Literal

from msgspec import Struct

type Result = Literal["pass", "fail"]


class Grade(Struct, frozen=True, kw_only=True):
    result: Result | None
    """None: the grader could not run, and `error` says why."""
    error: str | None = None
    passed: int | None = None
    """None, like `total`, unless the task names its tests."""
    total: int | None = None
    exit_code: int | None = None
    output: str | None = None
    """What the grader printed, with the middle of a long text left out."""
    failed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Named tests that did not run."""
    tried_network: bool = False
    """The grader tried to reach a network that the sandbox does not have."""
    hit_limit: bool = False
    """A limit on its time, memory or output ended the grader."""
    reason: str | None = None
    """Why it is a FAIL, where no failed test shows that: a hang, say."""

    def __str__(self) -> str:
        if self.result is None:
            return f"not graded: {self.error}"
        tests = "" if self.total is None else f" ({self.passed} of {self.total} tests)"
        return self.result.upper() + tests
