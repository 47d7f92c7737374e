"""A limit on what some runs may spend between them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Self

import msgspec

from reheard.common.errors import InputError
from reheard.lab.record.named_runs import named_runs
from reheard.traces.schema.call import CallStats
from reheard.traces.store.find import runs_under
from reheard.traces.store.run import Run

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice

SPENT = "the budget is spent"

_LIMIT = re.compile(r"(\$)?(\d+(?:\.\d+)?|\.\d+)([km]?)(usd|dollars?|tokens?|calls?)?")
_COUNTING = Lock()  # not a field, since a budget is pickled for the cells of a grid


@dataclass(slots=True)
class _Tally:
    """What one trace has spent, up to where it has been read."""

    inode: int
    offset: int = 0
    spent: float = 0
    lacks_a_price: bool = False


@dataclass(frozen=True, slots=True)
class Budget:
    limit: float
    unit: str
    folder: Path | None = None
    """The runs that count. None: those being recorded."""
    prices: "Sequence[OwnPrice]" = ()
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
        from reheard.analysis.prices.own import usual_prices

        return cls(limit, unit, folder, usual_prices())

    def overrun(self, run_folder: Path) -> str | None:
        """Returns why no further call may be made, or None. Calls under way are not counted."""
        runs = runs_under(self.folder or run_folder)
        if runs and self.folder is None:
            runs += named_runs(Run(run_folder))
        with _COUNTING:
            tallies = [self._tally(run) for run in runs]
        if any(tally.lacks_a_price for tally in tallies):
            return (
                f"{SPENT}, for all that is known: a model has no price; "
                "give one in $REHEARD_PRICES, or limit tokens or calls"
            )
        return SPENT if round(sum(tally.spent for tally in tallies), 10) >= self.limit else None

    def _tally(self, run: Run) -> _Tally:
        """Adds the calls that are new in a run's trace."""
        calls = []
        try:
            stat, tally = run.trace.stat(), self._tallies.get(run.location)
            if tally is None or tally.inode != stat.st_ino or tally.offset > stat.st_size:
                tally = self._tallies[run.location] = _Tally(stat.st_ino)  # it was written anew
            with run.trace.open("rb") as lines:
                lines.seek(tally.offset)
                for line in lines:
                    if not line.endswith(b"\n"):  # still being written
                        break
                    tally.offset += len(line)
                    with suppress(ValueError):
                        calls.append(msgspec.json.decode(line, type=CallStats))
        except FileNotFoundError:  # a grid has just moved it
            return self._tallies.get(run.location) or _Tally(0)
        self._add(tally, [call for call in calls if call.is_model_call])
        return tally

    def _add(self, tally: _Tally, calls: list[CallStats]) -> None:
        if self.unit == "calls":
            tally.spent += sum(not _was_refused(call) for call in calls)
        elif self.unit == "tokens":
            tally.spent += sum(it.usage.prompt + it.usage.output for it in calls if it.usage)
        elif counted := [call for call in calls if call.usage]:
            from reheard.analysis.frames import costs_of

            costs = costs_of(counted, self.prices)
            tally.spent += sum(filter(None, costs))
            tally.lacks_a_price |= None in costs


def _was_refused(call: CallStats) -> bool:
    return (
        call.usage is None and call.error is not None and call.error.kind in ("http", "unreachable")
    )
