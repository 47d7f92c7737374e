"""`import`."""

from pathlib import Path

import click


@click.command("import")
@click.argument(
    "paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path)
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Gets one folder a run.  [default: the store]",
)
def import_(paths: tuple[Path, ...], out: Path | None) -> None:
    """Turn other tools' logs into runs.

    Folders are searched at any depth, and each file's format is told from its content. A SWE-bench
    report beside the logs gives the grades. Importing twice adds nothing.

    \b
      reheard import trajectories/ --out runs/
    """
    from reheard.cli import notices
    from reheard.traces.errors import InputError
    from reheard.traces.importers import IMPORTERS
    from reheard.traces.importing import Importer, find_logs
    from reheard.traces.store import private_folder
    from reheard.traces.text import counted

    out = out or private_folder("runs")
    attempts = notices.spreading(Importer(out).attempt, find_logs(paths), "Importing")
    imported = [one for runs in attempts if isinstance(runs, list) for one in runs]
    failures = [error for error in attempts if isinstance(error, InputError)]
    for error in failures:
        notices.say(str(error))
    if not imported and not failures:
        raise InputError(f"found no log to import; reheard reads those of {', '.join(IMPORTERS)}")
    if imported:
        new = [one.run.summary for one in imported if one.is_new]
        calls, graded = sum(run.calls for run in new), sum(run.result is not None for run in new)
        known = f"; {len(imported) - len(new):,} already there" * (len(new) < len(imported))
        what = f"{counted(len(new), 'run')} ({counted(calls, 'call')}, {graded:,} graded)"
        notices.tell(f"Imported {what} into {out}{known}.")
    if failures:
        raise click.exceptions.Exit(2)
