"""What a sandboxed command gets of the host: the run's variables, and the programs that it had."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from reheard.sandbox.dummies import DUMMY
from reheard.sandbox.isolation import mounts
from reheard.sandbox.isolation.base import Isolation
from reheard.sandbox.run_setup import RunSetup
from reheard.traces.store.find import home

_USUAL_PROGRAMS = ("python", "python3", "node")
_NOT_PASSED_ON = re.compile(r"(?i)\w+_proxy|REHEARD_\w+")
# Each changes when a package is installed or removed.
_PACKAGE_FOLDERS = (
    "bin",
    "lib/*/site-packages",
    "lib/node_modules",
    "versions/*/lib/*/site-packages",
)
_SYSTEM_PACKAGES = ("/usr/bin", "/usr/local/bin", "/var/lib/dpkg/status")


class Environment:
    def __init__(
        self,
        setup: RunSetup,
        isolation: Isolation,
        programs: Iterable[str],
        asked: Iterable[Path],
        secret: Iterable[Path],
    ) -> None:
        """Mounts `asked` and the installations of `programs`, and hides `secret` even in those."""
        self._setup, self._isolation, self._root = setup, isolation, Path(setup.root)
        self.variables = self._variables()
        secrets = [path.resolve() for path in (*map(Path, setup.secret_paths), *secret)]
        hidden = [home().resolve(), *secrets]
        named = {*asked, *filter(Path.exists, map(Path, setup.mounts)), *self._named_by_grader()}
        self._named = {path for path in named if not _is_under(path, hidden)}
        # A link in the workspace, such as .venv, may lead to an installation outside it.
        needed = {
            it.resolve() if it.is_relative_to(self._root) else it
            for it in self._installations(programs)
        }
        # What is in the workspace comes from the snapshot.
        wanted = self._named | {it for it in needed if not _is_under(it, [self._root, *secrets])}
        # Inside another mount, a link on the way to one would lead nowhere.
        nested = {path.resolve() for path in wanted if not wanted.isdisjoint(path.parents)}
        wanted |= {it for it in nested if mounts.may_mount(it) and not _is_under(it, secrets)}
        self.mounts = sorted(
            path
            for path in wanted
            if wanted.isdisjoint(path.parents) or path.is_relative_to(self._root)
        )
        self.masked = sorted(set(self._masks(hidden)))

    def digest(self) -> str:
        """Returns a value that changes when a package or a mounted file does."""
        paths = [*map(Path, _SYSTEM_PACKAGES), *Path("/usr").glob("local/lib/python*/*-packages")]
        for mount in self.mounts:
            paths += (path for pattern in _PACKAGE_FOLDERS for path in mount.glob(pattern))
        for folder in self._search_path().split(os.pathsep):
            if folder.startswith("/") and mounts.may_mount(Path(folder)):
                paths += Path(folder).glob("*")
        for path in self._named:
            is_installation = any(path.glob("lib/*/site-packages"))
            paths += [] if is_installation else [path, *path.rglob("*")]
        stamps = []
        for path in sorted(paths):
            with suppress(OSError):
                if not path.is_relative_to(self._root) and "__pycache__" not in path.parts:
                    stamps.append((str(path), path.stat().st_ctime_ns))
        state = self.variables, self.mounts, stamps, self._isolation.image_id
        return hashlib.sha256(ascii(state).encode()).hexdigest()

    def _variables(self) -> dict[str, str]:
        had = {k: v for k, v in self._setup.variables.items() if not _NOT_PASSED_ON.fullmatch(k)}
        if self._isolation.has_own_programs:  # the host's paths mean nothing there
            had = {k: v for k, v in had.items() if v.startswith(DUMMY) or "/" not in v}
        elif self._setup.is_foreign:
            had["PATH"] = os.environ.get("PATH", os.defpath)
        else:
            had.setdefault("PATH", os.environ.get("PATH", os.defpath))
        had |= self._setup.task_variables
        own_home = Path(had.get("HOME") or Path.home())
        if len(own_home.parts) < 2 or own_home == self._root:
            own_home = Path("/home/user")
        if "TMPDIR" in had:
            had["TMPDIR"] = "/tmp"
        return had | {"HOME": str(own_home), "PWD": self._setup.cwd}

    def _installations(self, programs: Iterable[str]) -> set[Path]:
        search_path = self._search_path()
        if not self._isolation.runs_host_programs:
            return set()
        if self._isolation.has_own_programs:
            return mounts.installations(programs, search_path)
        # A virtual environment in the workspace links to an interpreter outside it.
        origin = Path(self._setup.origin or self._root)
        inside = map(str, origin.glob("*/bin/python") if self._setup.origin else ())
        needed = [*programs, *_USUAL_PROGRAMS, *inside]
        needed += (word for word in self._scripts_words() if word.startswith("/"))
        found = mounts.on_path(search_path) | mounts.installations(needed, search_path)
        if self._setup.is_foreign:
            return found
        modules = map(Path, self.variables.get("PYTHONPATH", "").split(os.pathsep))
        found.update(path for path in modules if path.is_absolute() and path.exists())
        found.update(Path(self.variables["HOME"]).glob(".local/lib/python*/site-packages"))
        return set(filter(mounts.may_mount, found))

    def _search_path(self) -> str:
        given: Mapping[str, str] = self.variables
        if self._isolation.has_own_programs:
            given = self._setup.variables
        if self._setup.is_foreign:
            given = {}
        return given.get("PATH") or os.environ.get("PATH", os.defpath)

    def _scripts_words(self) -> list[str]:
        """Returns the words of the grader and the set-up, unless they came from someone else."""
        setup = self._setup
        if setup.is_foreign:
            return []
        words: list[str] = []
        for script in setup.grader and setup.grader.command, setup.setup_command:
            with suppress(ValueError):
                words += shlex.shlex(script or "", posix=True, punctuation_chars=True)
        return words

    def _named_by_grader(self) -> Iterator[Path]:
        """Yields the scripts outside the workspace that a grader of the user's own runs."""
        if not self._setup.launched_from or self._setup.prompt is not None:
            return
        for word in self._scripts_words():
            path = Path(os.path.normpath(Path(self._setup.cwd, word)))
            is_outside = not path.is_relative_to(self._root) and mounts.may_mount(path)
            if is_outside and path.suffix in mounts.SCRIPT_SUFFIXES and path.is_file():
                yield path

    def _masks(self, hidden: Sequence[Path]) -> Iterator[Path]:
        system = () if self._isolation.has_own_programs else mounts.SYSTEM_FOLDERS
        for folder in filter(Path.is_dir, [*self.mounts, *system]):
            real = folder.resolve()
            inner = [folder / one.relative_to(real) for one in hidden if one.is_relative_to(real)]
            if folder not in system:
                inner += [path for path in folder.glob(".env*") if path.is_file()]
                inner += folder.glob(".git")
            if folder in self._named:  # a socket answers even on a read-only mount
                inner += _sockets_in(folder)
            for path in inner:
                is_covered = any(other in path.parents for other in inner)
                if path.exists() and not is_covered and not path.is_relative_to(self._root):
                    yield path


def _is_under(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.resolve().is_relative_to, folders))


def _sockets_in(folder: Path) -> Iterator[Path]:
    pending = [str(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif not (entry.is_file() or entry.is_symlink()) and Path(entry).is_socket():
                    yield Path(entry)
