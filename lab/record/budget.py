"""A limit on what some runs may spend between them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reheard.common.errors import InputError
from reheard.lab.record.named_runs import named_runs
from reheard.traces.store.find import find_runs
from reheard.traces.store.run import TRACE, Run

SPENT = "the budget is spent"

_LIMIT = re.compile(r"(\$)?(\d+(?:\.\d+)?|\.\d+)([km]?)(usd|dollars?|tokens?|calls?)?")


@dataclass(frozen=True, slots=True)
class Budget:
    limit: float
    unit: str
    folder: Path | None = None
    """The runs that count. None: those being recorded."""

    @classmethod
    def parse(cls, text: str, folder: Path | None = None) -> Self:
        found = _LIMIT.fullmatch(re.sub(r"[\s_]", "", text.lower()))
        if found is None or (found[3] and not (found[1] or found[4])):
            raise InputError(f"{text} is no budget; write it as 5usd, '2M tokens' or '100 calls'")
        unit = {"t": "tokens", "c": "calls"}.get((found[4] or "$")[0], "cost_usd")
        return cls(float(found[2]) * {"k": 1e3, "m": 1e6}.get(found[3], 1), unit, folder)

    def overrun(self, run_folder: Path) -> str | None:
        """Returns why no further call may be made, or None. Calls under way are not counted."""
        from reheard.analysis.bill import Bill

        folder = self.folder or run_folder
        runs = find_runs(folder) if any(folder.rglob(TRACE)) else []
        if runs and self.folder is None:
            runs += named_runs(Run(run_folder))
        bill = Bill(runs)
        if self.unit == "cost_usd" and bill.lacks_a_price():
            return f"{SPENT}, for all that is known: a model has no price; limit tokens or calls"
        spend = bill.total()
        spent = bill.answered_calls() if self.unit == "calls" else getattr(spend, self.unit) or 0
        return SPENT if spent >= self.limit else None
