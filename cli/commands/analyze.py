"""`reheard analyze`."""

from typing import TYPE_CHECKING

import click

from reheard.cli import options

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


@click.command()
@options.run_name
@options.prices
@options.output_format
def analyze(name: str, prices: "list[OwnPrice]", format: str) -> None:
    """Show one run round by round, and where its tokens went.

    \b
      reheard analyze last
    """
    from reheard.cli.views import analyze as analyze_view
    from reheard.cli.views import cost as cost_views
    from reheard.traces.store.find import open_run

    bill = cost_views.bill_of([open_run(name)], prices)
    analyze_view.print_analysis(bill, format)
    cost_views.print_caveats(bill)
