"""Finds the calls that stand in more than one run, so that each is counted once."""

import polars as pl

_SLACK = pl.duration(seconds=5)
"""A tool stamps a call a little before it sends it, or after the reply has come."""
_LONG_ID = 16


def duplicates_in(calls: pl.LazyFrame, runs: pl.DataFrame) -> list[int]:
    """Returns the rows to drop. The recording's row stays, or else that of the earliest session.

    `runs` is the calls' `runs_frame`.
    """
    is_imported = pl.col("source") == "imported"
    if not calls.select(is_imported.any()).collect().item():
        return []
    numbered = calls.with_row_index("row")
    copies = _repeated(numbered, runs)
    is_recorded = pl.col("source").is_in(["live", "bridged"])
    rest = numbered.filter(~pl.col("row").is_in(copies))
    recorded = _marks(rest.filter(is_recorded))
    if recorded.is_empty():
        return copies
    return copies + _also_recorded(_marks(rest.filter(is_imported)), recorded)


def without_rows(calls: pl.LazyFrame, rows: list[int]) -> pl.LazyFrame:
    if not rows:
        return calls
    return calls.with_row_index("row").filter(~pl.col("row").is_in(rows)).drop("row")


def _repeated(calls: pl.LazyFrame, runs: pl.DataFrame) -> list[int]:
    """Returns the rows that forks copied. A copy that was made in mid-reply counts fewer tokens."""
    shared = calls.filter(pl.col("origin").is_not_null() & pl.col("origin").is_duplicated())
    facts = runs.lazy().select("run_index", "run", began="started")
    ranked = shared.join(facts, on="run_index").sort(
        -pl.col("output"), "started", "began", "run", "row", nulls_last=True
    )
    later = ranked.filter(~pl.col("origin").is_first_distinct())
    return later.select("row").collect().to_series().to_list()


def _also_recorded(logged: pl.DataFrame, seen: pl.DataFrame) -> list[int]:
    """Returns the imported rows that a recording has too, each paired with a call of its own.

    A pair has the same counts, and the same time or the same reply id. An id is no evidence if it
    is short, or if its server gave it to several replies.
    """
    by_id = logged.filter("has_own_id").join(
        seen.filter("has_own_id"), on=["reply_id", "prompt", "output"]
    )
    ours, theirs = pl.col("reply_id"), pl.col("reply_id_right")
    overlaps = pl.col("started").is_between(
        pl.col("started_right") - _SLACK - _took("duration_ms"),
        pl.col("started_right") + _SLACK + _took("duration_ms_right"),
    )
    # Joining on the hour keeps the pairs few where a scripted model always gives the same counts.
    hours = pl.concat(seen.with_columns(pl.col("hour") + step) for step in (-1, 0, 1))
    by_time = logged.join(hours, on=["hour", "prompt", "output"]).filter(
        overlaps, (ours == theirs).fill_null(True)
    )
    # A log may tell of a call, such as a compaction, and not of its counts.
    uncounted = logged.filter(pl.col("prompt").is_null()).join(hours, on="hour")
    uncounted = uncounted.filter(overlaps, (ours == theirs).fill_null(True))
    distance = (pl.col("started") - pl.col("started_right")).abs()
    twins: set[int] = set()
    taken: set[int] = set()
    for pairs in by_id, by_time, uncounted:
        for row, other in pairs.sort(distance, "row").select("row", "row_right").iter_rows():
            if row not in twins and other not in taken:
                twins.add(row)
                taken.add(other)
    return list(twins)


def _marks(calls: pl.LazyFrame) -> pl.DataFrame:
    id = pl.col("reply_id")
    return calls.select(
        "row",
        "reply_id",
        "started",
        "duration_ms",
        "output",
        prompt=pl.sum_horizontal("input", "cache_read", "cache_write", ignore_nulls=False),
        hour=pl.col("started").dt.epoch("s") // 3600,
        has_own_id=(id.str.len_chars() >= _LONG_ID) & id.is_unique(),
    ).collect()


def _took(column: str) -> pl.Expr:
    return pl.duration(milliseconds=pl.col(column).fill_null(0).cast(pl.Int64))
