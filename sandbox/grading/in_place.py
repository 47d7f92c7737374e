"""Grades the user's own folder with the user's own command, outside the sandbox."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from reheard.common.errors import SandboxError
from reheard.sandbox.grading import machinery
from reheard.sandbox.grading.grade import assign_blame, confirm_pass, grade_in_place
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.grading.machinery import Changes
from reheard.sandbox.grading.program import PROBE_SECONDS, check_program
from reheard.sandbox.isolation.process import run_limited
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.sandbox.workspace import Sandbox
from reheard.traces.schema.grade import Grade

log = logging.getLogger(__name__)

_VENV_FILES = ("bin/*", "lib/*/site-packages/*.pth", "lib/*/site-packages/__editable__*.py")


class InPlaceGrader:
    """Make it before the tool starts, and call `grade` when the tool has ended."""

    def __init__(self, setup: RunSetup, grader: Grader, variables: Mapping[str, str]) -> None:
        """Notes the test machinery. Raises InputError if the grader's program is missing."""
        self._setup, self._grader, self._variables = setup, grader, variables
        self._root = Path(setup.root)
        check_program(
            grader.command,
            lambda script: run_limited(
                ["/bin/sh", "-c", script],
                seconds=PROBE_SECONDS,
                folder=Path(setup.cwd),
                environment=variables,
            ),
            "install it, or correct --grade",
        )
        # A folder that holds the home folder is no project, and too large to walk.
        self._is_project = not Path.home().is_relative_to(self._root)
        self._machinery = machinery.scan(self._root, grader) if self._is_project else {}

    def grade(self) -> Grade:
        """Grades the folder as the tool left it.

        The user's files are never put back: a second grading, if one is needed, gets a copy.
        """
        now = machinery.scan(self._root, self._grader) if self._is_project else {}
        undo = machinery.changes(self._machinery, now, self._root)
        found = self._graded(self._grader.command, Path(self._setup.cwd), self._variables)
        return confirm_pass(found, undo, lambda: self._without(undo)) if undo else found

    def _graded(self, command: str, folder: Path, variables: Mapping[str, str]) -> Grade:
        found = grade_in_place(command, folder, variables, self._grader.time_limit)
        if found.result is None and self._setup.start:
            try:
                sandbox = Sandbox(structs.replace(self._setup, grader=self._grader))
                return assign_blame(found, sandbox, self._grader)
            except SandboxError:
                log.debug("the untouched workspace could not be graded", exc_info=True)
        return found

    def _without(self, undo: Changes) -> Grade:
        with TemporaryDirectory(prefix="reheard-", ignore_cleanup_errors=True) as scratch:
            copy = Path(scratch).resolve() / self._root.name
            try:
                shutil.copytree(self._root, copy, symlinks=True, ignore=_special_files)
            except OSError as error:
                return Grade(result=None, error=f"the folder could not be copied: {error}")
            if self._setup.start:
                _restore_tests(self._setup.start.tree, copy)
            machinery.apply(undo, copy)
            root = re.compile(rf"(?<![\w./-]){re.escape(str(self._root))}(?![\w.-])")

            def moved(text: str) -> str:
                return root.sub(lambda _: str(copy), text)

            _move_environments(copy, moved)
            variables = {name: moved(value) for name, value in self._variables.items()}
            return self._graded(
                moved(self._grader.command), Path(moved(self._setup.cwd)), variables
            )


def _restore_tests(start: str, folder: Path) -> None:
    """Puts the tests back as they were, since the tool's own may need its own machinery."""
    with GitStore().index(folder, start) as index:
        tests = set(filter(machinery.is_test_file, index.files()))
        added = set(filter(machinery.is_test_file, index.unignored([]))) - tests
        machinery.apply(dict.fromkeys(added), folder)
        index.check_out(tests)


def _move_environments(folder: Path, moved: Callable[[str], str]) -> None:
    """Rewrites the paths by which a virtual environment names itself and the project."""
    for marker in folder.glob("*/pyvenv.cfg"):
        for file in (file for pattern in _VENV_FILES for file in marker.parent.glob(pattern)):
            if file.resolve() == file and file.is_file():
                text = os.fsdecode(file.read_bytes())
                if "\0" not in text and moved(text) != text:
                    file.write_bytes(os.fsencode(moved(text)))


def _special_files(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if (it := Path(folder, name)).is_socket() or it.is_fifo()]
