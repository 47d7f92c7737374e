"""Snapshots a workspace that is a commit or lies in an image, once for all commands."""

import hashlib
import json
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec import structs

from reheard.common.errors import InputError, SandboxError
from reheard.common.files import locked, write_atomic
from reheard.sandbox.isolation.engine import Engine, connect, last_line
from reheard.sandbox.snapshots.git_store import GitRefusedError, GitStore, git, object_id
from reheard.sandbox.snapshots.snapshot import Snapshot, take
from reheard.sandbox.tasks.cache import cache_path
from reheard.sandbox.tasks.task import Task
from reheard.traces.store.find import home, private_folder


def snapshot_of_folder(
    store: GitStore, folder: Path, secret: Sequence[Path], *, cached: bool = True
) -> Snapshot:
    """Snapshots a folder without the `secret` paths, and without a git history that holds them."""
    snapshot = take(store, folder, secret, cached=cached)
    details = snapshot.read_details(store)
    inside = [f":(literal){it.relative_to(folder)}" for it in secret if folder in it.parents]
    if not (inside and details.history):
        return snapshot
    if git(folder, "ls-files", "--", *inside) or git(
        folder, "rev-list", "-1", "HEAD", "--", *inside
    ):
        content = json.dumps(msgspec.to_builtins(structs.replace(details, history=None)))
        return structs.replace(snapshot, details=store.put(content.encode()))
    return snapshot


def snapshot_of_commit(store: GitStore, task: Task) -> Snapshot:
    """Snapshots the task's commit. Its checkout is skipped if the store already has the result."""
    local = task.path(task.workspace)
    source, commit = task.workspace if task.is_remote else str(local), str(task.commit)
    secret = [str(path.relative_to(local)) for path in task.secret_paths if local in path.parents]

    def make() -> Snapshot:
        with TemporaryDirectory(prefix="reheard-") as scratch:
            folder = Path(scratch).resolve()
            check_out(source, commit, folder)
            return snapshot_of_folder(store, folder, [folder / it for it in secret], cached=False)

    if not task.is_remote and local.is_dir():
        commit = commit_id(Path(source), commit) or commit
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        return make()  # a server's branch or tag may move
    return _remembered(store, "\0".join([commit, *secret]), make)


def snapshot_of_image(store: GitStore, task: Task) -> tuple[Snapshot, Path]:
    """Copies the workspace out of the image, with all that was built there.

    Also returns the copy, from which the sandbox mounts the large ignored folders.
    """
    engine = _find_engine()
    image = engine.image_id(str(task.image))
    folder = cache_path("images", task.name, (image, task.place, home()))

    def make() -> Snapshot:
        shutil.rmtree(folder, ignore_errors=True)
        created = _ask(engine, "create", "--entrypoint=true", image)
        try:
            _ask(engine, "cp", f"{created}:{task.place}", str(folder))
        finally:
            _ask(engine, "rm", created)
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
    try:
        git(folder, "fetch", "--quiet", "--depth=20", "--", source, commit)
    except GitRefusedError:
        # A server hands out a commit only by its whole id, if at all. Any other fault recurs here.
        git(folder, "fetch", "--quiet", "--tags", "--", source, "+refs/heads/*:refs/remotes/all/*")
        return commit_id(folder, commit)
    return commit_id(folder, "FETCH_HEAD")


def commit_id(repository: Path, name: str) -> str:
    """Returns the whole id of a commit, or nothing if the repository lacks it."""
    return object_id(repository, f"{name}^{{commit}}")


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


def _find_engine() -> Engine:
    failure = SandboxError(
        "the task's files are in an image: install Podman or Docker, or make the tasks with "
        "`reheard tasks --no-image`"
    )
    for program in filter(None, map(shutil.which, ("podman", "docker"))):
        try:
            return connect(program)
        except SandboxError as error:
            failure = error
    raise failure


def _ask(engine: Engine, *words: str) -> str:
    """Runs a command of the engine's, and returns what it printed.

    Unlike `Engine.ask` it has no time limit, since a project may be large.
    """
    done = subprocess.run([engine.program, *words], capture_output=True, text=True, check=False)
    if done.returncode:
        name = Path(engine.program).name
        raise SandboxError(f"{name} {words[0]} failed: {last_line(done.stderr)}")
    return done.stdout.strip()
