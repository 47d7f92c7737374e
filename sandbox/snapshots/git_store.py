"""The git repository in which all snapshots share their files.

It is pointed at a folder from outside. A folder's own `.git` is never consulted here, since a
recorded action may have put hooks or filters into it.
"""

import fcntl
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from reheard.common.errors import SandboxError
from reheard.traces.store.find import private_folder

type Files = dict[str, str]
"""Each path with its mode and the id of its content."""

_GIT_SECONDS = 900
_AUTHOR = {"NAME": "reheard", "EMAIL": "reheard@localhost", "DATE": "2000-01-01T00:00:00Z"}
_OWN_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "XDG_CONFIG_HOME": os.devnull,
    **{f"GIT_{who}_{what}": it for who in ("AUTHOR", "COMMITTER") for what, it in _AUTHOR.items()},
}


def git(
    folder: Path, *arguments: str | Path, stdin: bytes = b"", variables: Mapping[str, str] = {}
) -> bytes:
    # Inside a git hook, these would point every command at the user's repository.
    located = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
    inherited = {name: value for name, value in os.environ.items() if name not in located}
    try:
        return subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *arguments],
            cwd=folder,
            input=stdin,
            env={**inherited, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", **variables},
            capture_output=True,
            check=True,
            timeout=_GIT_SECONDS,
        ).stdout
    except subprocess.CalledProcessError as error:
        said = " ".join(error.stderr.decode(errors="replace").split())[:300]
        raise SandboxError(f"git {arguments[0]} failed in {folder}: {said}") from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"cannot run git in {folder}: {error}") from error


def git_or_nothing(folder: Path, *arguments: str | Path) -> str:
    try:
        return os.fsdecode(git(folder, *arguments)).removesuffix("\n")
    except SandboxError:
        return ""


def own_git(folder: Path, *arguments: str | Path, stdin: bytes = b"") -> bytes:
    """For a repository that we made, where the user's settings have no say."""
    return git(folder, *arguments, stdin=stdin, variables=_OWN_SETTINGS)


def names_in(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]


def listing_of(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))


@cache
def _lock_in(folder: Path) -> int:
    """Shared, and held until we exit: a snapshot is in use before any scene names it."""
    lock = os.open(folder / "in-use", os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


@contextmanager
def exclusive_use() -> Iterator[bool]:
    """Whether no other command is using the snapshots. If so, none starts to meanwhile."""
    lock, is_ours = _lock_in(private_folder("snapshots")), False
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_ours = True
    try:
        yield is_ours
    finally:
        fcntl.flock(lock, fcntl.LOCK_SH)


class GitStore:
    def __init__(self) -> None:
        _lock_in(private_folder("snapshots"))
        self.folder = private_folder("snapshots") / "objects.git"
        if not self.folder.exists():
            with TemporaryDirectory(dir=self.folder.parent) as scratch:
                draft = Path(scratch, "new")
                own_git(Path(scratch), "init", "--bare", "--template=", draft)
                (draft / "info").mkdir()
                # Files are kept byte for byte, whatever their own .gitattributes ask.
                (draft / "info/attributes").write_text(
                    "* -text -filter -ident -working-tree-encoding\n"
                )
                try:
                    draft.rename(self.folder)
                except OSError:
                    if not self.folder.exists():  # or another recorder was first
                        raise

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return own_git(self.folder, "--git-dir=.", *arguments, stdin=stdin)

    def put(self, content: bytes) -> str:
        return self.git("hash-object", "-w", "--stdin", stdin=content).decode().strip()

    def get(self, id: str) -> bytes:
        return self.git("cat-file", "blob", id)

    def take_from(self, repository: Path, ids: list[str]) -> None:
        checked = self.git("cat-file", "--batch-check", stdin="\n".join([*ids, ""]).encode())
        lines = checked.splitlines(keepends=True)
        if missing := [line[:40] + b"\n" for line in lines if line.endswith(b"missing\n")]:
            pack = git(
                repository, "pack-objects", "--stdout", "--window=0", stdin=b"".join(missing)
            )
            self.git("index-pack", "--stdin", stdin=pack)

    def files(self, tree: str) -> Files:
        entries = (name.split("\t", 1) for name in names_in(self.git("ls-tree", "-r", "-z", tree)))
        return {path: about.replace(" blob ", " ") for about, path in entries}

    def diff(self, before: str, after: str) -> bytes:
        return self.git("diff-tree", "-r", "-p", before, after)

    @contextmanager
    def view(self, folder: Path, tree: str | None = None) -> Iterator["GitIndex"]:
        with TemporaryDirectory(prefix="reheard-") as scratch:
            view = GitIndex(self, folder, Path(scratch, "index"))
            if tree:
                view.git("read-tree", tree)
            yield view


class GitIndex:
    """A folder seen through an index of ours, which remembers the files that have not changed."""

    def __init__(self, objects: GitStore, folder: Path, index: Path) -> None:
        self.objects, self.folder, self.index = objects, folder, index

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        places = {"GIT_DIR": self.objects.folder, "GIT_WORK_TREE": self.folder}
        places |= {"GIT_INDEX_FILE": self.index}
        variables = _OWN_SETTINGS | {name: str(path) for name, path in places.items()}
        return git(self.folder, *arguments, stdin=stdin, variables=variables)

    def unignored(self, patterns: Iterable[str]) -> list[str]:
        """Every file that neither a `.gitignore` nor `patterns` leaves out."""
        patterns = list(patterns)
        with TemporaryDirectory(prefix="reheard-") as scratch:
            Path(scratch, "ignore").write_bytes(os.fsencode("\n".join(patterns)))
            listing = GitIndex(self.objects, self.folder, Path(scratch, "none")).git(
                "ls-files", "-z", "-o", "--exclude-standard", f"--exclude-from={scratch}/ignore"
            )
        names: list[str] = []
        for name in names_in(listing):
            if name.endswith("/"):  # git does not look inside another repository
                nested = GitIndex(self.objects, self.folder / name, self.index)
                names += (name + inner for inner in nested.unignored(patterns))
            else:
                names.append(name)
        return names

    def update(self, names: set[str], *, keep_content: bool) -> None:
        """Make the index hold just these files, as they are now."""
        if gone := set(names_in(self.git("ls-files", "-z"))) - names:
            self.git("update-index", "-z", "--force-remove", "--stdin", stdin=listing_of(gone))
        options = ["--add", "--remove", "--replace", *["--info-only"] * (not keep_content)]
        self.git("update-index", "-z", *options, "--stdin", stdin=listing_of(sorted(names)))

    def files(self) -> Files:
        entries = (name.split("\t", 1) for name in names_in(self.git("ls-files", "-z", "-s")))
        return {path: about.removesuffix(" 0") for about, path in entries}

    def tree(self) -> str:
        return self.git("write-tree").decode().strip()


def changed(before: Files, after: Files) -> set[str]:
    return {path for path, _ in before.items() ^ after.items()}
