"""A workspace as it was: its files, its ignored files and its repositories."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from reheard.common.errors import SandboxError
from reheard.common.files import locked
from reheard.sandbox.snapshots import ignored as ignored_files
from reheard.sandbox.snapshots.git_store import GitIndex, GitStore, git_query
from reheard.sandbox.snapshots.history import History, keep_history, restore_history, staged_in
from reheard.sandbox.snapshots.ignored import LITTER, Manifest
from reheard.traces.store.run import SUMMARY, TRACE

MAX_FILES = 200_000
MAX_BYTES = 2 * 2**30

_FIXED_TIME_NS = 1_600_000_000 * 10**9
"""For a file whose time was not kept, so that every copy of a snapshot is the same."""


class Details(Struct, frozen=True, kw_only=True):
    """What a git tree cannot hold."""

    ignored: list[str]
    """Patterns, beside those of the workspace's own .gitignore files."""
    modes: dict[str, int]
    empty_folders: list[str]
    history: History | None
    submodules: dict[str, History] = {}
    """Every repository inside the workspace, by its folder."""
    times: dict[str, int] = {}
    """When each file was last changed, in nanoseconds. Build tools go by it."""
    dummied: list[str] = []
    """The ignored files that hold dummies in place of secrets."""
    manifest: Manifest | None = None
    """Of `Snapshot.dependencies`. None: it was not kept."""


class Snapshot(Struct, frozen=True, kw_only=True):
    tree: str
    details: str
    """The id of the `Details`, which runs share as they do files."""
    dependencies: tuple[str, ...] = ()
    """Ignored files and folders that were too large to keep. A copy gets them from their origin."""
    ignored_tree: str | None = None
    """The ignored files that were kept."""

    def read_details(self, store: GitStore) -> Details:
        # A file's name may hold a lone surrogate, which only the standard library's JSON takes.
        return msgspec.convert(json.loads(store.get(self.details)), Details)


def take(
    store: GitStore, root: Path, leave_out: Iterable[Path] = (), *, cached: bool = True
) -> Snapshot:
    """Stores a workspace. Nothing is written into `root`, nor into its repository.

    Turn `cached` off for a throwaway checkout, whose index and times are of no further use.
    """
    if Path.home().resolve().is_relative_to(root):
        raise SandboxError(f"{root} holds the home folder, which is never kept")
    is_repository = (root / ".git").exists()
    inside = (path.resolve() for path in leave_out if root in path.resolve().parents)
    left_out = [str(path.relative_to(root)) for path in inside]
    patterns = [*(_users_patterns(root) if is_repository else ()), *LITTER]
    patterns += ("/" + re.sub(r"[][*?\\]", r"\\\g<0>", name) for name in left_out)
    staged = staged_in(root) if is_repository else ""
    tracked = [entry.partition("\t")[2] for entry in staged.split("\0")[:-1]]
    prefixes = tuple(f"{name}/" for name in left_out)
    tracked = [name for name in tracked if not f"{name}/".startswith(prefixes)]
    with _cached_index(store, root) if cached else store.index(root) as index:
        found = present(index, patterns, tracked)
        if len(found) > MAX_FILES or sum(it.st_size for it in found.values()) > MAX_BYTES:
            limit = f"{MAX_FILES:,} files or {MAX_BYTES >> 30} GB"
            raise SandboxError(f"{root} is over {limit}; list the bulk in .gitignore")
        history = keep_history(store, root, staged) if is_repository else None
        index.update(set(found), keep_content=True)
        tree = index.tree()
    folders = {parent for name in found for parent in _parents(name.rpartition("/")[0])}
    children = [name for folder in sorted({"", *folders}) for name in _children(root, folder)]
    others = [name for name in children if name not in folders and name not in found]
    ignored = ignored_files.keep(store, root, others, left_out)
    repositories = (str(Path(name).parent) for name in others if name.endswith("/.git"))
    submodules = {it: keep_history(store, root / it, staged_in(root / it)) for it in repositories}
    files = {n: it for n, it in sorted((found | ignored.kept).items()) if stat.S_ISREG(it.st_mode)}
    modes = {name: stat.S_IMODE(it.st_mode) for name, it in files.items()}
    details = Details(
        ignored=patterns,
        modes={name: mode for name, mode in modes.items() if mode not in (0o644, 0o755)},
        empty_folders=sorted(name for name, it in ignored.kept.items() if stat.S_ISDIR(it.st_mode)),
        history=history,
        submodules={name: history for name, history in submodules.items() if history},
        times={name: it.st_mtime_ns for name, it in files.items()} if cached else {},
        dummied=sorted(ignored.dummied),
        manifest=ignored.manifest,
    )
    return Snapshot(
        tree=tree,
        details=store.put(json.dumps(msgspec.to_builtins(details)).encode()),
        dependencies=tuple(sorted(ignored.large)),
        ignored_tree=ignored.tree,
    )


def take_again(store: GitStore, snapshot: Snapshot, root: Path) -> str:
    """Stores the files of a workspace after a run, by the rules of its first snapshot."""
    with _cached_index(store, root) as index:
        patterns = snapshot.read_details(store).ignored
        index.update(set(present(index, patterns, store.files(snapshot.tree))), keep_content=True)
        return index.tree()


def restore(store: GitStore, snapshot: Snapshot, folder: Path) -> None:
    """Writes a snapshot into `folder`, all but its `dependencies`."""
    details = snapshot.read_details(store)
    folder.mkdir(parents=True, exist_ok=True)
    for tree in filter(None, (snapshot.tree, snapshot.ignored_tree)):
        with store.index(folder, tree) as index:
            index.git("checkout-index", "--all")
        for name in store.files(tree):
            time = details.times.get(name, _FIXED_TIME_NS)
            os.utime(f"{folder}/{name}", ns=(time, time), follow_symlinks=False)
    for name in details.empty_folders:
        _inside(folder, name).mkdir(parents=True, exist_ok=True)
    for name, mode in details.modes.items():
        _inside(folder, name).chmod(mode)
    for name, history in details.submodules.items():
        restore_history(store, history, _inside(folder, name), LITTER)
    restore_history(store, details.history, folder, details.ignored)


def present(
    index: GitIndex, ignored: Sequence[str], tracked: Iterable[str]
) -> dict[str, os.stat_result]:
    """Finds the files and links that count as a folder's content: those not ignored, and those
    tracked in spite of it. Recorded runs that were written into the folder do not."""
    root = index.folder
    names = set(index.unignored(ignored))
    runs = [name.removesuffix(TRACE) for name in names if f"/{name}".endswith(f"/{TRACE}")]
    runs_folders = tuple(run for run in runs if run and run + SUMMARY in names)
    names = {name for name in names if not name.startswith(runs_folders)}
    real = cache(lambda folder: (root / folder).resolve() == root / folder)
    names.update(name for name in tracked if name not in names and real(name.rpartition("/")[0]))
    found = {}
    for name in names:
        with suppress(FileNotFoundError, NotADirectoryError):
            found[name] = os.lstat(f"{root}/{name}")
    return {
        n: it for n, it in found.items() if stat.S_ISREG(it.st_mode) or stat.S_ISLNK(it.st_mode)
    }


def _inside(folder: Path, name: str) -> Path:
    """Returns a path of the copy. A snapshot from someone else could name one outside it."""
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise SandboxError(f"the snapshot names {name}, which is outside its workspace")
    return path


@contextmanager
def _cached_index(store: GitStore, root: Path) -> Iterator[GitIndex]:
    """Yields the index of the last snapshot here, so that only changed files are read."""
    index = store.folder.parent / f"index-{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}"
    with locked(index.with_suffix(".held")):
        index.with_suffix(".lock").unlink(missing_ok=True)  # git's own, if it was killed
        yield GitIndex(store, root, index)


def _users_patterns(root: Path) -> list[str]:
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    everywhere = git_query(root, "config", "--path", "core.excludesFile")
    here = git_query(root, "rev-parse", "--git-path", "info/exclude")
    files = root / (everywhere or settings / "git/ignore"), root / here
    lines = (
        line for f in files if f.is_file() for line in os.fsdecode(f.read_bytes()).splitlines()
    )
    return [line for line in lines if line and not line.startswith("#")]


def _parents(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]


def _children(root: Path, folder: str) -> list[str]:
    return sorted(f"{folder}/{path.name}".lstrip("/") for path in (root / folder).iterdir())
