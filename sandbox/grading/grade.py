"""Grades a workspace.

A grader that cannot run is a FAIL if the tool broke the project, and an error if it cannot run on
the reference either: the task's solution, or else the untouched workspace.
"""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec import structs

from reheard.common.text import counted
from reheard.sandbox.checkpoint import TRACKED
from reheard.sandbox.grading import machinery
from reheard.sandbox.grading.execute import run_grader
from reheard.sandbox.grading.grader import USUAL_SECONDS, Grader
from reheard.sandbox.grading.machinery import Changes, Machinery
from reheard.sandbox.grading.program import PROBE_SECONDS, check_program
from reheard.sandbox.grading.results import by_exit_code
from reheard.sandbox.isolation.process import run_limited
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.sandbox.workspace import Sandbox, Workspace
from reheard.traces.schema.grade import Grade

_WORK = "work/"  # the workspace, in the folder of a copy


@dataclass(frozen=True, slots=True)
class _Reference:
    grade: Grade
    seconds: float
    is_solution: bool


# Each is worked out at most once for a sandbox and a grader.
_references: WeakKeyDictionary[Sandbox, dict[Grader, _Reference]] = WeakKeyDictionary()
_first_machinery: WeakKeyDictionary[Sandbox, dict[Grader, Machinery]] = WeakKeyDictionary()


def grade(workspace: Workspace, grader: Grader, *, fork: bool = True) -> Grade:
    """Grades a fork of the workspace, so that no action ever sees the hidden files.

    With `fork=False` it grades the workspace itself, which must then be reset or thrown away.
    """
    if fork:
        with workspace.fork() as forked:
            return grade(forked, grader, fork=False)
    sandbox, changed = workspace.sandbox, workspace.tracker.checkpoint()
    # Bytecode that an action left may be stale, or planted in the name of a hidden file.
    bytecode = (path for path in changed if "/__pycache__/" in path)
    machinery.apply(dict.fromkeys(bytecode), workspace.scratch)
    undo = _machinery_changes(workspace, grader, changed)
    if not undo:
        return assign_blame(run_grader(workspace, grader), sandbox, grader)
    with workspace.fork() as forked:
        as_left = assign_blame(run_grader(forked, grader), sandbox, grader)

    def without_changes() -> Grade:
        # The tool's own tests may need the tool's own machinery, so they go too.
        tests = filter(machinery.is_test_file, workspace.changes())
        workspace.check_out(sandbox.start.tree, tests)
        machinery.apply(undo, workspace.scratch)
        return assign_blame(run_grader(workspace, grader), sandbox, grader)

    return confirm_pass(as_left, [path.removeprefix(_WORK) for path in undo], without_changes)


def grade_in_place(
    command: str, folder: Path, variables: Mapping[str, str], seconds: float = USUAL_SECONDS
) -> Grade:
    """Runs the user's own command in their own folder, once. `InPlaceGrader` adds the checks."""
    words = ["/bin/sh", "-c", command]
    done = run_limited(words, seconds=seconds, folder=folder, environment=variables)
    return by_exit_code(command, done)


def grade_solution(sandbox: Sandbox, grader: Grader) -> Grade:
    """Grades the start with the task's solution applied."""
    reference = _run_reference(sandbox, grader) if grader.solution else None
    if reference is None:
        return Grade(result=None, error="the task has no solution")
    _references.setdefault(sandbox, {})[grader] = reference
    if not reference.is_solution:
        return Grade(result=None, error="the solution does not apply to the workspace")
    return reference.grade


def check_grader(workspace: Workspace, grader: Grader) -> None:
    """Raises InputError if the sandbox lacks the grader's program. It changes no file."""
    check_program(
        grader.command,
        lambda script: workspace.run(script, seconds=PROBE_SECONDS),
        "install it, or give the task a `mount` and an `env` with its PATH",
    )


def assign_blame(found: Grade, sandbox: Sandbox, grader: Grader) -> Grade:
    """Decides whether the tool or the task is at fault for a grader or test that did not run."""
    only_missing = found.missing and not found.failed and grader.solution
    if found.result and not only_missing:
        return found
    known = _references.setdefault(sandbox, {})
    known[grader] = reference = known.get(grader) or _run_reference(sandbox, grader)
    where = "with the solution" if reference.is_solution else "on the untouched workspace"
    if reference.is_solution and (never := set(found.missing) & set(reference.grade.missing)):
        cause = reference.grade.reason or f"check the id {min(never)}"
        error = f"{counted(len(never), 'named test')} did not run {where} either; {cause}"
        return structs.replace(found, result=None, error=error, reason=None)
    if found.result or reference.grade.result is None:
        return found
    if reference.is_solution and reference.grade.passed == 0:
        return found
    if found.hit_limit and reference.grade.tried_network:  # it may have ended early for that alone
        return found
    if found.hit_limit and reference.seconds > grader.time_limit / 2:
        error = f"{found.error}, and it needs over half its time {where}; raise grade_timeout"
        return structs.replace(found, error=error)
    reason = f"the grader runs {where}, but not after these changes: {found.error}"
    return structs.replace(found, result="fail", error=None, reason=reason)


def confirm_pass(as_left: Grade, paths: Collection[str], without: Callable[[], Grade]) -> Grade:
    """Lets a PASS stand only if it holds `without` the tool's changes to these paths."""
    if as_left.result != "pass" or (second := without()).result == "pass":
        return as_left
    names = ", ".join(sorted(paths)[:3]) + (" and more" if len(paths) > 3 else "")
    why = f"it passes only with the tool's changes to the test machinery: {names}"
    if second.result is None:
        return structs.replace(second, error=f"{why}; without them, {second.error}")
    return structs.replace(second, reason=why)


def _run_reference(sandbox: Sandbox, grader: Grader) -> _Reference:
    if grader.solution:
        with sandbox.fresh() as workspace:
            if workspace.apply(sandbox.store.get(grader.solution)):
                return _timed(workspace, grader, is_solution=True)
    with sandbox.fresh() as workspace:
        return _timed(workspace, grader, is_solution=False)


def _timed(workspace: Workspace, grader: Grader, *, is_solution: bool) -> _Reference:
    started = time.monotonic()
    found = run_grader(workspace, grader)
    return _Reference(found, time.monotonic() - started, is_solution)


def _machinery_changes(workspace: Workspace, grader: Grader, changed: Collection[str]) -> Changes:
    if not machinery.may_be_among(changed, grader):  # the usual case, which needs no further walk
        return {}
    sandbox = workspace.sandbox
    first = _first_machinery.setdefault(sandbox, {})
    if grader not in first:
        with sandbox.fresh() as untouched:
            first[grader] = machinery.scan(untouched.scratch, grader, TRACKED)
    now = machinery.scan(workspace.scratch, grader, TRACKED)
    undo = machinery.changes(first[grader], now, workspace.scratch)
    if undo:
        for path in _exempt(sandbox.store, grader):
            undo.pop(_WORK + path, None)
    return undo


def _exempt(store: GitStore, grader: Grader) -> set[str]:
    """Lists the files that grading replaces anyway, and those that the solution must change."""
    paths = set(grader.removed)
    if grader.hidden:
        paths.update(store.files(grader.hidden))
    if grader.solution:
        for line in store.get(grader.solution).decode(errors="replace").splitlines():
            if line.startswith(("--- a/", "+++ b/")):
                paths.add(line[6:].partition("\t")[0])
    return paths
