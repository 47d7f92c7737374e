"""One page to read and share, which needs no network."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from reheard.analysis.bill import SPEND, Bill
from reheard.analysis.comparison import compare
from reheard.analysis.frames import PROMPT_TOKENS
from reheard.analysis.report import charts
from reheard.analysis.rounds import causes, findings_frame
from reheard.common.errors import InputError
from reheard.common.text import counted, dollars, one_line, printable, tokens
from reheard.replay.audit import Finding, rounds_of
from reheard.replay.diff import CHANGES, Replayed
from reheard.traces.store.run import Run

_MOST_RUNS_LISTED = 1000
_MOST_CAUSES = 30
_MOST_DIFFERENCES = 300
_MOST_ARMS_COMPARED = 5
_ROUNDS_BUDGET = 6_000_000
"""Characters for all runs' rounds. The page should open in a second."""
_MARKUP_OF_A_ROUND = 500
_LONGEST_TEXT = 4000


def render(bill: Bill, found: Sequence[Sequence[Finding]], replays: Sequence[Replayed] = ()) -> str:
    """Returns the page as HTML. `found` holds the audit of each of the bill's runs."""
    runs = bill.by_run()
    wasted = [(index, one.seq) for index, findings in enumerate(found) for one in findings]
    arms = _with_names(bill.by(["tool", "model"], wasted))
    key = "tool" if runs["tool"].n_unique() > 1 else "model"
    is_crowded = runs[key].n_unique() > _MOST_ARMS_COMPARED
    try:
        comparisons = [] if is_crowded else compare(bill, key)
    except InputError:  # no two share a task
        comparisons = []
    differences = [(one.run, difference) for one in replays for difference in one.differences]
    differences.sort(key=lambda pair: CHANGES.index(pair[1].change))
    pages = list(_run_pages(bill, runs, found))
    return _template().render(
        total=bill.total(),
        wasted=bill.of(wasted),
        run_count=len(runs),
        arms=arms.to_dicts(),
        comparisons=comparisons,
        uncompared=key if is_crowded else None,
        most_charted=charts.MOST_ARMS,
        charts=_charts(bill, arms),
        causes=causes(findings_frame(bill, found)).head(_MOST_CAUSES).to_dicts(),
        replayed=bool(replays),
        differences=differences[:_MOST_DIFFERENCES],
        difference_count=len(differences),
        runs=pages,
        without_rounds=sum(page["rounds"] is None for page in pages),
        caveats=bill.caveats(),
    )


def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "dollars": _or_dash(dollars),
        "tokens": _or_dash(tokens),
        "percent": _or_dash("{:.0%}".format),
        "clipped": _clipped,
        "counted": counted,
        "one_line": one_line,
    }
    return environment.get_template("page.html")


def _with_names(arms: pl.DataFrame) -> pl.DataFrame:
    """Adds `arm`, which names each pair of tool and model by whichever of the two varies."""
    varied = [key for key in ("tool", "model") if arms[key].n_unique() > 1] or ["model"]
    words = [pl.col(key).fill_null(f"an unnamed {key}") for key in varied]
    return arms.with_columns(arm=pl.concat_str(words, separator=" on "))


def _charts(bill: Bill, arms: pl.DataFrame) -> list[charts.Chart]:
    keys, names = ["tool", "model"], arms["arm"].to_list()
    calls = bill.keyed(keys).join(arms.select(*keys, "arm"), on=keys, nulls_equal=True)
    graded = calls.filter(bill.is_graded()).group_by("arm", "run_index", "result").agg(SPEND)
    longest_threads = (
        calls.drop_nulls("round")
        .with_columns(length=pl.len().over("run_index", "thread"), prompt=PROMPT_TOKENS)
        .filter(pl.col("length") == pl.col("length").max().over("run_index"))
    )
    both = charts.cost_against_passes(names, graded), charts.token_curves(names, longest_threads)
    return [chart for chart in both if chart]


def _run_pages(
    bill: Bill, runs: pl.DataFrame, found: Sequence[Sequence[Finding]]
) -> Iterator[dict[str, Any]]:
    """Yields the most expensive runs, each with its rounds while they fit the page."""
    indexes = {run.location: index for index, run in enumerate(bill.runs)}
    budget = _ROUNDS_BUDGET
    listed = runs.sort("cost_usd", descending=True, nulls_last=True).head(_MOST_RUNS_LISTED)
    for row in listed.to_dicts():
        index = indexes[row["folder"]]
        rounds = _rounds(bill.runs[index], found[index]) if budget > 0 else None
        for round in rounds or ():
            budget -= _MARKUP_OF_A_ROUND + len(round["reply"]) + len(round["feedback"])
        yield row | {
            "rounds": rounds if budget > 0 else None,
            "wasted": len({finding.seq for finding in found[index]}),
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


def _or_dash(show: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: "-" if value is None else show(value)
