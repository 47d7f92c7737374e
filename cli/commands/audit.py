"""`audit`."""

from functools import partial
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
    help="Give each kind's rate and dollars by model, tool, task, or another key of `cost --by`.",
)
@options.prices
@options.output_format
def audit(names: tuple[str, ...], by: list[str], prices: "list[OwnPrice]", format: str) -> None:
    """Find lost actions, bad calls, loops and stalls.

    The table ranks causes by what was spent on them. JSON and CSV list each round. With no RUN,
    every run in the store.

    \b
      reheard audit last
      reheard audit runs/ --by model
      reheard audit runs/ --format json
    """
    from reheard.analysis.audit import audit_runs
    from reheard.cli.views import notices
    from reheard.cli.views.audit import print_audit
    from reheard.traces.store.find import find_runs

    with_progress = partial(notices.map_with_progress, doing="Auditing")
    print_audit(audit_runs(find_runs(*names), prices, mapper=with_progress), by, format)
