"""`reheard runs`."""

from typing import TYPE_CHECKING

import click

from reheard.cli import options

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


@click.command()
@options.run_names(required=False)
@options.prices
@options.output_format
def runs(names: tuple[str, ...], prices: "list[OwnPrice]", format: str) -> None:
    """List runs, the oldest first.

    RUN is a run's folder, a folder of runs, a run id or its start, or `last`. With none, every run
    in the store.

    \b
      reheard runs
      reheard runs experiments/ --format csv
    """
    from reheard.cli.views import cost as cost_views
    from reheard.traces.store.find import find_runs

    bill = cost_views.bill_of(find_runs(*names), prices)
    cost_views.print_runs(bill, format)
    cost_views.print_hint_if_empty(bill)
