"""Lays out the report's charts. `chart.html` draws one as SVG. What is unknown is not drawn."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from math import ceil, floor, log10
from operator import itemgetter

import polars as pl

from reheard.common.text import dollars, tokens

_COLOURS = ("#3b82f6", "#f97316", "#10b981", "#d946ef", "#eab308", "#ef4444", "#06b6d4", "#8b5cf6")
MOST_ARMS = len(_COLOURS)
_MOST_CURVES = 60
_MOST_INTERVALS = 6
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 506, 12, 262  # the plot's edges, in a drawing of 540 by 310

type Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Axis:
    """A linear scale from zero to `largest`, drawn from `start` to `end`."""

    title: str
    largest: float
    start: int
    end: int
    ticks: list[tuple[float, str]]
    """Each tick's value and label."""

    def position(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * value / self.largest, 1)


@dataclass(frozen=True, slots=True)
class Series:
    """One arm's marks. Points are in the axes' units."""

    name: str
    colour: str
    note: str
    dots: Sequence[Point] = ()
    lines: Sequence[Sequence[Point]] = ()
    faint_lines: Sequence[Sequence[Point]] = ()


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: list[Series]
    left_out: list[str]
    """The arms that cannot be drawn."""

    def path(self, line: Sequence[Point]) -> str:
        """Returns a line as SVG path data. With round caps, a lone point shows as a dot."""
        points = [f"{self.x.position(x):g},{self.y.position(y):g}" for x, y in line]
        return f"M{' '.join(points)}h0"


def cost_against_passes(arms: Sequence[str], runs: pl.DataFrame) -> Chart | None:
    """Plots each arm's graded runs as one dot, if all of their calls have a price.

    `runs` has `arm`, `result`, `cost_usd` and `unpriced_calls`.
    """
    series, left_out = [], []
    for arm, colour in zip(arms, _COLOURS, strict=False):
        graded = runs.filter(arm=arm).drop_nulls("result")
        if graded.is_empty() or graded["unpriced_calls"].sum():
            left_out.append(arm)
            continue
        cost = float(graded["cost_usd"].sum()) / len(graded)
        rate = len(graded.filter(result="pass")) / len(graded)
        note = f"{rate:.0%} at {dollars(cost)} a run"
        series.append(Series(arm, colour, note, dots=[(cost, rate)]))
    if not series:
        return None
    highest_cost = max(cost for one in series for cost, _ in one.dots) or 1
    x = _axis("Dollars a graded run", highest_cost * 1.05, _LEFT, _RIGHT, _exact_dollars)
    y = _axis("Pass rate", 1, _BOTTOM, _TOP, "{:.0%}".format)
    return Chart("Cost against pass rate", x, y, series, left_out)


def token_curves(arms: Sequence[str], calls: pl.DataFrame) -> Chart | None:
    """Plots the prompt's size by round: faintly for each run, and boldly for each arm's median.

    `calls` has `arm`, `run_index`, `round` and `prompt`, which is null where it is unknown.
    """
    series, left_out = [], []
    for arm, colour in zip(arms, _COLOURS, strict=False):
        own = calls.filter(arm=arm).drop_nulls("prompt").sort("round", maintain_order=True)
        if own.is_empty():
            left_out.append(arm)
            continue
        some = own.filter(pl.col("run_index").rank("dense") <= _MOST_CURVES)
        faint = [line for run in some.partition_by("run_index") for line in _median_lines(run)]
        median = _median_lines(own)
        last_round, last_size = median[-1][-1]
        note = f"{tokens(last_size)} tokens at round {last_round}"
        series.append(Series(arm, colour, note, lines=median, faint_lines=faint))
    points = [point for one in series for line in (*one.lines, *one.faint_lines) for point in line]
    if not points:
        return None
    # At least as many as the intervals, so that no tick is a fraction.
    rounds, sizes = (max(*values, _MOST_INTERVALS) for values in zip(*points, strict=True))
    x = _axis("Round", rounds, _LEFT, _RIGHT, "{:,.0f}".format)
    y = _axis("Prompt tokens", sizes, _BOTTOM, _TOP, _short_count)
    return Chart("How the prompt grows: each run, and the median", x, y, series, left_out)


def _median_lines(calls: pl.DataFrame) -> list[list[Point]]:
    """Returns the median of each round, as lines that break where a round is missing."""
    medians = calls.group_by("round", maintain_order=True).agg(pl.col("prompt").median())
    # Consecutive rounds are all equally far from their row numbers.
    keyed = ((point[0] - row, point) for row, point in enumerate(medians.iter_rows()))
    return [[point for _, point in line] for _, line in groupby(keyed, itemgetter(0))]


def _axis(title: str, value: float, start: int, end: int, label: Callable[[float], str]) -> Axis:
    """Returns an axis that reaches `value`, with ticks at 1, 2 or 5 times a power of ten."""
    step = next(step for step in _steps(value) if value / step <= _MOST_INTERVALS)
    values = [step * number for number in range(ceil(value / step) + 1)]
    return Axis(title, values[-1], start, end, [(one, label(one)) for one in values])


def _steps(value: float) -> Iterable[float]:
    return (digit * 10.0**power for power in count(floor(log10(value)) - 1) for digit in (1, 2, 5))


def _exact_dollars(amount: float) -> str:
    return f"${amount:,.10f}".rstrip("0").rstrip(".")


def _short_count(number: float) -> str:
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if number >= size:
            return f"{number / size:g}{suffix}"
    return f"{number:g}"
