"""Finds loops: one step, or a cycle of several, done again with the same results."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reheard.replay.audit.rounds import Round

LONGEST_CYCLE = 8

_WAITS = re.compile(
    r"(?i)(?<![a-z])(?:sleep|wait|poll|write_stdin|(?:bash|task|background)_?output)"
)


@dataclass(frozen=True, slots=True)
class Loop:
    """The latest rounds of a thread, as far back as each repeats the one a cycle before it."""

    steps: int
    """The length of the cycle."""
    rounds: int
    fails: bool
    """Whether a step of the cycle fails."""

    @property
    def repeats(self) -> int:
        """How many times the whole cycle was done again."""
        return self.rounds // self.steps


class LoopTracker:
    """Follows one thread, in constant memory. Waiting for something that is slow is no loop."""

    def __init__(self) -> None:
        self._recent: deque[Round] = deque(maxlen=LONGEST_CYCLE)
        self._matched = [0] * LONGEST_CYCLE

    def peek(self, round: Round) -> Loop | None:
        """Returns the shortest loop that `round` would carry on."""
        return self._loop(round, self._matches(round))

    def add(self, round: Round) -> Loop | None:
        """As `peek`, and remembers the round."""
        self._matched = self._matches(round)
        loop = self._loop(round, self._matched)
        self._recent.appendleft(round)
        return loop

    def _matches(self, round: Round) -> list[int]:
        """Counts, for each length of cycle, the latest rounds that repeat an earlier one."""
        matches = [0] * LONGEST_CYCLE
        for index, earlier in enumerate(self._recent):
            if round.attempt != earlier.attempt:
                continue
            if round.answer is None:  # it can carry a loop on, but cannot show one
                is_same = self._matched[index] > 0
            else:
                is_same = round.has_feedback_of(earlier)
            if is_same:
                matches[index] = self._matched[index] + 1
        return matches

    def _loop(self, round: Round, matches: Sequence[int]) -> Loop | None:
        steps = next((n for n, matched in enumerate(matches, 1) if matched >= n), None)
        if steps is None:
            return None
        cycle = list(self._recent)[:steps]
        fails = any(step.failure for step in cycle)
        if not fails and any(
            step.actions and _WAITS.search(step.attempt, 0, 200) for step in cycle
        ):
            return None
        return Loop(steps, matches[steps - 1], fails)


def looping(rounds: Sequence[Round]) -> Iterator[tuple[Round, str]]:
    """Yields the wasted rounds of a thread's loops, each with a description.

    To do a thing twice is ordinary, so a cycle counts from its third pass, unless it fails.
    """
    tracker, reported = LoopTracker(), 0
    for end, round in enumerate(rounds, 1):
        loop = tracker.add(round)
        if loop is None or loop.repeats < (1 if loop.fails else 2):
            continue
        start = end - loop.rounds + (0 if loop.fails else loop.steps)
        what = "round" if loop.steps == 1 else f"{loop.steps} rounds"
        detail = f"the same failed {what} again" if loop.fails else f"the same {what} again"
        for repeated in rounds[max(start, reported) : end]:
            yield repeated, detail
        reported = end
