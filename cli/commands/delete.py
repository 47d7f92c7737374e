"""`delete`."""

import sys

import click

from reheard.cli import options


@click.command()
@options.run_names(required=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask before deleting several.")
def delete(names: tuple[str, ...], yes: bool) -> None:
    """Delete runs, and the snapshots that they alone use.

    \b
      reheard delete last
      reheard delete runs/ --yes
    """
    from reheard.common.errors import InputError
    from reheard.common.text import counted, one_line
    from reheard.lab import delete as deleting
    from reheard.traces.store.find import find_runs

    runs = find_runs(*names)
    what = counted(len(runs), "run") if runs[1:] else f"run {one_line(runs[0].id)}"
    if runs[1:] and not yes:
        if not sys.stdin.isatty():
            raise InputError(f"that names {what}; to delete them all, add --yes")
        click.confirm(f"Delete {what}?", abort=True, err=True)
    deleting.delete(runs)
    click.echo(f"Deleted {what}.")
