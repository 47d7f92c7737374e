"""Cost tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from typing import Self

import polars as pl

from reheard.analysis.cache import Progress, no_progress
from reheard.analysis.duplicates import duplicates_in, without_rows
from reheard.analysis.frames import CALL_COLUMNS, PROMPT_TOKENS, TOKENS, billed_frames
from reheard.analysis.prices.own import OwnPrice, usual_prices
from reheard.analysis.what_if import WhatIf
from reheard.common.errors import InputError
from reheard.common.text import counted
from reheard.traces.store.run import Run

_RUN_KEYS = ("tool", "task", "run", "result", "project")
_PERIODS = {"day": None, "week": "%G-W%V", "month": "%Y-%m"}
_CALL_KEYS = ("model", "provider", "thread", *_PERIODS)
_YIELD_TO_LABELS = ("project", "week", "month")
_MEASURES = ("runs", "calls", "graded", "passes", "weight", "repaired")


def total(column: str) -> pl.Expr:
    """Returns a sum that is null, not zero, when nothing is known."""
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum()).alias(column)


def _ratio(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return pl.when(whole > 0).then(part / whole)


_IS_UNPRICED = pl.col("priced_by").is_null() | (pl.col("priced_by") == "in part")
SPEND = [
    pl.len().alias("calls"),
    *map(total, TOKENS),
    total("cost_usd").round(10),
    _IS_UNPRICED.sum().alias("unpriced_calls"),
]


@dataclass(frozen=True, slots=True)
class Spend:
    """The tokens and dollars of some calls. A figure is None if no call has it."""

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


_NOTHING = Spend(0, None, None, None, None, None, 0)


class Bill:
    """The priced calls of some runs."""

    def __init__(
        self,
        runs: Sequence[Run],
        prices: Sequence[OwnPrice] | None = None,
        what_if: WhatIf | None = None,
        *,
        count_reruns: bool = False,
        timezone: str = "UTC",
        progress: Progress = no_progress,
    ) -> None:
        """Prices the calls. With no `prices`, those in `$REHEARD_PRICES` apply.

        A rerun repeats old replies, so by default it is in no pass rate.
        """
        self.runs, self._what_if, self._count_reruns = runs, what_if or WhatIf(), count_reruns
        self.prices, self._timezone = usual_prices() if prices is None else prices, timezone
        self.facts, calls = billed_frames(runs, self.prices, self._what_if, progress)
        """`facts` has a row for each run, in the order of `runs`."""
        duplicates = duplicates_in(calls, self.facts)
        self._calls, self._duplicates = without_rows(calls, duplicates), len(duplicates)
        self._undated = 0

    @property
    def calls(self) -> pl.DataFrame:
        """A row for each billed call."""
        calls = self._calls.collect()
        self._calls = calls.lazy()  # so that they are unpacked once
        return calls

    def within(
        self,
        since: datetime | None = None,
        until: datetime | None = None,
        where: Mapping[str, str] = {},
    ) -> Self:
        """Returns a bill of the calls from `since` to before `until` that match `where`."""
        conditions = [
            pl.col(key).cast(pl.String).str.to_lowercase() == value.lower()
            for key, value in where.items()
        ]
        narrowed = copy(self)
        if conditions:
            narrowed._calls = self._keyed(list(where)).filter(conditions).select(CALL_COLUMNS)
        period = []
        if since:
            period.append(pl.col("started") >= since)
        if until:
            period.append(pl.col("started") < until)
        if period:
            undated = narrowed._calls.select(pl.col("started").null_count())
            narrowed._undated += undated.collect().item()
            narrowed._calls = narrowed._calls.filter(period)
        return narrowed

    def only(self, calls: Iterable[tuple[int, int]]) -> Self:
        """Returns a bill of some calls, each named by its run's index and its `seq`."""
        narrowed = copy(self)
        narrowed._calls = self._calls.join(_call_keys(calls), on=["run_index", "seq"], how="semi")
        return narrowed

    def total(self) -> Spend:
        """Returns what all the calls cost."""
        return Spend(*self._calls.select(SPEND).collect().row(0))

    def runs_with_calls(self) -> int:
        """Returns how many of the runs have a call in the bill."""
        return int(self._calls.select(pl.col("run_index").n_unique()).collect().item())

    def of(self, calls: Iterable[tuple[int, int]]) -> Spend:
        """Returns what some calls cost, named as for `only`."""
        return self.only(calls).total()

    def each_run(self) -> list[Spend]:
        """Returns what each run cost, in the order of `runs`."""
        rows = self._calls.group_by("run_index").agg(SPEND).collect().iter_rows()
        spends = {index: Spend(*spend) for index, *spend in rows}
        return [spends.get(index, _NOTHING) for index in range(len(self.runs))]

    def is_graded(self) -> pl.Expr:
        """Returns a filter on `keyed` for the calls of runs that count in pass rates."""
        return pl.col("result").is_not_null() & (~pl.col("is_rerun") | self._count_reruns)

    def keyed(self, keys: Sequence[str]) -> pl.DataFrame:
        """Returns the calls, with their runs' results and a column for each key."""
        return self._keyed(keys).collect()

    def _keyed(self, keys: Sequence[str]) -> pl.LazyFrame:
        labelled = [key for key in keys if self._is_label(key)]
        own = [key for key in keys if key not in labelled]
        wanted = dict.fromkeys(["result", "is_rerun", *(key for key in own if key in _RUN_KEYS)])
        facts = self.facts.select(*wanted, *map(self._label, labelled))
        calls = self._calls.with_columns(pl.lit(fact).gather("run_index") for fact in facts)
        day = pl.col("started").dt.convert_time_zone(self._timezone).dt.date()
        for key, format in _PERIODS.items():
            if key in own:
                calls = calls.with_columns((day.dt.to_string(format) if format else day).alias(key))
        return calls

    def by(
        self, keys: Sequence[str], wasted: Iterable[tuple[int, int]] | None = None
    ) -> pl.DataFrame:
        """Returns a row a group, the most expensive first. `wasted` names calls as `of` does."""
        keys = list(dict.fromkeys(keys))
        names = {key: f"key:{key}" for key in keys}  # a label may be named like a measure
        calls = self._keyed(keys).with_columns(pl.col(key).alias(names[key]) for key in keys)
        groups = list(names.values())
        marked = _call_keys(set(wasted or ())).with_columns(is_wasted=True)
        by_run = _sums_by_run(calls.join(marked, on=["run_index", "seq"], how="left"), groups)
        sums = by_run.group_by(groups).agg(**_measures(self.is_graded()))
        # A median makes Polars hold every call at once, so it gets a narrow query of its own.
        texts = [name for name in groups if sums.schema[name] == pl.String]
        medians = (
            calls.cast(dict.fromkeys(texts, pl.Categorical))
            .group_by(groups)
            .agg(pl.col("first_token_ms").median())
            .cast(dict.fromkeys(texts, pl.String))
        )
        last = ["repaired"] if wasted is None else ["repaired", "wasted_cost_usd"]
        return (
            sums.join(medians.collect(), on=groups, nulls_equal=True)
            .select(pl.exclude("repaired", "wasted_cost_usd"), *last)
            .rename({name: key for key, name in names.items()})
            .sort("cost_usd", *keys, descending=[True, *[False] * len(keys)], nulls_last=True)
        )

    def per_run(self, key: str) -> pl.DataFrame:
        """Returns each run that counts. Its `arm` is the value of `key` for most of its tokens."""
        calls = self._keyed([key, "task"]).filter(~pl.col("is_rerun") | self._count_reruns)
        weight = pl.sum_horizontal(TOKENS).sum().over("run_index", key)
        arm = pl.col(key).cast(pl.String).sort_by("weight").last()
        grouped = calls.with_columns(weight=weight).group_by("run_index")
        return grouped.agg(pl.col("task", "result").first(), *SPEND, arm=arm).collect()

    def by_run(self) -> pl.DataFrame:
        """Returns a row for each run, the oldest first, whether or not it made a call."""
        spend = self._calls.group_by("run_index").agg(SPEND).collect()
        return (
            self.facts.join(spend, on="run_index", how="left")
            .with_columns(pl.col("calls", "unpriced_calls").fill_null(0))
            .sort("started", "run_index")
            .drop("run_index", "labels")
        )

    def caveats(self) -> list[str]:
        """Returns sentences on what the totals leave out or assume."""
        unpriced, uncounted = pl.col("priced_by").is_null(), pl.col("input").is_null()
        kinds = {
            "Left out, with no usage from the provider: {calls}.": unpriced & uncounted,
            "Left out, with no known price: {calls} to {models}. Add one with --prices.": (
                unpriced & ~uncounted
            ),
            "Priced in part, since the reply leaves out some of the bill: {calls} to {models}.": (
                pl.col("priced_by") == "in part"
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
        if self._duplicates:
            repeats = counted(self._duplicates, "call")
            notes.append(f"Counted once, since a fork or a recording has them too: {repeats}.")
        if unlogged := int(self.facts["unlogged_tokens"].sum()):
            amount = counted(unlogged, "token")
            notes.append(f"Left out, since the tool counted them but logged no call: {amount}.")
        if lost := int(self.facts["lost_calls"].sum()):
            notes.append(
                f"Left out, since the trace could not be written: {counted(lost, 'call')}."
            )
        model = pl.col("model").fill_null("an unnamed model")
        counts = self._calls.group_by(model).agg(
            condition.sum().alias(note) for note, condition in kinds.items()
        )
        by_model = counts.sort("model").collect()
        for note in kinds:
            if calls := int(by_model[note].sum()):
                named = ", ".join(by_model["model"].filter(by_model[note] > 0).head(5))
                notes.append(note.format(calls=counted(calls, "call"), models=named))
        return notes

    def labels(self) -> dict[str, list[str | None]]:
        """Returns the values of each label, in the order of `runs`."""
        return self._labels

    @cached_property
    def _labels(self) -> dict[str, list[str | None]]:
        given = self.facts.select("run_index", "labels").explode("labels").unnest("labels")
        values: dict[str, list[str | None]] = defaultdict(lambda: [None] * len(self.runs))
        for index, name, value in given.drop_nulls().iter_rows():
            values[name][index] = value
        return dict(values)

    def _is_label(self, key: str) -> bool:
        if key in _YIELD_TO_LABELS:
            return key in self._labels
        return key not in (*_RUN_KEYS, *_CALL_KEYS)

    def _label(self, name: str) -> pl.Series:
        if name not in self._labels:
            choices = [*_RUN_KEYS, *_CALL_KEYS, *sorted(self._labels)]
            nearest = get_close_matches(name.lower(), choices, 1)
            advice = f"did you mean {nearest[0]}?" if nearest else f"use {', '.join(choices)}"
            raise InputError(f"there is no key {name}; {advice}")
        if name in (*CALL_COLUMNS, *_MEASURES):
            raise InputError(f"the label {name} is named like a column; record it as another")
        return pl.Series(name, self._labels[name], pl.String)


def _sums_by_run(calls: pl.LazyFrame, groups: Sequence[str]) -> pl.DataFrame:
    """Sums each run's calls in each group, which Polars does without holding every call at once."""
    is_wasted = pl.col("is_wasted").is_not_null()
    return (
        calls.with_columns(wasted_cost_usd=pl.when(is_wasted).then("cost_usd"))
        .group_by(*groups, "run_index")
        .agg(
            pl.col("result", "is_rerun").first(),
            *map(total, [*TOKENS, "sent_before", "cost_usd", "wasted_cost_usd"]),
            calls=pl.len(),
            unpriced_calls=_IS_UNPRICED.sum(),
            wasted_calls=is_wasted.sum(),
            repaired=(pl.col("repairs").list.len() > 0).sum(),
        )
        .collect()
    )


def _measures(is_graded: pl.Expr) -> dict[str, pl.Expr]:
    """Returns the columns of a cost table, as made of the sums by run."""
    cost, unpriced, wasted = pl.col("cost_usd"), pl.col("unpriced_calls"), pl.col("wasted_cost_usd")
    passes = (is_graded & (pl.col("result") == "pass")).sum()
    graded_cost, is_whole = cost.filter(is_graded).sum(), unpriced.filter(is_graded).sum() == 0
    wasted_nothing = (pl.col("wasted_calls").sum() == 0) & (cost.count() > 0)
    return {
        "runs": pl.len(),
        "calls": pl.col("calls").sum(),
        **{name: total(name) for name in TOKENS},
        "cost_usd": total("cost_usd").round(10),
        "unpriced_calls": unpriced.sum(),
        "graded": is_graded.sum(),
        "passes": passes,
        "cost_per_pass": pl.when(is_whole).then(_ratio(graded_cost, passes).round(10)),
        "cache_hit_rate": _ratio(pl.col("cache_read").sum(), PROMPT_TOKENS.sum()),
        "sent_before_rate": _ratio(pl.col("sent_before").sum(), PROMPT_TOKENS.sum()),
        "repaired": pl.col("repaired").sum(),
        "wasted_cost_usd": pl.when((wasted.count() > 0) | wasted_nothing).then(
            wasted.sum().round(10)
        ),
    }


def _call_keys(calls: Iterable[tuple[int, int]]) -> pl.LazyFrame:
    return pl.LazyFrame(list(calls), {"run_index": pl.UInt32, "seq": pl.Int64}, orient="row")
