"""A row for each model call of any number of runs, beside the facts of its run."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from reheard.analysis.duplicates import duplicates_in, without_rows
from reheard.analysis.frames import priced_calls, runs_frame
from reheard.analysis.prices.own import OwnPrice
from reheard.traces.store.run import Run

_RUNS_AT_ONCE = 200


def pieces(runs: Iterable[Run], prices: Sequence[OwnPrice]) -> Iterator[bytes]:
    """Yields the file in pieces. It is built on disk, since the calls may not fit in memory."""
    with TemporaryDirectory(prefix="reheard-") as scratch:
        parts, all_facts = [], []
        for number, some in enumerate(batched(runs, _RUNS_AT_ONCE)):
            placed = pl.col("run_index") + number * _RUNS_AT_ONCE
            all_facts.append(runs_frame(some).with_columns(placed))
            facts = all_facts[-1].select("run_index", "run", "tool", "task", "result")
            calls = priced_calls(some, prices).with_columns(placed)
            parts.append(f"{scratch}/{number}")
            facts.join(calls, on="run_index", maintain_order="right").write_parquet(parts[-1])
        rows = pl.scan_parquet(parts, glob=False)
        rows = without_rows(rows, duplicates_in(rows, pl.concat(all_facts)))
        rows.drop("run_index").sink_parquet(whole := f"{scratch}/whole", row_group_size=10_000)
        with Path(whole).open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
