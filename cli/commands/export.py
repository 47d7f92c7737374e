"""`reheard export`."""

import sys
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from reheard.cli import options
from reheard.cli.output_option import output_file
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice


@click.command()
@options.run_name
@click.option(
    "--to",
    "format",
    required=True,
    type=click.Choice(["atif", "bundle", "har", "otlp", "parquet"], case_sensitive=False),
)
@output_file(help="[default: stdout]")
@options.prices
def export(name: str, format: str, output: Path | None, prices: "list[OwnPrice]") -> None:
    """Write a run in another tool's format, or as a bundle to replay on another machine.

    \b
      reheard export last --to atif
      reheard export runs/ --to parquet -o calls.parquet
      reheard export last --to bundle -o run.zip
    """
    from reheard.traces.store.find import find_runs

    if format == "bundle":
        from reheard.cli.export_bundle import export_bundle

        export_bundle(find_runs(name), output)
        return

    from reheard.analysis import exports

    if format == "parquet" and output is None and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary; name a file with -o")
    pieces = exports.export(
        find_runs(name), format, prices, lambda runs, n: notices.progress(runs, "Exporting", n)
    )
    first = next(pieces)  # a refusal comes before the file is touched
    with click.open_file(output or "-", "wb") as file:
        file.writelines(chain([first], pieces))
