"""`reheard show`."""

from typing import TYPE_CHECKING

import click

from reheard.cli import options

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


@click.command()
@options.run_name
@click.option("--round", type=click.IntRange(1), metavar="N", help="This round alone.")
@click.option(
    "--thread",
    type=click.IntRange(0),
    metavar="N",
    help="This thread alone.  [default: all, or with --round the main one]",
)
@click.option("--follow", is_flag=True, help="Go on printing calls until the recording ends.")
@options.prices
def show(
    name: str, round: int | None, thread: int | None, follow: bool, prices: "list[OwnPrice]"
) -> None:
    """Print a run, or one round of it, in full.

    \b
      reheard show last
      reheard show last --round 1
      reheard show last --follow
    """
    from reheard.cli.views import show as show_view
    from reheard.traces.store.find import open_run

    if follow and round:
        raise click.UsageError("--follow prints every round; leave out --round")
    if round:
        show_view.print_round(open_run(name), prices, round, thread)
    else:
        show_view.print_run(open_run(name), prices, thread, follow=follow)
