"""A replay's claim about a grade."""

from typing import Literal

from msgspec import Struct

from reheard.traces.schema.grade import Result

type Evidence = Literal["inconclusive", "unchanged", "exact", "open-loop"]


class Outcome(Struct, frozen=True, kw_only=True):
    """What a change does to a run's grade, and how far that can be trusted."""

    before: Result | None
    after: Result | None
    """None where the evidence is inconclusive."""
    evidence: Evidence
    reason: str | None = None
    passing_rounds: tuple[int, ...] = ()
    """Wasted rounds whose action alone, on the workspace of that moment, makes the grader pass."""

    @property
    def is_flip(self) -> bool:
        return self.before is not None and self.after not in (None, self.before)
