"""`replay`: what a change of parser does to past runs, and what it does to their grades."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from reheard.common.parallel import Workers, cores, processes
from reheard.replay.diff import ParserPair, Replayed
from reheard.replay.parsers.specs import Loader
from reheard.traces.schema.outcome import State
from reheard.traces.store.run import Run

if TYPE_CHECKING:
    from reheard.analysis.bill import Bill, Spend
    from reheard.replay.rescore.execute import Rescorer

type Progress = Callable[[Iterable[Replayed], str, int], Iterable[Replayed]]
"""Wraps the results as they come, given a label and their number."""


@dataclass(frozen=True, kw_only=True)
class Totals:
    runs: int
    rounds: int
    recovered: int
    lost: int
    changed: int
    stalled_runs: int
    caught: int
    """Stalls that only the new guard finds. `missed` is the reverse."""
    missed: int
    parser_faults: int
    baseline_faults: int


@dataclass(frozen=True, kw_only=True)
class GradeTotals:
    passed_before: int
    passed_after: int
    """An inconclusive run counts as neither PASS nor FAIL."""
    settled: int
    inconclusive: int
    inconclusive_passed_before: int


@dataclass(frozen=True)
class Replay:
    parser: str
    baseline: str
    guards: tuple[str, str] | None
    """The specs of the new guard and the old, if any were compared."""
    results: Sequence[Replayed]
    totals: Totals
    bill: "Bill"

    @cached_property
    def wasted(self) -> "Spend":
        """What was spent on the recovered rounds."""
        return self.bill.of(
            (index, difference.turn.call.seq)
            for index, replayed in enumerate(self.results)
            for difference in replayed.differences
            if difference.change == "recovered"
        )

    @property
    def grades(self) -> GradeTotals | None:
        """None until the runs are re-scored."""
        outcomes = [replayed.outcome for replayed in self.results if replayed.outcome]
        settled = [outcome for outcome in outcomes if outcome.evidence != "inconclusive"]
        if not outcomes:
            return None
        return GradeTotals(
            passed_before=sum(outcome.before == "pass" for outcome in outcomes),
            inconclusive_passed_before=sum(it.before == "pass" and not it.after for it in outcomes),
            passed_after=sum(outcome.after == "pass" for outcome in settled),
            settled=len(settled),
            inconclusive=len(outcomes) - len(settled),
        )


def replay(
    runs: Sequence[Run],
    parser: str = "builtin",
    baseline: str | None = None,
    *,
    guard: str | None = None,
    guard_baseline: str | None = None,
    python: str | None = None,
    parser_seconds: float = 5,
    stateless: bool = False,
    rescorer: "Rescorer | None" = None,
    workers: Workers | None = None,
    progress: Progress = lambda results, label, count: results,
) -> Replay:
    """Puts each reply of these runs through two parsers, named by their specs, and compares.

    `stateless` says that a user's parsers keep nothing between replies, so each core gets a copy.
    With a `rescorer`, each run is also executed and graded, one a core unless `workers` is given.
    Raises ReheardError if a parser cannot be used, or no run can be executed.
    """
    with ExitStack() as stack:
        loader = Loader(python, parser_seconds, copies=cores() if stateless else 1)
        parsers = stack.enter_context(loader.open_pair(parser, baseline))
        guards = None
        if guard or guard_baseline:
            loader = Loader(python, parser_seconds, "guard")
            guards = stack.enter_context(loader.open_pair(guard or "builtin", guard_baseline))
        pair = ParserPair(*parsers, guards)
        with pair.replaying(runs, keep_turns=rescorer is not None) as replaying:
            bill = None if rescorer else _bill(runs)
            results = list(progress(replaying, "Replaying", len(runs)))
        pair.check()
    if rescorer:
        with ExitStack() as stack:
            workers = workers or stack.enter_context(processes(min(cores(), len(runs) or 1)))
            executing = rescorer.rescore(results, workers)
            bill = _bill(runs)
            list(progress(executing, "Executing", len(runs)))
    assert bill is not None
    specs = guards and (guards[0].spec, guards[1].spec)
    return Replay(
        pair.parser.spec, pair.baseline.spec, specs, results, _totals(pair, results), bill
    )


def rescore(
    runs: Sequence[Run],
    parser: str = "builtin",
    baseline: str | None = None,
    *,
    tasks: str | Path | None = None,
    grade: str | None = None,
    state: State | None = None,
    each_round: bool = False,
) -> Replay:
    """Replays these runs, executes both parsers' actions in the sandbox, and grades them.

    `tasks` is a task's folder, or a folder of them. Raises ReheardError as `replay` does.
    """
    from reheard.replay.rescore.execute import Rescorer
    from reheard.replay.rescore.setups import SetupOverrides
    from reheard.sandbox.tasks.task import load_tasks

    overrides = SetupOverrides(tasks=load_tasks(Path(tasks)) if tasks else {}, grade=grade)
    rescorer = Rescorer(overrides=overrides, state=state, each_round=each_round)
    return replay(runs, parser, baseline, rescorer=rescorer)


def _bill(runs: Sequence[Run]) -> "Bill":
    """Prices the runs. It is slow to load, so it is called while the workers work."""
    from reheard.analysis.bill import Bill

    return Bill(runs)


def _totals(pair: ParserPair, results: Sequence[Replayed]) -> Totals:
    changes = Counter[str](it.change for one in results for it in one.differences)
    changes.update(it.change for one in results for it in one.guard_differences)
    return Totals(
        runs=len(results),
        rounds=sum(replayed.rounds for replayed in results),
        recovered=changes["recovered"],
        lost=changes["lost"],
        changed=changes["changed"],
        stalled_runs=sum(replayed.stalled_on is not None for replayed in results),
        caught=changes["caught"],
        missed=changes["missed"],
        parser_faults=pair.parser.faults,
        baseline_faults=pair.baseline.faults,
    )
