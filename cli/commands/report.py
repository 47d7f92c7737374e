"""`reheard report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from reheard.cli import options
from reheard.cli.output_option import output_file
from reheard.cli.page_options import LoadChange, with_parser_change
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


@click.command()
@options.run_names(required=True)
@output_file(default="report.html", show_default=True)
@options.prices
@options.timezone
@with_parser_change
def report(
    names: tuple[str, ...],
    output: Path,
    prices: "list[OwnPrice]",
    timezone: str,
    load_change: LoadChange,
) -> None:
    """Write the viewer's pages as one HTML file to share. It works offline.

    \b
      reheard report runs/ -o report.html
    """
    from reheard.cli.views.cost import bill_of
    from reheard.common.text import counted
    from reheard.traces.store.find import find_runs
    from reheard.viewer.report import MOST_BYTES, write_report

    runs = find_runs(*names)
    change = load_change(lambda: runs, prices)
    left_out = write_report(output, bill_of(runs, prices), change, timezone, notices.progress)
    notices.notice(f"wrote {output}")
    if left_out:
        notices.notice(
            f"a report holds {MOST_BYTES >> 20} MB of rounds, so it has only the figures of "
            f"{counted(left_out, 'run')}; `reheard view` shows all"
        )
