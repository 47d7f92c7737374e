"""`delete`."""

import sys

import click

from reheard.cli import options


@click.command()
@options.run_names(required=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask, for several runs or a folder of runs.")
def delete(names: tuple[str, ...], yes: bool) -> None:
    """Delete runs, and the snapshots that they alone use.

    \b
      reheard delete last
      reheard delete runs/ --yes
    """
    from reheard.common.errors import InputError
    from reheard.common.text import counted, one_line
    from reheard.lab import delete as deleting

    selection = deleting.select(names)
    runs = selection.runs
    what = counted(len(runs), "run") if len(runs) > 1 else f"run {one_line(runs[0].id)}"
    if not (selection.is_certain or yes):
        if not sys.stdin.isatty():
            raise InputError(f"that names {what}; to go on, add --yes")
        click.confirm(f"Delete {what}?", abort=True, err=True)
    deleting.delete(runs)
    click.echo(f"Deleted {what}.")
