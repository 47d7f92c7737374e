"""Turns a SPEC, the name that a user gives a parser, into a running one."""

import logging
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from reheard.common.errors import ParserError
from reheard.common.uv import program_in
from reheard.replay.parsers import worker
from reheard.replay.parsers.base import Builtin, CommonMark, Nothing, Parser
from reheard.replay.parsers.child import Launch
from reheard.replay.parsers.external import ExternalParser
from reheard.replay.parsers.git import (
    check_out,
    import_variables,
    is_committed,
    repository_of,
)
from reheard.replay.parsers.pypi import environment_with
from reheard.sandbox.snapshots.git_store import object_id

log = logging.getLogger(__name__)

_OUR_OWN: dict[str, type[Parser]] = {"builtin": Builtin, "commonmark": CommonMark, "none": Nothing}
_FORMS = (
    "builtin, commonmark, FILE.py:FUNC, MODULE:FUNC, cmd:COMMAND, git:REV:SPEC "
    "or pypi:NAME==VERSION:MODULE:FUNC"
)


@dataclass(frozen=True, slots=True)
class Loader:
    python: str | None = None
    """None: that of the active virtual or conda environment, or else our own."""
    seconds: float = 5
    """How long a parser may take over one reply."""
    role: Literal["parser", "guard"] = "parser"
    copies: int = 1
    """How many processes share the replies. One alone is right for a parser that keeps state."""

    @contextmanager
    def open(self, spec: str) -> Iterator[Parser]:
        with ExitStack() as stack:
            yield stack.enter_context(self._load(spec, stack))

    @contextmanager
    def open_pair(self, spec: str, baseline: str | None) -> Iterator[tuple[Parser, Parser]]:
        """Opens a parser, and the one to compare it with."""
        with self.open(spec) as parser:
            baseline = baseline or parser.at_head()
            if baseline is None:
                is_ours = spec in _OUR_OWN
                guard = "none" if is_ours else "builtin"
                baseline = "commonmark" if self.role == "parser" else guard
                if not is_ours:
                    log.info("git has no earlier %s, so it is compared with %s", spec, baseline)
            with self.open(baseline) as old:
                yield parser, old

    def _load(self, spec: str, stack: ExitStack) -> Parser:
        kind, _, rest = spec.partition(":")
        if spec in _OUR_OWN:
            return _OUR_OWN[spec](spec)
        if kind == "git" and rest.count(":") >= 2:
            revision, _, inner = rest.partition(":")
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="reheard-")))
            return self._at_revision(spec, revision, inner, scratch)
        if kind == "pypi" and rest.count(":") == 2:
            requirement, _, inner = rest.partition(":")
            target, name = _target_and_name(inner)
            folder = environment_with(requirement)
            # Some packages write their settings when imported; keep that out of the user's home.
            homes = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
            variables = dict.fromkeys(homes, str(folder / "home")) | {"PYTHONPATH": ""}
            (folder / "home").mkdir(exist_ok=True)
            launch = self._worker(
                str(program_in(folder, "python")), target, name, folder, variables
            )
            return ExternalParser(spec, launch, self.seconds, copies=self.copies)
        if kind == "cmd" and rest.strip():
            head = f"git:HEAD:{spec}" if any(map(is_committed, _paths_in(rest))) else None
            launch = Launch(["/bin/sh", "-c", rest])
            return ExternalParser(
                spec, launch, self.seconds, copies=self.copies, head_spec=lambda _: head
            )
        target, name = _target_and_name(spec)
        if target.endswith(".py") and not Path(target).is_file():
            raise ParserError(f"cannot load {spec}: there is no file {target}")

        def head_spec(file: Path | None) -> str | None:
            return (
                f"git:HEAD:{os.path.relpath(file)}:{name}" if file and is_committed(file) else None
            )

        launch = self._worker(self._interpreter(), target, name)
        return ExternalParser(spec, launch, self.seconds, copies=self.copies, head_spec=head_spec)

    def _at_revision(self, spec: str, revision: str, inner: str, scratch: Path) -> Parser:
        is_command = inner.startswith("cmd:")
        target, name = ("", "") if is_command else _target_and_name(inner)
        named = _paths_in(inner[4:]) if is_command else _file_named(target)
        here = Path.cwd().resolve()
        tracked = [*filter(is_committed, named), *([] if is_command else named), here]
        roots = list(filter(None, map(repository_of, tracked)))
        if not roots:
            raise ParserError(f"cannot load {spec}: this is not a git repository")
        root = next((it for it in roots if object_id(it, f"{revision}^{{tree}}")), roots[0])
        copy = check_out(root, revision, scratch)
        variables = import_variables(root, copy, scratch)

        def then(path: Path) -> Path | None:
            now = path.resolve()
            old = copy / now.relative_to(root) if now.is_relative_to(root) else None
            return old if old and old.exists() else None

        folder = then(here) or here
        if is_command:
            command = inner[4:]
            for path in named:
                if is_committed(path) and (path.is_absolute() or folder == here):
                    command = command.replace(str(path), str(then(path) or path))
            launch = Launch(["/bin/sh", "-c", command], folder, variables)
            return ExternalParser(spec, launch, self.seconds, copies=self.copies)
        if target.endswith(".py"):
            # As in `git show REV:path`, a path may also start at the top of the repository.
            file = then(Path(target)) or then(root / target)
            if Path(target).is_file() and not Path(target).resolve().is_relative_to(root):
                file = file or Path(target).resolve()  # an adapter, which imports the old tree
            if file is None:
                raise ParserError(f"cannot load {spec}: {revision} has no file {target}")
            target = str(file)
        # The old tree comes before an editable install of the new one.
        searched = [then(Path(p)) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
        paths = os.pathsep.join(map(str, [*filter(None, searched), copy, copy / "src"]))
        variables["REHEARD_PATH"] = paths
        launch = self._worker(self._interpreter(), target, name, folder, variables)
        return ExternalParser(spec, launch, self.seconds, copies=self.copies)

    def _worker(
        self,
        python: str,
        target: str,
        name: str,
        folder: Path | None = None,
        variables: dict[str, str] | None = None,
    ) -> Launch:
        # -B leaves no __pycache__ in the user's tree.
        command = [python, "-B", worker.__file__, target, name, self.role]
        return Launch(command, folder, {"REHEARD_PATH": "", **(variables or {})}, is_ours=True)

    def _interpreter(self) -> str:
        if self.python:
            named = Path(self.python)
            found = shutil.which(named / "bin/python" if named.is_dir() else named)
            if found is None:
                raise ParserError(f"--python {self.python} names no interpreter")
            return str(Path(found).absolute())
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        return (active and shutil.which(Path(active, "bin/python"))) or sys.executable


def _target_and_name(spec: str) -> tuple[str, str]:
    target, _, name = spec.rpartition(":")
    is_module = all(map(str.isidentifier, target.split(".")))
    if not (all(map(str.isidentifier, name.split("."))) and (is_module or target.endswith(".py"))):
        raise ParserError(f"{spec} names no parser; write {_FORMS}")
    return os.path.expanduser(target), name  # noqa: PTH111


def _file_named(target: str) -> list[Path]:
    return [Path(target)] if target.endswith(".py") else []


def _paths_in(command: str) -> list[Path]:
    try:
        return [Path(word) for word in shlex.split(command) if word and os.path.exists(word)]  # noqa: PTH110
    except ValueError as error:
        raise ParserError(f"cannot read the command {command}: {error}") from error
