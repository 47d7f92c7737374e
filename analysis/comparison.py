"""Two ways of doing the same tasks, paired task by task."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import comb, sqrt
from statistics import NormalDist

import polars as pl

from reheard.analysis.bill import Bill
from reheard.analysis.frames import ALL_TOKENS
from reheard.common.errors import InputError
from reheard.common.text import counted, dollars, tokens

FEWEST_TASKS = 6
"""With fewer, even winning every one could be chance, at the 5% level."""

_LEVEL = 0.05
_Z = NormalDist().inv_cdf(1 - _LEVEL / 2)


@dataclass(frozen=True, slots=True)
class Difference:
    """The first less the second, as a mean over tasks, with its 95% interval."""

    tasks: int
    mean: float | None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    """Of the exact sign test, two-sided."""

    def in_words(self, show: Callable[[float], str]) -> str:
        if self.mean is None:
            return "unknown."
        if self.low is None or self.high is None:
            return f"{show(self.mean)}, but there are too few tasks to tell."
        is_clear = not self.low <= 0 <= self.high and (self.p_value or 0) < _LEVEL
        verdict = "is unlikely to be chance" if is_clear else "could be chance"
        return f"{show(self.mean)} (95%: {show(self.low)} to {show(self.high)}), which {verdict}."


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How two values of a key, such as two models, did on the same tasks."""

    first: str
    second: str
    tasks: int
    wins: int
    losses: int
    ties: int
    only_first: list[str]
    """The tasks that the first passed at least once, and the second never."""
    only_second: list[str]
    median_tokens: tuple[float | None, float | None]
    pass_rate: Difference
    cost_usd: Difference

    def in_words(self) -> Iterator[str]:
        shared = counted(self.tasks, "shared task")
        yield f"{shared}: {self.wins} won, {self.losses} lost, {self.ties} tied."
        yield f"Pass rate: {self.pass_rate.in_words(lambda rate: f'{rate * 100:+.0f} points')}"
        yield f"Cost a task: {self.cost_usd.in_words(_signed_dollars)}"
        first, second = ("unknown" if n is None else tokens(n) for n in self.median_tokens)
        yield f"Median tokens a task: {first} against {second}."


def _signed_dollars(amount: float) -> str:
    size = abs(amount)
    sign = "-" if amount < 0 else "+"
    return sign + (f"${size:.6f}" if 0 < size < 0.0001 else dollars(size))


def compare(bill: Bill, key: str) -> list[Comparison]:
    """Compares each pair of the key's values on the tasks that they share.

    Repeats of a task are averaged first. Raises InputError if no two share a task.
    """
    known = bill.per_run(key).drop_nulls(["arm", "task"])
    arms = known.group_by("arm", "task").agg(
        passed=(pl.col("result") == "pass").mean(),
        cost=pl.when(pl.col("unpriced_calls") == 0).then("cost_usd").mean(),
        tokens=ALL_TOKENS.median(),
    )
    if not (comparisons := list(_pairs(arms))):
        raise InputError(f"comparing needs runs of the same task under two values of {key}")
    return comparisons


def _pairs(arms: pl.DataFrame) -> Iterator[Comparison]:
    pairs = arms.join(arms, on="task", suffix="_2").filter(pl.col("arm") < pl.col("arm_2"))
    ordered = pairs.sort("arm", "arm_2", "task")
    for (first, second), both in ordered.group_by("arm", "arm_2", maintain_order=True):
        passes = (both["passed"] - both["passed_2"]).drop_nulls()
        medians = both.select(pl.col("tokens", "tokens_2").median()).row(0)
        yield Comparison(
            first=first,
            second=second,
            tasks=len(both),
            wins=int((passes > 0).sum()),
            losses=int((passes < 0).sum()),
            ties=int((passes == 0).sum()),
            only_first=both.filter(pl.col("passed") > 0, passed_2=0)["task"].to_list(),
            only_second=both.filter(pl.col("passed_2") > 0, passed=0)["task"].to_list(),
            median_tokens=(medians[0], medians[1]),
            pass_rate=_of_rates(passes.to_list()),
            cost_usd=_of_amounts((both["cost"] - both["cost_2"]).drop_nulls().to_list()),
        )


def _of_rates(differences: list[float]) -> Difference:
    """Returns Agresti and Min's interval for paired proportions, which ties do not collapse."""
    tasks, total = len(differences), sum(differences)
    if tasks < FEWEST_TASKS:
        return Difference(tasks, total / tasks if tasks else None)
    padded = tasks + 2
    error = sqrt(sum(d * d for d in differences) + 1 - total**2 / padded) / padded
    centre = total / padded
    low, high = max(centre - _Z * error, -1), min(centre + _Z * error, 1)
    return Difference(tasks, total / tasks, low, high, _sign_test(differences))


def _sign_test(differences: list[float]) -> float:
    """Returns the chance that a coin splits the untied tasks at least this unevenly.

    Where most tasks go one way and the mean the other, the test supports no claim, and gives 1.
    """
    up, down = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    if (up - down) * sum(differences) <= 0:
        return 1.0
    return min(2 * sum(comb(up + down, k) for k in range(min(up, down) + 1)) / (1 << up + down), 1)


def _of_amounts(differences: list[float]) -> Difference:
    """Returns Student's interval, with the quantile from its Cornish-Fisher series."""
    tasks = len(differences)
    mean = sum(differences) / tasks if tasks else None
    if mean is None or tasks < FEWEST_TASKS:
        return Difference(tasks, mean)
    free = tasks - 1
    t = _Z + (_Z**3 + _Z) / (4 * free) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * free**2)
    t += (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / (384 * free**3)
    error = sqrt(sum((d - mean) ** 2 for d in differences) / free / tasks)
    return Difference(tasks, mean, mean - t * error, mean + t * error, _sign_test(differences))
