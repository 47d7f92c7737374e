"""One run call by call, and the audit's findings with their prices."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from reheard.analysis.bill import SPEND, Bill
from reheard.analysis.frames import ALL_TOKENS, TOKENS
from reheard.analysis.prompt_breakdown import SHARES, break_down
from reheard.replay.audit import Finding, findings_in, rounds_of

_FINDING_SCHEMA = pl.Schema(
    {"run_index": pl.UInt32, "seq": pl.Int64, "run": pl.String, "kind": pl.String}
    | {"dialect": pl.String, "detail": pl.String}
)


def analyze(bill: Bill) -> list[dict[str, object]]:
    """Returns a row for each call of the bill's one run."""
    (run,) = bill.runs
    calls = list(run.calls())
    rounds = {round.turn.call.seq: round for round in rounds_of(calls)}
    kinds = defaultdict(list)
    for finding in findings_in(list(rounds.values()), run):
        kinds[finding.seq].append(finding.kind)
    breakdowns = {one.call.seq: one for one in break_down(calls)}
    times = "first_token_ms", "duration_ms"
    columns = (
        "seq",
        "thread",
        "round",
        "model",
        *TOKENS,
        "cost_usd",
        *times,
        "error",
        "follows",
        "growth",
    )
    rows = bill.calls.select(columns).to_dicts()
    for row in rows:
        round = rounds.get(row["seq"])
        parts = breakdowns.get(row["seq"])
        for name in SHARES:
            row[f"estimated_{name}"] = parts and parts.tokens(parts.characters[name])
        row["largest_addition"] = parts and parts.largest_addition
        row["prefix_break"] = parts and parts.prefix_break
        row["actions"] = (round.turn.native or round.reading.actions) if round else []
        row["action_error"] = round.failure if round else None
        row["findings"] = kinds[row["seq"]]
    return rows


def findings_frame(bill: Bill, findings: Sequence[Sequence[Finding]]) -> pl.DataFrame:
    """Joins findings to their priced calls. `findings` has a list for each of the bill's runs."""
    rows = [
        (index, one.seq, run.id, one.kind, one.dialect, one.detail)
        for index, (run, found) in enumerate(zip(bill.runs, findings, strict=True))
        for one in found
    ]
    frame = pl.DataFrame(rows, _FINDING_SCHEMA, orient="row")
    return frame.join(bill.calls, on=["run_index", "seq"], maintain_order="left")


def causes(findings: pl.DataFrame) -> pl.DataFrame:
    """Groups findings by cause, ranked by dollars, or by tokens where there is no price."""
    keys = ["kind", "detail", "model", "dialect"]
    return (
        findings.group_by(keys)
        .agg(
            pl.col("run_index").n_unique().alias("runs"),
            *SPEND,
            first_seen=pl.format("{}, round {}", "run", "round").first(),
        )
        .with_columns(tokens=ALL_TOKENS)
        .sort(pl.col("cost_usd", "tokens").fill_null(0), "calls", *keys, descending=True)
    )
