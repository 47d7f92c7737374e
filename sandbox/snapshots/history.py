"""Enough of a repository's state for `git diff` and `git log` to say the same in a copy."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from reheard.sandbox.snapshots.git_store import GitStore, git, git_query, object_id, own_git

_COMMITS_KEPT = 20
_NO_ONE = {"user.name": "reheard", "user.email": "reheard@localhost"}
# A copy of a file keeps its size and time but not its inode, which would make git read it again.
_SETTINGS = "[core]\ncheckStat = minimal\ntrustctime = false\n[submodule]\nactive = .\n"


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


def staged_in(repository: Path) -> str:
    """Returns the index, in the form that `git update-index -z --index-info` reads."""
    return os.fsdecode(git(repository, "ls-files", "-z", "-s"))


def keep_history(store: GitStore, repository: Path, staged: str) -> History | None:
    """Stores the latest commits. Returns None if there is none yet, or their ids are SHA-256."""
    head = object_id(repository, "HEAD")
    if len(head) != 40:
        return None
    log = git_query(repository, "rev-list", "--parents", f"--max-count={_COMMITS_KEPT}", head, "--")
    commits = {commit: parents for commit, *parents in map(str.split, log.splitlines())}
    blobs = [
        entry.split()[1] for entry in staged.split("\0")[:-1] if not entry.startswith("160000")
    ]
    options = "--objects --no-object-names --no-walk --missing=allow-any --ignore-missing --stdin"
    wanted = "\n".join([*commits, *blobs, ""]).encode()
    ids = git(repository, "rev-list", *options.split(), stdin=wanted).decode().split()
    store.take_from(repository, ids)
    refs = git_query(repository, "for-each-ref", "--format=%(objectname) %(refname)").splitlines()
    return History(
        head=head,
        branch=git_query(repository, "symbolic-ref", "--quiet", "HEAD"),
        oldest=[c for c, parents in commits.items() if not parents or set(parents) - set(commits)],
        objects=ids,
        refs={name: commit for commit, name in map(str.split, refs) if commit in commits},
        user={key: value for key in _NO_ONE if (value := git_query(repository, "config", key))},
        staged=staged,
    )


def restore_history(
    store: GitStore, history: History | None, folder: Path, excluded: Sequence[str]
) -> None:
    """Makes `folder` a repository with objects of its own: the store holds other runs' results."""
    own_git(folder, "init", "--template=", "--initial-branch=main")
    (folder / ".git/info").mkdir(exist_ok=True)
    (folder / ".git/info/exclude").write_bytes(os.fsencode("\n".join([*excluded, ""])))
    with (folder / ".git/config").open("a") as config:
        config.write(_SETTINGS)
    user = history.user if history else _NO_ONE
    for key, value in user.items():
        own_git(folder, "config", key, value)
    if history is None:
        own_git(folder, "add", "--all")
        own_git(folder, "commit", "--quiet", "--allow-empty", "--message=Start")
        return
    ids = "\n".join([*history.objects, ""]).encode()
    store.pack_into(folder, ids)
    (folder / ".git/shallow").write_text("".join(f"{commit}\n" for commit in history.oldest))
    updates = "".join(f"update {name} {commit}\n" for name, commit in history.refs.items())
    own_git(folder, "update-ref", "--stdin", stdin=os.fsencode(updates))
    if history.branch:
        own_git(folder, "symbolic-ref", "HEAD", history.branch)
        own_git(folder, "update-ref", "HEAD", history.head)
    else:
        own_git(folder, "update-ref", "--no-deref", "HEAD", history.head)
    own_git(folder, "update-index", "-z", "--index-info", stdin=os.fsencode(history.staged))
    own_git(folder, "update-index", "-q", "--unmerged", "--refresh")
