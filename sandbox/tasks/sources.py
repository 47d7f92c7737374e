"""Snapshots a workspace that is a commit or lies in an image, once for all commands."""

import hashlib
import logging
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from reheard.common.errors import InputError, SandboxError
from reheard.common.files import locked, write_atomic
from reheard.common.text import one_line
from reheard.sandbox.snapshots.git_store import GitStore, git, git_or_nothing
from reheard.sandbox.snapshots.snapshot import Snapshot, take
from reheard.sandbox.tasks.cache import cache_path
from reheard.sandbox.tasks.task import Task
from reheard.traces.store.find import home, private_folder

log = logging.getLogger(__name__)


def snapshot_of_commit(store: GitStore, task: Task) -> Snapshot:
    source = task.workspace if task.is_remote else str(task.path(task.workspace))
    commit = str(task.commit)

    def make() -> Snapshot:
        with TemporaryDirectory(prefix="reheard-") as scratch:
            check_out(source, commit, Path(scratch).resolve())
            return take(store, Path(scratch).resolve(), cached=False)

    if not task.is_remote:
        commit = commit_id(Path(source), commit) or commit
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        return make()  # a server's branch or tag may move
    return _remembered(store, commit, make)


def snapshot_of_image(store: GitStore, task: Task) -> tuple[Snapshot, Path]:
    """Copies the workspace out of the image, with all that was built there.

    Also returns the copy, from which the sandbox mounts the large ignored folders.
    """
    program, image = _find_image(str(task.image))
    folder = cache_path("images", task.name, (image, task.place, home()))

    def make() -> Snapshot:
        shutil.rmtree(folder, ignore_errors=True)
        container = _engine(program, "create", "--entrypoint=true", image)
        try:
            _engine(program, "cp", f"{container}:{task.place}", str(folder))
        finally:
            _engine(program, "rm", container)
        snapshot = take(store, folder, cached=False)
        shutil.rmtree(folder / ".git", ignore_errors=True)  # most of the copy's size
        return snapshot

    return _remembered(store, str(folder), make, needs=folder), folder


def check_out(source: str, commit: str, folder: Path) -> None:
    """Fills an empty folder with a commit and its latest ancestors."""
    if Path(source).is_dir() and (found := commit_id(Path(source), commit)):
        # This borrows the objects, where a fetch would pack them anew.
        options = "--quiet", "--shared", "--no-checkout", "--no-tags", "--template="
        git(folder, "clone", *options, "--", source, ".")
        git(folder, "remote", "remove", "origin")
    else:
        found = _fetch(source, commit, folder)
    if not found:
        raise InputError(f"{source} lacks the commit {commit}")
    git(folder, "-c", "core.autocrlf=false", "checkout", "--quiet", "--detach", found)


def _fetch(source: str, commit: str, folder: Path) -> str:
    git(folder, "init", "--quiet", "--template=")
    git_or_nothing(folder, "fetch", "--quiet", "--depth=20", "--", source, commit)
    if found := commit_id(folder, "FETCH_HEAD"):
        return found
    # A server hands out a commit only by its whole id, if at all.
    git(folder, "fetch", "--quiet", "--tags", "--", source, "+refs/heads/*:refs/remotes/all/*")
    return commit_id(folder, commit)


def commit_id(repository: Path, name: str) -> str:
    """Returns the whole id of a commit, or nothing if the repository lacks it."""
    options = "--quiet", "--verify", "--end-of-options"
    return git_or_nothing(repository, "rev-parse", *options, f"{name}^{{commit}}")


def _remembered(
    store: GitStore, key: str, make: Callable[[], Snapshot], needs: Path | None = None
) -> Snapshot:
    file = private_folder("checkouts") / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with locked(file.with_suffix(".lock")):
        if file.exists() and (needs is None or needs.exists()):
            snapshot = msgspec.json.decode(file.read_bytes(), type=Snapshot)
            ids = f"{snapshot.tree}\n{snapshot.details}\n".encode()
            if b"missing" not in store.git("cat-file", "--batch-check", stdin=ids):  # if pruned
                return snapshot
        snapshot = make()
        write_atomic(file, msgspec.json.encode(snapshot))
        return snapshot


def _find_image(name: str) -> tuple[str, str]:
    """Returns Podman or Docker, and the id of the image, which is pulled if need be."""
    program = shutil.which("podman") or shutil.which("docker")
    if program is None:
        raise SandboxError(
            f"the image {name} needs Podman or Docker: install one, or make the tasks with "
            "`reheard tasks --no-image`"
        )
    inspect = "image", "inspect", "--format={{.Id}}", "--", name
    try:
        return program, _engine(program, *inspect)
    except SandboxError:
        log.info("pulling %s", name)
        _engine(program, "pull", "--quiet", "--", name)
        return program, _engine(program, *inspect)


def _engine(program: str, *words: str) -> str:
    done = subprocess.run([program, *words], capture_output=True, text=True, check=False)
    if done.returncode:
        said = one_line(done.stderr.strip().rpartition("\n")[2], 300)
        raise SandboxError(f"{Path(program).name} {words[0]} failed: {said}")
    return done.stdout.strip()
