"""Where runs are kept, and how a user names them."""

import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from reheard.traces.errors import InputError
from reheard.traces.run import SUMMARY, TRACE, TRANSCRIPT, Run


def home() -> Path:
    """Outside any workspace, so that an agent never comes across its own trace."""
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
    """Let a run that was written elsewhere be named by its id, or as `last`."""
    with suppress(OSError):  # on a file system without links, its folder still names it
        (private_folder("runs") / run.id).symlink_to(run.folder.absolute())


def find_runs(*names: str | os.PathLike[str]) -> list[Run]:
    """The runs named by folders (searched at any depth), ids, prefixes of ids, or `last`.

    With no name, every run in the store.
    """
    folders = [folder for name in names for folder in _named(name)] if names else _stored()
    return [Run(folder) for folder in {os.path.realpath(f): f for f in folders}.values()]


def open_run(name: str | os.PathLike[str]) -> Run:
    runs = find_runs(name)
    if len(runs) > 1:
        raise InputError(f"{name} holds {len(runs):,} runs; name one, such as {runs[0].folder}")
    return runs[0]


def _named(name: str | os.PathLike[str]) -> list[Path]:
    path = Path(name).expanduser()
    if path.name in (TRACE, SUMMARY, TRANSCRIPT):
        path = path.parent
    if found := list(_under(path)):
        return found
    stored = _stored()
    if name == "last":
        if not stored:
            raise InputError("no run is recorded yet; try: reheard record -- YOUR-TOOL")
        return [max(stored, key=lambda folder: (folder / TRACE).stat().st_mtime_ns)]
    wanted = os.fspath(name).lower()
    matches = [folder for folder in stored if wanted and folder.name.lower().startswith(wanted)]
    matches = [folder for folder in matches if folder.name.lower() == wanted] or matches
    if len(matches) > 1:
        some = ", ".join(folder.name for folder in matches[:3])
        raise InputError(f"{name} begins {len(matches):,} run ids, such as {some}; type more of it")
    if matches:
        return matches
    if path.exists():
        raise InputError(f"no run in {name}; for another tool's logs, try: reheard import {name}")
    raise InputError(f"no such run or folder: {name}; `reheard runs` lists the recorded ones")


def _stored() -> list[Path]:
    folders = sorted((home() / "runs").glob("[!.]*"))
    return [folder for folder in folders if (folder / TRACE).is_file()]


def _under(root: Path) -> Iterator[Path]:
    if (root / TRACE).is_file():
        yield root
        return
    for parent, folders, _ in os.walk(root):
        children = [Path(parent, name) for name in sorted(folders) if not name.startswith(".draft")]
        runs = {child for child in children if (child / TRACE).is_file()}
        yield from sorted(runs)
        folders[:] = [child.name for child in children if child not in runs]
