"""One run's replay: the control, the walk with the new parser, and the verdict on both."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from reheard.replay.rescore.evidence import Trial, Verdict, Writes, judge, limit_reached
from reheard.replay.rescore.fidelity import (
    has_recorded_exit_code,
    is_reproduced,
    wrapping_of,
)
from reheard.replay.rescore.gradebook import Gradebook, Work, work_of_patch
from reheard.replay.rescore.grader_checks import grade_mismatch, grader_doubt
from reheard.replay.rescore.submission import Submit, recorded_submission, submit_of
from reheard.replay.rescore.walk import Step, Walker, first_doubt
from reheard.sandbox.session import Executor, Position, Session
from reheard.sandbox.snapshots.git_store import changed
from reheard.sandbox.workspace import Sandbox
from reheard.traces.schema.grade import Grade, Result
from reheard.traces.schema.outcome import RoundGrade
from reheard.traces.store.run import Run


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A recorded run, with the means to execute and grade it."""

    run: Run
    recorded: Result | None
    """Its grade, if it came from the grader at hand."""
    ends_on_stall: bool
    submit: Submit | None
    """None: the folder is graded."""
    sandbox: Sandbox
    executor: Executor
    gradebook: Gradebook

    def work_at(self, position: Position) -> Work:
        """Returns what the tool would hand in if it submitted here."""
        if self.submit is None:
            return self.gradebook.folder(position.checkpoint)
        return self._submitted_by(self.submit, position)

    def final_work(self, steps: Sequence[Step]) -> Work:
        last = steps[-1]
        if self.submit is None:
            return self.gradebook.folder(last.end.checkpoint)
        if not last.is_submit:
            return work_of_patch("")
        own = submit_of(last.performed[-1].action)
        if own and len(last.performed) == 1:
            return self._submitted_by(own, last.start)
        return self._submitted_by(own or self.submit, last.end)

    def _submitted_by(self, submit: Submit, position: Position) -> Work:
        # The files alone decide, so no interpreter has to be brought back for this.
        session = self.executor.session(position.checkpoint)
        return submit.work_in(session.run(submit))


@dataclass
class Experiment:
    """The replay under one set of conditions. Each part is worked out when it is first needed."""

    subject: Subject
    walker: Walker
    control: list[Step] = field(init=False)

    def __post_init__(self) -> None:
        self.control = self.walker.walk(self.subject.executor.session(), is_control=True)

    @cached_property
    def walk(self) -> list[Step]:
        return self.walker.walk(self.subject.executor.session(), is_control=False)

    @cached_property
    def checked(self) -> dict[int, bool]:
        """Each round that has a recorded output, and whether the control reproduces it."""
        return self._compared(self.control)

    @cached_property
    def baseline(self) -> Work:
        return self.subject.final_work(self.control)

    @cached_property
    def work(self) -> Work:
        return self.subject.final_work(self.walk)

    @cached_property
    def differing(self) -> list[Step]:
        return [step for step in self.walk if step.round.change]

    @cached_property
    def file_mismatch(self) -> str | None:
        """Says how the control's work differs from the recording's."""
        subject, sandbox = self.subject, self.subject.sandbox
        if subject.submit:
            is_same = self.baseline == recorded_submission(subject.run)
            return None if is_same else "the baseline does not reproduce the submitted diff"
        if sandbox.setup.end is None:
            return None
        tree = subject.gradebook.tree_of(self.baseline.checkpoint)
        names = changed(sandbox.store.files(sandbox.setup.end), sandbox.store.files(tree))
        names -= set(self.walker.profile.own_files)
        if not names:
            return None
        return f"the baseline does not reproduce the recorded change to {min(names)}"

    @cached_property
    def mismatch(self) -> str | None:
        """Says why the control is not the recorded run, with its likely cause."""
        subject, mismatch = self.subject, self.file_mismatch
        if len(self.checked) > 2 and not any(self.checked.values()):
            mismatch = mismatch or "the baseline reproduces none of the recorded outputs"
        baseline = subject.gradebook.grade(self.baseline)
        mismatch = mismatch or grade_mismatch(subject.run, subject.recorded, baseline)
        cause = first_doubt(self.control)
        return f"{mismatch}; {cause}" if mismatch and cause else mismatch

    def verdict(self) -> Verdict:
        subject, gradebook = self.subject, self.subject.gradebook
        grade, first = gradebook.grade(self.work), self.differing[:1]
        went_on = bool(first) and not (first[0] is self.walk[-1] and first[0].is_submit)
        writes = self._writes()
        return judge(
            Trial(
                before=self.before,
                grade=grade,
                doubt=self.mismatch or self._doubt(grade),
                same_files=self._has_same_files(),
                used_stale_reply=went_on,
                passed_at_once=lambda: gradebook.passes(
                    subject.work_at((first or self.walk)[-1].end)
                ),
                later_doubt=self._later_doubt(),
                rewritten=writes.rewritten,
                overwritten=(gradebook.grade(subject.work_at(it)) for it in writes.overwritten),
                would_go_on=self._would_go_on(),
                is_steady=lambda: gradebook.is_steady(self.baseline, self.work),
            )
        )

    @property
    def before(self) -> Result | None:
        return self.subject.recorded or self.subject.gradebook.grade(self.baseline).result

    def diverged_at(self) -> int | None:
        shared = self._compared([step for step in self.walk if not step.round.change])
        return next((n for n, same in shared.items() if self.checked.get(n) and not same), None)

    def passing_rounds(self) -> set[int]:
        """Finds the wasted rounds whose action alone turns that moment's FAIL into a PASS."""
        subject, passing = self.subject, set()
        for step in self.control:
            if step.round.change == "recovered":
                session = Session(subject.executor, step.start)
                alone = self.walker.step(session, step.round, is_control=False)
                if alone.doubt or not self._written(alone):
                    continue
                passes, then = subject.gradebook.passes, subject.work_at(step.start)
                if passes(subject.work_at(alone.end)) and not passes(then):
                    passing.add(step.round.number)
        return passing

    def first_pass_in_sequence(self) -> int | None:
        """Finds the first differing round after which the new walk passes."""
        for step in filter(self._written, self.differing):
            if self.subject.gradebook.passes(self.subject.work_at(step.end)):
                return step.round.number
        return None

    def each_round(self) -> list[RoundGrade]:
        def grades(steps: Sequence[Step]) -> dict[int, Result | None]:
            works = {step.round.number: self.subject.work_at(step.end) for step in steps}
            return {n: self.subject.gradebook.grade(work).result for n, work in works.items()}

        before, after = grades(self.control), grades(self.walk)
        numbers = sorted(before.keys() | after.keys())
        return [RoundGrade(round=n, before=before.get(n), after=after.get(n)) for n in numbers]

    def _compared(self, steps: Sequence[Step]) -> dict[int, bool]:
        printed = {step.round.number: it for step in steps if (it := step.printed())}
        return {number: is_reproduced(it, self._wrapping) for number, it in printed.items()}

    @cached_property
    def _wrapping(self) -> frozenset[str]:
        return wrapping_of(filter(None, (step.printed() for step in self.control)))

    def _changes(self, position: Position) -> dict[str, str | None]:
        return self.subject.sandbox.changes_in(position.checkpoint)

    def _written(self, step: Step) -> set[str]:
        return {
            name for name, _ in self._changes(step.start).items() ^ self._changes(step.end).items()
        }

    def _has_same_files(self) -> bool:
        if self.subject.submit:
            return self.work == self.baseline
        return self._changes(self.walk[-1].end) == self._changes(self.control[-1].end)

    def _doubt(self, grade: Grade) -> str | None:
        """Says why the first differing round, or the grader, cannot be trusted."""
        subject = self.subject
        if altered := subject.sandbox.drift.altered:
            return f"the ignored {altered[0]} may have changed since the recording"
        if doubt := first_doubt(self.differing[:1]):
            return doubt
        last = self.walk[-1]
        is_unknown = not (subject.submit or self.walker.profile.submits_by_marker)
        if last.round.change and last.is_submit and is_unknown and self._written(last):
            is_answer = self.walker.profile.allowed_imports or len(last.performed) > 1
            if not is_answer:
                return f"in round {last.round.number}, the tool may submit without running it"
        return grader_doubt(
            self.walker.interference, subject.gradebook, grade, self._has_same_files()
        )

    def _later_doubt(self) -> str | None:
        """Says why a round other than the first differing one cannot be trusted."""
        control = {step.round.number: step for step in self.control}
        for step in self.walk:
            twin = control.get(step.round.number)
            is_alike = twin and not step.round.change
            if step.doubt and not (
                is_alike and twin and self._changes(twin.start) == self._changes(step.start)
            ):
                return step.doubt
        for step in self.differing:
            for one in step.performed:
                effect = one.finished and self.walker.interference.in_effect(
                    str(one.action), one.finished
                )
                if effect:
                    return f"in round {step.round.number}, {effect}"
        return self._unfaithful_round() or self._may_have_stopped()

    def _unfaithful_round(self) -> str | None:
        """Names an earlier round that may not have given a failed action what it needed."""
        failed = [step.round.number for step in self.differing if step.has_failed]
        for step in self.control:
            number = step.round.number
            if failed and number < failed[-1] and not step.round.change:
                if step.doubt:
                    return f"round {failed[-1]} failed, and {step.doubt}"
                if step.has_failed and self._is_unlike_recording(step):
                    return (
                        f"round {failed[-1]} failed, and round {number} failed unlike the recording"
                    )
        return None

    def _is_unlike_recording(self, step: Step) -> bool:
        printed = step.printed()
        return bool(
            printed and not (self.checked[step.round.number] or has_recorded_exit_code(printed))
        )

    def _may_have_stopped(self) -> str | None:
        """Many tools take a reply with no action for the final answer."""
        rounds, subject = self.walker.rounds, self.subject
        goes_on = any(not round.before and round.recorded is not None for round in rounds)
        lost = next((step for step in self.differing if not step.round.after), None)
        if lost is None or goes_on or rounds[-1].before:
            return None
        result = subject.gradebook.grade(subject.work_at(lost.end)).result
        if result == subject.gradebook.grade(self.work).result:
            return None
        return f"the tool may take round {lost.round.number}, with no action, for the final answer"

    def _writes(self) -> Writes[Position]:
        writes = Writes[Position]()
        for step in self.walk:
            writes.note(self._written(step), step.end, recovered=step.round.change == "recovered")
        return writes

    def _would_go_on(self) -> str | None:
        last = self.walk[-1]
        if last.is_submit:
            return None
        if limit := limit_reached(self.subject.run.summary):
            wasted = sum(step.round.change == "recovered" for step in self.walk)
            return (
                f"{limit}; {wasted} of {len(self.walk)} rounds wasted" if self.differing else None
            )
        if self.subject.ends_on_stall:
            return "the recording ends on a stall"
        if last.round.change == "recovered":
            return "the recording ends on a recovered action"
        return "the new parser does not read the submit" if self.control[-1].is_submit else None
