"""`grid`."""

from pathlib import Path

import click

from reheard.cli import options
from reheard.cli.views import notices

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("suite", type=_FILE, metavar="SUITE.toml")
@click.option(
    "--out", type=_FOLDER, metavar="DIR", help="[default: a folder for this suite, in the store]"
)
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Cells at a time.  [default: 2, or a cluster's threads]",
)
@options.cluster
@options.budget
@options.output_format
def grid(
    suite: Path,
    out: Path | None,
    jobs: int | None,
    cluster: str | None,
    budget: str | None,
    format: str,
) -> None:
    """Run tools by models by tasks, sandboxed and graded.

    Run it again to go on: finished cells are kept, and those that have changed or
    ended in an error are run again.

    \b
      reheard grid suite.toml --jobs 4 --budget 5usd
    """
    from reheard.cli.views.grid import print_grid
    from reheard.lab.grid.runner import Grid
    from reheard.lab.grid.suite import load_suite

    board = Grid(suite, out, budget)
    cells = load_suite(suite, leave_out=[board.folder])
    with options.workers(cluster, jobs, usual=2) as workers:
        playing = notices.progress(board.play(cells, workers), "Running", len(cells))
        played = {one.cell: one for one in playing}
    print_grid([played[cell] for cell in cells], format)
    notices.notice(f"the runs are in {board.folder}")
