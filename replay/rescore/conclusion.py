"""Picks the conditions that fit the recording, and claims only what they all agree on."""

from collections import defaultdict
from collections.abc import Sequence

from reheard.replay.rescore.evidence import Verdict
from reheard.replay.rescore.experiment import Experiment
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.outcome import ActionResult, Fidelity, Outcome

_STRENGTH = ("inconclusive", "open-loop", "exact", "unchanged")
_SHOWN_CHARACTERS = 4000


def conclude(experiments: Sequence[Experiment], rerun: str | None, each_round: bool) -> Outcome:
    """Returns a run's outcome. `rerun` is the command line that would rerun it, if any."""
    fitting = _best_fitting(experiments)
    verdicts = [(experiment.verdict(), experiment) for experiment in fitting]
    verdict, shown = min(verdicts, key=lambda one: _STRENGTH.index(one[0].evidence))
    grades = [it.subject.gradebook.grade(it.work) for it in fitting]
    states = {experiment.walker.commands.conditions.state for experiment in fitting}
    passing = set.intersection(*(experiment.passing_rounds() for experiment in fitting))
    reason, advice = verdict.reason, None
    if len({grade.result for grade in grades}) > 1 and not shown.mismatch:
        verdict, advice = Verdict("inconclusive"), rerun
        reason = _disagreement(fitting)
    elif verdict.needs_model:
        advice = rerun and f"{rerun} --live-from auto"
        if shown.before == "fail" and shown.differing and not passing:
            reason = f"{reason}; {_in_sequence(shown)}"
    elif "only the tool" in (reason or ""):
        advice = rerun
    grade = shown.subject.gradebook.grade(shown.work)
    scrub = Redactor().scrub_text
    return Outcome(
        before=shown.before,
        after=verdict.after,
        evidence=verdict.evidence,
        reason=reason,
        passing_rounds=tuple(sorted(passing)),
        replayed=grade.result,
        fidelity=Fidelity(sum(shown.checked.values()), len(shown.checked)),
        diverged_at=shown.diverged_at(),
        state=states.pop() if len(states) == 1 else None,
        actions=tuple(_actions(shown)),
        grade=grade,
        diff=None
        if shown.work == shown.baseline
        else scrub(shown.subject.gradebook.diff_of(shown.work)),
        each_round=tuple(shown.each_round()) if each_round else (),
        advice=advice,
    )


def _best_fitting(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Drops each experiment whose control gets right only a part of what another's does."""
    if len(experiments) == 1:
        return list(experiments)
    hits = [{number for number, same in it.checked.items() if same} for it in experiments]
    for experiment, right in zip(experiments, hits, strict=True):
        if not experiment.file_mismatch:
            right.add(0)
    best = [
        it for it, right in zip(experiments, hits, strict=True) if not any(right < h for h in hits)
    ]
    return [experiment for experiment in best if not experiment.mismatch] or best[:1]


def _disagreement(fitting: Sequence[Experiment]) -> str:
    by_shell = defaultdict(set)
    for it in fitting:
        by_shell[it.walker.commands.conditions.shell].add(
            it.subject.gradebook.grade(it.work).result
        )
    if any(len(results) > 1 for results in by_shell.values()):
        return "kept and fresh state both fit the recording, and disagree; say which with --state"
    return "bash and sh both fit the recording, and disagree; say which with --shell"


def _in_sequence(experiment: Experiment) -> str:
    if round := experiment.first_pass_in_sequence():
        return f"the dropped actions pass in sequence, at round {round}"
    return "no dropped action passes, alone or in sequence"


def _actions(experiment: Experiment) -> list[ActionResult]:
    scrub = Redactor().scrub_text
    return [
        ActionResult(
            round=step.round.number,
            action=str(one.action),
            exit_code=one.finished.exit_code if one.finished else None,
            output=scrub(_shortened(one.finished.output)) if one.finished else "",
            doubt=one.doubt,
        )
        for step in experiment.differing
        for one in step.performed
    ]


def _shortened(output: str) -> str:
    half = _SHOWN_CHARACTERS // 2
    if len(output) <= _SHOWN_CHARACTERS:
        return output
    return f"{output[:half]}\n[{len(output) - 2 * half:,} characters left out]\n{output[-half:]}"
