"""`check`: finds out whether a task's grader can tell a solution from the start."""

from dataclasses import dataclass

from reheard.common.errors import ReheardError
from reheard.common.text import counted
from reheard.sandbox.grading.grade import check_grader, grade, grade_solution
from reheard.sandbox.options import SandboxOptions
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.tasks.task import Task
from reheard.traces.schema.grade import Grade


@dataclass(frozen=True, slots=True)
class Checked:
    """The grades of a task's untouched workspace and of its solution."""

    task: str
    start: Grade | None = None
    solution: Grade | None = None
    """None if the task has none."""
    problem: str | None = None
    """None: the task is sound."""

    @property
    def evidence(self) -> Grade | None:
        """The grade that shows the problem."""
        return self.solution if self.solution and self.solution.result != "pass" else self.start


def check_task(task: Task, options: SandboxOptions) -> Checked:
    """Grades the untouched workspace and the solution."""
    try:
        setup = setup_for(task)
        if setup.grader is None:
            return Checked(task.name, problem='it has no grader; give it grade = "..."')
        sandbox = options.open(setup)
        with sandbox.fresh() as workspace:
            check_grader(workspace, setup.grader)
            solution = grade_solution(sandbox, setup.grader) if task.solution else None
            start = grade(workspace, setup.grader, fork=False)
    except ReheardError as error:
        return Checked(task.name, problem=str(error))
    return Checked(task.name, start, solution, _problem(start, solution))


def _problem(start: Grade, solution: Grade | None) -> str | None:
    if start.result == "pass":
        return "the untouched workspace already passes"
    if solution is None:
        if start.missing:
            tests = counted(len(start.missing), "named test")
            return f"{tests} did not run; if that takes the fix, give the task a solution"
        return start.error and f"the grader cannot run: {start.error}"
    if solution.result is None:
        return f"the solution is not graded: {solution.error}"
    if solution.missing:
        return f"{counted(len(solution.missing), 'named test')} did not run with the solution"
    if solution.result == "fail":
        return "the solution fails"
    return start.error and f"the untouched workspace is not graded: {start.error}"
