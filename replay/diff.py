"""Puts a run's replies through two parsers, and says where and why they differ."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, chain, islice
from typing import Any, Literal

from reheard.common.parallel import parallel_map
from reheard.replay.actions import Action, Code, same_action
from reheard.replay.parsers.base import Builtin, Nothing, Parsed, Parser
from reheard.replay.stall import is_stall
from reheard.replay.turns import Turn, main_thread, turns_of
from reheard.traces.schema.call import CallReply
from reheard.traces.schema.outcome import Outcome
from reheard.traces.store.run import Run

type Change = Literal["lost", "changed", "recovered"]
CHANGES: tuple[Change, ...] = ("lost", "changed", "recovered")
"""Regressions first."""

_RUNS_AT_A_TIME = 16
# A close that is glued to the next opener, or to the end of a line of code.
_GLUED_FENCE = re.compile(
    r"(?m)(?:``````|``` ```|~~~~~~)[A-Za-z]|[^\s`] ?```+(?:<[^<>\s]+>)?[ \t]*$"
)


@dataclass(frozen=True, slots=True)
class Difference:
    turn: Turn[CallReply]
    change: Change
    cause: str
    before: Parsed
    after: Parsed

    def as_row(self) -> dict[str, Any]:
        return {
            "thread": self.turn.call.thread,
            "round": self.turn.call.round,
            "change": self.change,
            "cause": self.cause,
            "before": self.before.actions,
            "after": self.after.actions,
            "before_error": self.before.error,
            "after_error": self.after.error,
        }


@dataclass(frozen=True, slots=True)
class GuardDifference:
    turn: Turn[CallReply]
    change: Literal["caught", "missed"]


@dataclass(frozen=True, slots=True)
class ParsedTurn:
    """A round of the main thread, as both parsers read it."""

    turn: Turn[CallReply]
    before: Parsed
    after: Parsed
    change: Change | None


@dataclass(slots=True)
class Replayed:
    run: Run
    rounds: int
    differences: list[Difference] = field(default_factory=list)
    guard_differences: list[GuardDifference] = field(default_factory=list)
    stalled_on: Turn[CallReply] | None = None
    """The reply that ended the run, if it was a stall."""
    turns: list[ParsedTurn] = field(default_factory=list)
    """Those of the main thread, kept only when asked for."""
    outcome: Outcome | None = None


@dataclass(frozen=True, slots=True)
class _ReadRun:
    """A run's replies, with what each side makes of them. None: that side is a user's parser."""

    run: Run
    turns: list[Turn[CallReply]]
    before: list[Parsed] | None
    after: list[Parsed] | None


@dataclass(frozen=True, slots=True)
class ParserPair:
    parser: Parser
    baseline: Parser
    guards: tuple[Parser, Parser] | None = None
    """The new one, then the old."""

    @contextmanager
    def replaying(
        self, runs: Sequence[Run], *, keep_turns: bool = False
    ) -> Iterator[Iterator[Replayed]]:
        """Gives each run's replay, in order.

        Our own parsers go on every core. A user's may keep state, so it is asked from this
        process, in the order of the runs.
        """
        parsers = self.baseline, self.parser
        baseline, parser = (it if _is_ours(it) else None for it in parsers)
        read = partial(_read, baseline, parser)
        compared = partial(self._compared, keep_turns=keep_turns)
        if all(map(_is_ours, [*parsers, *(self.guards or ())])):
            with parallel_map(lambda run: next(compared([read(run)])), runs) as results:
                yield results
            return
        reading: AbstractContextManager[Iterator[_ReadRun]] = nullcontext(map(read, runs))
        if any(map(_is_ours, parsers)):  # reading alone costs less than handing its result over
            reading = parallel_map(read, runs, keep_pace=True)
        with reading as read_runs:
            yield chain.from_iterable(map(compared, batched(read_runs, _RUNS_AT_A_TIME)))

    def _compared(self, runs: Sequence[_ReadRun], *, keep_turns: bool) -> Iterator[Replayed]:
        """Sets both parsers to work on all these runs, and compares their answers as they come."""
        turns = [turn for run in runs for turn in run.turns]
        before = _parsed(self.baseline, turns, [run.before for run in runs])
        after = _parsed(self.parser, turns, [run.after for run in runs])
        both = zip(before, after, strict=True)
        for run in runs:
            yield self._replayed(run, islice(both, len(run.turns)), keep_turns)

    def _replayed(
        self, read: _ReadRun, both: Iterable[tuple[Parsed, Parsed]], keep_turns: bool
    ) -> Replayed:
        main = main_thread(read.turns)
        last = main[-1] if main else None
        replayed = Replayed(read.run, len(read.turns))
        for turn, (before, after) in zip(read.turns, both, strict=True):
            if difference := compare(turn, before, after):
                replayed.differences.append(difference)
            if keep_turns and turn.call.thread == main[0].call.thread:
                change = difference.change if difference else None
                replayed.turns.append(ParsedTurn(turn, before, after, change))
            if after.actions or turn.reply.tool_calls or turn.call.cut_off:
                continue
            stalls = turn is last and not turn.reply.refusal and is_stall(turn.reply.text)
            if self.guards:
                now, then = (guard.is_stall(turn) for guard in self.guards)
                stalls = stalls or (turn is last and now)
                if now != then:
                    verdict = GuardDifference(turn, "caught" if now else "missed")
                    replayed.guard_differences.append(verdict)
            if stalls:
                replayed.stalled_on = turn
        return replayed

    def check(self) -> None:
        """Raises, after the last run, if a parser never worked."""
        for pair in filter(None, [(self.parser, self.baseline), self.guards]):
            pair[0].check(is_baseline=False)
            pair[1].check(is_baseline=True)


def _is_ours(parser: Parser) -> bool:
    return isinstance(parser, Builtin | Nothing)


def _read(baseline: Parser | None, parser: Parser | None, run: Run) -> _ReadRun:
    turns = turns_of(run.read(CallReply))
    before, after = (list(it.parse_all(turns)) if it else None for it in (baseline, parser))
    return _ReadRun(run, turns, before, after)


def _parsed(
    parser: Parser, turns: Sequence[Turn[CallReply]], already: Sequence[list[Parsed] | None]
) -> Iterator[Parsed]:
    if _is_ours(parser):
        return chain.from_iterable(filter(None, already))
    return parser.parse_all(turns)


def compare(turn: Turn[CallReply], before: Parsed, after: Parsed) -> Difference | None:
    old, new = _from_text(before.actions, turn), _from_text(after.actions, turn)
    if len(old) == len(new) and all(map(same_action, old, new)):
        return None
    glued_before, glued_after = _glued_fences(old), _glued_fences(new)
    change: Change
    if not old or not new:
        change = "recovered" if new else "lost"
    elif glued_before != glued_after:
        change = "recovered" if glued_after < glued_before else "lost"
    else:
        change = "changed"
    return Difference(turn, change, _cause(turn, change, old, new, after.error), before, after)


def _from_text(actions: Sequence[Action], turn: Turn[CallReply]) -> Sequence[Action]:
    """A `cmd:` parser may hand native calls back, while one that sees only text cannot."""
    native = turn.native
    return [action for action in actions if action not in native] if native else actions


def _glued_fences(actions: Sequence[Action]) -> int:
    codes = (action.code for action in actions if isinstance(action, Code))
    return sum(len(_GLUED_FENCE.findall(code)) for code in codes if "```" in code or "~~~" in code)


def _cause(
    turn: Turn[CallReply],
    change: Change,
    old: Sequence[Action],
    new: Sequence[Action],
    error: str | None,
) -> str:
    reading = turn.read()
    if turn.call.cut_off:
        return "reply cut off"
    if reading.flaw:
        return reading.flaw
    if reading.dialect not in (None, "fence"):
        return f"{reading.dialect} call"
    if change == "lost" and error:
        return "the parser now fails"
    if not (old and new):
        blocks = len(reading.actions)
        return {0: "no action by our reading", 1: "one well-formed block"}.get(
            blocks, "several blocks"
        )
    if len(old) != len(new):
        return "more actions" if len(new) > len(old) else "fewer actions"
    same_code = [str(action).strip() for action in old] == [str(action).strip() for action in new]
    return "another language" if same_code else "other code"
