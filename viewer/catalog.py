"""The document behind the table of runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from reheard.analysis.bill import Bill
from reheard.analysis.slices import Columns, run_columns, slice_columns

type Wasted = Sequence[tuple[int, str]]
"""The `seq` and the kind of each wasted round of a run."""


@dataclass(frozen=True, kw_only=True)
class Catalog:
    keys: list[str]
    """Each run's name in an address."""
    runs: Columns
    labels: Columns
    is_audited: list[bool]
    slices: Columns
    caveats: list[str]
    timezone: str


def catalog(bill: Bill, wasted: Sequence[Wasted | None], timezone: str) -> Catalog:
    """Returns the catalog of the bill's runs. In `wasted`, None is a run that was not audited."""
    runs = run_columns(bill)
    findings = ((index, *one) for index, found in enumerate(wasted) for one in found or ())
    return Catalog(
        keys=keys_of(runs["run"]),
        runs=runs,
        labels=bill.labels(),
        is_audited=[found is not None for found in wasted],
        slices=slice_columns(bill, findings, timezone),
        caveats=bill.caveats(),
        timezone=timezone,
    )


def keys_of(ids: Iterable[str]) -> list[str]:
    """Returns a distinct name for each run: its id, and for a further copy `ID~2`."""
    uses: Counter[str] = Counter()
    keys = []
    for id in ids:
        key = id
        while uses[key]:
            uses[id] += 1
            key = f"{id}~{uses[id]}"
        uses[key] += 1
        keys.append(key)
    return keys
