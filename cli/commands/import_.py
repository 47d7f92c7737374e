"""`reheard import`."""

from pathlib import Path

import click


@click.command("import")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Gets one folder a run.  [default: the store]",
)
def import_(paths: tuple[Path, ...], out: Path | None) -> None:
    """Turn other tools' logs, or a bundle, into runs.

    With no PATH, finds the logs of Claude Code, Codex, opencode, pi, Gemini CLI, Qwen Code and
    Cline, and reads those that have changed.

    Folders are searched at any depth, and each file's format is told from its content. A SWE-bench
    report beside the logs gives the grades. Importing twice adds nothing. A bundle, from
    `export --to bundle`, brings its snapshot along.

    \b
      reheard import
      reheard import trajectories/ --out runs/
    """
    from functools import partial

    from reheard.cli.views import imports, notices
    from reheard.traces.importers.batch import discover_logs, import_logs
    from reheard.traces.importers.files import find_logs
    from reheard.traces.store.find import private_folder

    out = out or private_folder("runs")
    bundles = [path for path in paths if _is_bundle(path)]
    logs = find_logs([path for path in paths if path not in bundles]) if paths else discover_logs()
    report = import_logs(logs, out, partial(notices.map_with_progress, doing="Importing"))
    for path in bundles:
        from reheard.lab.bundle import read_bundle  # it loads the sandbox, which needs Unix

        report.imported += read_bundle(path, out)
    imports.print_report(report, out, discovered=not paths)
    if report.failures:
        raise click.exceptions.Exit(2)


def _is_bundle(path: Path) -> bool:
    """Whether a file is a zip, even one that is cut short. No tool's log is."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"
