"""Prints a change of grade, with its evidence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from reheard.cli.views.grade import grade_lines
from reheard.common.text import counted, one_line, printable
from reheard.traces.schema.outcome import ActionResult, Outcome
from reheard.traces.store.run import Run

_MEANINGS = {
    "exact": "the grade rests on no stale reply",
    "open-loop": "later replies were written for other output",
}
_ACTIONS_SHOWN, _OUTPUT_LINES, _DIFF_LINES, _WIDTH = 6, 4, 24, 160


def explained(run: Run, outcome: Outcome) -> Iterator[str]:
    """Yields the claim, and what else is known, a line each."""
    before, after = ((result or "?").upper() for result in (outcome.before, outcome.after))
    why = outcome.reason or _MEANINGS.get(outcome.evidence)
    yield f"{before} -> {after}, {outcome.evidence}" + (f": {one_line(why)}" if why else "")
    if passing := outcome.passing_rounds:
        actions = "actions of rounds" if passing[1:] else "action of round"
        yield f"the {actions} {_spans(passing)} would have passed, and never ran"
    if facts := list(_facts(outcome)):
        yield "; ".join(facts)
    yield from _held_and_lost(outcome)
    if outcome.advice:
        yield f"to settle it: {printable(outcome.advice)}"


def evidence(outcome: Outcome, *, in_full: bool = False) -> Iterator[str]:
    """Yields the differing actions with their output, the grader's findings and the new diff."""
    shown = outcome.actions if in_full else outcome.actions[:_ACTIONS_SHOWN]
    for action in shown:
        yield from _action(action, None if in_full else _OUTPUT_LINES)
    if left_out := len(outcome.actions) - len(shown):
        yield f"and {counted(left_out, 'more action')} (--all shows each)"
    if outcome.grade:
        yield f"grader: {one_line(str(outcome.grade))}"
        yield from (f"  {line}" for line in grade_lines(outcome.grade, 60 if in_full else 6))
    if outcome.diff:
        yield "new diff:"
        lines = [
            it for it in outcome.diff.splitlines() if not it.startswith(("index ", "diff --git"))
        ]
        yield from _quoted(lines, None if in_full else _DIFF_LINES, keep_end=False)


def lines(outcomes: Sequence[tuple[Run, Outcome]], show_all: bool | None) -> Iterator[str]:
    """Yields each run's outcome, flips first.

    Among many runs, those that are unchanged are only counted, and only flips get their evidence.
    """
    is_alone, unsaid = len(outcomes) == 1, Counter[str]()
    for run, outcome in sorted(outcomes, key=lambda one: (not one[1].is_flip, one[1].after or "")):
        has_news = outcome.passing_rounds or any(_held_and_lost(outcome))
        if (
            outcome.evidence != "unchanged"
            or has_news
            or is_alone
            or (show_all and outcome.actions)
        ):
            yield f"\n{one_line(run.id)}"
            yield from (f"  {line}" for line in explained(run, outcome))
            if show_all or (show_all is None and (is_alone or outcome.is_flip)):
                yield from (f"  {line}" for line in evidence(outcome, in_full=bool(show_all)))
        elif outcome.reason:
            unsaid[outcome.reason] += 1
    for reason, count in unsaid.items():
        yield f"\n{counted(count, 'run')} unchanged: {reason}"


def _facts(outcome: Outcome) -> Iterator[str]:
    if outcome.after is None and outcome.replayed:
        yield f"the walk ends in {outcome.replayed.upper()}"
    if (fidelity := outcome.fidelity) and fidelity.rounds:
        outputs = counted(fidelity.rounds, "output")
        yield f"the control reproduces {fidelity.reproduced} of {outputs}"
    if outcome.diverged_at:
        yield f"the new output diverges at round {outcome.diverged_at}"
    if outcome.state == "kept":
        yield "state is kept"


def _held_and_lost(outcome: Outcome) -> Iterator[str]:
    recorded = [one.round for one in outcome.each_round if one.before == "pass"]
    walked = [one.round for one in outcome.each_round if one.after == "pass"]
    sides = [("the run", recorded, outcome.before)]
    if (walked, outcome.replayed) != (recorded, outcome.before):
        sides.append(("the new walk", walked, outcome.replayed))
    for who, rounds, final in sides:
        if rounds:
            where = f"{'rounds' if rounds[1:] else 'round'} {_spans(rounds)}"
            lost = ", and then lost it" if final == "fail" else ""
            yield f"{who} held a passing workspace at {where}{lost}"
    if outcome.each_round and not (recorded or walked):
        yield "no round leaves a passing workspace"


def _spans(rounds: Sequence[int]) -> str:
    """Writes 3, 4, 5, 9 as `3 to 5, 9`."""
    groups = groupby(enumerate(rounds), key=lambda one: one[1] - one[0])
    spans = ([number for _, number in group] for _, group in groups)
    return ", ".join(f"{it[0]} to {it[-1]}" if it[2:] else ", ".join(map(str, it)) for it in spans)


def _action(action: ActionResult, most_lines: int | None) -> Iterator[str]:
    ending = "not run" if action.exit_code is None else f"exit code {action.exit_code}"
    yield f"round {action.round}, {ending}: {one_line(action.action, 48)}"
    if action.doubt:
        yield f"  in doubt: {one_line(action.doubt)}"
    yield from _quoted(action.output.rstrip().splitlines(), most_lines, keep_end=True)


def _quoted(lines: Sequence[str], most: int | None, *, keep_end: bool) -> Iterator[str]:
    shown = list(lines)
    if most is not None and len(lines) > most:
        gap = f"[{counted(len(lines) - most, 'more line')}]"
        shown = [gap, *lines[-most:]] if keep_end else [*lines[:most], gap]
    return (f"  | {printable(line[:_WIDTH])}".rstrip() for line in shown)
