"""What a replay asks of a parser or a guard, and our own answers to it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Self

from reheard.replay.actions import Action
from reheard.replay.builtin import parse_commonmark
from reheard.replay.stall import is_stall
from reheard.replay.turns import Turn
from reheard.traces.schema.call import CallReply


@dataclass(frozen=True, slots=True)
class Parsed:
    actions: Sequence[Action] = ()
    error: str | None = None
    """Why the parser rejected the reply, or how it failed on it."""
    is_fault: bool = False
    """It hung, died or returned something odd, so what it makes of the reply is not known."""


class Parser(ABC):
    def __init__(self, spec: str) -> None:
        self.spec = spec
        self.faults = 0
        """Replies on which it hung, crashed or returned something odd."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        return None

    @abstractmethod
    def parse(self, turn: Turn[CallReply]) -> Parsed: ...

    def parse_all(self, turns: Sequence[Turn[CallReply]]) -> Iterator[Parsed]:
        """Parses replies in order. A parser in another process begins before they are read."""
        return map(self.parse, turns)

    @abstractmethod
    def is_stall(self, turn: Turn[CallReply]) -> bool: ...

    def check(self, *, is_baseline: bool) -> None:
        """Raises, after the last reply, if it never worked, and reports what else went wrong."""
        return

    def at_head(self) -> str | None:
        """Returns the spec of the same parser as it was last committed, if git tracks it."""
        return None


class Builtin(Parser):
    def parse(self, turn: Turn[CallReply]) -> Parsed:
        return Parsed(turn.read().actions)

    def is_stall(self, turn: Turn[CallReply]) -> bool:
        return is_stall(turn.reply.text)


class Nothing(Parser):
    """A harness with no parser, or no guard."""

    def parse(self, turn: Turn[CallReply]) -> Parsed:
        return Parsed()

    def is_stall(self, turn: Turn[CallReply]) -> bool:
        return False


class CommonMark(Nothing):
    def parse(self, turn: Turn[CallReply]) -> Parsed:
        return Parsed(parse_commonmark(turn.reply.text, cut_off=turn.call.cut_off))
