"""An audit of some runs: their wasted rounds, what those cost, and how often each kind occurs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from importlib.metadata import entry_points

import polars as pl

from reheard.analysis.bill import Bill, Spend, total
from reheard.analysis.cache import Frames, Terms, cached_frames, source_files
from reheard.analysis.prices.own import OwnPrice
from reheard.analysis.rounds import causes, findings_frame
from reheard.common.errors import InputError
from reheard.common.parallel import parallel_map
from reheard.replay.audit import Kind, RunAudit, audit_run, kinds_or_none
from reheard.replay.dialects import dialects, user_file
from reheard.traces.store.run import FINAL_DIFF, TRACE, Run

type Mapper = Callable[[Callable[[Run], RunAudit], Sequence[Run]], Iterable[RunAudit]]

_BYTES_FOR_A_PROCESS = 2 * 2**20


@dataclass(frozen=True, slots=True)
class WastedRound:
    """A finding, with its place and its price. A figure is None where it is not known."""

    run: str
    thread: int
    round: int
    kind: Kind
    dialect: str | None
    detail: str
    model: str | None
    input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None
    cost_usd: float | None


class Audit:
    """The findings of some runs, joined to their bill."""

    def __init__(self, bill: Bill, audits: Sequence[RunAudit]) -> None:
        self.bill = bill
        self.rounds = sum(len(one.rounds) for one in audits)
        """How many replies were looked at."""
        self.unread = [run for run, one in zip(bill.runs, audits, strict=True) if not one.rounds]
        """The runs that hold no reply to look at."""
        self._audits = audits
        self._frame = findings_frame(bill, [one.findings for one in audits])

    @property
    def findings(self) -> list[WastedRound]:
        """Each wasted round, once, in the order of the runs."""
        rows = self._frame.select(field.name for field in fields(WastedRound)).iter_rows()
        return [WastedRound(*row) for row in rows]

    @property
    def wasted(self) -> Spend:
        """What was spent on the wasted rounds."""
        return self.bill.of(self._frame.select("run_index", "seq").iter_rows())

    def caveats(self) -> list[str]:
        """Returns sentences on what the dollars of the wasted rounds leave out or assume."""
        if self._frame.is_empty():
            return []
        return self.bill.only(self._frame.select("run_index", "seq").iter_rows()).caveats()

    def causes(self) -> pl.DataFrame:
        """Returns a row for each cause, the most expensive first."""
        return causes(self._frame)

    def by(self, keys: Sequence[str]) -> pl.DataFrame:
        """Returns the rate and the dollars of each kind, for each value of the keys of `cost --by`.

        Each group has a row of the kind `any` too, so one with no finding is still listed.
        """
        keys = list(dict.fromkeys(keys))
        for key in keys:
            if key in ("kind", "wasted", "rounds", "rate"):
                raise InputError(f"{key} is a column of every row; group by model, tool or task")
        looked_at = pl.DataFrame(
            [(index, seq) for index, one in enumerate(self._audits) for seq in one.rounds],
            self._frame.select("run_index", "seq").schema,
            orient="row",
        )
        call = ["run_index", "seq"]
        rounds = (
            self.bill.keyed(keys)
            .join(looked_at, on=call, how="semi")
            .join(self._frame.select(*call, "kind"), on=call, how="left")
            .with_columns(rounds=pl.len().over(keys))
        )
        is_wasted = pl.col("kind").is_not_null()
        of_all_kinds = rounds.with_columns(
            kind=pl.lit("any"),
            is_wasted=is_wasted,
            # Sound rounds must not turn an unknown sum into zero.
            cost_usd=pl.when(is_wasted)
            .then("cost_usd")
            .when(~is_wasted.any().over(keys))
            .then(pl.lit(0.0)),
        )
        of_each_kind = rounds.filter(is_wasted).with_columns(is_wasted=True)
        return (
            pl.concat([of_all_kinds, of_each_kind])
            .group_by(*keys, "kind")
            .agg(
                pl.col("is_wasted").sum().alias("wasted"),
                pl.col("rounds").first(),
                (pl.col("is_wasted").sum() / pl.col("rounds").first()).alias("rate"),
                total("cost_usd").round(10),
                pl.col("priced_by").filter("is_wasted").null_count().alias("unpriced_calls"),
            )
            .sort(
                *keys, pl.col("kind") != "any", -pl.col("wasted").cast(int), "kind", nulls_last=True
            )
        )


def _on_every_core(work: Callable[[Run], RunAudit], runs: Sequence[Run]) -> list[RunAudit]:
    with parallel_map(work, runs) as results:
        return list(results)


def audit_runs(
    runs: Sequence[Run],
    prices: Sequence[OwnPrice] | None = None,
    *,
    mapper: Mapper = _on_every_core,
) -> Audit:
    """Finds the wasted rounds of the runs, and prices them.

    `mapper` applies a function to each run, by default on every core. Raises InputError if the
    traces hold something, but no reply that can be read.
    """
    audits = list(mapper(audit_run, runs))
    if not any(one.rounds for one in audits) and any(run.trace.stat().st_size for run in runs):
        which = f"run {runs[0].id} holds no" if len(runs) == 1 else "none of these runs holds a"
        raise InputError(
            f"{which} reply that can be read, so there is nothing to audit; "
            "`reheard analyze RUN` shows how each call ended"
        )
    return Audit(Bill(runs, prices), audits)


def wasted_rounds(runs: Sequence[Run]) -> pl.DataFrame:
    """Returns the `run_index`, `seq` and `kind` of each wasted round, from the cache where it can.

    A run that cannot be read has one row, whose `seq` and `kind` are null. Raises InputError for a
    bad `dialects.toml`.
    """
    dialects()
    (found,) = cached_frames(runs, _terms(), kinds_or_none, _kinds, _BYTES_FOR_A_PROCESS)
    return found.collect()


def _terms() -> Terms:
    added = sorted(entry.value for entry in entry_points(group="reheard.dialects"))
    packages = (value.partition(":")[0].partition(".")[0] for value in added)
    files = source_files("reheard.replay", "json_repair", "jsonschema", *packages)
    if own := user_file():
        files += (str(own),)
    return Terms(repr(("audit", added, own)), files, (TRACE, FINAL_DIFF))


def _kinds(found: Sequence[dict[int, Kind] | None]) -> Frames:
    rows: list[tuple[int, int | None, Kind | None]] = []
    for index, kinds in enumerate(found):
        if kinds is None:
            rows.append((index, None, None))
        else:
            rows += [(index, seq, kind) for seq, kind in kinds.items()]
    schema = {"run_index": pl.UInt32, "seq": pl.Int64, "kind": pl.String}
    return Frames([pl.DataFrame(rows, schema, orient="row")], may_be_kept=None not in found)
