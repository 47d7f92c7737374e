"""`replay --execute`: each parser's actions, run on the workspace of then, and graded."""

import logging
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from reheard.common.errors import InputError, ReheardError
from reheard.common.parallel import Workers
from reheard.replay.actions import Action
from reheard.replay.diff import Replayed
from reheard.replay.rescore.commands import ACTION_SECONDS, Commands, Host
from reheard.replay.rescore.conclusion import conclude
from reheard.replay.rescore.conditions import candidates
from reheard.replay.rescore.evidence import inconclusive
from reheard.replay.rescore.experiment import Experiment, Subject
from reheard.replay.rescore.gradebook import Gradebook
from reheard.replay.rescore.interference import TIMED_OUT, Interference
from reheard.replay.rescore.rounds import Round, rounds_of
from reheard.replay.rescore.setups import SetupOverrides
from reheard.replay.rescore.submission import usual_submit
from reheard.replay.rescore.tool_profile import ToolProfile, opening_of, profile_of
from reheard.replay.rescore.walk import Walker
from reheard.sandbox.grading.grade import check_grader
from reheard.sandbox.options import SandboxOptions
from reheard.sandbox.replay_cache import ReplayCache
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.session import Executor
from reheard.sandbox.workspace import Sandbox
from reheard.traces.schema.grade import Result
from reheard.traces.schema.outcome import Outcome, State
from reheard.traces.store.run import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Rescorer:
    overrides: SetupOverrides = field(default_factory=SetupOverrides)
    sandbox: SandboxOptions = field(default_factory=SandboxOptions)
    state: State | None = None
    """None, like `shell` and `action_seconds`: as the recording shows."""
    shell: str | None = None
    action_seconds: float | None = None
    runners: Mapping[str, str] = field(default_factory=dict)
    each_round: bool = False
    use_cache: bool = True

    def rescore(self, results: Sequence[Replayed], workers: Workers) -> Iterator[Replayed]:
        """Starts to execute the runs. Each is yielded when it has its outcome.

        A run that cannot be executed is inconclusive. If that goes for all, the error is raised.
        """
        return self._with_outcomes(results, workers.each(self._attempt, enumerate(results)))

    def _with_outcomes(
        self, results: Sequence[Replayed], attempts: Iterator[tuple[int, Outcome | ReheardError]]
    ) -> Iterator[Replayed]:
        errors = []
        for index, outcome in attempts:
            replayed = results[index]
            if isinstance(outcome, ReheardError):
                errors.append(outcome)
                outcome = inconclusive(replayed.run.summary.result, str(outcome))
            replayed.outcome, replayed.turns = outcome, []
            yield replayed
        if errors and len(errors) == len(results):
            raise errors[0]

    def _attempt(self, job: tuple[int, Replayed]) -> tuple[int, Outcome | ReheardError]:
        index, replayed = job
        try:
            return index, self.outcome(replayed)
        except ReheardError as error:
            return index, error

    def outcome(self, replayed: Replayed) -> Outcome:
        """Raises InputError for a run that lacks what it takes, and SandboxError."""
        run = replayed.run
        is_affected = replayed.differences or replayed.stalled_on or self.each_round
        is_faulty = any(it.before.is_fault or it.after.is_fault for it in replayed.turns)
        if not (is_affected or is_faulty) and (result := self.overrides.recorded_result(run)):
            return Outcome(before=result, after=result, evidence="unchanged")
        setup, recorded = self.overrides.setup_for(run)
        if setup is None or setup.start is None:
            raise InputError(f"run {run.id} has no snapshot of its workspace; give one with --task")
        if setup.grader is None:
            raise InputError(f"run {run.id} has no grader; give one with --grade CMD or --task")
        if obstacle := _obstacle(replayed):
            return inconclusive(recorded, obstacle)
        calls = list(run.calls())
        if any(call.repairs for call in calls):
            return inconclusive(
                recorded, "the tool acted on repaired replies; use `rerun --repair`"
            )
        profile = profile_of(
            run.summary, opening_of(calls, replayed.turns[0].turn.call.thread), setup
        )
        rounds = rounds_of(replayed.turns, calls, profile.language)
        programs = [word for line in self.runners.values() for word in shlex.split(line)[:1]]
        programs += filter(None, [profile.python])
        sandbox = self.sandbox.open(setup, programs=programs, secret=[run.folder])
        with ExitStack() as stack:
            subject = self._subject(stack, replayed, recorded, sandbox, rounds, profile)
            try:
                experiments = [
                    Experiment(subject, it) for it in self._walkers(subject, rounds, profile)
                ]
                outcome = conclude(experiments, self._rerun_line(run, setup), self.each_round)
            except (ReheardError, OSError) as error:  # the run's own actions may bring this about
                log.debug("run %s could not be replayed", run.id, exc_info=True)
                return inconclusive(recorded, str(error))
        seconds = subject.executor.seconds, subject.gradebook.seconds
        log.debug("run %s took %.3f s in actions and %.3f s in graders", run.id, *seconds)
        return outcome

    def _subject(
        self,
        stack: ExitStack,
        replayed: Replayed,
        recorded: Result | None,
        sandbox: Sandbox,
        rounds: Sequence[Round],
        profile: ToolProfile,
    ) -> Subject:
        run, grader = replayed.run, sandbox.setup.grader
        assert grader is not None
        workspace = stack.enter_context(sandbox.fresh())
        check_grader(workspace, grader)
        cache = open_cache(stack, sandbox, is_shared=self.use_cache)
        executor = stack.enter_context(closing(Executor(workspace, cache, logged_variables(run))))
        return Subject(
            run=run,
            recorded=recorded,
            ends_on_stall=replayed.stalled_on is not None,
            submit=usual_submit(run, rounds[-1].before, profile.prompt),
            sandbox=sandbox,
            executor=executor,
            gradebook=Gradebook(executor, grader),
        )

    def _walkers(
        self, subject: Subject, rounds: Sequence[Round], profile: ToolProfile
    ) -> Iterator[Walker]:
        """Yields a walker for each way in which the tool may have executed these rounds."""
        sandbox, setup = subject.sandbox, subject.sandbox.setup
        variables = sandbox.environment.variables | logged_variables(subject.run)
        reports = "\n".join(round.recorded or "" for round in rounds)
        interference = Interference(sandbox, profile.prompt, reports, variables)
        host = None
        if setup.launched_from and not setup.was_isolated and sandbox.isolation.is_isolated:
            host = Host(setup.root, setup.cwd, variables)
        seconds = self.action_seconds or _time_limit(subject.run, rounds) or profile.action_seconds
        actions = [it for r in rounds for it in (*r.before, *(r.after if r.change else ()))]
        for conditions in candidates(
            actions, self.state or profile.state, self.shell or profile.shell
        ):
            commands = Commands(
                conditions=conditions,
                seconds=seconds or ACTION_SECONDS,
                runners=self.runners,
                python=profile.python,
                host=host,
            )
            yield Walker(rounds, commands, profile, interference, _last_action(subject.run, rounds))

    def _rerun_line(self, run: Run, setup: RunSetup) -> str | None:
        """Returns the command that reruns this run as it was replayed, if its tool is known."""
        if not setup.launched_from:
            return None
        words = ["reheard", "rerun", str(run.folder), *self.overrides.words_for(run)]
        return shlex.join([*words, *self.sandbox.words()])


def open_cache(stack: ExitStack, sandbox: Sandbox, *, is_shared: bool) -> ReplayCache:
    """Opens the cache for this workspace and environment, or else an empty one of its own."""
    if not (is_shared and sandbox.isolation.is_isolated):
        return ReplayCache(Path(stack.enter_context(TemporaryDirectory(prefix="reheard-"))))
    setup = sandbox.setup
    start = setup.start, setup.setup_command, setup.root, setup.cwd, sandbox.drift.altered
    surroundings = setup.image, type(sandbox.isolation).__name__, sandbox.environment.digest()
    return ReplayCache.in_store(start, surroundings, sandbox.limits)


def _obstacle(replayed: Replayed) -> str | None:
    if not replayed.turns:
        return "the run holds no reply"
    walked = {parsed.turn.call.seq for parsed in replayed.turns}
    if any(difference.turn.call.seq not in walked for difference in replayed.differences):
        return "a round outside the main thread differs, and only the tool can run it"
    for parsed in replayed.turns:
        if parsed.before.is_fault or parsed.after.is_fault:
            return f"a parser failed on round {parsed.turn.call.round}"
    summary = replayed.run.summary
    if (summary.source, summary.tool, summary.environment) == ("imported", "mini-swe-agent", None):
        return "the run lacks its log's environment and submitted diff; import the log again"
    return None


def logged_variables(run: Run) -> dict[str, str]:
    """Returns the variables that an imported log gave its actions. The task has the paths."""
    logged = run.summary.environment
    return {
        name: value
        for name, value in (logged.variables if logged else {}).items()
        if re.fullmatch(r"\w+", name) and "\0" not in value and name not in ("PATH", "HOME")
    }


def _time_limit(run: Run, rounds: Sequence[Round]) -> float | None:
    """Reads the tool's limit off the rounds in which it says that an action timed out."""
    if run.summary.environment:
        return None
    timed_out = (it for it in rounds if it.before and TIMED_OUT.search(it.recorded or ""))
    seconds = [round.seconds for round in timed_out if round.seconds and round.seconds >= 1]
    return float(int(max(seconds))) if seconds else None


def _last_action(run: Run, rounds: Sequence[Round]) -> Action | None:
    """Returns the action on which the tool finished, if it looks like its way to submit."""
    last = rounds[-1]
    if run.summary.ended != "finished" or len(last.before) != 1 or last.recorded is not None:
        return None
    is_repeated = any(last.before[0] in round.before for round in rounds[:-1])
    looks_final = re.search(r"(?i)submit|finish|final|done|complete", str(last.before[0])[:80])
    return last.before[0] if looks_final and not is_repeated else None
