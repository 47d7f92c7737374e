"""Deletes runs, and all that the store kept for them alone."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reheard.common.errors import InputError
from reheard.sandbox.prune import prune
from reheard.sandbox.run_setup import RunSetup, delete_setup, load_setup
from reheard.traces.store.find import CACHE, DRAFT, find_runs, home
from reheard.traces.store.run import TRACE, Run

log = logging.getLogger(__name__)

_SHORTEST_PREFIX = 4


@dataclass(frozen=True, slots=True)
class Selection:
    """The runs that the user named for deletion."""

    runs: list[Run]
    is_certain: bool
    """It is one run, named by its own folder or its id. Otherwise the user should confirm."""


def select(names: Sequence[str]) -> Selection:
    """Finds the runs that `names` stand for, leaving out what another program wrote."""
    ours, others = [], []
    for run in find_runs(*names):
        if run.is_ours():
            ours.append(run)
        else:
            others.append(run)
    if not ours:
        raise InputError(f"{others[0].trace} was not written by reheard; nothing was deleted")
    for run in others:
        log.warning("%s was not written by reheard, and stays", run.trace)
    return Selection(ours, len(ours) == 1 and all(_names_one_run(name) for name in names))


def _names_one_run(name: str) -> bool:
    path = Path(name).expanduser()
    if path.is_dir():
        return (path / TRACE).exists()
    return len(name) >= _SHORTEST_PREFIX


def delete(runs: Sequence[Run]) -> None:
    """Removes each run's own files. Its folder stays if the user has put anything else there."""
    for run in runs:
        if run.is_being_recorded():
            raise InputError(f"run {run.id} is still being recorded; stop it first")
    store = (home() / "runs").resolve()
    ids = {run.id for run in runs}
    for run in runs:
        # The store's links are names for runs. Any other may lead to one that was never meant.
        if run.folder.is_symlink() and run.folder.parent.resolve() != store:
            run.folder.unlink()
            continue
        setup = load_setup(run.id)
        owns_setup = setup is not None and _is_the_original(run, setup)
        _remove_files(run.folder.resolve())
        if owns_setup:
            delete_setup(run.id)
    for link in store.glob("*"):
        if link.name in ids and link.is_symlink() and not (link / TRACE).exists():
            link.unlink()
    shutil.rmtree(home() / CACHE, ignore_errors=True)
    if not prune():
        log.warning("another command is using the snapshots; the next `delete` will free them")


def _is_the_original(run: Run, setup: RunSetup) -> bool:
    """Says whether this is the run that was recorded, perhaps moved, and no copy of it.

    Moving a folder leaves the change time of its files as it was, and copying does not.
    """
    folder = run.folder.resolve()
    if setup.run_folder:
        recorded_in = Path(setup.run_folder)
        # A store that was restored from a backup, or copied to another disk, has a new path.
        in_this_store = (home() / "runs").resolve() / run.id
        was_in_a_store = recorded_in.parts[-2:] == ("runs", run.id)
        if folder == recorded_in.resolve() or (was_in_a_store and folder == in_this_store):
            return True
    if setup.is_foreign or run.summary.finished is None:
        return False
    return run.trace.stat().st_ctime <= run.summary.finished.timestamp()


def _remove_files(folder: Path) -> None:
    for draft in folder.glob(f"{DRAFT}*/{TRACE}"):  # of a recorder killed while it redacted
        if not draft.parent.is_symlink():
            _remove_files(draft.parent)
    Run(folder).delete_files()
