"""Turns a task into a run's setup."""

import codecs
import hashlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from reheard.common.errors import InputError, SandboxError
from reheard.common.jsonutil import encode
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots.git_store import GitStore, changed, listing_of
from reheard.sandbox.snapshots.snapshot import take
from reheard.sandbox.tasks.sources import snapshot_of_commit, snapshot_of_folder, snapshot_of_image
from reheard.sandbox.tasks.task import Task
from reheard.traces.store.find import home


def setup_for(task: Task, leave_out: Sequence[Path] = ()) -> RunSetup:
    """Snapshots the task's workspace, without `leave_out`, and stores its grader."""
    store, secret = GitStore(), task.secret_paths
    folder = task.path(task.workspace)
    origin: Path | None = None
    if not task.workspace:
        start, origin = snapshot_of_image(store, task)
    elif task.commit:
        start = snapshot_of_commit(store, task)
        if not task.is_remote:
            secret.append(folder)  # its later commits may hold the answer
    else:
        start = snapshot_of_folder(store, folder, [*secret, home(), *leave_out])
        origin = None if task.setup else folder
    root = task.place or ("/workspace" if task.commit or task.image else str(folder))
    setup = RunSetup(
        root=root,
        cwd=root,
        start=start,
        origin=str(origin) if origin else None,
        prompt=task.prompt,
        setup_command=task.setup,
        image=task.image,
        secret_paths=tuple(map(str, secret)),
        mounts=tuple(map(str, task.mounts)),
        task_variables=task.variables,
        timeout=task.seconds,
    )
    return graded_by(setup, task)


def graded_by(setup: RunSetup, task: Task) -> RunSetup:
    """Returns the setup with the task's grader in place of its own."""
    if task.grade is None or setup.start is None:
        return setup
    store = GitStore()
    hidden, removed = None, set[str]()
    if task.hidden:
        hidden, removed = _hidden_files(store, task.path(task.hidden), setup.start.tree)
    skippable = task.pass_to_pass if task.log_parser else ()  # as in SWE-bench's harness
    grader = Grader(
        command=task.grade,
        hidden=hidden,
        removed=tuple(sorted(removed)),
        tests=tuple(dict.fromkeys([*task.fail_to_pass, *task.pass_to_pass])),
        seconds=task.grade_seconds,
        solution=store.put(_read_patch(task.path(task.solution))) if task.solution else None,
        log_parser=task.log_parser,
        may_skip=tuple(test for test in skippable if test not in task.fail_to_pass),
    )
    secret = {*setup.secret_paths, *map(str, task.secret_paths)}
    return structs.replace(setup, grader=grader, secret_paths=tuple(sorted(secret)))


def digest_of(task: Task, leave_out: Sequence[Path]) -> str:
    """Hashes what a tool is given or graded by, wherever the task lies."""
    store, contents = GitStore(), []
    solution = [task.path(task.solution)] if task.solution else []
    for name in filter(None, [task.hidden, None if task.commit else task.workspace]):
        if (path := task.path(name)).is_dir():
            contents.append(take(store, path, [home(), *solution, *leave_out]).tree)
        else:
            contents.append(store.put(path.read_bytes()))
    # Stored grids hold this hash, so a key that a task leaves out must not change it.
    fields = structs.asdict(task) | {"folder": "", "timeout": None}
    for key in "env", "mount", "log_parser":
        if not fields[key]:
            del fields[key]
    del fields["solution"], fields["grade_timeout"]
    return hashlib.sha256(encode([fields, contents])).hexdigest()


def _read_patch(file: Path) -> bytes:
    patch = file.read_bytes().removeprefix(codecs.BOM_UTF8)
    if patch.partition(b"\n")[0].endswith(b"\r"):  # saved on Windows, headers and all
        patch = patch.replace(b"\r\n", b"\n")
    return patch if patch.endswith(b"\n") else patch + b"\n"


def _hidden_files(store: GitStore, hidden: Path, start: str) -> tuple[str, set[str]]:
    """Stores the files to lay over a workspace. Returns their tree, and the paths to remove.

    A patch is applied to the files as they were at the start, whatever a tool does to them.
    """
    if hidden.is_dir():
        files = (path for path in hidden.rglob("*") if path.is_file() or path.is_symlink())
        names = {str(path.relative_to(hidden)) for path in files if path.suffix != ".pyc"}
        with store.index(hidden) as index:
            index.update(names, keep_content=True)
            return index.tree(), set()
    with store.index(hidden.parent, start) as index:
        before = index.files()
        try:
            index.git("apply", "--cached", "--whitespace=nowarn", "-", stdin=_read_patch(hidden))
        except SandboxError as error:
            raise InputError(f"the patch {hidden} does not fit the workspace: {error}") from error
        after = index.files()
        touched = changed(before, after)
        index.git("read-tree", "--empty")
        entries = (f"{after[name]}\t{name}" for name in touched & after.keys())
        index.git("update-index", "-z", "--index-info", stdin=listing_of(entries))
        return index.tree(), touched - after.keys()
