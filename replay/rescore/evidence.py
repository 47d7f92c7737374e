"""What a replay may claim about a grade.

Replies after the first differing round were written for the old feedback. A model whose edit was
dropped usually tries again, so running every round applies both, and that can fail a run which
would have passed. A false flip is the worst thing that reheard could report.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from reheard.traces.schema.grade import Grade, Result
from reheard.traces.schema.outcome import Evidence, Outcome
from reheard.traces.schema.summary import Summary


@dataclass
class Writes:
    """Notices a later action rewriting a file that a recovered one wrote."""

    by_recovered: set[str] = field(default_factory=set)
    rewritten: str | None = None

    def note(self, written: set[str], *, recovered: bool) -> None:
        self.rewritten = self.rewritten or min(written & self.by_recovered, default=None)
        if recovered:
            self.by_recovered |= written


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A run, gone through once more with the new behaviour."""

    before: Result | None
    grade: Grade
    same_workspace: bool
    """Whether it ended with the files that the baseline ended with."""
    passed_at_once: Callable[[], bool]
    """Whether the grader passed just after the first differing round."""
    rewritten: str | None
    would_go_on: str | None
    """Why the recording is not the whole of what the agent would have done."""


def judge(trial: Trial) -> Outcome:
    """The first row that fits applies."""

    def claim(evidence: Evidence, after: Result | None, reason: str | None = None) -> Outcome:
        return Outcome(before=trial.before, after=after, evidence=evidence, reason=reason)

    result = trial.grade.result
    if trial.same_workspace and not trial.would_go_on:
        if trial.before and result and result != trial.before:
            return claim("inconclusive", None, "the same files got another grade")
        return claim("unchanged", trial.before or result)
    if result is None:
        return claim("inconclusive", None, f"the grader could not run: {trial.grade.error}")
    if result == "pass" and trial.passed_at_once():
        return claim("exact", result)
    if result == "fail" and trial.rewritten:
        reason = f"a later action rewrote {trial.rewritten}, which a recovered one wrote"
        return claim("inconclusive", None, reason)
    if result == "fail" and trial.would_go_on:
        return claim("inconclusive", None, trial.would_go_on)
    return claim("open-loop", result)


def inconclusive(before: Result | None, reason: str) -> Outcome:
    return Outcome(before=before, after=None, evidence="inconclusive", reason=reason)


def limit_reached(summary: Summary) -> str | None:
    if summary.cut_short:
        return "the recording was cut short"
    return {"step limit": "step limit", "timeout": "time limit"}.get(summary.ended or "")
