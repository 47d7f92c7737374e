"""Throwaway copies of a run's workspace, and commands run on them in the sandbox."""

import glob
import os
import re
import secrets
import shlex
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from reheard.common.errors import SandboxError
from reheard.sandbox.checkpoint import TRACKED, Checkpoint, Entry, Start, Tracker, blob_id
from reheard.sandbox.environment import Environment
from reheard.sandbox.folders import copy_into, remove, scratch_folder
from reheard.sandbox.isolation.base import Layout, Overlay
from reheard.sandbox.isolation.choose import choose
from reheard.sandbox.isolation.limits import Limits
from reheard.sandbox.isolation.process import Finished
from reheard.sandbox.isolation.shell import Shell
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.setup_cache import set_up_once
from reheard.sandbox.snapshots.git_store import Files, GitStore, changed
from reheard.sandbox.snapshots.ignored import Drift, drift, is_litter
from reheard.sandbox.snapshots.snapshot import restore

_LARGEST_FILE_COPIED = 64 * 2**20
# The commands that SWE-bench's harness tries, in its order.
_APPLY = "git apply {0} || git apply --reject {0} || patch --batch --fuzz=5 -p1 -i {0}"


class Sandbox:
    """Makes copies of one workspace, and says what a command on one may see."""

    def __init__(
        self,
        setup: RunSetup,
        kind: str = "auto",
        *,
        programs: Iterable[str] = (),
        mounts: Iterable[Path] = (),
        secret: Iterable[Path] = (),
        limits: Limits | None = None,
        hide_added: bool = True,
    ) -> None:
        """The installations of `programs` are mounted too. `secret` paths are hidden regardless.

        `hide_added` hides what has been put into large ignored folders since the snapshot.
        """
        if setup.start is None:
            raise SandboxError("the run has no snapshot of its workspace; give one with --task")
        self.start, self.root = setup.start, Path(setup.root)
        self.isolation = choose(kind, setup.image)
        self.setup = setup = structs.replace(setup, image=self.isolation.image or setup.image)
        if setup.is_foreign and not self.isolation.is_isolated:
            raise SandboxError(
                "a run from a bundle is replayed only in a sandbox; drop --sandbox none"
            )
        self.store = GitStore()
        self.limits = limits or Limits()
        self.details = self.start.read_details(self.store)
        self.environment = Environment(setup, self.isolation, programs, mounts, secret)
        self.first_files = self.store.files(self.start.tree)
        self.drift = self._drift()
        self._hidden = self.drift.added if hide_added else []
        sources = {name: Path(setup.origin or "", name) for name in self.start.dependencies}
        self._large = {name: it for name, it in sources.items() if setup.origin and it.exists()}
        self._overlays = [name for name, it in self._large.items() if self._is_overlaid(it)]
        self._untouched: Start | None = None

    @contextmanager
    def fresh(self) -> Iterator["Workspace"]:
        """Yields a copy of the workspace as it was at the start."""
        with ExitStack() as stack:
            if self._untouched is None:  # the outermost copy owns it
                self._untouched = self._make_start(stack)
                stack.callback(setattr, self, "_untouched", None)
            yield stack.enter_context(_copy_of(self, self._untouched, self._untouched.folder, {}))

    def layout(self, scratch: Path) -> Layout:
        """Says what a command sees when it runs on the copy in `scratch`."""
        variables = self.environment.variables
        writable = {Path("/tmp"): scratch / "tmp"}
        if self.isolation.is_isolated:
            writable[Path(variables["HOME"])] = scratch / "home"
        else:
            variables = variables | {"HOME": str(scratch / "home"), "TMPDIR": str(scratch / "tmp")}
        overlays = {}
        for number, name in enumerate(self._overlays):
            (work := scratch / f"overlay-{number}").mkdir(exist_ok=True)
            upper = scratch / "layers" / str(number)
            overlays[self.root / name] = Overlay(self._large[name], upper, work)
        huge = {self.root / name: it for name, it in self._large.items() if _is_huge_file(it)}
        layout = Layout(
            name=f"reheard-{secrets.token_hex(6)}",
            writable=writable | {self.root: scratch / "work"},
            read_only={path: path for path in self.environment.mounts} | huge,
            overlays=overlays,
            masked=self.environment.masked,
            cwd=Path(self.setup.cwd),
            variables=variables,
            limits=self.limits,
        )
        if self.isolation.is_isolated:
            _check_mount_points(layout)
        return layout

    def changes_in(self, checkpoint: Checkpoint) -> dict[str, str | None]:
        """Lists the workspace's files, ignored ones too, whose content differs from the start's.

        Each comes with its mode and id as in `Files`, or None if it is gone.
        """
        assert self._untouched is not None
        changes = {}
        for name, entry in checkpoint.items():
            folder, *parts = name.split("/")
            if folder == "layers" and parts[1:]:
                parts[0] = self._overlays[int(parts[0])]
            elif folder != "work":
                continue
            if ".git" in parts or any(map(is_litter, parts)):
                continue
            now, then = _as_in_git(entry), _as_in_git(self._untouched.entry(name))
            if now != then or (entry and entry.kind in ("whiteout", "opaque")):
                changes["/".join(parts)] = now
        return changes

    def _drift(self) -> Drift:
        setup, manifest = self.setup, self.details.manifest
        if not manifest or (setup.origin is None and setup.setup_command):
            return Drift([], [])
        if setup.origin is None:
            return Drift([], list(self.start.dependencies))
        return drift(Path(setup.origin), self.start.dependencies, manifest)

    def _is_overlaid(self, source: Path) -> bool:
        return source.is_dir() and not source.is_symlink() and self.isolation.has_overlays()

    def _make_start(self, stack: ExitStack) -> Start:
        if self.setup.setup_command:
            is_isolated = self.isolation.is_isolated
            return Start(
                set_up_once(self.setup, self._restored_workspace, is_isolated=is_isolated), {}
            )
        folder = stack.enter_context(scratch_folder())
        self._restore(folder)
        return Start(folder, {f"work/{name}": it[7:] for name, it in self.first_files.items()})

    def _restore(self, scratch: Path) -> None:
        for name in TRACKED:
            (scratch / name).mkdir()
        work = scratch / "work"
        restore(self.store, self.start, work)
        (work / Path(self.setup.cwd).relative_to(self.root)).mkdir(parents=True, exist_ok=True)
        for name, source in self._large.items():
            hidden = [
                Path(it).relative_to(name) for it in self._hidden if it.startswith(f"{name}/")
            ]
            if name in self._overlays:
                (upper := scratch / "layers" / str(self._overlays.index(name))).mkdir()
                for path in hidden:
                    (upper / path).parent.mkdir(parents=True, exist_ok=True)
                    os.mknod(upper / path, stat.S_IFCHR)  # an overlay's mark for a deleted path
            elif not _is_huge_file(source):
                copy_into([source], (work / name).parent)
                for path in hidden:
                    remove(work / name / path)

    def _restored_workspace(self, scratch: Path) -> "Workspace":
        self._restore(scratch)
        return Workspace(self, scratch, Start(scratch, {}), {})


class Workspace:
    """A copy of a workspace, with the /tmp and home folder that go with it."""

    def __init__(self, sandbox: Sandbox, scratch: Path, start: Start, state: Checkpoint) -> None:
        self.sandbox, self.scratch, self.folder = sandbox, scratch, scratch / "work"
        self.tracker = Tracker(scratch, start, state)
        self._start = start

    def shell(
        self, variables: Mapping[str, str] = {}, *, network: bool = False, strict_root: bool = False
    ) -> Shell:
        """Starts the sandbox on this copy. Raises SandboxError if it does not start."""
        layout = self.sandbox.layout(self.scratch)
        variables = {**layout.variables, **variables}
        layout = replace(layout, variables=variables, network=network, strict_root=strict_root)
        return Shell(self.sandbox.isolation, layout, self.scratch, self.relocated)

    def run(
        self,
        script: str,
        *,
        seconds: float,
        stdin: str = "",
        variables: Mapping[str, str] = {},
        network: bool = False,
    ) -> Finished:
        """Runs a shell script in a sandbox of its own. No process outlives it."""
        with self.shell(variables, network=network) as shell:
            return shell.run(script, seconds=seconds, stdin=stdin)

    def apply(self, patch: bytes) -> bool:
        """Applies a patch as SWE-bench's harness does, and returns whether it fitted."""
        file = "/tmp/reheard.patch" if self.sandbox.isolation.is_isolated else '"$TMPDIR/a.patch"'
        script = f"cd {shlex.quote(str(self.sandbox.root))}; cat >{file}; {_APPLY.format(file)}"
        script += f'; status=$?; rm {file}; exit "$status"'
        text = patch.decode(errors="surrogateescape")
        return self.run(script, seconds=120, stdin=text).exit_code == 0

    def relocated(self, text: str) -> str:
        """Rewrites the workspace's own path where, with no sandbox, it leads to the real files."""
        if self.sandbox.isolation.is_isolated:
            return text
        root = re.escape(str(self.sandbox.root))
        return re.sub(rf"(?<![\w./-]){root}(?![\w.-])", lambda _: str(self.folder), text)

    def changes(self) -> dict[str, str | None]:
        """Lists the files, ignored ones too, that differ from the start's."""
        return self.sandbox.changes_in(self.tracker.checkpoint())

    def files(self) -> Files:
        """Lists the files that git does not ignore, as they are now."""
        return self.sandbox.store.files(self.tree())

    def tree(self) -> str:
        """Stores the files that git does not ignore, and returns the id of their tree."""
        sandbox = self.sandbox
        with sandbox.store.index(self.folder, sandbox.start.tree) as index:
            large = [f"/{name}" for name in sandbox.start.dependencies]
            names = set(index.unignored([*sandbox.details.ignored, *large]))
            touched = self.changes()
            if sandbox.setup.setup_command:  # its start is not the snapshot
                touched = dict.fromkeys(sandbox.first_files, "") | touched
            gone = {name for name, now in touched.items() if now is None}
            index.remove(gone & sandbox.first_files.keys())
            kept = touched.keys() & sandbox.first_files.keys()
            index.add((names - sandbox.first_files.keys()) | (kept - gone))
            return index.tree()

    def check_out(self, tree: str, names: Iterable[str]) -> None:
        """Makes these files as they are in `tree`, and deletes those that it lacks."""
        names = set(names)
        with self.sandbox.store.index(self.folder, tree) as index:
            held = index.files().keys() & names
            for path in (self.folder / name for name in names - held):
                if path.parent.resolve() == path.parent:
                    remove(path)
            index.check_out(held)

    def reset_to(self, tree: str) -> None:
        """Turns a fresh copy into the workspace whose files are `tree`."""
        self.check_out(tree, changed(self.files(), self.sandbox.store.files(tree)))

    def drop_racy_bytecode(self) -> None:
        """Deletes the bytecode of sources that were just written.

        Python judges it by whole seconds, and a replayed edit follows the last one sooner.
        """
        lately = time.time_ns() - 2 * 10**9
        for name, entry in self.tracker.latest.items():
            if name.endswith(".py") and entry and entry.time_ns > lately:
                source = self.scratch / name
                folder = source.with_name("__pycache__")
                if folder.resolve() == folder:
                    for file in folder.glob(f"{glob.escape(source.stem)}.*"):
                        remove(file)

    @contextmanager
    def fork(self) -> Iterator["Workspace"]:
        """Yields a further copy, with the files that this one has now."""
        with _copy_of(self.sandbox, self._start, self.scratch, self.tracker.checkpoint()) as copy:
            yield copy


@contextmanager
def _copy_of(
    sandbox: Sandbox, start: Start, source: Path, state: Checkpoint
) -> Iterator[Workspace]:
    with scratch_folder() as scratch:
        copy_into([source / name for name in TRACKED], scratch)
        yield Workspace(sandbox, scratch, start, state)


def _is_huge_file(path: Path) -> bool:
    return path.is_file() and path.lstat().st_size > _LARGEST_FILE_COPIED


def _as_in_git(entry: Entry | None) -> str | None:
    if entry and entry.kind == "file":
        return f"{'100755' if entry.mode & stat.S_IXUSR else '100644'} {entry.content}"
    if entry and entry.kind == "link":
        return f"120000 {blob_id(os.fsencode(entry.content))}"
    return None


def _check_mount_points(layout: Layout) -> None:
    """Raises if an action left a link on the way to a mount point.

    The launcher makes those folders with the user's rights, and could be led out of the copy.
    """
    for point in (*layout.writable, *layout.read_only, *layout.overlays):
        for inside, host in layout.writable.items():
            if inside in point.parents:
                path = host / point.relative_to(inside)
                path = path.parent if point.is_symlink() else path
                if path.resolve() != path:
                    raise SandboxError(f"an action put a link in the way of {point}")
