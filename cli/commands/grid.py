"""`grid`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from reheard.cli import options
from reheard.cli.sandbox_options import with_sandbox
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.sandbox.options import SandboxOptions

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
@with_sandbox
@options.output_format
def grid(
    suite: Path,
    out: Path | None,
    jobs: int | None,
    cluster: str | None,
    budget: str | None,
    sandbox: "SandboxOptions",
    format: str,
) -> None:
    """Run tools by models by tasks, sandboxed and graded.

    Run it again to go on: finished cells are kept, and those that ended in an error,
    or whose tool or task has changed, are run again.

    \b
      reheard grid suite.toml --jobs 4 --budget 5usd
    """
    from reheard.cli.views.grid import print_grid
    from reheard.lab.grid.runner import Grid
    from reheard.lab.grid.suite import load_suite

    runner = Grid(suite, out, budget)
    cells = load_suite(suite, [runner.folder], sandbox)
    with options.workers(cluster, jobs, usual=2) as workers:
        running = notices.progress(runner.run(cells, workers), "Running", len(cells))
        results = {one.cell: one for one in running}
    print_grid([results[cell] for cell in cells], format)
    notices.notice(f"the runs are in {runner.folder}")
