"""Turns a task into a run's setup."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from reheard.common.errors import InputError, SandboxError
from reheard.common.jsonutil import encode
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots.git_store import GitStore, changed, git, git_or_nothing, listing_of
from reheard.sandbox.snapshots.snapshot import take
from reheard.sandbox.tasks.task import Task
from reheard.traces.store.find import home


def setup_for(task: Task, leave_out: Sequence[Path] = ()) -> RunSetup:
    objects = GitStore()
    hidden = [task.path(task.hidden)] if task.hidden else []
    if task.commit:
        with TemporaryDirectory(prefix="reheard-") as scratch:
            _check_out(task, Path(scratch).resolve())
            start = take(objects, Path(scratch).resolve(), cached=False)
    else:
        secret = [*hidden, task.path("task.toml"), home(), *leave_out]
        start = take(objects, task.path(task.workspace), secret)
    root = task.place or (
        "/workspace" if task.commit or task.image else str(task.path(task.workspace))
    )
    source = [] if task.is_remote or not task.commit else [task.path(task.workspace)]
    scene = RunSetup(
        root=root,
        cwd=root,
        start=start,
        origin=None if task.commit or task.setup else str(task.path(task.workspace)),
        prompt=task.prompt,
        setup=task.setup,
        image=task.image,
        secret_paths=tuple(map(str, [*hidden, *source])),
        timeout=task.seconds,
    )
    return graded_by(scene, task)


def digest_of(task: Task, leave_out: Sequence[Path]) -> str:
    """Changes with what a tool is given or graded by, and not with where the task lies."""
    objects, parts = GitStore(), [task.hidden or "", *([] if task.commit else [task.workspace])]
    contents = []
    for path in map(task.path, filter(None, parts)):
        if path.is_dir():
            contents.append(take(objects, path, [home(), *leave_out]).tree)
        else:
            contents.append(objects.put(path.read_bytes()))
    placeless = structs.replace(task, folder="", timeout=None)
    return hashlib.sha256(encode([placeless, contents])).hexdigest()


def graded_by(scene: RunSetup, task: Task) -> RunSetup:
    """The scene with the task's grader and hidden files in place of its own."""
    if task.grade is None or scene.start is None:
        return scene
    tree, removed = None, set[str]()
    if task.hidden:
        tree, removed = _hidden_files(GitStore(), task.path(task.hidden), scene.start.tree)
    tests = tuple(dict.fromkeys([*task.fail_to_pass, *task.pass_to_pass]))
    grader = Grader(command=task.grade, hidden=tree, removed=tuple(sorted(removed)), tests=tests)
    secret = {*scene.secret_paths, *([str(task.path(task.hidden))] if task.hidden else [])}
    return structs.replace(scene, grader=grader, secret_paths=tuple(sorted(secret)))


def _check_out(task: Task, folder: Path) -> None:
    source = task.workspace if task.is_remote else str(task.path(task.workspace))
    git(folder, "init", "--quiet", "--template=")
    git_or_nothing(folder, "fetch", "--quiet", "--depth=20", "--", source, str(task.commit))
    commit = git_or_nothing(folder, "rev-parse", "--quiet", "--verify", "FETCH_HEAD^{commit}")
    if not commit:  # a server hands out a commit only by its whole id, if at all
        git(folder, "fetch", "--quiet", "--tags", "--", source, "+refs/heads/*:refs/remotes/all/*")
        commit = git_or_nothing(
            folder, "rev-parse", "--verify", "--end-of-options", f"{task.commit}^{{commit}}"
        )
    if not commit:
        raise InputError(
            f"the task {task.name} names the commit {task.commit}, which {source} lacks"
        )
    git(folder, "checkout", "--quiet", "--detach", commit)


def _hidden_files(objects: GitStore, hidden: Path, start: str) -> tuple[str, set[str]]:
    """A patch is applied to the files as they were at the start, whatever a tool does to them."""
    if hidden.is_dir():
        files = (path for path in hidden.rglob("*") if path.is_file() or path.is_symlink())
        names = {str(path.relative_to(hidden)) for path in files if path.suffix != ".pyc"}
        with objects.view(hidden) as view:
            view.update(names, keep_content=True)
            return view.tree(), set()
    with objects.view(hidden.parent, start) as view:
        before, patch = view.files(), hidden.read_bytes().removeprefix(b"\xef\xbb\xbf")
        if patch.partition(b"\n")[0].endswith(b"\r"):  # saved on Windows, headers and all
            patch = patch.replace(b"\r\n", b"\n")
        try:
            view.git("apply", "--cached", "--whitespace=nowarn", "-", stdin=patch)
        except SandboxError as error:
            raise InputError(f"the patch {hidden} does not fit the workspace: {error}") from error
        after = view.files()
        touched = changed(before, after)
        view.git(
            "update-index",
            "-z",
            "--force-remove",
            "--stdin",
            stdin=listing_of(after.keys() - touched),
        )
        return view.tree(), touched - after.keys()
