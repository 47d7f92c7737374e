"""`replay --execute`: each parser's actions, run on the workspace of then, and graded."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from reheard.common.errors import InputError, SandboxError
from reheard.common.parallel import Workers
from reheard.replay.actions import Action, Code
from reheard.replay.diff import Replayed, Step
from reheard.replay.rescore.commands import ACTION_SECONDS, Executor
from reheard.replay.rescore.evidence import Trial, Writes, inconclusive, judge, limit_reached
from reheard.sandbox.grading.grade import grade
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.options import SandboxOptions
from reheard.sandbox.prepare import graded_by, setup_for
from reheard.sandbox.run_setup import RunSetup, load_setup
from reheard.sandbox.snapshots.git_store import Files, changed
from reheard.sandbox.tasks.task import Task
from reheard.sandbox.workspace import Workspace
from reheard.traces.redaction.redactor import MARKER
from reheard.traces.schema.grade import Result
from reheard.traces.schema.outcome import Outcome
from reheard.traces.store.run import Run


@dataclass(frozen=True, kw_only=True)
class SetupOverrides:
    """What the user adds to a run's own scene."""

    task: Task | None = None
    grade: str | None = None
    sandbox: SandboxOptions = field(default_factory=SandboxOptions)

    def setup_for(self, run: Run) -> tuple[RunSetup | None, Result | None]:
        """The scene, and the recorded result if this scene's grader can be held to it."""
        recorded = scene = load_setup(run.id)
        if self.task and scene and scene.start:
            scene = graded_by(scene, self.task)
        elif self.task:
            scene = setup_for(self.task)
            # Only where the copy appears inside the sandbox: nothing is read from that path.
            root = Path(os.path.normpath(run.summary.workspace or "/"))
            if root.is_absolute() and len(root.parts) > 1 and root != Path("/tmp"):
                scene = structs.replace(scene, root=str(root), cwd=str(root))
            if recorded:
                kept = "command", "launched_from", "variables", "upstream", "hosts", "mounts"
                scene = structs.replace(scene, **{name: getattr(recorded, name) for name in kept})
        if scene and self.grade:
            grader = structs.replace(scene.grader or Grader(command=""), command=self.grade)
            scene = structs.replace(scene, grader=grader)
        regraded = recorded and recorded.grader and scene and scene.grader != recorded.grader
        return scene, None if regraded else run.summary.result


@dataclass(frozen=True, kw_only=True)
class Rescorer:
    staging: SetupOverrides
    executor: Executor = field(default_factory=Executor)
    action_seconds: float = ACTION_SECONDS

    def rescore(self, results: Sequence[Replayed], workers: Workers) -> Iterator[Replayed]:
        """Gives each its outcome, and yields it then. Among several, a run that lacks what it takes
        is inconclusive."""
        lacking = []
        for index, outcome in workers.each(self._attempt, enumerate(results)):
            replayed = results[index]
            if isinstance(outcome, InputError):
                lacking.append(outcome)
                outcome = inconclusive(replayed.run.summary.result, str(outcome))
            replayed.outcome, replayed.steps = outcome, []
            yield replayed
        if lacking and len(lacking) == len(results):
            raise lacking[0]

    def _attempt(self, job: tuple[int, Replayed]) -> tuple[int, Outcome | InputError]:
        index, replayed = job
        try:
            return index, self.outcome(replayed)
        except InputError as error:
            return index, error

    def outcome(self, replayed: Replayed) -> Outcome:
        """Raises InputError for a run that lacks what it takes, and SandboxError."""
        run = replayed.run
        scene, recorded = self.staging.setup_for(run)
        if recorded and not (replayed.differences or replayed.stalled_on):
            return Outcome(before=recorded, after=recorded, evidence="unchanged")
        if scene is None or scene.start is None:
            raise InputError(f"run {run.id} has no snapshot of its workspace; give one with --task")
        if scene.grader is None:
            raise InputError(f"run {run.id} has no grader; give one with --grade CMD or --task")
        if obstacle := self._obstacle(replayed):
            return inconclusive(recorded, obstacle)
        programs = [shlex.split(line)[0] for line in self.executor.runners.values()]
        stage = self.staging.sandbox.open(scene, programs=programs, secret=[run.folder])
        with ExitStack() as copies:
            walk = _Walk(self, replayed, scene.grader, copies, copies.enter_context(stage.fresh()))
            try:
                return walk.outcome(recorded)
            except SandboxError as error:  # the sandbox works, so the run's own actions did this
                return inconclusive(recorded, str(error))

    def _obstacle(self, replayed: Replayed) -> str | None:
        walked = {step.turn.call.seq for step in replayed.steps}
        if any(difference.turn.call.seq not in walked for difference in replayed.differences):
            return "a subagent's round differs, and only the tool can run it"
        for step in replayed.steps:
            round = step.turn.call.round
            if step.before.is_fault or step.after.is_fault:
                return f"a parser failed on round {round}"
            for action in (*step.before.actions, *step.after.actions, *step.turn.native):
                if MARKER in str(action):
                    return f"an action in round {round} was redacted"
                if step.change and self.executor.command_for(action) is None:
                    return f"only the tool can perform {_name(action)}, in round {round}"
        return None


class _Walk:
    """Goes through one run twice: with the baseline as the control, and with the new parser."""

    def __init__(
        self,
        rescorer: Rescorer,
        replayed: Replayed,
        grader: Grader,
        copies: ExitStack,
        copy: Workspace,
    ) -> None:
        self._rescorer, self._replayed, self._grader = rescorer, replayed, grader
        self._copies, self._control = copies, copy
        self._skipped: set[str] = set()
        self._results: dict[int, Result | None] = {}

    def outcome(self, recorded: Result | None) -> Outcome:
        steps, control = self._replayed.steps, self._control
        first = next((index for index, step in enumerate(steps) if step.change), len(steps))
        for step in steps[:first]:
            self._perform(control, step, step.before.actions)
        changed_copy = self._copies.enter_context(control.fork())
        passing = []
        for step in steps[first:]:
            if step.change == "recovered" and self._passes_alone(step):
                passing.append(step.turn.call.round or 0)
            self._perform(control, step, step.before.actions)

        files, baseline = control.files(), grade(control, self._grader)
        if baseline.result is None:
            return inconclusive(recorded, f"the grader could not run: {baseline.error}")
        if mismatch := self._mismatch(files, baseline.result, recorded):
            skipped = ", ".join(sorted(self._skipped))
            return inconclusive(
                recorded, mismatch + f"; only the tool can perform {skipped}" * bool(skipped)
            )
        outcome = self._with_new_parser(changed_copy, steps[first:], files, baseline.result)
        return structs.replace(outcome, passing_rounds=tuple(passing))

    def _with_new_parser(
        self, copy: Workspace, steps: Sequence[Step], baseline_files: Files, before: Result
    ) -> Outcome:
        writes, files, at_once = Writes(), copy.files(), copy
        for step in steps:
            self._perform(copy, step, step.after.actions)
            earlier, files = files, copy.files()
            writes.note(changed(earlier, files), recovered=step.change == "recovered")
            if step is steps[0]:
                at_once = self._copies.enter_context(copy.fork())
        return judge(
            Trial(
                before=before,
                grade=grade(copy, self._grader),
                same_workspace=files == baseline_files,
                passed_at_once=lambda: grade(at_once, self._grader).result == "pass",
                rewritten=writes.rewritten,
                would_go_on=self._would_go_on(),
            )
        )

    def _perform(self, copy: Workspace, step: Step, actions: Sequence[Action]) -> None:
        """A failed action never ends the walk."""
        # A tool that was sent native calls acts on those, and shows the text to its user.
        shown_only = step.turn.tools and not step.change
        for action in step.turn.native or (() if shown_only else actions):
            if command := self._rescorer.executor.command_for(action):
                copy.run(command.script, stdin=command.stdin, seconds=self._rescorer.action_seconds)
            else:
                self._skipped.add(_name(action))

    def _passes_alone(self, step: Step) -> bool:
        with self._control.fork() as copy:
            before = copy.files()
            self._perform(copy, step, step.after.actions)
            after = copy.files()
            if after == before or self._result(copy, after) != "pass":
                return False
        return self._result(self._control, before) == "fail"

    def _result(self, copy: Workspace, files: Files) -> Result | None:
        key = hash(frozenset(files.items()))
        if key not in self._results:
            self._results[key] = grade(copy, self._grader).result
        return self._results[key]

    def _mismatch(self, files: Files, result: Result, recorded: Result | None) -> str | None:
        if recorded and result != recorded:
            return f"the baseline gets {result.upper()}, but the run got {recorded.upper()}"
        stage = self._control.stage
        if stage.scene.end and (names := changed(stage.objects.files(stage.scene.end), files)):
            return f"the baseline does not reproduce the recorded change to {min(names)}"
        return None

    def _would_go_on(self) -> str | None:
        replayed, steps = self._replayed, self._replayed.steps
        if limit := limit_reached(replayed.run.summary):
            wasted = sum(step.change == "recovered" for step in steps)
            return f"{limit}; {wasted} of {len(steps)} rounds wasted"
        if replayed.stalled_on:
            return "the recording ends on a stall"
        if steps and steps[-1].change == "recovered":
            return "the recording ends on a recovered action"
        return None


def _name(action: Action) -> str:
    return f"{action.language} code" if isinstance(action, Code) else action.name
