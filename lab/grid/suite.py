"""`suite.toml`: tools by models by tasks."""

import hashlib
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from glob import escape
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from reheard.common.errors import InputError
from reheard.common.jsonutil import as_object, dumps
from reheard.common.toml import check_keys, read_toml
from reheard.sandbox.prepare import digest_of
from reheard.sandbox.tasks.task import Task, load_task
from reheard.traces.redaction.patterns import is_secret_name
from reheard.traces.redaction.redactor import Redactor

RECORD_OPTIONS = (
    *("upstream", "host", "timeout", "env", "label", "mount", "sandbox", "grade", "wire", "effort"),
    *("key_env", "key_command", "header", "set", "serial", "flat_rate"),
)
_TELLING_OPTIONS = ("env", "grade", "effort", "set")
_DEFAULT_TIMEOUT = "30m"


class _Outline(Struct):
    tasks: list[str]
    tools: dict[str, dict[str, Any]]
    models: list[str] = []
    repeats: int = 1


@dataclass(frozen=True, slots=True)
class Cell:
    tool: str
    model: str | None
    task: Task
    repeat: int
    words: tuple[str, ...]
    """For `reheard record`."""
    question: str
    """A hash of what the cell puts to the test. Where and how its calls are sent is no part."""

    @property
    def name(self) -> str:
        return "/".join(
            quote(part, safe="")
            for part in (self.task.name, self.tool, self.model or "-", str(self.repeat))
        )


def load_suite(file: Path, leave_out: Sequence[Path] = ()) -> list[Cell]:
    """`leave_out` is no part of any task, even if it lies in a workspace."""
    given = _normal(read_toml(file))
    check_keys(file, given, [*_Outline.__struct_fields__, *RECORD_OPTIONS])
    try:
        outline = msgspec.convert(given, _Outline)
    except ValueError as error:
        raise InputError(f"{file}: {error}") from error
    tasks = [load_task(folder) for folder in dict.fromkeys(_task_folders(file, outline.tasks))]
    if len({task.name for task in tasks}) < len(tasks):
        raise InputError(f"{file} names two tasks whose folders have the same name; rename one")
    shared = {key: value for key, value in given.items() if key in RECORD_OPTIONS}
    cells, digests = [], {task: digest_of(task, leave_out) for task in tasks}
    models: list[str | None] = [*dict.fromkeys(outline.models)] or [None]
    for repeat, task, model, tool in product(
        range(1, outline.repeats + 1), tasks, models, outline.tools
    ):
        own = _normal(outline.tools[tool])
        check_keys(file, own, ["command", *RECORD_OPTIONS])
        command = own.pop("command", None)
        if not command:
            raise InputError(
                f'{file}: tools.{tool} needs a command, such as ["pi", "-p", "{{prompt}}"]'
            )
        options = ({} if task.timeout else {"timeout": _DEFAULT_TIMEOUT}) | shared | own
        options |= {
            k: v | own[k] for k, v in shared.items() if as_object(v) and as_object(own.get(k))
        }
        options |= {"task": task.folder, "tool": tool, "model": model}
        command = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        words = *_as_words(options), "--", *command
        cells.append(
            Cell(tool, model, task, repeat, words, _question(digests[task], options, command))
        )
    if not cells:
        raise InputError(f"{file} has no cell to run; it needs a task, a tool and a repeat")
    return cells


def _question(task: str, options: dict[str, Any], command: list[str]) -> str:
    telling = _as_words({key: options.get(key) for key in _TELLING_OPTIONS})
    # A key that is renewed makes it no other question.
    words = [
        word for word in telling if not is_secret_name(word.partition("=")[2].partition("=")[0])
    ]
    asked = [task, *words, *Redactor().scrub_command(command)]
    return hashlib.sha256(dumps(asked).encode()).hexdigest()


def _normal(table: dict[str, Any]) -> dict[str, Any]:
    return {key.lower().replace("-", "_"): value for key, value in table.items()}


def _task_folders(file: Path, patterns: list[str]) -> Iterator[Path]:
    for pattern in patterns:
        whole = Path(escape(str(file.parent.absolute())), pattern.replace("\\", "/"))
        found = sorted(Path("/").glob(str(whole.relative_to("/"))))
        folders = [path.resolve() for path in found if (path / "task.toml").is_file()]
        if not folders:
            raise InputError(f"{file}: no folder with a task.toml matches {pattern}")
        yield from folders


def _as_words(options: dict[str, Any]) -> Iterator[str]:
    for key, given in options.items():
        if isinstance(given, dict):
            given = [
                f"{name}={dumps(value) if key == 'set' else value}" for name, value in given.items()
            ]
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False:
                yield f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
