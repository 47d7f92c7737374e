"""Which of the host's files a program needs in order to run. Those are lent read-only."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reheard.common.jsonutil import as_object, as_text, loads_or_none

SYSTEM_FOLDERS = tuple(
    map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"))
)

_VERSION_MANAGERS = {
    ".pyenv",
    ".nvm",
    ".asdf",
    ".volta",
    ".rbenv",
    ".rustup",
    ".bun",
    "mise",
    "fnm",
}
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")


def installations(programs: Iterable[str], search_path: str) -> set[Path]:
    """What holds each program, its links, its interpreter and its packages."""
    lent: set[Path] = set()
    pending = [shutil.which(program, path=search_path) for program in programs]
    seen: set[Path] = set()
    while pending:
        found = pending.pop()
        if found is None or (file := Path(os.path.abspath(found))) in seen:  # noqa: PTH100
            continue
        seen.add(file)
        lent.update(_holders(file))
        if file.is_symlink():
            pending.append(str(file.parent.resolve() / file.readlink()))
        elif file.is_file():
            pending += (shutil.which(word, path=search_path) for word in _interpreter(file))
        pending += (str(venv / "bin/python") for venv in file.parents[1:2] if _is_venv(venv))
    return {path for path in lent if may_lend(path)}


def named_in(word: str, folder: Path) -> tuple[str, Path] | None:
    """The file that a word of a command names, as in `x.py`, `--config=x.yaml` or `x.py:parse`:
    as it is written there, and where it is."""
    value = word.partition("=")[2]
    for name in filter(None, (word, value, (value or word).rpartition(":")[0])):
        if os.path.exists(path := os.path.normpath(folder / name)):  # noqa: PTH110
            return name, Path(path)
    return None


def with_siblings(script: Path) -> list[Path]:
    """A script and the code beside it that it may import, but no other kind of file."""
    if script.suffix not in _SCRIPTS:
        return [script]
    folder = script.parent
    if not may_lend(folder):
        return [script]
    packages = (marker.parent for marker in folder.glob("*/__init__.py"))
    modules = [*folder.glob("node_modules"), *folder.glob("package.json")]
    return [*folder.glob(f"*{script.suffix}"), *(packages if script.suffix == ".py" else modules)]


def may_lend(path: Path) -> bool:
    """Never a folder so wide that it holds the home folder or everyone's temporary files."""
    real = path.resolve()
    wide = (Path.home().resolve(), Path.home().resolve() / ".local", Path("/tmp"), Path("/var/tmp"))
    private = ("/proc", "/sys", "/dev", "/run", "/etc")
    return not (
        any(folder.is_relative_to(real) for folder in wide)
        or any(real.is_relative_to(folder) for folder in private)
        or any(path.is_relative_to(folder) for folder in SYSTEM_FOLDERS)
    )


def _is_venv(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file()


def _holders(file: Path) -> Iterator[Path]:
    prefix = file.parent.parent
    outermost = (
        p for p in reversed(file.parents) if p.name in (*_VERSION_MANAGERS, "node_modules")
    )
    if _is_venv(prefix):
        yield prefix
        yield from _editable_projects(prefix)
    elif holder := next(outermost, None):
        yield holder
    elif file.parent.name == "bin" and (prefix / "lib").is_dir() and may_lend(prefix):
        yield prefix
    else:
        yield file


def _editable_projects(venv: Path) -> Iterator[Path]:
    for record in venv.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        origin = as_object(loads_or_none(record.read_bytes()))
        if as_object(origin.get("dir_info")).get("editable"):
            yield Path(unquote(urlsplit(as_text(origin.get("url"))).path))


def _interpreter(script: Path) -> list[str]:
    try:
        with script.open("rb") as stream:
            first = stream.readline(512)
    except OSError:
        return []
    return re.findall(r"(?<!\S)[^-\s]\S*", os.fsdecode(first[2:])) if first[:2] == b"#!" else []
