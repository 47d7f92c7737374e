"""`task.toml`: a prompt, a workspace and a grader."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from reheard.common.errors import InputError
from reheard.common.text import seconds_in
from reheard.common.toml import check_keys, read_toml


class Task(Struct, frozen=True, kw_only=True):
    folder: str
    """The folder of `task.toml`, from which its paths start."""
    prompt: str
    workspace: str = ""
    """A folder or a git URL. Empty: the files that the image has at `place`."""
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
    solution: str | None = None
    """A patch that solves the task."""
    env: dict[str, str | int] = {}
    mount: str | tuple[str, ...] = ()
    """Folders that the sandbox shows read-only."""
    grade_timeout: str | float | None = None
    log_parser: str | None = None
    """The parser of SWE-bench that reads the tests' results, in place of JUnit XML."""

    def __hash__(self) -> int:
        return hash(self.folder)

    @property
    def name(self) -> str:
        return Path(self.folder).name

    @property
    def seconds(self) -> float | None:
        return None if self.timeout is None else seconds_in(str(self.timeout))

    @property
    def grade_seconds(self) -> float | None:
        return None if self.grade_timeout is None else seconds_in(str(self.grade_timeout))

    @property
    def variables(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.env.items()}

    @property
    def mounts(self) -> list[Path]:
        names = [self.mount] if isinstance(self.mount, str) else self.mount
        return [self.path(name) for name in names]

    @property
    def secret_paths(self) -> list[Path]:
        """The files that a tool must not see."""
        return [self.path(name) for name in ("task.toml", self.hidden, self.solution) if name]

    @property
    def is_remote(self) -> bool:
        return re.match(r"\w+://|[\w.-]+@[\w.-]+:", self.workspace) is not None

    def path(self, relative: str) -> Path:
        return Path(self.folder, Path(relative.replace("\\", "/")).expanduser()).resolve()


def load_tasks(path: Path) -> dict[str, Task]:
    """Reads one task, or every task in a folder of them. Returns them by name."""
    if not path.is_dir() or (path / "task.toml").exists():
        files = [path]
    else:
        files = sorted(path.glob("*/task.toml"))
    if not files:
        raise InputError(f"there is no task.toml in {path}, nor in the folders directly in it")
    return {task.name: task for task in map(load_task, files)}


def load_task(path: Path) -> Task:
    """Reads a `task.toml`, given it or its folder. Raises InputError if it cannot be used."""
    file = path / "task.toml" if path.is_dir() else path
    fields = {key.lower().replace("-", "_"): value for key, value in read_toml(file).items()}
    known = [name for name in Task.__struct_fields__ if name != "folder"]
    check_keys(file, fields, known)
    try:
        task = msgspec.convert(fields | {"folder": str(file.parent.resolve())}, Task)
        _check_values(task)
        _check_paths(task)
    except ValueError as error:
        raise InputError(f"{file}: {error}") from error
    return task


def _check_values(task: Task) -> None:
    _ = task.seconds, task.grade_seconds
    if not task.workspace and not (task.image and task.place and not task.commit):
        raise ValueError("missing required field `workspace`, or else `image` and `place`")
    if task.grade is not None and not task.grade.strip():
        raise ValueError("grade is empty, so everything would pass; give it a command")
    if task.place and not task.place.startswith("/"):
        raise ValueError(f"place must be a whole path, such as /testbed, and not {task.place}")
    if task.is_remote and not task.commit:
        raise ValueError('a git URL needs commit = "..."')
    if task.log_parser and not (task.fail_to_pass or task.pass_to_pass):
        raise ValueError("log_parser needs the ids of tests, in fail_to_pass or pass_to_pass")
    for name in task.env:
        if not name or "=" in name:
            raise ValueError(f"env has {name!r}, which cannot name a variable")


def _check_paths(task: Task) -> None:
    if not task.is_remote and not task.path(task.workspace).exists():
        raise ValueError(f"the workspace {task.path(task.workspace)} does not exist")
    if task.hidden and not task.path(task.hidden).exists():
        raise ValueError(f"hidden names {task.path(task.hidden)}, which does not exist")
    if task.solution and not task.path(task.solution).is_file():
        raise ValueError(f"solution names {task.path(task.solution)}, which is no file")
    for mount in task.mounts:
        if not mount.exists():
            raise ValueError(f"mount names {mount}, which does not exist")
