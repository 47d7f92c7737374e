"""The same calls under other terms. None of these says how the model would have behaved."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from reheard.analysis.prompt_breakdown import break_down
from reheard.traces.schema.call import CallStats, Usage
from reheard.traces.store.run import Run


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

    def for_run(self, run: Run) -> Callable[[CallStats, int], CallStats] | None:
        """Returns what changes a call, given its tokens that were sent before, if anything does."""
        if not any(self.assumptions()):
            return None
        old = {} if self.keep_outputs is None else _old_output_shares(run, self.keep_outputs)
        return lambda call, sent_before: self._changed(call, sent_before, old.get(call.seq, 0))

    def _changed(self, call: CallStats, sent_before: int, old_share: float) -> CallStats:
        if self.as_model:
            call = replace(call, model=self.as_model, requested_model=None, provider=None, url=None)
        if call.usage is None:
            return call
        usage = replace(call.usage, cost_usd=None, passes=())  # those were for the real call
        if self.as_model:
            usage = replace(usage, service_tier=None, speed=None, region=None)
        if self.perfect_cache:
            usage = _perfectly_cached(usage, sent_before)
        if old_share:
            counts = "input", "cache_read", "cache_write", "cache_write_1h"
            smaller = {name: round(getattr(usage, name) * (1 - old_share)) for name in counts}
            usage = replace(usage, **smaller)
        return replace(call, usage=usage)


def _perfectly_cached(usage: Usage, sent_before: int) -> Usage:
    read = max(sent_before, usage.cache_read)
    # What is new is written to the cache, at the price of input where that has no other.
    new = usage.prompt - read
    hourly = min(usage.cache_write_1h, new)
    return replace(
        usage, input=0, input_audio=0, cache_read=read, cache_write=new, cache_write_1h=hourly
    )


def _old_output_shares(run: Run, kept: int) -> dict[int, float]:
    return {
        it.call.seq: it.old_output / total
        for it in break_down(list(run.calls()), kept)
        if (total := sum(it.characters.values()))
    }
