"""A bill cut so finely that a page can sum it by any key, with no call of its own to Polars."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from reheard.analysis.bill import SPEND, Bill

type Columns = dict[str, list[Any]]

_RUN_COLUMNS = "run", "tool", "model", "task", "project", "started", "ended", "result", "is_rerun"
_WASTED_SCHEMA = pl.Schema({"run_index": pl.UInt32, "seq": pl.Int64, "kind": pl.String})


def run_columns(bill: Bill) -> Columns:
    """Returns the facts of the bill's runs, in their order."""
    runs = bill.facts.select(_RUN_COLUMNS)
    return runs.with_columns(pl.col("started").dt.epoch("ms")).to_dict(as_series=False)


def slice_columns(bill: Bill, wasted: Iterable[tuple[int, int, str]], timezone: str) -> Columns:
    """Returns what each run spent by model, provider, thread, hour, and kind of wasted round.

    `wasted` has the index of a run, the `seq` of a call and its kind. An `hour` reads
    `2026-03-31T14`, in the time zone.
    """
    kinds = pl.DataFrame(list(wasted), _WASTED_SCHEMA, orient="row")
    hour = pl.col("started").dt.convert_time_zone(timezone).dt.replace_time_zone(None)
    is_billed = pl.col("priced_by").ne_missing("not billed")
    return (
        bill.calls.join(kinds, on=["run_index", "seq"], how="left")
        .group_by("run_index", "model", "provider", "thread", "kind", hour=hour.dt.truncate("1h"))
        .agg(
            *SPEND,
            failed_calls=pl.col("error").is_not_null().sum(),
            uncounted_calls=pl.col("input").filter(is_billed).null_count(),
        )
        .sort("run_index", "hour", "thread", "model", "provider", "kind")
        .with_columns(
            pl.col("hour").dt.to_string("%Y-%m-%dT%H"), week=pl.col("hour").dt.to_string("%G-W%V")
        )
        .to_dict(as_series=False)
    )
