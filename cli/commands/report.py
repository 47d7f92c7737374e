"""`reheard report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from reheard.cli import options
from reheard.cli.output_option import output_file
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


@click.command()
@options.run_names(required=True)
@output_file(default="report.html", show_default=True)
@click.option("--parser", metavar="SPEC", help="Also show the rounds that this parser changes.")
@click.option("--baseline", metavar="SPEC", help="As for replay.")
@options.python
@options.prices
def report(
    names: tuple[str, ...],
    output: Path,
    parser: str | None,
    baseline: str | None,
    python: str | None,
    prices: "list[OwnPrice]",
) -> None:
    """Write one HTML page to read and share. It works offline.

    \b
      reheard report runs/ -o report.html
    """
    from reheard.analysis.report import render
    from reheard.cli.views.cost import bill_of
    from reheard.lab.replay import replay
    from reheard.replay.audit import audit
    from reheard.traces.store.find import find_runs

    runs, replays = find_runs(*names), []
    if parser or baseline:
        replayed = replay(
            runs, parser or "builtin", baseline, python=python, progress=notices.progress
        )
        replays = list(replayed.results)
    found = notices.map_with_progress(audit, runs, "Auditing")
    output.write_text(render(bill_of(runs, prices), found, replays), encoding="utf-8")
    notices.notice(f"wrote {output}")
