"""`reheard cost`."""

from datetime import datetime
from typing import TYPE_CHECKING

import click

from reheard.cli import options

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


@click.command()
@options.run_names(required=False)
@click.option(
    "--by",
    multiple=True,
    callback=options.listed,
    metavar="KEY,...",
    help="Any of tool, model, task, run, result, project, provider, thread, day, week, month, "
    "or a label's name.  [default: tool,model]",
)
@click.option(
    "--details", is_flag=True, help="Add passes, cache rates, latency and wasted dollars."
)
@click.option(
    "--compare", metavar="KEY", help="Pair the runs by task, and compare this key's values."
)
@click.option("--since", callback=options.moment, metavar="TIME", help="Such as 2026-03-31 or 7d.")
@click.option("--until", callback=options.moment, metavar="TIME", help="A day counts whole.")
@options.timezone
@click.option(
    "--where", multiple=True, callback=options.pairs, metavar="KEY=VALUE", help="Only such calls."
)
@click.option("--reruns", is_flag=True, help="Count reruns in pass rates and comparisons.")
@click.option("--as-model", metavar="NAME", help="What if: at this model's prices.")
@click.option("--perfect-cache", is_flag=True, help="What if: all that was sent before was cached.")
@click.option(
    "--keep-outputs",
    type=click.IntRange(0),
    metavar="N",
    help="What if: prompts held only the last N tool outputs.",
)
@options.prices
@options.output_format
def cost(
    *,
    names: tuple[str, ...],
    by: list[str],
    details: bool,
    compare: str | None,
    since: datetime | None,
    until: datetime | None,
    timezone: str,
    where: dict[str, str],
    reruns: bool,
    as_model: str | None,
    perfect_cache: bool,
    keep_outputs: int | None,
    prices: "list[OwnPrice]",
    format: str,
) -> None:
    """Add up tokens and dollars, at the prices of each call's day.

    With no RUN, of every run in the store.

    \b
      reheard cost last
      reheard cost --by month,project --timezone Europe/Berlin
      reheard cost runs/ --by model,task --format json
      reheard cost runs/ --compare tool
    """
    from reheard.analysis.what_if import WhatIf
    from reheard.cli.views import cost as cost_views
    from reheard.traces.store.find import find_runs

    what_if = WhatIf(as_model=as_model, perfect_cache=perfect_cache, keep_outputs=keep_outputs)
    bill = cost_views.bill_of(
        find_runs(*names), prices, what_if, count_reruns=reruns, timezone=timezone
    )
    bill = bill.within(since, until, where)
    if compare:
        cost_views.print_comparisons(bill, compare, format)
    else:
        cost_views.print_costs(bill, by or ["tool", "model"], format, details=details)
    cost_views.print_caveats(bill)
    cost_views.print_hint_if_empty(bill)
