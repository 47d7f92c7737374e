"""How a change of grade looks."""

import shlex
from collections.abc import Iterator, Sequence

from reheard.common.text import one_line
from reheard.traces.schema.outcome import Outcome
from reheard.traces.store.run import Run

_MEANINGS = {
    "exact": "it held before any stale reply was used",
    "open-loop": "later replies were written for other output",
}


def totals(outcomes: Sequence[Outcome]) -> dict[str, int]:
    """An inconclusive run keeps its old grade: it is never counted as a flip."""
    return {
        "passed_before": sum(one.before == "pass" for one in outcomes),
        "passed_after": sum(
            (one.after if one.is_flip else one.before) == "pass" for one in outcomes
        ),
        "inconclusive": sum(one.evidence == "inconclusive" for one in outcomes),
    }


def grid_line(outcomes: Sequence[Outcome]) -> str:
    counts, runs = totals(outcomes), len(outcomes)
    line = f"PASS {counts['passed_before']}/{runs} -> {counts['passed_after']}/{runs}"
    return line + f", {counts['inconclusive']} inconclusive" * bool(counts["inconclusive"])


def explained(run: Run, outcome: Outcome) -> Iterator[str]:
    before, after = ((result or "?").upper() for result in (outcome.before, outcome.after))
    why = outcome.reason or _MEANINGS.get(outcome.evidence)
    yield f"{before} -> {after}, {outcome.evidence}" + (f": {one_line(why)}" if why else "")
    if outcome.passing_rounds:
        rounds = ", ".join(map(str, outcome.passing_rounds))
        several = "s of rounds" if outcome.passing_rounds[1:] else " of round"
        yield f"the action{several} {rounds} would have passed, and never ran"
    if outcome.evidence == "inconclusive":
        folder = one_line(shlex.quote(str(run.folder)))
        yield f"to settle it: reheard rerun {folder} --live-from auto"


def lines(outcomes: Sequence[tuple[Run, Outcome]]) -> Iterator[str]:
    """Flips first, and of those the regressions. Among many runs, the unchanged go unsaid."""
    for run, outcome in sorted(outcomes, key=lambda one: (not one[1].is_flip, one[1].after or "")):
        if outcome.evidence != "unchanged" or outcome.passing_rounds or len(outcomes) == 1:
            yield f"\n{one_line(run.id)}"
            yield from (f"  {line}" for line in explained(run, outcome))
