"""One page to read and share, which needs no network."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, StrictUndefined

from reheard.analysis.bill import Bill
from reheard.analysis.compare import compare
from reheard.analysis.report import charts
from reheard.analysis.rounds import causes, findings_frame
from reheard.common.errors import InputError
from reheard.common.text import counted, dollars, printable, tokens
from reheard.replay.audit import Finding, rounds_of
from reheard.replay.diff import CHANGES, Replayed
from reheard.traces.store.run import Run

_MOST_RUNS_LISTED = 1000
_MOST_DIFFERENCES = 300
_MOST_ARMS_COMPARED = 5
_ROUNDS_BUDGET = 6_000_000
"""Characters for all runs' rounds. The page should open in a second."""
_MARKUP_OF_A_ROUND = 500
_LONGEST_TEXT = 4000


def render(bill: Bill, found: Sequence[Sequence[Finding]], replays: Sequence[Replayed] = ()) -> str:
    """`found` holds the audit of each of the bill's runs."""
    runs = bill.by_run()
    key = "tool" if runs["tool"].n_unique() > 1 else "model"
    wasted = [(index, one.seq) for index, findings in enumerate(found) for one in findings]
    arms = bill.by(["tool", "model"], wasted).to_dicts()
    for arm in arms:
        varied = [name for name in ("tool", "model") if len({one[name] for one in arms}) > 1]
        arm["arm"] = " on ".join(str(arm[name]) for name in varied or ["model"])
    is_crowded = runs[key].n_unique() > _MOST_ARMS_COMPARED
    try:
        comparisons = [] if is_crowded else compare(bill, key)
    except InputError:
        comparisons = []
    differences = [(one.run, difference) for one in replays for difference in one.differences]
    differences.sort(key=lambda pair: CHANGES.index(pair[1].change))
    pages = list(_run_pages(bill, runs, found))
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "dollars": _or_dash(dollars),
        "tokens": _or_dash(tokens),
        "percent": _or_dash("{:.0%}".format),
        "clipped": _clipped,
        "counted": counted,
    }
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(
        total=bill.total(),
        wasted=bill.of(wasted),
        run_count=len(runs),
        arms=arms,
        comparisons=comparisons,
        uncompared=key if is_crowded else None,
        most_charted=charts.MOST_ARMS,
        scatter=charts.cost_against_passes(arms),
        curves=charts.token_curves(arms, _prompt_sizes(bill, arms)),
        causes=causes(findings_frame(bill, found)).head(30).to_dicts(),
        replayed=bool(replays),
        differences=differences[:_MOST_DIFFERENCES],
        difference_count=len(differences),
        runs=pages,
        without_rounds=sum(page["rounds"] is None for page in pages),
        caveats=bill.caveats(),
    )


def _prompt_sizes(bill: Bill, arms: Sequence[dict[str, Any]]) -> pl.DataFrame:
    """Of each run's longest thread."""
    schema = dict.fromkeys(("tool", "model", "arm"), pl.String)
    names = pl.DataFrame([[arm[key] for key in schema] for arm in arms], schema, orient="row")
    length = pl.len().over("run_index", "thread")
    return (
        bill.keyed(["tool"])
        .drop_nulls(["round", "input"])
        .with_columns(length=length, prompt=pl.sum_horizontal("input", "cache_read", "cache_write"))
        .filter(pl.col("length") == pl.col("length").max().over("run_index"))
        .join(names, on=["tool", "model"], nulls_equal=True)
    )


def _run_pages(
    bill: Bill, runs: pl.DataFrame, found: Sequence[Sequence[Finding]]
) -> Iterator[dict[str, Any]]:
    indexes = {run.location: index for index, run in enumerate(bill.runs)}
    room = _ROUNDS_BUDGET
    for row in (
        runs.sort("cost_usd", descending=True, nulls_last=True).head(_MOST_RUNS_LISTED).to_dicts()
    ):
        index = indexes[row["folder"]]
        rounds = _rounds(bill.runs[index], found[index]) if room > 0 else None
        for round in rounds or ():
            room -= _MARKUP_OF_A_ROUND + len(round["reply"]) + len(round["feedback"])
        yield row | {
            "rounds": rounds if room > 0 else None,
            "wasted": len({f.seq for f in found[index]}),
        }


def _rounds(run: Run, findings: Sequence[Finding]) -> list[dict[str, Any]]:
    marks = defaultdict(list)
    for finding in findings:
        marks[finding.seq].append(finding.kind)
    return [
        {
            "call": round.turn.call,
            "reply": _clipped("\n".join([round.turn.reply.text, *map(str, round.turn.native)])),
            "feedback": _clipped(round.feedback),
            "marks": marks[round.turn.call.seq],
        }
        for round in rounds_of(list(run.calls()))
    ]


def _clipped(text: object) -> str:
    whole, half = str(text).strip(), _LONGEST_TEXT // 2
    if len(whole) > _LONGEST_TEXT:
        whole = f"{whole[:half]}\n[{len(whole) - 2 * half:,} characters left out]\n{whole[-half:]}"
    return printable(whole)


def _or_dash(show: Any) -> Any:
    return lambda value: "-" if value is None else show(value)
