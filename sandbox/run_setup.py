"""All that it takes to stage a run again.

A scene is kept in the user's own store, never in the run's folder. So the command, paths and
variables of a run that came from someone else open nothing of this machine.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec import Struct, structs

from reheard.common.errors import InputError, SandboxError
from reheard.common.jsonutil import encode
from reheard.sandbox.snapshots.git_store import GitStore, changed, git, git_or_nothing, listing_of
from reheard.sandbox.snapshots.snapshot import Snapshot, take
from reheard.sandbox.tasks.task import Task
from reheard.traces.redaction.patterns import is_secret_name
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.call import FORMAT_VERSION
from reheard.traces.store.find import home, private_folder
from reheard.traces.store.run import TRACE

DUMMY = "reheard-dummy-"
"""With a variable's name after it, stands for that variable's secret."""


USUAL_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "CODEX_API_KEY")
_A_SWITCH = re.compile(r"(?i)\d{,6}|true|false|yes|no|on|off")


class Grader(Struct, frozen=True, kw_only=True):
    command: str
    hidden: str | None = None
    """The tree of the files that are laid over the workspace."""
    removed: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    """If any are named, these decide and the exit code does not."""


class RunSetup(Struct, frozen=True, kw_only=True):
    v: int = FORMAT_VERSION
    run_folder: str | None = None
    """Where the run was written. Copies of it share this scene."""
    root: str
    """Where the workspace was, and so where its copies appear."""
    cwd: str
    start: Snapshot | None = None
    end: str | None = None
    """The tree that the run left."""
    origin: str | None = None
    """The folder on this machine from which dependency folders are lent."""
    grader: Grader | None = None
    setup: str | None = None
    image: str | None = None
    secret_paths: tuple[str, ...] = ()
    """Out of sight, whatever is lent."""
    mounts: tuple[str, ...] = ()
    prompt: str | None = None
    command: tuple[str, ...] = ()
    launched_from: str | None = None
    variables: dict[str, str] = {}
    upstream: str | None = None
    hosts: tuple[str, ...] = ()
    timeout: float | None = None

    def save(self, run_id: str) -> None:
        file = private_folder("scenes") / _file_name(run_id)
        draft = file.with_suffix(".draft")
        draft.touch(0o600)
        draft.write_bytes(encode(self))
        draft.replace(file)


def load_setup(run_id: str) -> RunSetup | None:
    return _read(home() / "scenes" / _file_name(run_id))


def all_setups() -> list[RunSetup]:
    return list(filter(None, map(_read, (home() / "scenes").glob("*.json"))))


def forget_setup(run_id: str) -> None:
    """Unless what was deleted was only a copy."""
    scene = load_setup(run_id)
    if scene and not (scene.run_folder and Path(scene.run_folder, TRACE).exists()):
        (home() / "scenes" / _file_name(run_id)).unlink(missing_ok=True)


def _read(file: Path) -> RunSetup | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=RunSetup)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise SandboxError(
            f"{file} is damaged ({error}); delete it, and give its workspace with --task"
        ) from error


def _file_name(run_id: str) -> str:
    return f"{hashlib.sha256(run_id.encode()).hexdigest()[:32]}.json"


def with_dummies(variables: Mapping[str, str], redactor: Redactor) -> dict[str, str]:
    return {
        name: DUMMY + name
        if is_secret_name(name) and not _A_SWITCH.fullmatch(value)
        else redactor.scrub_text(value)
        for name, value in variables.items()
    }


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
