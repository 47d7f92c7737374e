"""Cost tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import polars as pl

from reheard.analysis.frames import TOKENS, calls_frame, runs_frame
from reheard.traces.errors import InputError
from reheard.traces.run import Run
from reheard.traces.text import counted

_RUN_KEYS = ("tool", "task", "run", "result")
_CALL_KEYS = {
    "model": pl.col("model"),
    "provider": pl.col("provider"),
    "thread": pl.col("thread"),
    "day": pl.col("started").dt.date(),
}


def total(column: str) -> pl.Expr:
    """A sum that is null, not zero, when nothing is known."""
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum()).alias(column)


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

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.calls = calls_frame(runs)

    def total(self) -> Spend:
        return Spend(*self.calls.select(SPEND).row(0))

    def of(self, calls: Iterable[tuple[int, int]]) -> Spend:
        """What was spent on some calls, each named by its run's index and its `seq`."""
        named = pl.DataFrame(list(calls), {"run_index": pl.UInt32, "seq": pl.Int64}, orient="row")
        picked = self.calls.join(named, on=["run_index", "seq"], how="semi")
        return Spend(*picked.select(SPEND).row(0))

    def each_run(self) -> list[Spend]:
        spends = {
            index: Spend(*spend)
            for index, *spend in self.calls.group_by("run_index").agg(SPEND).iter_rows()
        }
        return [spends.get(index) or self.of([]) for index in range(len(self.runs))]

    def answered_calls(self) -> int:
        return len(self.calls.filter(pl.col("priced_by").ne_missing("not billed")))

    def lacks_a_price(self) -> bool:
        return not self.calls.filter(
            pl.col("priced_by").is_null(), pl.col("usage").is_not_null()
        ).is_empty()

    def by(self, keys: Sequence[str]) -> pl.DataFrame:
        """A row for each group, the dearest first. A key may also be one of the runs' labels."""
        keys = list(dict.fromkeys(keys))
        labels = self._labels([key for key in keys if key not in (*_RUN_KEYS, *_CALL_KEYS)])
        runs = runs_frame(self.runs).select("run_index", *_RUN_KEYS).with_columns(labels)
        columns = [
            _CALL_KEYS.get(key, pl.col(key if key in _RUN_KEYS else f"label:{key}")) for key in keys
        ]
        return (
            self.calls.join(runs, on="run_index")
            .group_by([column.alias(key) for column, key in zip(columns, keys, strict=True)])
            .agg(pl.col("run_index").n_unique().alias("runs"), *SPEND)
            .sort("cost_usd", *keys, descending=[True, *[False] * len(keys)], nulls_last=True)
        )

    def by_run(self) -> pl.DataFrame:
        """A row for each run, the oldest first, whether or not it made a call."""
        spend = self.calls.group_by("run_index").agg(SPEND)
        return (
            runs_frame(self.runs)
            .join(spend, on="run_index", how="left")
            .with_columns(pl.col("calls", "unpriced_calls").fill_null(0))
            .sort("started", "run_index")
            .drop("run_index")
        )

    def caveats(self) -> list[str]:
        """What the totals leave out or assume."""
        unpriced = pl.col("priced_by").is_null()
        kinds = {
            "Left out, with no usage from the provider: {calls}.": unpriced
            & pl.col("usage").is_null(),
            "Left out, with no known price: {calls} to {models}.": unpriced
            & pl.col("usage").is_not_null(),
            "List-price equivalents, not money spent, under a flat rate: {calls}.": pl.col(
                "flat_rate"
            ),
            "At the list price of the model's maker, since the host has none: {calls}.": (
                pl.col("priced_by") == "maker's list"
            ),
        }
        notes = []
        for note, condition in kinds.items():
            models = self.calls.filter(condition)["model"].fill_null("an unnamed model")
            if len(models):
                named = ", ".join(models.unique().sort().head(5))
                notes.append(note.format(calls=counted(len(models), "call"), models=named))
        return notes

    def _labels(self, names: Sequence[str]) -> list[pl.Series]:
        known = {name for run in self.runs for name in run.summary.labels} if names else set()
        for name in names:
            if name not in known or name in ("runs", *Spend.__slots__):
                choices = [*_RUN_KEYS, *_CALL_KEYS, *sorted(known - {name})]
                nearest = get_close_matches(name.lower(), choices, 1)
                advice = f"did you mean {nearest[0]}?" if nearest else f"use {', '.join(choices)}"
                raise InputError(f"cannot group by {name}; {advice}")
        return [
            pl.Series(
                f"label:{name}", [run.summary.labels.get(name) for run in self.runs], pl.String
            )
            for name in names
        ]
