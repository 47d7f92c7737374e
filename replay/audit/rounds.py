"""Pairs each reply with what the tool said to it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from reheard.replay.actions import Action
from reheard.replay.builtin import Reading
from reheard.replay.turns import Turn, turns_of
from reheard.traces.schema.call import Call
from reheard.traces.schema.messages import Message
from reheard.traces.volatile import mask_volatile

_NUMBER = re.compile("[0-9][0-9]*")  # spelt so for the prefix scan
_EXIT_CODE = re.compile(
    r"(?i)\b(?:return|exit(?:ed with)?)[ _]?(?:code|status)\W{1,3}?(-?\d{1,3})\b"
)
_NAMES_AN_ERROR = re.compile(
    r"(?i)(?:error|exception|fatal)(?::|>|$)|^error\b|\b[1-9]\d* failed|^failed|not found|no such"
    r"|permission denied|timed out"
)


@dataclass(frozen=True)
class Round:
    """A reply, and what the tool said to it."""

    turn: Turn[Call]
    reading: Reading
    answer: Sequence[Message] | None
    """None: the tool never came back."""

    @cached_property
    def feedback(self) -> str:
        """The answer's text, without the reminders that some tools send as the system."""
        said = (message.text for message in self.answer or () if message.role != "system")
        return "\n".join(said).strip()

    @cached_property
    def results(self) -> dict[str | None, str]:
        """The answer's native tool results, by the id of their call."""
        parts = (part for message in self.answer or () for part in message.parts)
        return {part.id: part.text for part in parts if part.type == "tool_result"}

    @cached_property
    def actions(self) -> list[Action]:
        return self.turn.native or self.reading.actions

    @cached_property
    def outcomes(self) -> list[tuple[Action, str]]:
        """Each action with its own result, or with all the feedback if that is not told apart."""
        ids = [call.id for call in self.turn.reply.tool_calls] or [None] * len(self.actions)
        results = (self.results.get(id, self.feedback) for id in ids)
        return list(zip(self.actions, results, strict=True))

    @cached_property
    def attempt(self) -> str:
        """What the reply tried to do, in a form that is equal for equal attempts."""
        described = (
            action.code
            if action.kind == "code"
            else f"{action.name} {json.dumps(action.arguments, sort_keys=True, ensure_ascii=False)}"
            for action in self.actions
        )
        return "\n".join(described) or self.turn.reply.text.strip()

    @cached_property
    def wording(self) -> str:
        """The feedback, less what differs between two uses of one message."""
        return _NUMBER.sub("0", self.feedback[:2000])

    def has_feedback_of(self, other: "Round") -> bool:
        """Compares without times, ids and whatever else differs between two executions."""
        ours, theirs = self.feedback.split("\n"), other.feedback.split("\n")
        differing = (pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1])
        is_same = (mask_volatile(one) == mask_volatile(two) for one, two in differing)
        return len(ours) == len(theirs) and all(is_same)

    @cached_property
    def failure(self) -> str | None:
        """The line of the feedback that best says how the action failed, if it did."""
        lines = self.feedback.split("\n")
        code = _EXIT_CODE.search(self.feedback, 0, 200) or _EXIT_CODE.search(self.feedback[-100:])
        if code:
            named = (line for line in reversed(lines[1:]) if _NAMES_AN_ERROR.search(line[:300]))
            return next(named, f"exit code {code[1]}").strip() if int(code[1]) else None
        return next(
            (line for line in (lines[-1], lines[0]) if _NAMES_AN_ERROR.search(line[:300])), None
        )


def rounds_of(calls: Sequence[Call]) -> list[Round]:
    """Makes a round of each reply that the tool had to act on."""
    answers: dict[int | None, Sequence[Message]] = {
        call.seq: [Message.of("user", call.last_answer)] for call in calls if call.last_answer
    }
    for call in calls:
        # A summary takes the place of the answer that the tool had already sent.
        if call.follows and not (call.follows == "compaction" and call.parent in answers):
            answers[call.parent] = call.latest_messages()
    return [Round(turn, turn.read(), answers.get(turn.call.seq)) for turn in turns_of(calls)]
