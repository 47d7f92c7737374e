"""`reheard diff`."""

from typing import TYPE_CHECKING

import click

from reheard.cli import options

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


@click.command()
@options.run_name
@options.other_run_name
@click.option("--all", "in_full", is_flag=True, help="Print every differing round in full.")
@options.prices
@options.output_format
def diff(name: str, other: str, in_full: bool, prices: "list[OwnPrice]", format: str) -> None:
    """Set two runs side by side, from the round where they part.

    \b
      reheard diff runs/one runs/other
    """
    from reheard.cli.views.diff import print_diff
    from reheard.traces.store.find import open_run

    print_diff(open_run(name), open_run(other), prices, format, in_full=in_full)
