"""Runs and their calls as Polars frames."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import Any

import polars as pl
from msgspec import Struct

from reheard.analysis.cache import Frames, Shard, Terms, shards_of, source_files
from reheard.analysis.duplicates import without_duplicates
from reheard.analysis.prices.own import OwnPrice, usual_prices
from reheard.analysis.schema import frame_of, schema_of
from reheard.analysis.what_if import WhatIf
from reheard.traces.schema.call import CallStats
from reheard.traces.store.run import SUMMARY, TRACE, Run

TOKENS = ["input", "cache_read", "cache_write", "output"]
PROMPT_TOKENS = pl.sum_horizontal(TOKENS[:3], ignore_nulls=False)
ALL_TOKENS = pl.sum_horizontal(TOKENS, ignore_nulls=False)

_CALL_SCHEMA = schema_of(CallStats)
_RUN_SCHEMA: dict[str, Any] = (
    {"run": pl.String, "folder": pl.String, "tool": pl.String, "model": pl.String}
    | {"task": pl.String, "started": pl.Datetime("us", "UTC"), "ended": pl.String}
    | {"result": pl.String, "is_rerun": pl.Boolean, "lost_calls": pl.Int64}
    | {"project": pl.String, "unlogged_tokens": pl.Int64, "labels": pl.List(pl.String)}
)
_BILLED = (
    *("run_index", "seq", "thread", "round", "follows", "provider", "model", "started", "error"),
    *("first_token_ms", "duration_ms", *TOKENS, "growth", "sent_before"),
    *("cost_usd", "priced_by", "flat_rate", "source", "origin", "reply_id", "repairs"),
)
_BATCH = 20_000

type Progress = Callable[[Iterable[Any], int], Iterable[Any]]
"""Passes on steps, given their number, and may show how far they are."""


class _ReplyId(Struct, frozen=True, gc=False):
    id: str | None = None


class _CallAndReplyId(CallStats, frozen=True, kw_only=True, gc=False):
    reply: _ReplyId | None = None


def no_progress(steps: Iterable[Any], total: int) -> Iterable[Any]:
    return steps


def runs_frame(runs: Sequence[Run]) -> pl.DataFrame:
    """Returns a row for each run. `run_index` is its place in `runs`, since copies share an id."""
    rows = [_run_row(run) for run in runs]
    return pl.DataFrame(rows, schema=_RUN_SCHEMA, orient="row").with_row_index("run_index")


def _run_row(run: Run) -> tuple[object, ...]:
    summary = run.summary
    ended: str | None = "cut short" if summary.cut_short else summary.ended
    if ended is None and summary.source != "imported" and summary.started:
        ended = "recording"
    return (
        summary.id,
        run.location,
        summary.tool,
        summary.model,
        summary.task,
        summary.started,
        ended,
        summary.result,
        bool(summary.rerun_of),
        summary.lost_calls,
        summary.workspace,
        summary.unlogged_tokens,
        list(summary.labels),
    )


def calls_frame(
    runs: Sequence[Run], prices: Sequence[OwnPrice] | None = None, what_if: WhatIf | None = None
) -> pl.DataFrame:
    """Returns a row for each billed call, with every field but text, and its `cost_usd`.

    With no `prices`, those in `$REHEARD_PRICES` apply.
    """
    calls = priced_calls(runs, usual_prices() if prices is None else prices, what_if)
    return without_duplicates(calls, runs_frame(runs))


def costs_of(calls: Sequence[CallStats], prices: Sequence[OwnPrice]) -> list[float | None]:
    """Returns each call's dollars, or None where they are unknown."""
    from reheard.analysis.prices.apply import with_costs

    return with_costs(frame_of(calls, _CALL_SCHEMA), prices)["cost_usd"].to_list()


def priced_calls(
    runs: Sequence[Run], prices: Sequence[OwnPrice], what_if: WhatIf | None = None
) -> pl.DataFrame:
    """Does as `calls_frame`, but a call that stands in several runs has a row in each."""
    from reheard.analysis.prices.apply import with_costs  # the price list is slow to load

    # Polars rejects a whole file for one torn line, so it is handed only lines that were read.
    calls = (
        (index, call)
        for index, run in enumerate(runs)
        for call in run.read(_CallAndReplyId)
        if call.is_model_call
    )
    frames = [_frame(batch) for batch in batched(calls, _BATCH)] or [_frame(())]
    frame = (what_if or WhatIf()).apply(_with_growth(pl.concat(frames)), runs)
    return with_costs(frame, prices).with_columns(pl.col("usage").struct.field(*TOKENS))


def billed_frames(
    runs: Sequence[Run], prices: Sequence[OwnPrice], what_if: WhatIf, progress: Progress
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the runs, and their calls with a bill's columns, from the cache where it can."""
    terms = Terms(repr((list(prices), what_if)), source_files("genai_prices"))

    def load(shard: Shard) -> list[pl.DataFrame]:
        if (frames := shard.load(terms)) is None:
            own = list(map(Run, shard.folders))  # the caller's may hold an older summary
            facts, calls = runs_frame(own), priced_calls(own, prices, what_if).select(_BILLED)
            frames = Frames(facts, calls, [notice for run in own for notice in run.notices])
            # A recorder that is killed changes no file, and an undated call has today's price.
            if not (facts["ended"] == "recording").any():
                shard.save(terms, frames, only_today=calls["started"].has_nulls())
        placed = pl.col("run_index") + shard.start
        return [frames.runs.with_columns(placed), frames.calls.with_columns(placed)]

    shards = list(shards_of(runs, (TRACE, SUMMARY)))
    pool = ThreadPoolExecutor(2)  # one decodes while the other waits for the disk or Polars
    try:
        facts, calls = zip(*progress(pool.map(load, shards), len(shards)), strict=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return pl.concat(facts), pl.concat(calls)


def _with_growth(calls: pl.DataFrame) -> pl.DataFrame:
    """Adds `growth` since the parent call, and the tokens that were `sent_before`.

    Where history was edited, the latter is an upper bound.
    """
    prompt = pl.sum_horizontal(pl.col("usage").struct.field(*TOKENS[:3]), ignore_nulls=False)
    parents = calls.select("run_index", parent="seq", before=prompt)
    again = pl.min_horizontal(prompt, pl.col("before").fill_null(0))
    follows = pl.col("follows")
    sent = (
        pl.when(follows == "retry").then(prompt).when(follows.is_in(["append", "edit"])).then(again)
    )
    joined = calls.join(
        parents.unique(["run_index", "parent"]),
        on=["run_index", "parent"],
        how="left",
        maintain_order="left",
    )
    return joined.with_columns(
        growth=prompt - pl.col("before"), sent_before=sent.otherwise(0)
    ).drop("before")


def _frame(batch: Sequence[tuple[int, _CallAndReplyId]]) -> pl.DataFrame:
    calls = [call for _, call in batch]
    return frame_of(calls, _CALL_SCHEMA).with_columns(
        run_index=pl.Series([index for index, _ in batch], dtype=pl.UInt32),
        reply_id=pl.Series([call.reply and call.reply.id for call in calls], dtype=pl.String),
    )
