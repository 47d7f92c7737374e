"""A replay's claim about a grade, with the evidence for it."""

from typing import Literal

from msgspec import Struct

from reheard.traces.schema.grade import Grade, Result

type Evidence = Literal["inconclusive", "unchanged", "exact", "open-loop"]
type State = Literal["fresh", "kept"]


class Fidelity(Struct, frozen=True):
    """Of the rounds whose output the recording holds, how many the control printed alike."""

    reproduced: int
    rounds: int


class ActionResult(Struct, frozen=True, kw_only=True):
    round: int
    action: str
    exit_code: int | None
    """None: it could not be run."""
    output: str
    doubt: str | None = None
    """Why the tool might have got another result."""


class RoundGrade(Struct, frozen=True, kw_only=True):
    """The grade just after one round. None: the grader could not run, or the walk had ended."""

    round: int
    before: Result | None
    after: Result | None


class Outcome(Struct, frozen=True, kw_only=True):
    """What a change does to a run's grade, and how far that can be trusted."""

    before: Result | None
    after: Result | None
    """None where the evidence is inconclusive."""
    evidence: Evidence
    reason: str | None = None
    passing_rounds: tuple[int, ...] = ()
    """Wasted rounds whose action alone, on the workspace of that moment, makes the grader pass."""
    replayed: Result | None = None
    """The plain grade of the walk with the new parser. It is not a claim."""
    fidelity: Fidelity | None = None
    diverged_at: int | None = None
    """The first round whose recorded output the control reproduces and the new walk does not."""
    state: State | None = None
    """None: either fits the recording."""
    actions: tuple[ActionResult, ...] = ()
    """Those of the differing rounds."""
    grade: Grade | None = None
    """How `replayed` came about."""
    diff: str | None = None
    """What the new walk changed, where that is not what the baseline changed."""
    each_round: tuple[RoundGrade, ...] = ()
    advice: str | None = None
    """A command that could settle an inconclusive outcome."""

    @property
    def is_flip(self) -> bool:
        return self.before is not None and self.after not in (None, self.before)
