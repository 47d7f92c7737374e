"""A workspace as it was: its files, and enough of its git state for `git diff` to say the same."""

import fcntl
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
from reheard.common.jsonutil import loads
from reheard.sandbox.snapshots.git_store import GitIndex, GitStore, git, git_or_nothing, own_git
from reheard.traces.store.run import SUMMARY, TRACE

MAX_FILES = 200_000
MAX_BYTES = 2 * 2**30

_NO_ONE = {"user.name": "reheard", "user.email": "reheard@localhost"}
_COMMITS_KEPT = 20
_DEPENDENCY_FOLDERS = (".venv", "venv", "node_modules")
# These differ from one execution to the next, and are no part of anyone's work.
_LITTER = (
    "__pycache__/",
    "*.pyc",
    ".*_cache/",
    ".hypothesis/",
    ".coverage",
    ".aider*",
    ".DS_Store",
)


class History(Struct, frozen=True, kw_only=True):
    """HEAD and its latest ancestors. Nothing later is kept: a task's answer would be there."""

    head: str
    branch: str
    oldest: list[str]
    objects: list[str]
    staged: str
    refs: dict[str, str]
    """Those that name a commit which is kept."""
    user: dict[str, str]


class Details(Struct, frozen=True, kw_only=True):
    """What a git tree cannot hold."""

    ignored: list[str]
    modes: dict[str, int]
    empty_folders: list[str]
    history: History | None


class Snapshot(Struct, frozen=True, kw_only=True):
    tree: str
    details: str
    """The id of the `Details`, which runs share as they do files."""
    dependencies: tuple[str, ...] = ()
    """Ignored folders that are lent to a copy for as long as they exist."""

    def read_details(self, objects: GitStore) -> Details:
        return msgspec.convert(loads(objects.get(self.details)), Details)


def work_tree_of(folder: Path) -> Path | None:
    root = git_or_nothing(folder, "rev-parse", "--show-toplevel")
    return Path(root) if root else None


def take(
    objects: GitStore, root: Path, leave_out: Iterable[Path] = (), *, cached: bool = True
) -> Snapshot:
    """Nothing is written into `root`, nor into its repository."""
    if Path.home().resolve().is_relative_to(root):
        raise SandboxError(f"{root} holds the home folder, which is never kept")
    is_repository = (root / ".git").exists()
    inside = [p.resolve().relative_to(root) for p in leave_out if p.resolve().is_relative_to(root)]
    inside = [path for path in inside if path.parts]
    ignored = [*(_users_patterns(root) if is_repository else ()), *_LITTER]
    ignored += ("/" + re.sub(r"[][*?\\]", r"\\\g<0>", str(path)) for path in inside)
    staged = os.fsdecode(git(root, "ls-files", "-z", "-s")) if is_repository else ""
    tracked = [entry.partition("\t")[2] for entry in staged.split("\0")[:-1]]
    left_out = tuple(f"{path}/" for path in inside)
    tracked = [name for name in tracked if not f"{name}/".startswith(left_out)]
    with _cached_view(objects, root) if cached else objects.view(root) as view:
        found = present(view, ignored, tracked)
        if len(found) > MAX_FILES or sum(it.st_size for it in found.values()) > MAX_BYTES:
            limit = f"{MAX_FILES:,} files or {MAX_BYTES >> 30} GB"
            raise SandboxError(f"{root} is over {limit}; list the bulk in .gitignore")
        history = _history(objects, root, staged) if is_repository else None
        view.update(set(found), keep_content=True)
        tree = view.tree()
    folders = {parent for name in found for parent in _parents(name.rpartition("/")[0])} | {""}
    children = [name for folder in sorted(folders) for name in _folders_in(root, folder)]
    unseen = [name for name in children if name not in folders]
    modes = {
        name: stat.S_IMODE(it.st_mode) for name, it in found.items() if stat.S_ISREG(it.st_mode)
    }
    details = Details(
        ignored=ignored,
        modes={name: mode for name, mode in sorted(modes.items()) if mode not in (0o644, 0o755)},
        empty_folders=[name for name in unseen if _is_empty(root / name)],
        history=history,
    )
    return Snapshot(
        tree=tree,
        details=objects.put(json.dumps(msgspec.to_builtins(details)).encode()),
        dependencies=tuple(name for name in unseen if Path(name).name in _DEPENDENCY_FOLDERS),
    )


def take_again(objects: GitStore, snapshot: Snapshot, root: Path) -> str:
    """The tree of a workspace after a run, by the rules of its first snapshot."""
    with _cached_view(objects, root) as view:
        ignored = snapshot.read_details(objects).ignored
        view.update(set(present(view, ignored, objects.files(snapshot.tree))), keep_content=True)
        return view.tree()


def restore(objects: GitStore, snapshot: Snapshot, folder: Path) -> None:
    details = snapshot.read_details(objects)
    folder.mkdir(parents=True, exist_ok=True)
    with objects.view(folder, snapshot.tree) as view:
        view.git("checkout-index", "--all")
    for name in details.empty_folders:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, mode in details.modes.items():
        (folder / name).chmod(mode)
    _restore_repository(objects, details, folder)


def present(
    view: GitIndex, ignored: Sequence[str], tracked: Iterable[str]
) -> dict[str, os.stat_result]:
    """The files and links that count as a folder's content: those not ignored, and those tracked
    in spite of it. Recorded runs that were written into the folder do not."""
    root = view.folder
    names = set(view.unignored(ignored))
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


@contextmanager
def _cached_view(objects: GitStore, root: Path) -> Iterator[GitIndex]:
    """With the index of the last snapshot here, only files that have changed are read."""
    index = objects.folder.parent / f"index-{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}"
    with index.with_suffix(".held").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        index.with_suffix(".lock").unlink(missing_ok=True)  # git's own, if it was killed
        yield GitIndex(objects, root, index)


def _users_patterns(root: Path) -> list[str]:
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    everywhere = git_or_nothing(root, "config", "--path", "core.excludesFile")
    here = git_or_nothing(root, "rev-parse", "--git-path", "info/exclude")
    files = root / (everywhere or settings / "git/ignore"), root / here
    lines = (
        line for f in files if f.is_file() for line in os.fsdecode(f.read_bytes()).splitlines()
    )
    return [line for line in lines if line and not line.startswith("#")]


def _parents(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]


def _folders_in(root: Path, folder: str) -> list[str]:
    with os.scandir(root / folder) as entries:
        names = [e.name for e in entries if e.is_dir(follow_symlinks=False) and e.name != ".git"]
    return [f"{folder}/{name}".lstrip("/") for name in sorted(names)]


def _is_empty(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and not any(folder.iterdir())


def _history(objects: GitStore, root: Path, staged: str) -> History | None:
    log = git_or_nothing(
        root, "rev-list", "--parents", f"--max-count={_COMMITS_KEPT}", "HEAD", "--"
    )
    commits = {commit: parents for commit, *parents in map(str.split, log.splitlines())}
    if not commits or len(head := next(iter(commits))) != 40:  # no commit yet, or SHA-256
        return None
    entries = [entry for entry in staged.split("\0")[:-1] if not entry.startswith("160000")]
    wanted = "\n".join([*commits, *(entry.split()[1] for entry in entries), ""]).encode()
    options = (
        "--objects",
        "--no-object-names",
        "--no-walk",
        "--missing=allow-any",
        "--ignore-missing",
    )
    ids = git(root, "rev-list", *options, "--stdin", stdin=wanted).decode().split()
    objects.take_from(root, ids)
    refs = map(
        str.split,
        git_or_nothing(root, "for-each-ref", "--format=%(objectname) %(refname)").splitlines(),
    )
    return History(
        head=head,
        branch=git_or_nothing(root, "symbolic-ref", "--quiet", "HEAD"),
        oldest=[c for c, parents in commits.items() if not parents or set(parents) - set(commits)],
        objects=ids,
        refs={name: commit for commit, name in refs if commit in commits},
        user={
            key: it
            for key in ("user.name", "user.email")
            if (it := git_or_nothing(root, "config", key))
        },
        staged="".join(f"{entry}\0" for entry in entries),
    )


def _restore_repository(objects: GitStore, details: Details, folder: Path) -> None:
    """The copy gets objects of its own: the shared store holds other runs' results."""
    own_git(folder, "init", "--template=", "--initial-branch=main")
    (folder / ".git/info").mkdir(exist_ok=True)
    (folder / ".git/info/exclude").write_bytes(os.fsencode("\n".join([*details.ignored, ""])))
    history = details.history
    for key, value in (history.user if history else _NO_ONE).items():
        own_git(folder, "config", key, value)
    if history is None:
        own_git(folder, "add", "--all")
        own_git(folder, "commit", "--quiet", "--allow-empty", "--message=Start")
        return
    ids = "\n".join([*history.objects, ""]).encode()
    objects.git("pack-objects", "--window=0", f"{folder}/.git/objects/pack/pack", stdin=ids)
    (folder / ".git/shallow").write_text("".join(f"{commit}\n" for commit in history.oldest))
    updates = "".join(f"update {name} {commit}\n" for name, commit in history.refs.items())
    own_git(folder, "update-ref", "--stdin", stdin=os.fsencode(updates))
    if history.branch:
        own_git(folder, "symbolic-ref", "HEAD", history.branch)
    own_git(folder, "update-ref", *([] if history.branch else ["--no-deref"]), "HEAD", history.head)
    own_git(folder, "update-index", "-z", "--index-info", stdin=os.fsencode(history.staged))
    own_git(folder, "update-index", "-q", "--unmerged", "--refresh")
