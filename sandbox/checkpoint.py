"""Tracks how a copy of a workspace differs from its start, and puts it back to any such state.

A checkpoint lists only the differences. Taking or restoring one costs a walk and the changed
files, where a copy of the whole folder would cost every file.
"""

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from reheard.common.errors import SandboxError

TRACKED = ("work", "tmp", "home", "layers")
"""The folders of a copy: the workspace, /tmp, the home folder, and writes to overlays."""

_OPAQUE = "user.overlay.opaque"
_CLOCK_TICK_NS = 20_000_000


class Entry(Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["file", "link", "folder", "opaque", "whiteout", "special"]
    """An overlay marks a replaced folder as `opaque`, and a deleted path by a `whiteout`."""
    mode: int = 0
    content: str = ""
    """A file's id as git would give it, or a link's target."""
    time_ns: int = 0


type Checkpoint = Mapping[str, Entry | None]
"""Each path that differs from the start. None: it has been deleted."""


class Start:
    """An untouched copy, from which the others were made and can be reset."""

    def __init__(self, folder: Path, known_ids: Mapping[str, str]) -> None:
        self.folder, self._ids = folder, dict(known_ids)

    def content_of(self, name: str) -> str:
        """Returns the id of a file that the start has."""
        if name not in self._ids:
            self._ids[name] = _file_id(f"{self.folder}/{name}")
        return self._ids[name]

    def entry(self, name: str) -> Entry | None:
        path = f"{self.folder}/{name}"
        parent = os.path.dirname(path)  # noqa: PTH120
        if os.path.realpath(parent) != parent:  # what a link leads to is not ours
            return None
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return _entry(path, status, self.content_of(name) if stat.S_ISREG(status.st_mode) else "")


class Tracker:
    """Follows one copy. It must be made while that copy is still in the state `checkpoint`."""

    def __init__(self, folder: Path, start: Start, checkpoint: Checkpoint) -> None:
        self._folder, self._start = folder, start
        self.latest = dict(checkpoint)
        """The state at the last look."""
        self._stamps = dict(self._walk())
        self._recent: set[str] = set()

    def checkpoint(self) -> Checkpoint:
        """Returns the state now."""
        stamps = dict(self._walk())
        touched = {name for name, _ in stamps.items() ^ self._stamps.items()} | self._recent
        for name in touched:
            entry = self._read(name) if name in stamps else None
            if entry == self._start.entry(name):
                self.latest.pop(name, None)
            else:
                self.latest[name] = entry
        self._stamps = stamps
        # A second write within one tick of the clock leaves the same stamp.
        lately = time.time_ns() - _CLOCK_TICK_NS
        self._recent = {name for name in touched if stamps.get(name, (0,))[0] > lately}
        return dict(self.latest)

    def save(self, checkpoint: Checkpoint, contents: Path) -> None:
        """Copies the files of the current checkpoint into the folder `contents`, by their ids."""
        for name, entry in checkpoint.items():
            if entry and entry.kind == "file" and not (contents / entry.content).exists():
                draft = contents / f"{entry.content}.{os.getpid()}"
                with suppress(FileNotFoundError):  # a background process has removed it
                    shutil.copyfile(self._folder / name, draft, follow_symlinks=False)
                    draft.replace(contents / entry.content)

    def restore(self, target: Checkpoint, contents: Path) -> None:
        """Puts the copy into a saved state. No process may be running in it."""
        now = self.checkpoint()
        names = sorted({name for name, _ in now.items() ^ target.items()})
        wanted = {n: target[n] if n in target else self._start.entry(n) for n in names}
        for name in reversed(names):  # a folder's content goes before it does
            self._remove(name, wanted[name])
        for name, entry in wanted.items():
            source = self._start.folder / name
            if entry and name in target:
                source = contents / entry.content
            if entry:
                _create(self._folder / name, entry, source)
        self.latest = {n: it for n, it in target.items() if not it or it.kind != "special"}
        for name in names:
            self._stamps.pop(name, None)
            with suppress(FileNotFoundError, NotADirectoryError):
                if wanted[name]:
                    self._stamps[name] = _stamp(os.lstat(f"{self._folder}/{name}"))
        self._recent = {name for name in names if name in self._stamps}

    def _remove(self, name: str, wanted: Entry | None) -> None:
        if name not in self._stamps:
            return
        path = self._folder / name
        if not stat.S_ISDIR(self._stamps[name][1]):
            path.unlink()
        elif wanted is None or wanted.kind not in ("folder", "opaque"):
            path.rmdir()

    def _read(self, name: str) -> Entry | None:
        path = f"{self._folder}/{name}"
        try:
            status = os.lstat(path)
            return _entry(path, status, _file_id(path) if stat.S_ISREG(status.st_mode) else "")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise SandboxError(f"cannot read {name} in the copy: {error.strerror}") from error

    def _walk(self) -> Iterator[tuple[str, tuple[int, int, int]]]:
        pending, cut = [f"{self._folder}/{name}" for name in TRACKED], len(f"{self._folder}/")
        while pending:
            try:
                with os.scandir(folder := pending.pop()) as entries:
                    for entry in entries:
                        try:
                            status = entry.stat(follow_symlinks=False)
                        except FileNotFoundError:
                            continue
                        yield entry.path[cut:], _stamp(status)
                        if stat.S_ISDIR(status.st_mode):
                            pending.append(entry.path)
            except FileNotFoundError:
                continue
            except OSError as error:
                name = folder[cut:]
                raise SandboxError(f"cannot read {name} in the copy: {error.strerror}") from error


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    """Returns what tells of a change. No program can change a file and keep its ctime."""
    return status.st_ctime_ns, status.st_mode, status.st_size


def _file_id(path: str) -> str:
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()


def _entry(path: str, status: os.stat_result, content: str) -> Entry:
    mode = stat.S_IMODE(status.st_mode)
    if stat.S_ISREG(status.st_mode):
        return Entry("file", mode, content, status.st_mtime_ns)
    if stat.S_ISLNK(status.st_mode):
        return Entry("link", content=os.readlink(path))  # noqa: PTH115
    if stat.S_ISDIR(status.st_mode):
        is_opaque = (
            "/layers/" in path and hasattr(os, "listxattr") and _OPAQUE in os.listxattr(path)
        )
        return Entry("opaque" if is_opaque else "folder", mode)
    return Entry("whiteout" if stat.S_ISCHR(status.st_mode) else "special")


def _create(path: Path, entry: Entry, source: Path) -> None:
    match entry.kind:
        case "file":
            shutil.copyfile(source, path, follow_symlinks=False)
            path.chmod(entry.mode)
            os.utime(path, ns=(entry.time_ns, entry.time_ns))
        case "link":
            path.symlink_to(entry.content)
        case "whiteout":
            os.mknod(path, stat.S_IFCHR)
        case "folder" | "opaque":
            path.mkdir(exist_ok=True)
            path.chmod(entry.mode | stat.S_IRWXU)  # or it could not be filled
            if entry.kind == "opaque":
                os.setxattr(path, _OPAQUE, b"y")
            elif _entry(str(path), path.lstat(), "").kind == "opaque":
                os.removexattr(path, _OPAQUE)
