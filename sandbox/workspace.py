"""Throwaway copies of a scene's workspace, and commands run on them in the sandbox."""

import fcntl
import hashlib
import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from reheard.common.errors import SandboxError
from reheard.common.text import one_line
from reheard.sandbox.dummies import DUMMY
from reheard.sandbox.isolation import backends as isolation
from reheard.sandbox.isolation import mounts as lending
from reheard.sandbox.isolation.backends import Layout
from reheard.sandbox.isolation.process import Finished, run_limited
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots.git_store import Files, GitIndex, GitStore
from reheard.sandbox.snapshots.snapshot import present, restore
from reheard.traces.store.find import home, private_folder

_SETUP_SECONDS = 3600
_USUAL_PROGRAMS = ("python", "python3", "node", "pytest")
_PROGRAM_IN_SCRIPT = re.compile(r"(?:^|[;&|]\s*)(?:\w+=\S*\s+)*([\w./+-]+)")
_FOR_SETUP = re.compile(
    r"(?i)(?:https?|no|all)_proxy|(?:pip|uv|npm_config)_\w+|\w*(?:ssl|ca)_(?:cert|bundle)\w*"
)


class Sandbox:
    """Makes copies of one workspace, and says what a command on one may see."""

    def __init__(
        self,
        scene: RunSetup,
        sandbox: str = "auto",
        *,
        programs: Iterable[str] = (),
        lent: Iterable[Path] = (),
        secret: Iterable[Path] = (),
    ) -> None:
        """`programs` have their installations lent. `secret` paths are out of sight regardless."""
        if scene.start is None:
            raise SandboxError("the run has no snapshot of its workspace; give one with --task")
        self.scene, self.start = scene, scene.start
        self.objects = GitStore()
        self.isolation = isolation.choose(sandbox, scene.image)
        self.root = Path(scene.root)
        self.ignored = scene.start.read_details(self.objects).ignored
        self.first_files = self.objects.files(scene.start.tree)
        self.variables = self._variables()
        self.dependencies = {
            self.root / name: Path(scene.origin, name)
            for name in scene.start.dependencies
            if scene.origin and Path(scene.origin, name).is_dir()
        }
        asked = {*lent, *(Path(mount) for mount in scene.mounts if Path(mount).exists())}
        hidden = [path.resolve() for path in (home(), *map(Path, scene.secret_paths), *secret)]
        wanted = {p for p in asked if not any(p.resolve().is_relative_to(one) for one in hidden)}
        wanted |= self._installations(programs, hidden[1:])
        self.lent = [
            p for p in wanted if wanted.isdisjoint(p.parents) or p.is_relative_to(self.root)
        ]
        self.masked = sorted(set(self._masks(hidden, asked)))
        self._is_tried = False

    @contextmanager
    def fresh(self) -> Iterator["Workspace"]:
        """The workspace as it was at the start."""
        with TemporaryDirectory(prefix="reheard-", ignore_cleanup_errors=True) as scratch:
            copy = Workspace(self, Path(scratch).resolve())
            if self.scene.setup:
                _copy_into(self._set_up(self.scene.setup), copy.scratch)
            else:
                self._restore(copy)
            yield copy

    def layout(self, copy: "Workspace") -> Layout:
        writable = {Path("/tmp"): copy.scratch / "tmp"}
        if self.isolation.is_sealed:
            writable[Path(self.variables["HOME"])] = copy.scratch / "home"
        layout = Layout(
            name=f"reheard-{secrets.token_hex(6)}",
            writable=writable | {self.root: copy.folder},
            lent={path: path for path in self.lent},
            dependencies=self.dependencies,
            masked=self.masked,
            cwd=Path(self.scene.cwd),
            variables=self.variables,
        )
        if self.isolation.is_sealed:
            _check_mount_points(layout)
            return layout
        own = {"HOME": str(copy.scratch / "home"), "TMPDIR": str(copy.scratch / "tmp")}
        return replace(layout, variables=self.variables | own)

    def _variables(self) -> dict[str, str]:
        had = self.scene.variables or {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        had = {
            k: v
            for k, v in had.items()
            if not re.fullmatch(r"(?i)\w+_proxy|XDG_\w+|REHEARD_\w+", k)
        }
        if self.isolation.has_own_programs:
            had = {k: v for k, v in had.items() if v.startswith(DUMMY) or "/" not in v}
        had |= self.scene.task_variables
        own_home = Path(had.get("HOME") or Path.home())
        return had | {
            "HOME": str(
                own_home if len(own_home.parts) > 1 and own_home != self.root else "/home/user"
            ),
            "TMPDIR": "/tmp",
            "PWD": self.scene.cwd,
            # Replayed edits come too fast for Python to see that a .pyc is stale.
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def _installations(self, programs: Iterable[str], hidden: Sequence[Path]) -> set[Path]:
        scene, needed = self.scene, list(programs)
        if not self.isolation.has_own_programs:
            needed += _USUAL_PROGRAMS
            needed += (str(folder / "bin/python") for folder in self.dependencies.values())
            for script in scene.grader and scene.grader.command, scene.setup:
                needed += _PROGRAM_IN_SCRIPT.findall(script or "")
        found = lending.installations(needed, scene.variables.get("PATH") or os.environ["PATH"])
        # What is in the workspace comes from the snapshot.
        return {p for p in found if not any(map(p.resolve().is_relative_to, (self.root, *hidden)))}

    def _masks(self, hidden: Sequence[Path], asked: set[Path]) -> Iterator[Path]:
        system = () if self.isolation.has_own_programs else lending.SYSTEM_FOLDERS
        for folder in filter(Path.is_dir, [*self.lent, *system]):
            real = folder.resolve()
            inner = [folder / one.relative_to(real) for one in hidden if one.is_relative_to(real)]
            if folder not in system:
                inner += [path for path in folder.glob(".env*") if path.is_file()]
                inner += folder.glob(".git")
            if folder in asked:  # a socket answers even on a read-only mount
                inner += filter(Path.is_socket, folder.rglob("*"))
            for path in inner:
                is_covered = any(other in path.parents for other in inner)
                if path.exists() and not is_covered and not path.is_relative_to(self.root):
                    yield path

    def _restore(self, copy: "Workspace") -> None:
        restore(self.objects, self.start, copy.folder)
        for folder in copy.scratch / "tmp", copy.scratch / "home":
            folder.mkdir()
        (copy.folder / Path(self.scene.cwd).relative_to(self.root)).mkdir(
            parents=True, exist_ok=True
        )
        if not self._is_tried:  # or a sandbox that cannot start would look like failing actions
            trial = copy.run("true", seconds=600)
            if trial.exit_code:
                raise SandboxError(
                    f"the sandbox does not start: {one_line(trial.output, 300)}; if this is "
                    "already a throwaway container, pass --sandbox none"
                )
            self._is_tried = True

    def _set_up(self, script: str) -> Path:
        """The workspace after its set-up: the only step with a network, and run just once."""
        done = setup_folder(self.scene, is_sealed=self.isolation.is_sealed)
        with done.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.with_suffix(".done").exists():
                shutil.rmtree(done, ignore_errors=True)
                done.mkdir()
                copy = Workspace(self, done.resolve())
                self._restore(copy)
                network = {k: v for k, v in os.environ.items() if _FOR_SETUP.fullmatch(k)}
                ran = copy.run(script, seconds=_SETUP_SECONDS, variables=network, network=True)
                if ran.exit_code:
                    raise SandboxError(f"the task's setup failed: {ran.limit or ran.last_line}")
                done.with_suffix(".done").touch()
        return done


class Workspace:
    """A workspace, with the /tmp and home folder that go with it."""

    def __init__(self, stage: Sandbox, scratch: Path) -> None:
        self.stage, self.scratch = stage, scratch
        self.folder = scratch / "work"
        self.view = GitIndex(stage.objects, self.folder, scratch / "index")

    def run(
        self,
        script: str,
        *,
        seconds: float,
        stdin: str = "",
        variables: Mapping[str, str] = {},
        network: bool = False,
    ) -> Finished:
        layout = self.stage.layout(self)
        layout = replace(layout, variables={**layout.variables, **variables}, network=network)
        call = self.stage.isolation.invocation(layout, ["/bin/sh", "-c", self.relocated(script)])
        done = None
        try:
            done = run_limited(
                call.command,
                seconds=seconds,
                stdin=self.relocated(stdin),
                folder=call.folder,
                environment=call.variables,
            )
        finally:
            if done is None or done.limit:
                self.stage.isolation.stop(layout)
        return done

    def relocated(self, text: str) -> str:
        """Without a sandbox, the workspace's own path would lead to the user's real files."""
        if self.stage.isolation.is_sealed:
            return text
        root = re.escape(str(self.stage.root))
        return re.sub(rf"(?<![\w./-]){root}(?![\w.-])", lambda _: str(self.folder), text)

    def files(self, *, keep_content: bool = False) -> Files:
        stage = self.stage
        lent = [f"/{inside.relative_to(stage.root)}" for inside in stage.dependencies]
        names = present(self.view, [*stage.ignored, *lent], stage.first_files)
        self.view.update(set(names), keep_content=keep_content)
        return self.view.files()

    def tree(self) -> str:
        """Keep the files as they are now."""
        self.view.index.unlink(missing_ok=True)  # it may name content that was never kept
        self.files(keep_content=True)
        return self.view.tree()

    @contextmanager
    def fork(self) -> Iterator["Workspace"]:
        with TemporaryDirectory(prefix="reheard-", ignore_cleanup_errors=True) as scratch:
            _copy_into(self.scratch, Path(scratch))
            yield Workspace(self.stage, Path(scratch).resolve())


def setup_folder(scene: RunSetup, *, is_sealed: bool) -> Path:
    key = repr((scene.start, scene.setup, scene.image, scene.root, is_sealed))
    return private_folder("setups") / hashlib.sha256(key.encode()).hexdigest()[:16]


def _copy_into(source: Path, target: Path) -> None:
    # Unlike shutil, cp copies pipes and sockets as such, and never follows a link.
    done = subprocess.run(["cp", "-a", f"{source}/.", target], capture_output=True, check=False)
    if done.returncode:
        raise SandboxError(f"cannot copy the workspace: {one_line(os.fsdecode(done.stderr), 200)}")


def _check_mount_points(layout: Layout) -> None:
    """The launcher makes these folders with the user's rights, so a link that an earlier action
    left on the way to one could lead it out of the copy."""
    for point in (*layout.writable, *layout.lent, *layout.dependencies):
        for inside, host in layout.writable.items():
            if inside in point.parents:
                path = host / point.relative_to(inside)
                path = path.parent if point.is_symlink() else path
                if path.resolve() != path:
                    raise SandboxError(f"an action put a link in the way of {point}")
