"""The same calls under other terms. None of these says how the model would have behaved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from reheard.analysis.prompt_breakdown import break_down
from reheard.traces.store.run import Run

_USAGE = pl.col("usage").struct


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    """Changes to make to the calls before they are priced."""

    as_model: str | None = None
    perfect_cache: bool = False
    keep_outputs: int | None = None
    """Leave all but this many of the latest tool outputs out of each prompt."""

    def assumptions(self) -> Iterator[str]:
        if self.as_model:
            yield f"At the prices of {self.as_model}, assuming that it would count as many tokens."
        if self.perfect_cache:
            yield "As if all input that was sent before had been read from the cache."
        if self.keep_outputs is not None:
            yield (
                f"With only the last {self.keep_outputs} tool outputs in each prompt: an estimate "
                "by characters, which assumes the same replies and the same cache hit rate."
            )

    def apply(self, calls: pl.DataFrame, runs: Sequence[Run]) -> pl.DataFrame:
        """Returns the calls with the model and usage that they would have had."""
        if not any(self.assumptions()):
            return calls
        changes = [pl.lit(None, pl.Float64).alias("cost_usd")]  # that was for the real call
        if self.as_model:
            unset = pl.lit(None, pl.String)
            calls = calls.with_columns(
                model=pl.lit(self.as_model), requested_model=unset, provider=unset, url=unset
            )
            changes += [unset.alias(name) for name in ("service_tier", "speed", "region")]
        changes.append(_USAGE.field("passes").list.head(0))
        calls = calls.with_columns(_USAGE.with_fields(changes))
        if self.perfect_cache:
            read = pl.max_horizontal("sent_before", _USAGE.field("cache_read"))
            prompt = pl.sum_horizontal(_USAGE.field("input", "cache_read", "cache_write"))
            # What is new is written to the cache, at the price of input where that has no other.
            hourly = pl.min_horizontal(_USAGE.field("cache_write_1h"), prompt - read)
            fields = {"input": read * 0, "cache_read": read, "cache_write": prompt - read}
            calls = calls.with_columns(
                _USAGE.with_fields(**fields, cache_write_1h=hourly, input_audio=read * 0)
            )
        if self.keep_outputs is not None:
            calls = _without_old_outputs(calls, runs, self.keep_outputs)
        return calls


def _without_old_outputs(calls: pl.DataFrame, runs: Sequence[Run], kept: int) -> pl.DataFrame:
    rows = [
        (index, it.call.seq, it.old_output / total)
        for index, run in enumerate(runs)
        for it in break_down(list(run.calls()), kept)
        if (total := sum(it.characters.values()))
    ]
    old = pl.DataFrame(
        rows, {"run_index": pl.UInt32, "seq": pl.Int64, "old": pl.Float64}, orient="row"
    )
    counts = _USAGE.field("input", "cache_read", "cache_write", "cache_write_1h")
    smaller = (counts * (1 - pl.col("old").fill_null(0))).round().cast(pl.Int64)
    joined = calls.join(old, on=["run_index", "seq"], how="left", maintain_order="left")
    return joined.with_columns(_USAGE.with_fields(smaller)).drop("old")
