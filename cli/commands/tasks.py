"""`tasks`."""

from pathlib import Path

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("instances", type=_FILE, metavar="INSTANCES.jsonl")
@click.option("--out", type=_FOLDER, default="tasks", show_default=True, metavar="DIR")
def tasks(instances: Path, out: Path) -> None:
    """Turn SWE-bench instances into tasks.

    \b
      reheard tasks swe-bench-lite.jsonl --out tasks/
    """
    from reheard.common.text import counted
    from reheard.sandbox.tasks.swebench import write_tasks

    click.echo(f"Wrote {counted(write_tasks(instances, out), 'task')} into {out}.")
