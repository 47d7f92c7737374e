"""A limit on what some runs may spend between them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Self

from reheard.analysis.prices.own import usual_prices
from reheard.analysis.prices.pricer import Pricer
from reheard.common.errors import InputError
from reheard.traces.schema.call import CallStats
from reheard.traces.store.find import runs_under
from reheard.traces.store.run import Run
from reheard.traces.store.tail import TraceTail

SPENT = "the budget is spent"

_NO_PRICE = "a model has no price; give one in $REHEARD_PRICES, or limit tokens or calls"
_NO_COUNTS = (
    "a reply gave no token counts; limit calls, or ask for the counts of a chat stream with "
    "--set stream_options.include_usage=true"
)
_LIMIT = re.compile(r"(\$)?(\d+(?:\.\d+)?|\.\d+)([km]?)(usd|dollars?|tokens?|calls?)?")
_COUNTING = Lock()  # not a field, since a budget is pickled for the cells of a grid


@dataclass(slots=True)
class _Tally:
    """What one trace has spent, up to where it has been read."""

    tail: TraceTail[CallStats]
    spent: float = 0
    doubt: str | None = None
    """Why some call's amount is unknown."""


@dataclass(frozen=True, slots=True)
class Budget:
    limit: float
    unit: str
    folder: Path | None = None
    """The runs that count. None: those being recorded."""
    pricer: Pricer = field(default_factory=Pricer, compare=False, repr=False)
    _tallies: dict[str, _Tally] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def parse(cls, text: str, folder: Path | None = None) -> Self:
        """Reads a limit such as `5usd`. Dollars follow the prices in `$REHEARD_PRICES`."""
        found = _LIMIT.fullmatch(re.sub(r"[\s_]", "", text.lower()))
        if found is None or (found[3] and not (found[1] or found[4])):
            raise InputError(f"{text} is no budget; write it as 5usd, '2M tokens' or '100 calls'")
        unit = {"t": "tokens", "c": "calls"}.get((found[4] or "$")[0], "cost_usd")
        limit = float(found[2]) * {"k": 1e3, "m": 1e6}.get(found[3], 1)
        if unit != "cost_usd":
            return cls(limit, unit, folder)
        return cls(limit, unit, folder, Pricer(usual_prices()))

    def overrun(self, recording: Sequence[Run] = ()) -> str | None:
        """Returns why no further call may be made, or None. Calls under way are not counted."""
        runs = runs_under(self.folder) if self.folder else recording
        with _COUNTING:
            tallies = [self._tally(run) for run in runs]
        for tally in tallies:
            if tally.doubt:
                return f"{SPENT}, for all that is known: {tally.doubt}"
        return SPENT if round(sum(tally.spent for tally in tallies), 10) >= self.limit else None

    def _tally(self, run: Run) -> _Tally:
        """Adds the calls that are new in a run's trace."""
        if run.location not in self._tallies:
            self._tallies[run.location] = _Tally(TraceTail(run.trace, CallStats))
        tally = self._tallies[run.location]
        try:
            calls, is_anew = tally.tail.read()
        except FileNotFoundError:  # a grid has just moved it
            return tally
        if is_anew:
            tally.spent, tally.doubt = 0, None
        for call in calls:
            amount = self._amount(call) if call.is_model_call else 0
            if amount is None:
                tally.doubt = _NO_PRICE if call.usage else _NO_COUNTS
            else:
                tally.spent += amount
        return tally

    def _amount(self, call: CallStats) -> float | None:
        """Returns how much of the budget a call took, or None if that is unknown."""
        if self.unit == "calls":
            return 0 if call.was_refused else 1
        if call.usage is None and (call.error or call.wire is None or call.source == "replayed"):
            return 0
        if self.unit == "tokens":
            return call.usage.prompt + call.usage.output if call.usage else None
        return self.pricer.price(call)[0]
