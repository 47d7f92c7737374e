"""Runs and their calls as Polars frames."""

from collections.abc import Sequence
from itertools import batched

import polars as pl

from reheard.analysis.cache import Frames, Progress, Terms, cached_frames, source_files
from reheard.analysis.duplicates import duplicates_in, without_rows
from reheard.analysis.prices.own import OwnPrice, usual_prices
from reheard.analysis.rows import CallRow, RowReader, Rows, RunRow, as_unicode, run_row
from reheard.analysis.schema import frame_of, schema_of
from reheard.analysis.what_if import WhatIf
from reheard.traces.schema.call import CallStats
from reheard.traces.store.run import SUMMARY, TRACE, Run

CALL_COLUMNS = ["run_index", *CallRow.__struct_fields__]
"""Those of a bill's calls."""
TOKENS = ["input", "cache_read", "cache_write", "output"]
PROMPT_TOKENS = pl.sum_horizontal(TOKENS[:3], ignore_nulls=False)
ALL_TOKENS = pl.sum_horizontal(TOKENS, ignore_nulls=False)

_STATS_SCHEMA = schema_of(CallStats)
_CALL_SCHEMA = schema_of(CallRow)
_RUN_SCHEMA = schema_of(RunRow)
_DERIVED = ("reply_id", "growth", "sent_before", "priced_by", "cost_usd", *TOKENS)
_BATCH = 20_000
_BYTES_FOR_A_PROCESS = 96 * 2**20  # read in about the time that a worker takes to load the prices


def runs_frame(runs: Sequence[Run]) -> pl.DataFrame:
    """Returns a row for each run. `run_index` is its place in `runs`, since copies share an id."""
    return _with_folders(_runs_frame(list(map(run_row, runs))), runs)


def calls_frame(
    runs: Sequence[Run], prices: Sequence[OwnPrice] | None = None, what_if: WhatIf | None = None
) -> pl.DataFrame:
    """Returns a row for each billed call, with every field but text, and its `cost_usd`.

    With no `prices`, those in `$REHEARD_PRICES` apply.
    """
    calls = priced_calls(runs, usual_prices() if prices is None else prices, what_if).lazy()
    return without_rows(calls, duplicates_in(calls, runs_frame(runs))).collect()


def priced_calls(
    runs: Sequence[Run], prices: Sequence[OwnPrice], what_if: WhatIf | None = None
) -> pl.DataFrame:
    """Does as `calls_frame`, but a call that stands in several runs has a row in each."""
    reader = RowReader(prices, what_if or WhatIf())
    calls = ((index, *call) for index, run in enumerate(runs) for call in reader.calls(run))
    return pl.concat([_wide_frame(batch) for batch in batched(calls, _BATCH)] or [_wide_frame(())])


def billed_frames(
    runs: Sequence[Run], prices: Sequence[OwnPrice], what_if: WhatIf, progress: Progress
) -> tuple[pl.DataFrame, pl.LazyFrame]:
    """Returns the runs, and their calls with a bill's columns, from the cache where it can."""
    terms = Terms(repr((list(prices), what_if)), source_files("genai_prices"), (TRACE, SUMMARY))
    read = RowReader(prices, what_if).rows
    facts, calls = cached_frames(runs, terms, read, _billed, _BYTES_FOR_A_PROCESS, progress)
    return _with_folders(facts.collect(), runs), calls


def _billed(rows: Sequence[Rows]) -> Frames:
    indexes = [index for index, one in enumerate(rows) for _ in one.calls]
    calls = frame_of([call for one in rows for call in one.calls], _CALL_SCHEMA)
    calls.insert_column(0, pl.Series("run_index", indexes, pl.UInt32))
    return Frames(
        [_runs_frame([one.run for one in rows]), calls],
        [notice for one in rows for notice in one.notices],
        # A recorder that is killed changes no file, and an undated call has today's price.
        may_be_kept=all(one.run.ended != "recording" for one in rows),
        is_only_for_today=calls["started"].has_nulls(),
    )


def _runs_frame(rows: Sequence[RunRow]) -> pl.DataFrame:
    return frame_of(rows, _RUN_SCHEMA).with_row_index("run_index")


def _with_folders(facts: pl.DataFrame, runs: Sequence[Run]) -> pl.DataFrame:
    folders = [as_unicode(run.location) for run in runs]
    return facts.insert_column(2, pl.Series("folder", folders, pl.String))


def _wide_frame(batch: Sequence[tuple[int, CallStats, CallRow]]) -> pl.DataFrame:
    derived = {name: _CALL_SCHEMA[name] for name in _DERIVED}
    return frame_of([call for _, call, _ in batch], _STATS_SCHEMA).with_columns(
        pl.Series("run_index", [index for index, _, _ in batch], pl.UInt32),
        *frame_of([row for _, _, row in batch], derived),
    )
