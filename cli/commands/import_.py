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
    """Turn other tools' logs, or a bundle, into runs.

    Folders are searched at any depth, and each file's format is told from its content. A SWE-bench
    report beside the logs gives the grades. Importing twice adds nothing. A bundle, from
    `export --to bundle`, brings its snapshot along.

    \b
      reheard import trajectories/ --out runs/
    """
    from reheard.cli.views import notices
    from reheard.common.errors import InputError
    from reheard.common.text import counted
    from reheard.traces.importers import IMPORTERS
    from reheard.traces.importers.importer import Imported, Importer, find_logs
    from reheard.traces.store.find import private_folder

    out = out or private_folder("runs")
    bundles = [path for path in paths if _is_bundle(path)]
    logs = find_logs([path for path in paths if path not in bundles])
    imported: list[Imported] = []
    for path in bundles:
        from reheard.lab.bundle import read_bundle  # it loads the sandbox, which needs Unix

        imported += read_bundle(path, out)
    attempts = notices.spreading(Importer(out).attempt, logs, "Importing")
    imported += (one for runs in attempts if isinstance(runs, list) for one in runs)
    failures = [error for error in attempts if isinstance(error, InputError)]
    for error in failures:
        notices.notice(str(error))
    if not imported and not failures:
        raise InputError(f"found no log to import; reheard reads those of {', '.join(IMPORTERS)}")
    if imported:
        new = [one.run.summary for one in imported if one.is_new]
        calls, graded = sum(run.calls for run in new), sum(run.result is not None for run in new)
        known = f"; {len(imported) - len(new):,} already there" if len(new) < len(imported) else ""
        what = f"{counted(len(new), 'run')} ({counted(calls, 'call')}, {graded:,} graded)"
        notices.echo(f"Imported {what} into {out}{known}.")
    if failures:
        raise click.exceptions.Exit(2)


def _is_bundle(path: Path) -> bool:
    """Whether a file is a zip, even one that is cut short. No tool's log is."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"
