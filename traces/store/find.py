"""Where runs are kept, and how a user names them."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from stat import S_ISREG

import platformdirs

from reheard.common.errors import InputError
from reheard.traces.store.run import SUMMARY, TRACE, TRANSCRIPT, Run

CACHE, DRAFT = "cache", ".draft"
_FEW_RUNS = 100

type _Found = tuple[str, os.stat_result]
"""A run's folder, and the state of its trace."""


def home() -> Path:
    """Returns the store's folder. It is outside any workspace, so no agent finds its own trace."""
    given = os.environ.get("REHEARD_HOME")
    return Path(given).expanduser().absolute() if given else platformdirs.user_data_path("reheard")


def private_folder(name: str) -> Path:
    folder = home() / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make {folder}: {error.strerror}; set REHEARD_HOME to a folder you can write"
        ) from error
    return folder


def new_run_id() -> str:
    return secrets.token_hex(5)


def list_in_store(run: Run) -> None:
    """Lets a run that was written elsewhere be named by its id, or as `last`."""
    with suppress(OSError):  # on a file system without links, its folder still names it
        (private_folder("runs") / run.id).symlink_to(run.folder.absolute())


def find_runs(*names: str | os.PathLike[str]) -> list[Run]:
    """Finds the runs named by folders (searched at any depth), ids, prefixes of ids, or `last`.

    With no name, every run in the store. A run whose recorder was killed is recovered.
    """
    found = dict([it for name in names for it in _named(name)] if names else _stored())
    runs = list(map(Run, found))
    if len({trace.st_ino for trace in found.values()}) < len(found):
        runs = distinct(runs)
    for run in runs:
        if len(runs) <= _FEW_RUNS or _has_stale_summary(run.location, found[run.location]):
            run.recover()
    return runs


def distinct(runs: Iterable[Run]) -> list[Run]:
    """Returns each run once, by however many paths or links it was found."""
    return list({os.stat(run.location)[1:3]: run for run in runs}.values())


def runs_under(folder: Path) -> list[Run]:
    """Returns the runs in a folder, at any depth, as they stand."""
    return [Run(found) for found, _ in _under(str(folder))]


def _has_stale_summary(folder: str, trace: os.stat_result) -> bool:
    """Says whether the trace is newer than the summary, which a recorder writes last."""
    try:
        summary = os.stat(f"{folder}/{SUMMARY}")
    except OSError:
        return False
    return summary.st_mtime_ns <= trace.st_mtime_ns or not trace.st_size


def open_run(name: str | os.PathLike[str]) -> Run:
    runs = find_runs(name)
    if len(runs) > 1:
        raise InputError(f"{name} holds {len(runs):,} runs; name one, such as {runs[0].folder}")
    return runs[0]


def _named(name: str | os.PathLike[str]) -> list[_Found]:
    if not os.fspath(name).strip():  # as from a shell variable that was never set
        raise InputError("a run's name is empty; give a folder, an id or `last`")
    path = Path(name).expanduser()
    if path.name in (TRACE, SUMMARY, TRANSCRIPT):
        path = path.parent
    if found := list(_under(str(path))):
        return found
    stored = _stored()
    if name == "last":
        if not stored:
            raise InputError("no run is recorded yet; try: reheard record -- YOUR-TOOL")
        return [max(stored, key=lambda found: found[1].st_mtime_ns)]
    wanted = os.fspath(name).lower()
    matches = [it for it in stored if os.path.basename(it[0]).lower().startswith(wanted)]
    matches = [it for it in matches if os.path.basename(it[0]).lower() == wanted] or matches
    if len(matches) > 1:
        some = ", ".join(os.path.basename(folder) for folder, _ in matches[:3])
        raise InputError(f"{name} begins {len(matches):,} run ids, such as {some}; type more of it")
    if matches:
        return matches
    if path.exists():
        raise InputError(f"no run in {name}; for another tool's logs, try: reheard import {name}")
    raise InputError(f"no such run or folder: {name}; `reheard runs` lists the recorded ones")


def _stored() -> list[_Found]:
    folders = (child.path for child in _children(str(home() / "runs")) if child.name[0] != ".")
    return [(folder, trace) for folder in folders if (trace := _trace_in(folder))]


def _under(root: str) -> Iterator[_Found]:
    """Paths stay text here, since a store may hold very many."""
    if trace := _trace_in(root):
        yield root, trace
        return
    deeper = []
    for child in _children(root):
        if trace := _trace_in(child.path):
            yield child.path.removeprefix("./"), trace
        elif not child.is_symlink():
            deeper.append(child.path)
    for folder in deeper:
        yield from _under(folder)


def _children(folder: str) -> list[os.DirEntry[str]]:
    try:
        found = [it for it in os.scandir(folder) if it.is_dir() and not it.name.startswith(DRAFT)]
    except OSError:
        return []
    return sorted(found, key=attrgetter("name"))


def _trace_in(folder: str) -> os.stat_result | None:
    try:
        trace = os.stat(f"{folder}/{TRACE}")
    except (OSError, ValueError):
        return None
    return trace if S_ISREG(trace.st_mode) else None
