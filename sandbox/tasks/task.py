"""`task.toml`: a prompt, a workspace and a grader."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from reheard.common.errors import InputError
from reheard.common.limits import read_text
from reheard.common.text import seconds_in


class Task(Struct, frozen=True, kw_only=True):
    folder: str
    """The folder of `task.toml`, from which its paths start."""
    prompt: str
    workspace: str
    """A folder, or a git URL."""
    commit: str | None = None
    hidden: str | None = None
    """A folder or a patch, laid over a copy for grading only."""
    grade: str | None = None
    fail_to_pass: tuple[str, ...] = ()
    pass_to_pass: tuple[str, ...] = ()
    setup: str | None = None
    image: str | None = None
    place: str | None = None
    """Where the copy appears in the sandbox."""
    timeout: str | float | None = None

    @property
    def name(self) -> str:
        return Path(self.folder).name

    @property
    def seconds(self) -> float | None:
        return None if self.timeout is None else seconds_in(str(self.timeout))

    @property
    def is_remote(self) -> bool:
        return re.match(r"\w+://|[\w.-]+@[\w.-]+:", self.workspace) is not None

    def path(self, relative: str) -> Path:
        return Path(self.folder, Path(relative.replace("\\", "/")).expanduser()).resolve()


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file, errors="strict"))
    except FileNotFoundError as error:
        raise InputError(f"there is no {file}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8, as TOML must be; save it so") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}") from error


def check_keys(file: Path, given: Iterable[str], known: Sequence[str]) -> None:
    for key in sorted(set(given) - set(known)):
        nearest = get_close_matches(key, known, 1)
        advice = f"did you mean {nearest[0]}?" if nearest else f"the keys are {', '.join(known)}"
        raise InputError(f"{file} has the unknown key {key}; {advice}")


def load_task(path: Path) -> Task:
    file = path / "task.toml" if path.is_dir() else path
    fields = {key.lower().replace("-", "_"): value for key, value in read_toml(file).items()}
    known = [name for name in Task.__struct_fields__ if name != "folder"]
    check_keys(file, fields, known)
    try:
        task = msgspec.convert(fields | {"folder": str(file.parent.resolve())}, Task)
        _ = task.seconds
    except ValueError as error:
        raise InputError(f"{file}: {error}") from error
    if task.is_remote and not task.commit:
        raise InputError(f'{file}: a git URL needs commit = "..."')
    if not task.is_remote and not task.path(task.workspace).exists():
        raise InputError(f"{file}: the workspace {task.path(task.workspace)} does not exist")
    if task.hidden and not task.path(task.hidden).exists():
        raise InputError(f"{file}: hidden names {task.path(task.hidden)}, which does not exist")
    return task
