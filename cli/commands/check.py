"""`check`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from reheard.cli import options
from reheard.cli.sandbox_options import with_sandbox
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.sandbox.options import SandboxOptions


@click.command()
@click.argument(
    "paths",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="TASK...",
)
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Tasks at a time.  [default: 2]")
@with_sandbox
@options.output_format
def check(
    paths: tuple[Path, ...], jobs: int | None, sandbox: "SandboxOptions", format: str
) -> None:
    """Check that each task's grader is sound.

    The workspace must fail, the task's solution must pass, and every named test
    must exist. If not, it exits with 1. A TASK may be a folder of tasks.

    \b
      reheard check tasks/half
    """
    from functools import partial

    from reheard.cli.views.check import print_checks
    from reheard.lab.check import check_task
    from reheard.sandbox.tasks.task import load_tasks

    tasks = dict.fromkeys(task for path in paths for task in load_tasks(path).values())
    with options.workers(None, jobs, usual=2) as workers:
        checking = workers.each(partial(check_task, options=sandbox), tasks)
        checked = list(notices.progress(checking, "Checking", len(tasks)))
    print_checks(checked, format)
    if any(one.problem for one in checked):
        raise SystemExit(1)
