"""All that it takes to stage a run again.

A scene is kept in the user's own store, never in the run's folder. So the command, paths and
variables of a run that came from someone else open nothing of this machine.
"""

import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct

from reheard.common.errors import SandboxError
from reheard.common.jsonutil import encode
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.snapshots.snapshot import Snapshot
from reheard.traces.schema.call import FORMAT_VERSION
from reheard.traces.store.find import home, private_folder
from reheard.traces.store.run import TRACE


class RunSetup(Struct, frozen=True, kw_only=True):
    v: int = FORMAT_VERSION
    run_folder: str | None = None
    """Where the run was written. Copies of it share this scene."""
    root: str
    """Where the workspace was, and so where its copies appear."""
    cwd: str
    start: Snapshot | None = None
    end: str | None = None
    """The tree that the run left."""
    origin: str | None = None
    """The folder on this machine from which dependency folders are lent."""
    grader: Grader | None = None
    setup: str | None = None
    image: str | None = None
    secret_paths: tuple[str, ...] = ()
    """Out of sight, whatever is lent."""
    mounts: tuple[str, ...] = ()
    prompt: str | None = None
    command: tuple[str, ...] = ()
    launched_from: str | None = None
    variables: dict[str, str] = {}
    task_variables: dict[str, str] = {}
    """The task's `env`, which overrides `variables`."""
    upstream: str | None = None
    hosts: tuple[str, ...] = ()
    timeout: float | None = None

    def save(self, run_id: str) -> None:
        file = private_folder("scenes") / _file_name(run_id)
        draft = file.with_suffix(".draft")
        draft.touch(0o600)
        draft.write_bytes(encode(self))
        draft.replace(file)


def load_setup(run_id: str) -> RunSetup | None:
    return _read(home() / "scenes" / _file_name(run_id))


def all_setups() -> list[RunSetup]:
    return list(filter(None, map(_read, (home() / "scenes").glob("*.json"))))


def forget_setup(run_id: str) -> None:
    """Unless what was deleted was only a copy."""
    scene = load_setup(run_id)
    if scene and not (scene.run_folder and Path(scene.run_folder, TRACE).exists()):
        (home() / "scenes" / _file_name(run_id)).unlink(missing_ok=True)


def _read(file: Path) -> RunSetup | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=RunSetup)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise SandboxError(
            f"{file} is damaged ({error}); delete it, and give its workspace with --task"
        ) from error


def _file_name(run_id: str) -> str:
    return f"{hashlib.sha256(run_id.encode()).hexdigest()[:32]}.json"
