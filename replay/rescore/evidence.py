"""What a replay may claim about a grade.

Replies after the first differing round were written for the old feedback. A model whose edit was
dropped usually tries again, so running every round applies both, and that can fail a run which
would have passed. A false flip is the worst thing that reheard could report.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from reheard.traces.schema.grade import Grade, Result
from reheard.traces.schema.outcome import Evidence, Outcome
from reheard.traces.schema.summary import Summary

_SAME_FILES = (
    "the recorded replies give the same files; a model shown the new output might reply otherwise"
)


@dataclass
class Writes[Moment]:
    """Notices a later action rewriting a file that a recovered one wrote."""

    by_recovered: set[str] = field(default_factory=set)
    rewritten: str | None = None
    overwritten: list[Moment] = field(default_factory=list)
    """The workspace just before each such action."""
    _latest: Moment | None = None

    def note(self, written: set[str], left: Moment, *, recovered: bool) -> None:
        """Takes the files that a round wrote, and the workspace that it left."""
        if self._latest is not None and (again := written & self.by_recovered):
            self.rewritten = self.rewritten or min(again)
            self.overwritten.append(self._latest)
        if recovered:
            self.by_recovered |= written
        self._latest = left


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A run, gone through once more with the new behaviour. What is costly is asked on demand."""

    before: Result | None
    grade: Grade
    doubt: str | None
    """Why the control, the grader or a differing action cannot be trusted."""
    same_files: bool
    """Whether it ended with the work that the baseline ended with."""
    used_stale_reply: bool
    passed_at_once: Callable[[], bool]
    """Whether the grader passed before any stale reply was used."""
    later_doubt: str | None = None
    """As `doubt`, for an action that came after the first differing round."""
    rewritten: str | None = None
    overwritten: Iterable[Grade] = ()
    """The grades just before each action that rewrote a recovered one's file."""
    would_go_on: str | None = None
    """Why the recording is not the whole of what the agent would have done."""
    is_steady: Callable[[], bool]
    """Whether both sides of a flip keep their grades when they are graded many times."""


@dataclass(frozen=True, slots=True)
class Verdict:
    evidence: Evidence
    after: Result | None = None
    reason: str | None = None
    needs_model: bool = False
    """It is inconclusive only for want of replies to the new output."""


def judge(trial: Trial) -> Verdict:
    """Applies the first rule that fits, and confirms a flip before it is claimed."""
    verdict = _first_rule(trial)
    is_flip = trial.before and verdict.after not in (None, trial.before)
    if is_flip and not trial.is_steady():
        return Verdict("inconclusive", reason="the grader is flaky: the same files got both grades")
    return verdict


def _first_rule(trial: Trial) -> Verdict:
    result = trial.grade.result
    if trial.doubt:
        return Verdict("inconclusive", reason=trial.doubt)
    if result is None:
        return Verdict("inconclusive", reason=f"the grader could not run: {trial.grade.error}")
    same_files = trial.same_files and trial.before in (None, result)
    # A stale retry may have brought the files back, and the grade with them.
    is_regraded = (grade.result != result for grade in trial.overwritten)
    if same_files and not (trial.would_go_on or trial.later_doubt or any(is_regraded)):
        return Verdict("unchanged", result, _SAME_FILES if trial.used_stale_reply else None)
    is_whole = not (trial.used_stale_reply or trial.would_go_on or trial.later_doubt)
    if is_whole or (result == "pass" and trial.passed_at_once()):
        return Verdict("exact", result)
    if trial.later_doubt:
        return Verdict("inconclusive", reason=trial.later_doubt)
    if result == "fail" and (reason := _why_not_a_fail(trial)):
        return Verdict("inconclusive", reason=reason, needs_model=True)
    return Verdict("open-loop", result)


def _why_not_a_fail(trial: Trial) -> str | None:
    if trial.rewritten:
        return f"a later action rewrote {trial.rewritten}, which a recovered one wrote"
    if trial.would_go_on:
        return trial.would_go_on
    if trial.before == "pass":
        return "the run had passed, and a model that saw the damage would have answered it"
    return None


def inconclusive(before: Result | None, reason: str) -> Outcome:
    return Outcome(before=before, after=None, evidence="inconclusive", reason=reason)


def limit_reached(summary: Summary) -> str | None:
    """Names what ended a run before its agent had finished."""
    if summary.cut_short:
        return "the recording was cut short"
    if summary.ended == "crash" and (summary.source == "imported" or summary.failed_calls):
        return "the tool crashed"
    return {"step limit": "step limit", "timeout": "time limit"}.get(summary.ended or "")
