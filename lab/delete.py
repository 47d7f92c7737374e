"""Deletes runs, and all that the store kept for them alone."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import suppress

from reheard.common.errors import InputError
from reheard.sandbox.prune import prune
from reheard.sandbox.run_setup import forget_setup
from reheard.traces.store.find import CACHE, home
from reheard.traces.store.run import FINAL_DIFF, SUMMARY, TRACE, TRANSCRIPT, Run

log = logging.getLogger(__name__)


def delete(runs: Sequence[Run]) -> None:
    """Only a run's own files go. Its folder stays if the user has put anything else there."""
    for run in runs:
        if run.is_being_recorded():
            raise InputError(f"run {run.id} is still being recorded; stop it first")
    ids = {run.id for run in runs}
    store = (home() / "runs").resolve()
    for run in runs:
        # The store's links are names for runs. Any other may lead to one that was never meant.
        if run.folder.is_symlink() and run.folder.parent.resolve() != store:
            run.folder.unlink()
            continue
        folder = run.folder.resolve()
        for name in TRANSCRIPT, FINAL_DIFF, SUMMARY, TRACE:
            (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()
    for link in store.glob("*"):
        if link.name in ids and link.is_symlink() and not (link / TRACE).exists():
            link.unlink()
    for id in ids:
        forget_setup(id)
    shutil.rmtree(home() / CACHE, ignore_errors=True)
    if not prune():
        log.warning("another command is using the snapshots; the next `delete` will free them")
