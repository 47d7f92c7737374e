"""`reheard diff`."""

from typing import TYPE_CHECKING

import click

from reheard.cli import options

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


@click.command()
@options.two_run_names
@click.option("--all", "in_full", is_flag=True, help="Print every differing round in full.")
@options.prices
@options.output_format
def diff(names: tuple[str, str], in_full: bool, prices: "list[OwnPrice]", format: str) -> None:
    """Set two runs side by side, from the round where they part.

    \b
      reheard diff runs/one runs/other
    """
    from reheard.cli.views.diff import print_diff
    from reheard.traces.store.find import open_run

    print_diff(open_run(names[0]), open_run(names[1]), prices, format, in_full=in_full)
