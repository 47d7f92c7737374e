"""Judges a rerun by the rules of `replay --execute`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

from reheard.lab.record.process import Exit
from reheard.lab.rerun.todays_files import TodaysFiles, is_the_tools
from reheard.lab.rerun.watch import Watch
from reheard.proxy.playback.matcher import Playback
from reheard.replay.rescore.evidence import Trial, judge, limit_reached
from reheard.replay.rescore.gradebook import Gradebook, Work
from reheard.replay.rescore.grader_checks import grade_mismatch, grader_doubt
from reheard.replay.rescore.submission import Submit, recorded_submission, usual_submit
from reheard.replay.stall import is_stall
from reheard.replay.turns import Turn
from reheard.sandbox.checkpoint import Checkpoint
from reheard.sandbox.session import Executor
from reheard.traces.redaction.redactor import MARKER
from reheard.traces.schema.call import CallReply
from reheard.traces.schema.grade import Grade, Result
from reheard.traces.schema.outcome import Outcome
from reheard.traces.store.run import Run

_FILES_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class Aftermath:
    """A rerun whose tool has ended."""

    run: Run
    recorded: Result | None
    turns: Sequence[Turn[CallReply]]
    actions: str
    playback: Playback
    watch: Watch
    todays_files: TodaysFiles
    shows_added_files: bool
    exit: Exit
    advice: str | None
    """The command that would go on with the real model."""

    @cached_property
    def executor(self) -> Executor:
        stack, sandbox = self.watch.stack, self.watch.workspace.sandbox
        copy = stack.enter_context(sandbox.fresh())
        return stack.enter_context(closing(Executor(copy, self.watch.cache)))

    @cached_property
    def gradebook(self) -> Gradebook:
        grader = self.watch.workspace.sandbox.setup.grader
        assert grader is not None
        return Gradebook(self.executor, grader)

    @cached_property
    def submit(self) -> Submit | None:
        last = self.turns[-1]
        return usual_submit(self.run, last.native or last.read().actions, self.watch.prompt)

    def outcome(self) -> Outcome:
        gradebook, playback, watch = self.gradebook, self.playback, self.watch
        final = watch.checkpoint()
        work, baseline = self._work(final), self._baseline()
        grade = gradebook.grade(work)
        same_files = self._is_as_recorded(work)
        before = self.recorded or (
            gradebook.grade(baseline).result if self._has_baseline() else None
        )
        at_once = final if watch.before_stale_reply is None else watch.before_stale_reply
        has_own_end = playback.is_live or (playback.stopped_early and not self.exit.code)
        later_doubt = watch.later_doubt
        if watch.tried_network and grade.result == "fail" and not same_files:
            later_doubt = later_doubt or "the tool or an action tried to reach the network"
        verdict = judge(
            Trial(
                before=before,
                grade=grade,
                doubt=self._doubt(grade, baseline, same_files),
                same_files=same_files,
                used_stale_reply=bool(playback.stale_replies) or not has_own_end,
                passed_at_once=lambda: gradebook.passes(self._work(at_once)),
                later_doubt=later_doubt,
                rewritten=watch.writes.rewritten,
                overwritten=(gradebook.grade(self._work(it)) for it in watch.writes.overwritten),
                would_go_on=self._would_go_on(),
                is_steady=lambda: gradebook.is_steady(baseline, work),
            )
        )
        differing = (it.round for it in playback.divergences if it.what == "messages")
        return Outcome(
            before=before,
            after=verdict.after,
            evidence=verdict.evidence,
            reason=verdict.reason,
            replayed=grade.result,
            diverged_at=next((round - 1 for round in differing if round > 1), None),
            grade=grade,
            advice=self.advice if verdict.needs_model and not playback.is_live else None,
        )

    def _work(self, checkpoint: Checkpoint) -> Work:
        """Returns what the tool would hand in from a state, without any of today's files."""
        todays = {f"work/{name}" for name in self.todays_files.throughout}
        checkpoint = {name: entry for name, entry in checkpoint.items() if name not in todays}
        if self.submit is None:
            return self.gradebook.folder(checkpoint)
        return self.submit.work_in(self.executor.session(checkpoint).run(self.submit))

    def _has_baseline(self) -> bool:
        return bool(self.submit or self.watch.workspace.sandbox.setup.end)

    def _baseline(self) -> Work:
        """Returns the work that the recorded run left, or the start where that is not known."""
        if self.submit:
            return recorded_submission(self.run)
        return self.gradebook.work_of(self.watch.workspace.sandbox.setup.end)

    def _is_as_recorded(self, work: Work) -> bool:
        if self.submit:
            return work == recorded_submission(self.run)
        return self.gradebook.tree_of(work.checkpoint) == self.watch.workspace.sandbox.setup.end

    def _doubt(self, grade: Grade, baseline: Work, same_files: bool) -> str | None:
        sandbox, playback = self.watch.workspace.sandbox, self.playback
        if MARKER in self.actions:
            return "an action to run was redacted"
        if not (playback.has_served_main or playback.is_live):
            return "the tool was served no reply of its main thread"
        is_as_recorded = same_files and grade.result == self.recorded
        drifted = [*sandbox.drift.altered, *(sandbox.drift.added if self.shows_added_files else ())]
        unclear = sorted(self.todays_files.unclear)
        if not is_as_recorded:
            unclear += (path for path in drifted if not is_the_tools(path, sandbox.setup))
        if unclear:
            names = ", ".join(unclear[:_FILES_NAMED]) + (
                " and more" if unclear[_FILES_NAMED:] else ""
            )
            return f"the actions may use files that have changed since the recording: {names}"
        control = grade if is_as_recorded else None
        if control is None and self._has_baseline():
            control = self.gradebook.grade(baseline)
        mismatch = control and grade_mismatch(self.run, self.recorded, control)
        return (
            mismatch
            or self.watch.doubt
            or grader_doubt(self.watch.interference, self.gradebook, grade, same_files)
        )

    def _would_go_on(self) -> str | None:
        playback, last = self.playback, self.turns[-1]
        if self.exit.timed_out or playback.was_stopped:
            return "the tool was stopped before its end"
        if playback.ran_out and not playback.is_live:
            stalled = not last.native and is_stall(last.reply.text)
            return f"the recording ends {'on a stall' if stalled else 'before the tool does'}"
        if self.exit.ended == "crash" and self.exit.code != self.run.summary.exit_code:
            return f"the tool failed, with exit code {self.exit.code}"
        is_different = playback.stale_replies and not playback.is_live
        return limit_reached(self.run.summary) if is_different else None
