"""What a tool's command line says of the tool, and what of the host it needs in a sandbox."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from reheard.common.errors import InputError
from reheard.sandbox.isolation import mounts
from reheard.sandbox.isolation.base import Isolation
from reheard.sandbox.run_setup import RunSetup

_LAUNCHER = re.compile(
    r"python[\d.]*|node|bun|deno|npx|tsx|uvx?|pipx|poetry|env|timeout|nice|run|(?:ba|z)?sh"
    r"|-.*|.*=.*|[\d.]+[smh]?"
)


@dataclass
class ToolCommand:
    words: list[str]
    """As it is to be run in the sandbox."""
    programs: list[str] = field(default_factory=list)
    """Those whose installations it needs."""
    mounts: list[Path] = field(default_factory=list)


def entry_point(command: Sequence[str]) -> int:
    """Returns the place of the word that names the tool, after any launcher and its options."""
    for index, word in enumerate(command):
        if word in ("-c", "-e"):
            break
        is_value = index and command[index - 1] in ("-W", "-X", "--with", "--python", "--from")
        if not (is_value or _LAUNCHER.fullmatch(Path(word).name)):
            return index
    return 0


def tool_name(command: Sequence[str]) -> str:
    """Returns `aider` for `python -m aider`, and `agent` for `node ./agent.js`."""
    return re.sub(r"\.(py|[cm]?js|ts|sh)$", "", Path(command[entry_point(command)]).name)


def sandboxed_command(setup: RunSetup, isolation: Isolation) -> ToolCommand:
    """Finds what `setup.command` needs from outside the workspace.

    With no `launched_from` the command is a stranger's, and none of the files it names is mounted.
    """
    tool = ToolCommand(list(setup.command))
    if "/" not in tool.words[0]:
        tool.programs.append(tool.words[0])
    if setup.launched_from:
        for index in range(len(tool.programs), len(tool.words)):  # a bare name is found on PATH
            _resolve(tool, index, setup, Path(setup.launched_from))
        for path in _files_in_scripts(setup, Path(setup.launched_from)):
            tool.mounts += mounts.with_siblings(path)
    if isolation.has_own_programs:
        _find_for_image(tool, setup, isolation)
        return tool
    search_path = setup.task_variables.get("PATH") or setup.variables.get("PATH")
    on_host = shutil.which(tool.words[0], path=setup.variables.get("PATH"))
    is_found = shutil.which(tool.words[0], path=search_path)
    if on_host and not is_found and mounts.may_mount(Path(on_host)):
        tool.words[0] = on_host  # the task has a PATH of its own
        tool.programs.append(on_host)
    elif not (is_found or "/" in tool.words[0]):
        raise InputError(f"cannot run {tool.words[0]}: no such program; give a command after --")
    return tool


def _find_for_image(tool: ToolCommand, setup: RunSetup, isolation: Isolation) -> None:
    """Takes the tool from the image, and from the host only if the image lacks it."""
    name = tool.words[0]
    if "/" in name:
        return
    tool.programs.remove(name)
    if shutil.which(name, path=setup.task_variables.get("PATH", "")) or isolation.has_program(name):
        return
    on_host = shutil.which(name, path=setup.variables.get("PATH"))
    if not (on_host and isolation.runs_host_programs and mounts.may_mount(Path(on_host))):
        raise InputError(
            f"cannot run {name}: the image {isolation.image} has no such program; "
            "name one that has it with --image"
        )
    tool.words[0] = on_host
    tool.programs.append(on_host)


def _resolve(tool: ToolCommand, index: int, setup: RunSetup, folder: Path) -> None:
    """Mounts the file that one word names, and points the word at it where need be."""
    word = tool.words[index]
    if not (named := mounts.named_in(word, folder)):
        return
    name, path = named
    # A plain word such as `run` or `tests` is the tool's to interpret.
    is_entry = index == entry_point(setup.command) and path.is_file()
    if not (is_entry or "/" in name or (path.is_file() and path.suffix)):
        return
    if path.is_file() and os.access(path, os.X_OK):
        tool.programs.append(str(path))
    if _is_outside(path, setup):
        tool.mounts += mounts.with_siblings(path)
        if str(folder) != setup.cwd:
            tool.words[index] = str(path).join(word.rsplit(name, 1))


def _files_in_scripts(setup: RunSetup, folder: Path) -> Iterator[Path]:
    """Yields the files that `sh -c SCRIPT` names."""
    for option, script in zip(setup.command, setup.command[1:], strict=False):
        if not re.fullmatch(r"-l?c", option):
            continue
        with suppress(ValueError):
            for word in shlex.split(script):
                path = Path(os.path.normpath(folder / word))
                is_script = path.suffix in mounts.SCRIPT_SUFFIXES and os.path.isfile(path)  # noqa: PTH113
                if is_script and _is_outside(path, setup):
                    yield path


def _is_outside(path: Path, setup: RunSetup) -> bool:
    overlaps = path.is_relative_to(setup.root) or Path(setup.root).is_relative_to(path)
    return not overlaps and mounts.may_mount(path)
