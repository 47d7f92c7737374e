"""All that it takes to set a run up again.

A setup is kept in the user's own store, never in the run's folder. So the command, paths and
variables of a run that came from someone else open nothing of this machine.
"""

import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct, field

from reheard.common.errors import SandboxError
from reheard.common.files import write_atomic
from reheard.common.jsonutil import encode
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.snapshots.snapshot import Snapshot
from reheard.traces.schema.call import FORMAT_VERSION
from reheard.traces.store.find import home, private_folder

_FOLDER = "scenes"


class RunSetup(Struct, frozen=True, kw_only=True):
    """These fields name things on this machine, and must be cleared in a setup from elsewhere:
    `run_folder`, `origin`, `secret_paths`, `mounts`, `launched_from`, `upstream` and `hosts`."""

    v: int = FORMAT_VERSION
    run_folder: str | None = None
    """Where the run was written. Copies of it share this setup."""
    root: str
    """Where the workspace was, and so where its copies appear."""
    cwd: str
    start: Snapshot | None = None
    end: str | None = None
    """The tree that the run left."""
    origin: str | None = None
    """The folder on this machine that holds the ignored files which were too large to keep."""
    grader: Grader | None = None
    setup_command: str | None = field(default=None, name="setup")
    image: str | None = None
    secret_paths: tuple[str, ...] = ()
    """Hidden, whatever is mounted."""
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
    was_isolated: bool = False
    """The run itself was in the sandbox, so it had no network and no other files either."""
    is_foreign: bool = False
    """It came from someone else, so none of its variables or commands decides what is mounted."""

    def save(self, run_id: str) -> None:
        write_atomic(private_folder(_FOLDER) / _file_name(run_id), encode(self))


def load_setup(run_id: str) -> RunSetup | None:
    return _read(home() / _FOLDER / _file_name(run_id))


def all_setups() -> list[RunSetup]:
    return list(filter(None, map(_read, (home() / _FOLDER).glob("*.json"))))


def delete_setup(run_id: str) -> None:
    (home() / _FOLDER / _file_name(run_id)).unlink(missing_ok=True)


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
