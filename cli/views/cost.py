"""How bills and runs look."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict

import click

from reheard.analysis.bill import Bill, Spend
from reheard.analysis.prices.own import OwnPrice
from reheard.analysis.what_if import WhatIf
from reheard.cli.views import notices, tables
from reheard.cli.views.tables import CALLS, COST, RUNS, TOKENS, UNPRICED, Column, print_rows
from reheard.common.text import counted, dollars, markdown_inline, one_line, tokens
from reheard.traces.store.run import Run

_DETAILS = [
    Column("passes", show=tables.count, is_number=True),
    Column("cost_per_pass", "a pass", dollars, is_number=True),
    Column("cache_hit_rate", "hits", "{:.0%}".format, is_number=True),
    Column("sent_before_rate", "resent", "{:.0%}".format, is_number=True),
    Column("first_token_ms", "first token", "{:,.0f} ms".format, is_number=True),
    Column("repaired", show=tables.count, is_number=True, optional=True),
    Column("wasted_cost_usd", "wasted", dollars, is_number=True),
]


def bill_of(
    runs: Sequence[Run],
    prices: Sequence[OwnPrice] | None = None,
    what_if: WhatIf | None = None,
    *,
    count_reruns: bool = False,
    timezone: str = "UTC",
) -> Bill:
    """Prices the runs behind a progress bar."""
    return Bill(
        runs,
        prices,
        what_if,
        count_reruns=count_reruns,
        timezone=timezone,
        progress=lambda steps, total: notices.progress(steps, "Pricing", total),
    )


def spent(spend: Spend) -> str:
    """Puts a spend in words, as `3.30M tokens, $0.2331`, and says what is unknown."""
    used = "tokens unknown" if spend.tokens is None else f"{tokens(spend.tokens)} tokens"
    if spend.cost_usd is None:
        return f"{used}, cost unknown"
    words = f"{used}, {dollars(spend.cost_usd)}"
    if spend.unpriced_calls:
        words += f" and {counted(spend.unpriced_calls, 'unpriced call')}"
    return words


def print_caveats(bill: Bill) -> None:
    for caveat in bill.caveats():
        notices.notice(caveat)


def print_hint_if_empty(bill: Bill) -> None:
    if not bill.runs:
        notices.notice("no run is recorded yet; try: reheard record -- YOUR-TOOL")


def print_costs(bill: Bill, keys: Sequence[str], format: str, *, details: bool = False) -> None:
    wasted = None
    if details:
        from reheard.replay.audit import audit

        audits = enumerate(notices.map_with_progress(audit, bill.runs, "Auditing"))
        wasted = [(index, finding.seq) for index, found in audits for finding in found]
    rows = bill.by(keys, wasted).to_dicts()
    keys = list(dict.fromkeys(keys))
    if format in ("table", "markdown") and len(rows) > 1:
        rows.append({keys[0]: "total", "runs": bill.runs_with_calls()})
        rows[-1] |= asdict(bill.total())
    named = list(map(Column, keys))
    columns = [*named, RUNS, CALLS, *TOKENS, COST, UNPRICED]
    if details and format != "table":
        columns += _DETAILS
    print_rows(rows, columns, format)
    if details and format == "table":  # too wide for one table
        click.echo()
        print_rows([row for row in rows if "passes" in row], [*named, *_DETAILS], format)


def print_comparisons(bill: Bill, key: str, format: str) -> None:
    from reheard.analysis.comparison import compare

    comparisons = compare(bill, key)
    if format in ("json", "csv"):
        print_rows(list(map(asdict, comparisons)), [], format)
        return
    escape = markdown_inline if format == "markdown" else one_line
    for one in comparisons:
        click.echo(tables.styled(escape(f"{one.first} against {one.second}"), bold=True))
        alone = (one.first, one.only_first), (one.second, one.only_second)
        lines = [
            *one.in_words(),
            *(f"Only {name}: {', '.join(tasks)}" for name, tasks in alone if tasks),
        ]
        for line in map(escape, lines):
            click.echo(
                textwrap.fill(
                    line, 80, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
                )
            )


def print_runs(bill: Bill, format: str) -> None:
    rows = bill.by_run().to_dicts()
    if format in ("table", "markdown"):
        for row in rows:
            unusual = row["ended"] not in (None, "finished")
            outcome = [(row["result"] or "").upper(), row["ended"] if unusual else ""]
            if row["is_rerun"]:
                outcome.append("rerun")
            row["outcome"] = ", ".join(filter(None, outcome))
    columns = [
        Column("run"),
        Column("started", show=tables.local_time),
        Column("tool"),
        Column("model"),
        Column("outcome", "result", optional=True),
        CALLS,
        COST,
        UNPRICED,
    ]
    print_rows(rows, columns, format)
