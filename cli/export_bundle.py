"""`export --to bundle`."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

import click

from reheard.cli.views import notices
from reheard.common.text import counted
from reheard.lab.bundle import write_bundle
from reheard.traces.store.run import Run


def export_bundle(runs: Sequence[Run], output: Path | None) -> None:
    """Writes a bundle to `output` or to stdout, and says what it holds."""
    if output is None and sys.stdout.isatty():
        raise click.UsageError("a bundle is a zip file; name one with -o")
    with TemporaryFile() as draft:  # a refusal comes before the file is touched
        snapshots = write_bundle(runs, draft)
        draft.seek(0)
        if output:
            output.touch(0o600)
        with click.open_file(output or "-", "wb") as file:
            shutil.copyfileobj(draft, file)
    if snapshots:
        notices.notice(
            "the bundle holds your files: the workspace with its last commits and small ignored "
            "files, the grader with any hidden tests, and the run's variables. Tracked files and "
            "the grader are not redacted, so share it as you would the repository"
        )
    if snapshots < len(runs):
        lacking = counted(len(runs) - snapshots, "run")
        notices.notice(f"no snapshot was kept for {lacking}; grading there will need --task")
