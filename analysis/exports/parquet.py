"""A row for each model call of any number of runs, beside the facts of its run."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from reheard.analysis.frames import calls_frame, runs_frame
from reheard.analysis.prices.own import OwnPrice
from reheard.traces.store.run import Run

_RUNS_AT_ONCE = 200


def pieces(runs: Iterable[Run], prices: Sequence[OwnPrice]) -> Iterator[bytes]:
    with TemporaryDirectory(prefix="reheard-") as scratch:
        parts: list[str] = []
        for some in batched(runs, _RUNS_AT_ONCE):
            facts = runs_frame(some).select("run_index", "run", "tool", "task", "result")
            calls = facts.join(calls_frame(some, prices), on="run_index", maintain_order="right")
            parts.append(f"{scratch}/{len(parts)}")
            calls.drop("run_index").write_parquet(parts[-1])
        pl.scan_parquet(parts, glob=False).sink_parquet(
            whole := f"{scratch}/whole", row_group_size=10_000
        )
        with Path(whole).open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
