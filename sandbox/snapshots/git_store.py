"""The git repository in which all snapshots share their files.

It is pointed at a folder from outside. A folder's own `.git` is never consulted here, since a
recorded action may have put hooks or filters into it.
"""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from reheard.common.errors import SandboxError
from reheard.common.files import lock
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


class GitRefusedError(SandboxError):
    """git ran, and exited with an error."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def git(
    folder: Path, *arguments: str | Path, stdin: bytes = b"", variables: Mapping[str, str] = {}
) -> bytes:
    """Runs git in `folder`, and returns what it printed. Raises SandboxError."""
    # Inside a git hook, these would point every command at the user's repository.
    located = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
    inherited = {name: value for name, value in os.environ.items() if name not in located}
    ours = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
    try:
        return subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *arguments],
            cwd=folder,
            input=stdin,
            env={**inherited, **ours, **variables},
            capture_output=True,
            check=True,
            timeout=_GIT_SECONDS,
        ).stdout
    except subprocess.CalledProcessError as error:
        said = " ".join(error.stderr.decode(errors="replace").split())[:300]
        message = f"git {arguments[0]} failed in {folder}: {said}"
        raise GitRefusedError(message, error.returncode) from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"cannot run git in {folder}: {error}") from error


def git_query(folder: Path, *arguments: str | Path) -> str:
    """Returns git's answer, or "" where it says no by exit code 1. Any other failure raises."""
    try:
        return os.fsdecode(git(folder, *arguments)).removesuffix("\n")
    except GitRefusedError as error:
        if error.exit_code == 1:
            return ""
        raise


def object_id(repository: Path, name: str) -> str:
    """Returns the whole id of what a name stands for, or nothing if the repository lacks it.

    Raises SandboxError, in git's words, if the folder is no repository that git will open.
    """
    return git_query(repository, "rev-parse", "--quiet", "--verify", "--end-of-options", name)


def work_tree_of(folder: Path) -> Path | None:
    """Returns the top of the git work tree that holds `folder`, or None if it is in none.

    Raises SandboxError if there is a repository that git cannot or will not open.
    """
    if not any((one / ".git").exists() for one in (folder, *folder.parents)):
        return None
    try:
        return Path(git_query(folder, "rev-parse", "--show-toplevel"))
    except GitRefusedError as error:
        if "not a git repository (or any" in str(error):
            return None
        raise


def own_git(folder: Path, *arguments: str | Path, stdin: bytes = b"") -> bytes:
    """Runs git in a repository that we made, where the user's settings have no say."""
    return git(folder, *arguments, stdin=stdin, variables=_OWN_SETTINGS)


def names_in(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]


def listing_of(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))


@cache
def _lock_in(folder: Path) -> int:
    """Holds a shared lock until we exit: a snapshot is in use before any run's setup names it."""
    descriptor = os.open(folder / "in-use", os.O_RDWR | os.O_CREAT, 0o600)
    lock(descriptor, shared=True)
    return descriptor


@contextmanager
def exclusive_use() -> Iterator[bool]:
    """Yields whether no other command is using the snapshots. If so, none starts to meanwhile."""
    descriptor = _lock_in(private_folder("snapshots"))
    try:
        yield lock(descriptor, wait=False)
    finally:
        lock(descriptor, shared=True)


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

    def pack_into(self, repository: Path, ids: bytes) -> None:
        """Copies objects into a repository of ours, which may be on another file system."""
        variables = {
            **_OWN_SETTINGS,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{self.folder}/objects"',
        }
        command = "pack-objects", "--window=0", ".git/objects/pack/pack"
        git(repository, *command, stdin=ids, variables=variables)

    def files(self, tree: str) -> Files:
        entries = (name.split("\t", 1) for name in names_in(self.git("ls-tree", "-r", "-z", tree)))
        return {path: about.replace(" blob ", " ") for about, path in entries}

    def diff(self, before: str, after: str) -> bytes:
        return self.git("diff-tree", "-r", "-p", before, after)

    @contextmanager
    def index(self, folder: Path, tree: str | None = None) -> Iterator["GitIndex"]:
        with TemporaryDirectory(prefix="reheard-") as scratch:
            index = GitIndex(self, folder, Path(scratch, "index"))
            if tree:
                index.git("read-tree", tree)
            yield index


class GitIndex:
    """A folder seen through an index of ours, which remembers the files that have not changed."""

    def __init__(self, store: GitStore, folder: Path, file: Path) -> None:
        self.store, self.folder, self.file = store, folder, file

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        places = {"GIT_DIR": self.store.folder, "GIT_WORK_TREE": self.folder}
        places |= {"GIT_INDEX_FILE": self.file}
        variables = _OWN_SETTINGS | {name: str(path) for name, path in places.items()}
        return git(self.folder, *arguments, stdin=stdin, variables=variables)

    def unignored(self, patterns: Iterable[str]) -> list[str]:
        """Lists every file that neither a `.gitignore` nor `patterns` leaves out."""
        patterns = list(patterns)
        with TemporaryDirectory(prefix="reheard-") as scratch:
            Path(scratch, "ignore").write_bytes(os.fsencode("\n".join(patterns)))
            listing = GitIndex(self.store, self.folder, Path(scratch, "none")).git(
                "ls-files", "-z", "-o", "--exclude-standard", f"--exclude-from={scratch}/ignore"
            )
        names: list[str] = []
        for name in names_in(listing):
            if name.endswith("/"):  # git does not look inside another repository
                nested = GitIndex(self.store, self.folder / name, self.file)
                names += (name + inner for inner in nested.unignored(patterns))
            else:
                names.append(name)
        return names

    def update(self, names: set[str], *, keep_content: bool) -> None:
        """Makes the index hold just these files, as they are now."""
        self.remove(set(names_in(self.git("ls-files", "-z"))) - names)
        self.add(names, keep_content=keep_content)

    def remove(self, names: set[str]) -> None:
        if names:
            self.git("update-index", "-z", "--force-remove", "--stdin", stdin=listing_of(names))

    def check_out(self, names: Iterable[str]) -> None:
        """Writes these files from the index. A link in the way is replaced, never followed."""
        self.git("checkout-index", "--force", "-z", "--stdin", stdin=listing_of(names))

    def add(self, names: Iterable[str], *, keep_content: bool = True) -> None:
        """Brings these files up to date in the index, and drops those that are gone."""
        options = ["--add", "--remove", "--replace"]
        if not keep_content:
            options.append("--info-only")
        self.git("update-index", "-z", *options, "--stdin", stdin=listing_of(sorted(names)))

    def files(self) -> Files:
        entries = (name.split("\t", 1) for name in names_in(self.git("ls-files", "-z", "-s")))
        return {path: about.removesuffix(" 0") for about, path in entries}

    def tree(self) -> str:
        return self.git("write-tree").decode().strip()


def changed(before: Files, after: Files) -> set[str]:
    return {path for path, _ in before.items() ^ after.items()}
