"""A workspace's ignored files. Small ones are kept, with dummies for their secrets. Large ones stay
where they are, and a manifest tells later whether they have changed."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from pathlib import Path

from reheard.sandbox.dummies import file_with_dummies
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.traces.store.run import SUMMARY, TRACE

type Manifest = dict[str, tuple[int, int] | None]
"""Each file with its size and its time of change, and each folder with None."""

DEPENDENCY_FOLDERS = (".venv", "venv", "node_modules", "vendor")
# These differ from one execution to the next, and are no part of anyone's work.
LITTER = ("__pycache__/", "*.pyc", ".*_cache/", ".hypothesis/", ".coverage", ".aider*", ".DS_Store")

_MOST_IN_ONE = 500, 4 * 2**20
"""The files and bytes of an ignored file or folder that is kept."""
_MOST_IN_ALL = 2000, 16 * 2**20
_MOST_LISTED = 300_000
_NOT_LISTED = -1, -1
"""The stamp of a folder with too many files to list. It matches no later state."""
_FILE_TYPES = stat.S_IFREG, stat.S_IFLNK


@dataclass
class Ignored:
    tree: str | None = None
    kept: dict[str, os.stat_result] = field(default_factory=dict)
    """The files in `tree`, and the folders beside them."""
    dummied: list[str] = field(default_factory=list)
    large: list[str] = field(default_factory=list)
    manifest: Manifest = field(default_factory=dict)


@dataclass(frozen=True)
class Drift:
    """How the large ignored files of today differ from their manifest."""

    added: list[str]
    altered: list[str]
    """Changed or gone."""


@lru_cache(maxsize=2**16)
def is_litter(name: str) -> bool:
    """Whether one part of a path marks it as a cache or the like."""
    return any(fnmatchcase(name, pattern.rstrip("/")) for pattern in LITTER)


def keep(store: GitStore, root: Path, names: Iterable[str], left_out: Collection[str]) -> Ignored:
    """Stores the small ones among these ignored files and folders, and lists the rest."""
    ignored = Ignored()
    contents = {name: dict(islice(_walk(root, name, left_out), _MOST_LISTED)) for name in names}
    files_so_far = bytes_so_far = 0
    for name, entries in sorted(contents.items(), key=lambda one: (_size(one[1]), one[0])):
        files, size = len(entries), _size(entries)
        is_small = files <= _MOST_IN_ONE[0] and size <= _MOST_IN_ONE[1]
        fits = files_so_far + files <= _MOST_IN_ALL[0] and bytes_so_far + size <= _MOST_IN_ALL[1]
        if is_small and fits:
            ignored.kept |= entries
            files_so_far, bytes_so_far = files_so_far + files, bytes_so_far + size
        elif files == _MOST_LISTED:
            ignored.large.append(name)
            ignored.manifest[name] = _NOT_LISTED
        elif entries:
            ignored.large.append(name)
            # What a manifest lacks is hidden, and a secret here could get no dummy.
            ignored.manifest |= {p: _stamp(it) for p, it in entries.items() if not _is_dotenv(p)}
    _store(store, root, ignored)
    return ignored


def drift(root: Path, names: Iterable[str], manifest: Manifest) -> Drift:
    """Compares these large ignored files and folders with their manifest."""
    listed = (name for name in names if manifest.get(name) != _NOT_LISTED)
    now = {path: _stamp(it) for name in listed for path, it in _walk(root, name, None)}
    added = [path for path in now if path not in manifest and str(Path(path).parent) in manifest]
    altered = [path for path, stamp in manifest.items() if now.get(path, ()) != stamp]
    return Drift(sorted(added), sorted(altered))


def _store(store: GitStore, root: Path, ignored: Ignored) -> None:
    plain, entries = [], []
    for name, status in list(ignored.kept.items()):
        if stat.S_ISLNK(status.st_mode):
            plain.append(name)
        elif stat.S_ISREG(status.st_mode):
            try:
                content = (root / name).read_bytes()
            except OSError:  # then neither could the tool read it
                del ignored.kept[name]
                continue
            if (safe := file_with_dummies(name, content)) == content:
                plain.append(name)
            else:
                ignored.dummied.append(name)
                mode = "100755" if status.st_mode & stat.S_IXUSR else "100644"
                entries.append(f"{mode} {store.put(safe)}\t{name}\0")
    if plain or entries:
        with store.index(root) as index:
            index.add(plain)
            index.git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(entries)))
            ignored.tree = index.tree()


def _walk(
    root: Path, top: str, left_out: Collection[str] | None
) -> Iterator[tuple[str, os.stat_result]]:
    """Yields `top` and all in it but litter. Unless `left_out` is None, it also passes over those
    paths, recorded runs and repositories."""
    pending = [top]
    while pending:
        name = pending.pop()
        base = name.rpartition("/")[2]
        if is_litter(base) or (left_out is not None and (name in left_out or base == ".git")):
            continue
        with suppress(OSError):  # it is gone, or not ours to read
            status = os.lstat(f"{root}/{name}")
            if stat.S_ISDIR(status.st_mode):
                children = os.listdir(f"{root}/{name}")  # noqa: PTH208
                if left_out is not None and TRACE in children and SUMMARY in children:
                    continue
                pending += (f"{name}/{child}" for child in children)
            elif left_out is not None and stat.S_IFMT(status.st_mode) not in _FILE_TYPES:
                continue
            yield name, status


def _is_dotenv(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.startswith(".env") and "/" in path


def _size(entries: dict[str, os.stat_result]) -> int:
    return sum(it.st_size for it in entries.values() if not stat.S_ISDIR(it.st_mode))


def _stamp(status: os.stat_result) -> tuple[int, int] | None:
    return None if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
