"""Hashes a tool's code, so that a grid notices when the tool has changed.

That is its script and the code beside it that it uses, or its installed package or binary. What
those packages depend on in turn is left out.
"""

import hashlib
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from reheard.lab.record.tool_command import entry_point
from reheard.sandbox.isolation.mounts import SCRIPT_SUFFIXES, named_in, shebang_of, with_siblings

log = logging.getLogger(__name__)

_IMPORT = re.compile(r"(?m)^\s*(?:from\s+(\w+)|import\s+([\w., ]+))")
_REQUIRE = re.compile(r"""(?:from|import|require)\s*\(?\s*["']((?:@[\w.-]+/)?\w[\w.-]*)""")
_DYNAMIC_IMPORT = re.compile(r"import_module|__import__|iter_modules|runpy|readdirSync")
_EXEC = re.compile(r"(?m)\bexec\s+(.+)")
_LARGEST_SCRIPT = 2**20
_NOT_CODE = ("__pycache__", ".git", ".venv")
_SYSTEM_PROGRAMS = (Path("/bin"), Path("/usr/bin"))
# It prints where modules are, and imports none of them.
_LOCATE = """
import importlib.util, sys
for name in sys.argv[1:]:
    spec = importlib.util.find_spec(name)
    for place in spec and (spec.submodule_search_locations or [spec.origin]) or ():
        print(place)
"""


def tool_fingerprint(
    command: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    mounts: Iterable[Path],
    leave_out: Sequence[Path],
) -> str:
    """Hashes contents alone, so a tool that is moved or installed again is the same tool.

    `folder` is where the command's relative paths start.
    """
    finder = _Finder(folder, {**os.environ, **variables})
    finder.add_command(command)
    files = {file for path in finder.found for file in _files_in(path, leave_out)}
    for mount in mounts:
        files.update(it for it in _files_in(mount, leave_out) if it.suffix in SCRIPT_SUFFIXES)
    return hashlib.sha256(b"".join(sorted(map(_digest, files)))).hexdigest()


class _Finder:
    """Collects the files and folders that make up a tool."""

    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        self._folder, self._variables = folder, variables
        self.found: set[Path] = set()

    def add_command(self, command: Sequence[str], *, is_inner: bool = False) -> None:
        """Adds what a command starts. One that `is_inner` is a line of a shell script."""
        if not command:
            return
        entry = entry_point(command)
        launchers = filter(None, map(self._which, command[:entry]))
        python = next((it for it in launchers if it.name.startswith("python")), None)
        if python and command[entry - 1] == "-m":
            self._add_modules([command[entry].partition(".")[0]], python)
        elif program := self._which(command[entry]):
            # In `sh -c "cd x; tool"`, neither the shell nor its utilities are the tool.
            is_utility = is_inner or not {"-c", "-lc", "-e"}.isdisjoint(command[1:2])
            if not (is_utility and program.parent in _SYSTEM_PROGRAMS):
                self._add_file(program, python)
        for option, word in zip(["", *command], command, strict=False):
            if re.fullmatch(r"-l?c", option):
                self._add_script(word)
            named = named_in(word, self._folder)
            if named and named[1].is_file() and (named[1].suffix or word == command[entry]):
                self._add_file(named[1], python)

    def _add_script(self, script: str) -> None:
        for part in re.split(r"[;&|\n]+", script):
            with suppress(ValueError):
                words = shlex.split(part, comments=True)
                self.add_command(words[1:] if words[:1] == ["exec"] else words, is_inner=True)

    def _add_file(self, path: Path, python: Path | None) -> None:
        path = path.resolve()
        if path in self.found or not path.is_file():
            return
        self.found.add(path)
        if package := _node_package_of(path):
            self.found.add(package)
            return
        interpreter = next(iter(shebang_of(path)[-1:]), "")
        if path.stat().st_size > _LARGEST_SCRIPT or not (
            interpreter or path.suffix in SCRIPT_SUFFIXES
        ):
            return
        text = path.read_text(errors="replace")
        if "python" in interpreter:
            python = python or self._which(interpreter)
        self._add_siblings(path, text, python)
        if python:
            self._add_modules(_imported_by(text), python)
        if interpreter.endswith("sh"):
            for line in _EXEC.findall(text):
                self._add_script(line)

    def _add_siblings(self, script: Path, text: str, python: Path | None) -> None:
        """Adds those that it mentions: the others may belong to another tool."""
        words, is_dynamic = set(re.findall(r"[\w-]+", text)), _DYNAMIC_IMPORT.search(text)
        siblings = with_siblings(script)
        if script.suffix == ".sh":  # it may start a script in any language
            siblings += (it for it in script.parent.iterdir() if it.suffix in SCRIPT_SUFFIXES)
        for sibling in siblings:
            if sibling.name == "node_modules":
                self.found.update(sibling / name for name in _REQUIRE.findall(text))
            elif sibling.is_dir() and (is_dynamic or sibling.name in words):
                self.found.add(sibling)
            elif is_dynamic or sibling.stem in words or sibling.name == "package.json":
                self._add_file(sibling, python)

    def _add_modules(self, names: Iterable[str], python: Path) -> None:
        if not (names := sorted(set(names) - sys.stdlib_module_names)):
            return
        try:
            printed = subprocess.check_output(
                [python, "-c", _LOCATE, *names],
                cwd=self._folder,
                env=self._variables,
                stderr=subprocess.DEVNULL,
                timeout=60,
            )
        except (OSError, subprocess.SubprocessError):
            log.warning("%s cannot find its modules, so a change in them goes unseen", python)
            log.debug("it failed so", exc_info=True)
            return
        self.found.update(self._folder / line for line in os.fsdecode(printed).splitlines())

    def _which(self, word: str) -> Path | None:
        name = str(self._folder / word) if "/" in word else word
        found = shutil.which(name, path=self._variables.get("PATH"))
        return Path(found) if found else None


def _imported_by(code: str) -> Iterator[str]:
    for one, several in _IMPORT.findall(code):
        names = (re.split(r"[. ]", name.strip())[0] for name in (one or several).split(","))
        yield from filter(str.isidentifier, names)


def _node_package_of(file: Path) -> Path | None:
    for folder in file.parents:
        holder = folder.parent.parent if folder.parent.name.startswith("@") else folder.parent
        if holder.name == "node_modules" and not folder.name.startswith("@"):
            return folder
    return None


def _files_in(path: Path, leave_out: Sequence[Path]) -> Iterator[Path]:
    if path.is_file():
        yield path.resolve()
    for parent, folders, names in path.walk():
        folders[:] = [it for it in folders if it not in _NOT_CODE and parent / it not in leave_out]
        yield from (file.resolve() for name in names if (file := parent / name).is_file())


def _digest(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            if stream.read(2) == b"#!":
                stream.readline()  # an installer writes the interpreter's place here
            else:
                stream.seek(0)
            return hashlib.file_digest(stream, "sha256").digest()
    except OSError:
        return b"unreadable"
