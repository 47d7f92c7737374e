"""Finds the host's files that programs need in order to run. Those are mounted read-only."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reheard.common.jsonutil import as_object, as_text, loads_or_none

SYSTEM_FOLDERS = tuple(
    map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"))
)
SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")

_PRIVATE_FOLDERS = tuple(map(Path, ("/proc", "/sys", "/dev", "/run", "/etc")))
_PACKAGE_ROOTS = frozenset(
    {
        ".pyenv",
        ".nvm",
        ".asdf",
        ".volta",
        ".rbenv",
        ".rustup",
        ".bun",
        "mise",
        "fnm",
        "node_modules",
    }
)


def on_path(search_path: str) -> set[Path]:
    """Returns the folders of a PATH that the system does not hold, and what their programs need."""
    folders = [Path(folder) for folder in search_path.split(os.pathsep) if folder.startswith("/")]
    mounts: set[Path] = set()
    for folder in filter(may_mount, filter(Path.is_dir, folders)):
        installation = set(_installation_of(folder / "program")) - {folder / "program"}
        mounts |= installation or {folder}
        with suppress(OSError):
            # An installation brings its scripts' interpreter; a link may lead anywhere.
            programs = [file for file in folder.iterdir() if not installation or file.is_symlink()]
            mounts |= installations(map(str, programs), search_path)
    return set(filter(may_mount, mounts))


def installations(programs: Iterable[str], search_path: str) -> set[Path]:
    """Returns what holds each program, its links, its interpreter and its packages."""
    mounts: set[Path] = set()
    pending = [shutil.which(program, path=search_path) for program in programs]
    seen: set[Path] = set()
    while pending:
        found = pending.pop()
        if found is None or (file := Path(os.path.abspath(found))) in seen:  # noqa: PTH100
            continue
        seen.add(file)
        if not (file.parent.parent in mounts and _is_venv(file.parent.parent)):  # already read
            mounts.update(_installation_of(file))
        if file.is_symlink():
            pending.append(str(file.parent.resolve() / file.readlink()))
        elif file.is_file():
            pending += (shutil.which(word, path=search_path) for word in shebang_of(file))
        pending += (str(venv / "bin/python") for venv in file.parents[1:2] if _is_venv(venv))
    return set(filter(may_mount, mounts))


def named_in(word: str, folder: Path) -> tuple[str, Path] | None:
    """Finds the file that a word of a command names, as in `x.py`, `--config=x.yaml` or
    `x.py:parse`. Returns the name as it is written there, and where the file is."""
    value = word.partition("=")[2]
    for name in filter(None, (word, value, (value or word).rpartition(":")[0])):
        if os.path.exists(path := os.path.normpath(folder / name)):  # noqa: PTH110
            return name, Path(path)
    return None


def with_siblings(script: Path) -> list[Path]:
    """Returns a script and the code that it may import, but no other kind of file."""
    folder = script.parent
    if script.suffix not in SCRIPT_SUFFIXES or not may_mount(folder):
        return [script]
    code = [script, *folder.glob(f"*{script.suffix}")]
    if script.suffix == ".py":
        return code + [marker.parent for marker in folder.glob("*/__init__.py")]
    # Node looks for packages in each folder above, where npm hoists them.
    hoisted = (parent / "node_modules" for parent in script.parents)
    return [*code, *folder.glob("package.json"), *filter(Path.is_dir, hoisted)]


def may_mount(path: Path) -> bool:
    """Says whether a sandbox may be shown a path.

    It may not see one so wide that it holds the home folder or everyone's temporary files. The
    system's own folders are either mounted already, or private.
    """
    real, own = path.resolve(), Path.home().resolve()
    wide = (own, own / ".local", Path("/tmp"), Path("/var/tmp"))
    return not (
        any(_is_in(folder, real) for folder in wide)
        or any(_is_in(real, folder) for folder in _PRIVATE_FOLDERS)
        or any(_is_in(path, folder) for folder in SYSTEM_FOLDERS)
    )


def _is_in(path: Path, folder: Path) -> bool:
    """As `is_relative_to`, which is too slow to ask of every program on a PATH."""
    return path.parts[: len(folder.parts)] == folder.parts


def shebang_of(script: Path) -> list[str]:
    """Returns the programs that a script's first line names."""
    try:
        with script.open("rb") as stream:
            first = stream.readline(512)
    except OSError:
        return []
    return re.findall(r"(?<!\S)[^-\s]\S*", os.fsdecode(first[2:])) if first[:2] == b"#!" else []


def _is_venv(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file()


def _installation_of(file: Path) -> Iterator[Path]:
    prefix = file.parent.parent
    package_roots = (folder for folder in reversed(file.parents) if folder.name in _PACKAGE_ROOTS)
    if _is_venv(prefix):
        yield prefix
        yield from _editable_projects(prefix)
    elif outermost := next(package_roots, None):
        yield outermost
    elif file.parent.name == "bin" and (prefix / "lib").is_dir() and may_mount(prefix):
        yield prefix
    else:
        yield file


def _editable_projects(venv: Path) -> Iterator[Path]:
    for record in venv.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        origin = as_object(loads_or_none(record.read_bytes()))
        if as_object(origin.get("dir_info")).get("editable"):
            yield Path(unquote(urlsplit(as_text(origin.get("url"))).path))
