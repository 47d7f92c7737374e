"""Finds the setup in which to replay a run: its own, or one made from a task."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from reheard.common.errors import InputError
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.prepare import graded_by, setup_for
from reheard.sandbox.run_setup import RunSetup, load_setup
from reheard.sandbox.tasks.task import Task
from reheard.traces.schema.grade import Result
from reheard.traces.store.run import Run


@dataclass(frozen=True, kw_only=True)
class SetupOverrides:
    """What the user adds to a run's own setup."""

    tasks: Mapping[str, Task] = field(default_factory=dict)
    """By name. A run takes the one that has its task's name."""
    grade: str | None = None

    def task_for(self, run: Run) -> Task | None:
        """Raises InputError for a run of a task that is not among these."""
        name = run.summary.task
        if name is None and len(self.tasks) == 1:
            return next(iter(self.tasks.values()))
        if name is not None and self.tasks and name not in self.tasks:
            raise InputError(
                f"run {run.id} is of the task {name}, and --task gives no folder of that name"
            )
        return self.tasks.get(name or "")

    def recorded_result(self, run: Run) -> Result | None:
        """Returns the run's result, unless these overrides grade it in another way."""
        is_graded_here = (self.tasks or self.grade) and run.summary.grade
        return self.setup_for(run)[1] if is_graded_here else run.summary.result

    def words_for(self, run: Run) -> list[str]:
        """Returns these overrides as a command's options."""
        task = self.task_for(run)
        words = ["--task", task.folder] if task else []
        return [*words, "--grade", self.grade] if self.grade else words

    def setup_for(self, run: Run) -> tuple[RunSetup | None, Result | None]:
        """Returns the setup, and the recorded result if this setup's grader can be held to it."""
        recorded = setup = load_setup(run.id)
        if task := self.task_for(run):
            # A task with no command of its own still has its hidden files and named tests.
            setup = _with_task(run, recorded, structs.replace(task, grade=self.grade or task.grade))
        if setup and self.grade:
            grader = structs.replace(setup.grader or Grader(command=""), command=self.grade)
            setup = structs.replace(setup, grader=grader)
        graders = [_essence(one.grader) for one in (recorded, setup) if one and one.grader]
        is_regraded = len(set(graders)) > 1
        return setup, None if is_regraded else run.summary.result


def _with_task(run: Run, recorded: RunSetup | None, task: Task) -> RunSetup:
    # A task takes the place of a bundle's set-up, which would get no network.
    if recorded and recorded.start and not (recorded.is_foreign and recorded.setup_command):
        return graded_by(recorded, task)
    setup = setup_for(task)
    # Only where the copy appears inside the sandbox: nothing is read from that path.
    root = Path(os.path.normpath(run.summary.workspace or "/"))
    if root.is_absolute() and len(root.parts) > 1 and root != Path("/tmp") and not task.place:
        setup = structs.replace(setup, root=str(root), cwd=str(root))
    if recorded is None or recorded.is_foreign:
        return setup
    return structs.replace(
        setup,
        command=recorded.command,
        launched_from=recorded.launched_from,
        variables=recorded.variables,
        upstream=recorded.upstream,
        hosts=recorded.hosts,
        mounts=(*setup.mounts, *recorded.mounts),
    )


def _essence(grader: Grader) -> Grader:
    """Drops what cannot change a grade."""
    return structs.replace(grader, seconds=None, solution=None)
