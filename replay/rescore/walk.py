"""Goes through a run's rounds in a session, and keeps what every action gave."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from reheard.replay.actions import Action, Code, ToolUse, language_family, same_action
from reheard.replay.rescore.commands import Commands
from reheard.replay.rescore.edits import Edit
from reheard.replay.rescore.fidelity import Printed
from reheard.replay.rescore.interference import Interference
from reheard.replay.rescore.rounds import Round
from reheard.replay.rescore.tool_calls import as_code, is_submit, only_looks, path_of
from reheard.replay.rescore.tool_profile import SUBMIT_MARKER, ToolProfile
from reheard.sandbox.isolation.process import Finished
from reheard.sandbox.session import Position, Result, Session

_REFUSED = re.compile(r"Import (?:of|from) \S+ is not allowed|Forbidden function evaluation")
_MUST_READ_FIRST = ("Edit", "MultiEdit", "Write")  # Claude Code's


@dataclass(frozen=True, slots=True)
class Performed:
    action: Action
    finished: Finished | None = None
    """None: nothing was run."""
    doubt: str | None = None
    is_submit: bool = False
    is_comparable: bool = False
    """Whether the tool would report this very output."""


@dataclass(frozen=True, slots=True)
class Step:
    """One round of a walk."""

    round: Round
    performed: Sequence[Performed]
    start: Position
    end: Position

    @property
    def doubt(self) -> str | None:
        doubts = (f"in round {self.round.number}, {it.doubt}" for it in self.performed if it.doubt)
        return next(doubts, None)

    @property
    def is_submit(self) -> bool:
        return any(one.is_submit for one in self.performed)

    @property
    def has_failed(self) -> bool:
        return any(one.finished and one.finished.exit_code for one in self.performed)

    def printed(self) -> Printed | None:
        """Returns the output beside the recorded report, if the two can be compared."""
        ran = [one.finished for one in self.performed if one.finished and one.is_comparable]
        if self.round.recorded is None or self.is_submit or len(ran) < max(len(self.performed), 1):
            return None
        return Printed(
            output="\n".join(done.output for done in ran),
            exit_codes=[done.exit_code for done in ran],
            recorded=self.round.recorded,
            actions="\n".join(str(one.action) for one in self.performed),
        )


@dataclass
class Walker:
    rounds: Sequence[Round]
    commands: Commands
    profile: ToolProfile
    interference: Interference
    last_action: Action | None
    """The action after which the tool ended by itself, and so perhaps its way to submit."""
    _accepted: str = field(init=False)

    def __post_init__(self) -> None:
        answered = (it for it in self.rounds if it.recorded and not _REFUSED.search(it.recorded))
        self._accepted = "\n".join(str(action) for it in answered for action in it.before)

    def walk(self, session: Session, *, is_control: bool) -> list[Step]:
        """Performs every round, up to the tool's submit. A failed action never ends the walk."""
        steps = []
        for round in self.rounds:
            steps.append(self.step(session, round, is_control=is_control))
            # Where the recording goes on after the same action, the tool did not submit.
            went_on = round.recorded is not None and (is_control or not round.change)
            if steps[-1].is_submit and not went_on:
                break
        return steps

    def step(self, session: Session, round: Round, *, is_control: bool) -> Step:
        start, performed = session.position, []
        is_recorded = is_control or not round.change
        for action in round.before if is_control else round.after:
            performed.append(self._perform(session, round, action, is_recorded))
            if performed[-1].is_submit:
                break
        return Step(round, performed, start, session.position)

    def _perform(
        self, session: Session, round: Round, action: Action, is_recorded: bool
    ) -> Performed:
        if settled := self._without_running(round, action, is_recorded):
            return settled
        command = self.commands.command_for(action, round.offered)
        if command is None:
            name = f"{action.language} code" if isinstance(action, Code) else action.name
            return Performed(action, doubt=f"only the tool can perform {name}")
        result = session.run(command)
        recorded = round.recorded if is_recorded else None
        doubt = self.interference.in_action(str(action), result.finished, recorded) or result.doubt
        submits = self._submits(action, result)
        if not is_recorded:
            doubt = doubt or self._unlike_the_tool(round, action, submits)
        return Performed(action, result.finished, doubt, submits, not isinstance(command, Edit))

    def _without_running(self, round: Round, action: Action, is_recorded: bool) -> Performed | None:
        if isinstance(action, ToolUse):
            if is_submit(action) or only_looks(action):
                return Performed(action, is_submit=is_submit(action))
        elif action.code.strip() == "submit" and re.search(r"\bsubmit\b", self.profile.prompt):
            return Performed(action, is_submit=True)
        elif not self.profile.runs_code:
            asks = (
                self.profile.runs_code is None and language_family(action.language or "") == "bash"
            )
            return Performed(
                action, doubt="the tool asks its user whether to run it" if asks else None
            )
        elif is_recorded and self.profile.allowed_imports and _REFUSED.search(round.recorded or ""):
            return Performed(action)
        return None

    def _submits(self, action: Action, result: Result) -> bool:
        first_line = result.finished.output.lstrip().partition("\n")[0].strip()
        if SUBMIT_MARKER.fullmatch(first_line):
            # mini-swe-agent lets the model try again after an error.
            return not (result.finished.exit_code and self.profile.submits_by_marker)
        is_last = self.last_action is not None and same_action(action, self.last_action)
        return result.is_submit or is_last

    def _unlike_the_tool(self, round: Round, action: Action, submits: bool) -> str | None:
        """Says why the tool might not treat an action, which it never saw, as we did."""
        if isinstance(action, ToolUse):
            if round.offered and action.name not in round.offered:
                return f"the tool offers no {action.name}"
            if action.name in _MUST_READ_FIRST and self._is_unread(round, path_of(action)):
                return "the tool edits only a file that it has read"
        code = as_code(action)
        if code is None:
            return None
        if refused := self.profile.may_refuse(code.code, self._accepted):
            return f"the tool's interpreter may not allow {refused}"
        if SUBMIT_MARKER.search(code.code) and not (submits or self.profile.submits_by_marker):
            return "the tool may take it for its submit"
        return None

    def _is_unread(self, round: Round, path: str | None) -> bool:
        sandbox = self.interference.sandbox
        name = (path or "").removeprefix(f"{sandbox.root}/")
        earlier = (action for it in self.rounds if it.number < round.number for action in it.after)
        return name in sandbox.first_files and path not in map(path_of, earlier)


def first_doubt(steps: Iterable[Step]) -> str | None:
    return next(filter(None, (step.doubt for step in steps)), None)
