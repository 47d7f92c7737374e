"""`reheard view`."""

import os
from typing import TYPE_CHECKING

import click

from reheard.cli import options
from reheard.cli.page_options import LoadChange, with_parser_change

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


@click.command()
@options.run_names(required=False)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: a free one]"
)
@click.option("--no-open", is_flag=True, help="Print the address, and start no browser.")
@options.prices
@options.timezone
@with_parser_change
def view(
    names: tuple[str, ...],
    port: int,
    no_open: bool,
    prices: "list[OwnPrice]",
    timezone: str,
    load_change: LoadChange,
) -> None:
    """Browse runs, live. With no RUN, all that are in the store.

    \b
      reheard view
      reheard view runs/ --parser agent.py:parse
    """
    from reheard.cli.views.viewer import open_browser, wait_for_ctrl_c
    from reheard.viewer.server import serving
    from reheard.viewer.watch import Watched

    watched = Watched.named(names)
    change = load_change(watched.runs, prices)
    with serving(watched, prices, port=port, timezone=timezone, change=change) as viewer:
        fragment = "#/parser" if change else ""
        click.echo(viewer.address + fragment)
        if not no_open:
            open_browser(viewer.launch_address + fragment)
        wait_for_ctrl_c()
    os._exit(0)  # an orderly exit would first finish the audit of every run
