"""What decides a run's grade. It is stored with the run's setup."""

from msgspec import Struct

USUAL_SECONDS = 1800


class Grader(Struct, frozen=True, kw_only=True):
    command: str
    hidden: str | None = None
    """The tree of the files that are laid over the workspace."""
    removed: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    """If any are named, these decide and the exit code does not."""
    seconds: float | None = None
    solution: str | None = None
    """The blob of a patch that is known to pass."""
    log_parser: str | None = None
    """The parser of SWE-bench that reads the results from the output. None: JUnit XML."""
    may_skip: tuple[str, ...] = ()
    """Those of `tests` that also count as passed if they are skipped."""

    @property
    def time_limit(self) -> float:
        return self.seconds or USUAL_SECONDS
