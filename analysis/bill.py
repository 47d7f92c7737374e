"""Cost tables."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from typing import Self

import polars as pl

from reheard.analysis.frames import TOKENS, Progress, billed_frames
from reheard.analysis.prices.own import OwnPrice
from reheard.analysis.what_if import WhatIf
from reheard.common.errors import InputError
from reheard.common.text import counted
from reheard.traces.store.run import Run

_RUN_KEYS = ("tool", "task", "run", "result")
_CALL_KEYS = ("model", "provider", "thread", "day")
_PROMPT = pl.sum_horizontal("input", "cache_read", "cache_write").sum()


def total(column: str) -> pl.Expr:
    """A sum that is null, not zero, when nothing is known."""
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum()).alias(column)


def _ratio(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return pl.when(whole > 0).then(part / whole)


SPEND = [
    pl.len().alias("calls"),
    *map(total, TOKENS),
    total("cost_usd").round(10),
    pl.col("priced_by").null_count().alias("unpriced_calls"),
]


@dataclass(frozen=True, slots=True)
class Spend:
    calls: int
    input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None
    cost_usd: float | None
    unpriced_calls: int

    @property
    def tokens(self) -> int | None:
        counts = [self.input, self.cache_read, self.cache_write, self.output]
        return None if self.input is None else sum(filter(None, counts))


class Bill:
    """The priced calls of some runs."""

    def __init__(
        self,
        runs: Sequence[Run],
        prices: Sequence[OwnPrice] = (),
        what_if: WhatIf | None = None,
        *,
        count_reruns: bool = False,
        progress: Progress = lambda steps, total: steps,
    ) -> None:
        """A rerun repeats another run's replies, so by default it counts in no pass rate."""
        self.runs, self._what_if, self._count_reruns = runs, what_if or WhatIf(), count_reruns
        self.prices = prices
        self._facts, self.calls = billed_frames(runs, prices, self._what_if, progress)
        self._undated = 0

    def within(
        self,
        since: datetime | None = None,
        until: datetime | None = None,
        where: Mapping[str, str] = {},
    ) -> Self:
        """Only the calls from `since` to before `until`, and those whose keys have these values."""
        conditions = [
            pl.col(key).cast(pl.String).str.to_lowercase() == it.lower()
            for key, it in where.items()
        ]
        narrowed = copy(self)
        if conditions:
            narrowed.calls = self.keyed(list(where)).filter(conditions).select(self.calls.columns)
        period = [pl.col("started") >= since] if since else []
        period += [pl.col("started") < until] if until else []
        if period:
            narrowed._undated += narrowed.calls["started"].null_count()
            narrowed.calls = narrowed.calls.filter(period)
        return narrowed

    def total(self) -> Spend:
        return Spend(*self.calls.select(SPEND).row(0))

    def of(self, calls: Iterable[tuple[int, int]]) -> Spend:
        """What was spent on some calls, each named by its run's index and its `seq`."""
        picked = self.calls.join(_named(calls), on=["run_index", "seq"], how="semi")
        return Spend(*picked.select(SPEND).row(0))

    def each_run(self) -> list[Spend]:
        rows = self.calls.group_by("run_index").agg(SPEND).iter_rows()
        spends = {index: Spend(*spend) for index, *spend in rows}
        return [spends.get(index) or self.of([]) for index in range(len(self.runs))]

    def answered_calls(self) -> int:
        return len(self.calls.filter(pl.col("priced_by").ne_missing("not billed")))

    def lacks_a_price(self) -> bool:
        return (
            len(self.calls.filter(pl.col("priced_by").is_null(), pl.col("input").is_not_null())) > 0
        )

    def keyed(self, keys: Sequence[str]) -> pl.DataFrame:
        """The calls, with the facts of their runs and a column for each key that is a label."""
        labels = self._labels([key for key in keys if key not in (*_RUN_KEYS, *_CALL_KEYS)])
        wanted = dict.fromkeys(["result", "is_rerun", *(key for key in keys if key in _RUN_KEYS)])
        facts = self._facts.select(*wanted, *labels)
        day = [pl.col("started").dt.date().alias("day")] * ("day" in keys)
        return self.calls.with_columns(*facts[self.calls["run_index"]], *day)

    def by(
        self, keys: Sequence[str], wasted: Iterable[tuple[int, int]] | None = None
    ) -> pl.DataFrame:
        """A row for each group, the dearest first. `wasted` names calls as `of` does."""
        keys = list(dict.fromkeys(keys))
        counts = pl.col("result").is_not_null() & (~pl.col("is_rerun") | self._count_reruns)
        run, cost = pl.col("run_index"), pl.col("cost_usd")
        passes = run.filter(counts & (pl.col("result") == "pass")).n_unique()
        is_whole = pl.col("priced_by").filter(counts).null_count() == 0
        measures = {
            "graded": run.filter(counts).n_unique(),
            "passes": passes,
            "cost_per_pass": pl.when(is_whole).then(_ratio(cost.filter(counts).sum(), passes)),
            "cache_hit_rate": _ratio(pl.col("cache_read").sum(), _PROMPT),
            "sent_before_rate": _ratio(pl.col("sent_before").sum(), _PROMPT),
            "first_token_ms": pl.col("first_token_ms").median(),
        }
        calls = self.keyed(keys)
        if wasted is not None:
            marked = _named(set(wasted)).with_columns(is_wasted=True)
            calls = calls.join(marked, on=["run_index", "seq"], how="left")
            spent = cost.filter("is_wasted").sum().round(10)
            measures["wasted_cost_usd"] = pl.when(cost.count() > 0).then(spent)
        return (
            calls.group_by([pl.col(key).alias(f"key:{key}") for key in keys])
            .agg(run.n_unique().alias("runs"), *SPEND, **measures)
            .rename({f"key:{key}": key for key in keys})
            .sort("cost_usd", *keys, descending=[True, *[False] * len(keys)], nulls_last=True)
        )

    def per_run(self, key: str) -> pl.DataFrame:
        """Each run that counts, with its value of `key` as `arm`: that of most of its tokens."""
        calls = self.keyed([key, "task"]).filter(~pl.col("is_rerun") | self._count_reruns)
        weight = pl.sum_horizontal(TOKENS).sum().over("run_index", key)
        arm = pl.col(key).cast(pl.String).sort_by("weight").last()
        grouped = calls.with_columns(weight=weight).group_by("run_index")
        return grouped.agg(pl.col("task", "result").first(), *SPEND, arm=arm)

    def by_run(self) -> pl.DataFrame:
        """A row for each run, the oldest first, whether or not it made a call."""
        spend = self.calls.group_by("run_index").agg(SPEND)
        return (
            self._facts.join(spend, on="run_index", how="left")
            .with_columns(pl.col("calls", "unpriced_calls").fill_null(0))
            .sort("started", "run_index")
            .drop("run_index")
        )

    def caveats(self) -> list[str]:
        """What the totals leave out or assume."""
        unpriced, uncounted = pl.col("priced_by").is_null(), pl.col("input").is_null()
        kinds = {
            "Left out, with no usage from the provider: {calls}.": unpriced & uncounted,
            "Left out, with no known price: {calls} to {models}. Add one with --prices.": (
                unpriced & ~uncounted
            ),
            "List-price equivalents, not money spent, at a flat rate: {calls}.": pl.col(
                "flat_rate"
            ),
            "At the list price of the model's maker, since the host has none: {calls}.": (
                (pl.col("priced_by") == "maker's list") & (self._what_if.as_model is None)
            ),
        }
        notes = list(self._what_if.assumptions())
        if self._undated:
            notes.append(f"Left out, with no recorded time: {counted(self._undated, 'call')}.")
        if lost := int(self._facts["lost_calls"].sum()):
            notes.append(
                f"Left out, since the trace could not be written: {counted(lost, 'call')}."
            )
        for note, condition in kinds.items():
            named_models = pl.col("model").filter(condition).fill_null("an unnamed model")
            models = self.calls.select(named_models).to_series()
            if len(models):
                named = ", ".join(models.unique().sort().head(5))
                notes.append(note.format(calls=counted(len(models), "call"), models=named))
        return notes

    def _labels(self, names: Sequence[str]) -> list[pl.Series]:
        known = {name for run in self.runs for name in run.summary.labels} if names else set()
        for name in names:
            if name in known and name in (*self.calls.columns, *_MEASURES):
                raise InputError(f"the label {name} is named like a column; record it as another")
            if name not in known:
                choices = [*_RUN_KEYS, *_CALL_KEYS, *sorted(known)]
                nearest = get_close_matches(name.lower(), choices, 1)
                advice = f"did you mean {nearest[0]}?" if nearest else f"use {', '.join(choices)}"
                raise InputError(f"there is no key {name}; {advice}")
        labels = ([run.summary.labels.get(name) for run in self.runs] for name in names)
        return [
            pl.Series(name, values, pl.String) for name, values in zip(names, labels, strict=True)
        ]


_MEASURES = ("runs", "calls", "graded", "passes", "weight")


def _named(calls: Iterable[tuple[int, int]]) -> pl.DataFrame:
    return pl.DataFrame(list(calls), {"run_index": pl.UInt32, "seq": pl.Int64}, orient="row")
