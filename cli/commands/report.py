"""`report` and `export`."""

import sys
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from reheard.cli import options
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


def _in_a_folder(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}; make it first")
    return path


_output = partial(
    click.option,
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_in_a_folder,
    metavar="FILE",
)


@click.command()
@options.run_names(required=True)
@_output(default="report.html", show_default=True)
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
    from reheard.replay.audit import audit
    from reheard.replay.diff import Comparison
    from reheard.replay.parsers.specs import Loader
    from reheard.traces.store.find import find_runs

    runs, replays = find_runs(*names), []
    if parser or baseline:
        with Loader(python).open_pair(parser or "builtin", baseline) as parsers:
            comparison = Comparison(*parsers)
            with comparison.replaying(runs) as replaying:
                replays = list(notices.progress(replaying, "Replaying", len(runs)))
            comparison.check()
    found = notices.spreading(audit, runs, "Auditing")
    output.write_text(render(bill_of(runs, prices), found, replays), encoding="utf-8")
    notices.notice(f"wrote {output}")


@click.command()
@options.run_name
@click.option(
    "--to",
    "format",
    required=True,
    type=click.Choice(["atif", "har", "otlp", "parquet"], case_sensitive=False),
)
@_output(help="[default: stdout]")
@options.prices
def export(name: str, format: str, output: Path | None, prices: "list[OwnPrice]") -> None:
    """Write a run in another tool's format.

    \b
      reheard export last --to atif
      reheard export runs/ --to parquet -o calls.parquet
    """
    from reheard.analysis import exports
    from reheard.traces.store.find import find_runs

    if format == "parquet" and output is None and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary; name a file with -o")
    pieces = exports.export(
        find_runs(name), format, prices, lambda runs, n: notices.progress(runs, "Exporting", n)
    )
    first = next(pieces)  # a refusal comes before the file is touched
    with click.open_file(output or "-", "wb") as file:
        file.writelines(chain([first], pieces))
