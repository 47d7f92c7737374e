"""`suite.toml`: tools by models by tasks."""

import hashlib
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from glob import escape
from itertools import product
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct

from reheard.common.errors import InputError
from reheard.common.jsonutil import dumps
from reheard.common.toml import check_keys, read_toml
from reheard.lab.grid.fingerprint import tool_fingerprint
from reheard.lab.grid.options import RecordOptions, as_list, read_options
from reheard.sandbox.options import SandboxOptions
from reheard.sandbox.prepare import digest_of
from reheard.sandbox.tasks.task import Task, load_task
from reheard.traces.redaction.patterns import is_secret_name
from reheard.traces.redaction.redactor import Redactor

_OPTIONS = RecordOptions.__struct_fields__


class _Outline(Struct):
    tasks: list[str]
    tools: dict[str, dict[str, object]]
    models: list[str] = []
    repeats: int = 1


@dataclass(frozen=True, slots=True)
class SuiteTool:
    """A `[tools.NAME]` table, with the suite's shared options merged in."""

    name: str
    command: tuple[str, ...] = field(compare=False)
    options: RecordOptions = field(compare=False)
    sandbox: SandboxOptions = field(compare=False)
    fingerprint: str
    """A hash of the tool's code."""


@dataclass(frozen=True, slots=True)
class Cell:
    """One tool, on one model, on one task, once."""

    tool: SuiteTool
    model: str | None
    task: Task
    repeat: int
    fingerprint: str
    """A hash of the task, the command and its options. Where calls are sent is no part of it."""

    @property
    def name(self) -> str:
        parts = self.task.name, self.tool.name, self.model or "-", str(self.repeat)
        return "/".join(quote(part, safe="") for part in parts)


def load_suite(
    file: Path, leave_out: Sequence[Path] = (), sandbox: SandboxOptions | None = None
) -> list[Cell]:
    """Reads a suite's cells. `leave_out` is no part of any task or tool, even if it lies in one.

    What `sandbox` chooses overrides the suite.
    """
    given = _with_plain_keys(read_toml(file))
    check_keys(file, given, [*_Outline.__struct_fields__, *_OPTIONS])
    shared = {key: value for key, value in given.items() if key in _OPTIONS}
    lists = {key: as_list(given[key]) for key in ("tasks", "models") if key in given}
    try:
        outline = msgspec.convert(given | lists, _Outline, strict=False)
        tools = [
            _tool(file, name, _merged(shared, table), sandbox or SandboxOptions(), leave_out)
            for name, table in outline.tools.items()
        ]
    except ValueError as error:
        raise InputError(f"{file}: {error}") from error
    tasks = [load_task(folder) for folder in dict.fromkeys(_task_folders(file, outline.tasks))]
    if len({task.name for task in tasks}) < len(tasks):
        raise InputError(f"{file} names two tasks whose folders have the same name; rename one")
    for task, tool in product(tasks, tools):
        if not (task.grade or tool.options.grade):  # or each cell would be paid for in vain
            raise InputError(f'the task {task.name} has no grader; give it or {file} grade = "..."')
    digests = {task: digest_of(task, leave_out) for task in tasks}
    models: list[str | None] = [*dict.fromkeys(outline.models)] or [None]
    cells = [
        Cell(tool, model, task, repeat, _fingerprint(digests[task], tool))
        for repeat, task, model, tool in product(
            range(1, outline.repeats + 1), tasks, models, tools
        )
    ]
    if not cells:
        raise InputError(f"{file} has no cell to run; it needs a task, a tool and a repeat")
    return cells


def _tool(
    file: Path,
    name: str,
    table: dict[str, object],
    given: SandboxOptions,
    leave_out: Sequence[Path],
) -> SuiteTool:
    check_keys(file, table, ["command", *_OPTIONS])
    written = table.pop("command", None)
    if isinstance(written, str):
        written = shlex.split(written)
    if not (written and isinstance(written, list)):
        raise ValueError(f'tools.{name} needs a command, such as ["pi", "-p", "{{prompt}}"]')
    command, folder = tuple(map(str, written)), file.parent.absolute()
    options = read_options(table)
    sandbox = options.sandbox_under(given, folder)
    fingerprint = tool_fingerprint(command, folder, options.env, sandbox.mounts, leave_out)
    return SuiteTool(name, command, options, sandbox, fingerprint)


def _merged(shared: Mapping[str, object], table: Mapping[str, object]) -> dict[str, object]:
    """Merges options. A tool's value replaces the suite's, but a table like `env` adds to it."""
    merged = dict(shared)
    for key, value in _with_plain_keys(table).items():
        before = merged.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            value = before | value
        merged[key] = value
    return merged


def _fingerprint(task: str, tool: SuiteTool) -> str:
    """Hashes what a cell is asked to do.

    Stored grids hold this hash, so its spelling of the options must stay as it is.
    """
    options = tool.options
    # A key that is renewed does not make it another cell.
    words = [f"--env={name}={it}" for name, it in options.env.items() if not is_secret_name(name)]
    for key, value in ("grade", options.grade), ("effort", options.effort):
        if value is not None:
            words.append(f"--{key}={value}")
    words += (f"--set={k}={dumps(it)}" for k, it in options.set.items() if not is_secret_name(k))
    words += (f"--{key}" for key in ("repair", "nudge") if getattr(options, key))
    if tool.sandbox.image:
        words.append(f"--image={tool.sandbox.image}")
    asked = [task, *words, *Redactor().scrub_command(tool.command)]
    return hashlib.sha256(dumps(asked).encode()).hexdigest()


def _with_plain_keys(table: Mapping[str, object]) -> dict[str, object]:
    return {key.lower().replace("-", "_"): value for key, value in table.items()}


def _task_folders(file: Path, patterns: list[str]) -> Iterator[Path]:
    for pattern in patterns:
        whole = Path(escape(str(file.parent.absolute())), pattern.replace("\\", "/"))
        found = sorted(Path("/").glob(str(whole.relative_to("/"))))
        folders = [path.resolve() for path in found if (path / "task.toml").is_file()]
        if not folders:
            raise InputError(f"{file}: no folder with a task.toml matches {pattern}")
        yield from folders
