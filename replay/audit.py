"""Finds wasted rounds from the trace alone, with no parser given.

No harness's error message is known in advance. A rejection shows instead in how the tool's answer
differs from its answers to well-formed actions in the same run.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from reheard.replay.actions import ToolUse
from reheard.replay.builtin import Reading
from reheard.replay.stall import is_stall
from reheard.replay.turns import Turn, main_thread, turns_of
from reheard.traces.schema.call import Call
from reheard.traces.schema.messages import Message
from reheard.traces.store.run import Run

type Kind = Literal["dropped", "parser-error", "text-call", "stall", "loop", "truncated"]

_REGULAR = "one well-formed block"
_QUOTES_A_FENCE = re.compile(
    r"```.*\n(?:.*\n){0,2}.*SyntaxError|SyntaxError.*(?:\n.*){0,2}```|```.*SyntaxError"
    r"|(?:unexpected EOF while looking for matching ``'|EOF in backquote substitution)"
)
_FORM_WORDS = (
    r"backticks?|fence[sd]?|code ?(?:blocks?|snippets?|blobs?)|blocks?|actions?|tool[ _-]?calls?"
    r"|format(?:ted|ting)?|pars(?:e|ed|ing)|(?:your|the last) (?:reply|response|message|output)"
)
_FAULT_WORDS = (
    r"no|not|n't|never|0|zero|nothing|exactly|must|invalid|malformed|missing|unable|cannot|failed"
    r"|expected|error|again|retry|unrecogni[sz]ed|incorrect"
)
_ABOUT_FORM = re.compile(rf"(?i)\b(?:{_FORM_WORDS})\b")
_COMPLAINS = re.compile(rf"(?i)\b(?:{_FAULT_WORDS})\b")
_FROM_A_PROGRAM = re.compile(
    r"(?im)^\W*(?:return|exit) ?(?:code|status)|Traceback \(most|command not found|No such file"
    r"|^[\w./-]+:\d+[:-]|^\s*\d+\t|^diff --git|\b\d+ (?:passed|failed)\b"
)
_EXIT_CODE = re.compile(
    r"(?i)\b(?:return|exit(?:ed with)?)[ _]?(?:code|status)\W{1,3}?(-?\d{1,3})\b"
)
_NAMES_AN_ERROR = re.compile(
    r"(?i)(?:error|exception|fatal)(?::|>|$)|^error\b|\b[1-9]\d* failed|^failed|not found|no such"
    r"|permission denied|timed out"
)


@dataclass(frozen=True, slots=True)
class Finding:
    seq: int
    kind: Kind
    dialect: str | None
    detail: str


@dataclass(frozen=True)
class Round:
    """A reply, and what the tool said to it."""

    turn: Turn[Call]
    reading: Reading
    answer: Sequence[Message] | None
    """None: the tool never came back."""

    @cached_property
    def feedback(self) -> str:
        return "\n".join(message.text for message in self.answer or ()).strip()

    @cached_property
    def wording(self) -> str:
        """The feedback, less what differs between two uses of one message."""
        return re.sub("[0-9][0-9]*", "0", self.feedback[:2000])  # spelt so for the prefix scan

    @property
    def failure(self) -> str | None:
        """The line of the feedback that best says how the action failed, if it did."""
        lines = self.feedback.split("\n")
        if code := _EXIT_CODE.search(self.feedback, 0, 200):
            named = (line for line in reversed(lines[1:]) if _NAMES_AN_ERROR.search(line[:300]))
            return next(named, f"exit code {code[1]}").strip() if int(code[1]) else None
        return next(
            (line for line in (lines[-1], lines[0]) if _NAMES_AN_ERROR.search(line[:300])), None
        )

    @property
    def form(self) -> str:
        reading = self.reading
        if reading.flaw or reading.dialect != "fence":
            return reading.flaw or f"{reading.dialect} call"
        return "several blocks" if len(reading.actions) > 1 else _REGULAR

    @property
    def is_regular(self) -> bool:
        """Whether it is written in the way that any harness of fences accepts."""
        return self.form == _REGULAR

    @cached_property
    def attempt(self) -> str:
        native = [f"{call.name} {call.arguments}" for call in self.turn.reply.tool_calls]
        return "\n".join(native or map(str, self.reading.actions)) or self.turn.reply.text


def rounds_of(calls: Sequence[Call]) -> list[Round]:
    answers = {call.parent: call.latest_messages() for call in calls if call.follows}
    return [Round(turn, turn.read(), answers.get(turn.call.seq)) for turn in turns_of(calls)]


def audit(run: Run) -> list[Finding]:
    return findings_in(rounds_of(list(run.calls())))


def findings_in(rounds: Sequence[Round]) -> list[Finding]:
    threads = defaultdict(list)
    for round in rounds:
        threads[round.turn.call.thread].append(round)
    last = next(reversed(main_thread([round.turn for round in rounds])), None)
    findings: list[Finding] = []
    for thread in threads.values():
        is_main = thread[-1].turn is last
        if is_main or len(thread) > 1:  # a title or a summary is not meant to act
            findings += _in_thread(thread, is_main=is_main)
    return sorted(findings, key=lambda finding: finding.seq)


def _in_thread(rounds: Sequence[Round], *, is_main: bool) -> Iterator[Finding]:
    habits = FeedbackProfile(rounds)
    previous = None
    for round in rounds:
        seq, dialect = round.turn.call.seq, round.reading.dialect
        fault = _fault(round, habits)
        if fault:
            yield Finding(seq, fault[0], dialect, fault[1])
        elif is_main and round is rounds[-1] and _stalls(round):
            yield Finding(seq, "stall", None, "the run ended on a promise")
        exchange = round.attempt, round.wording
        if exchange == previous and (fault or round.failure):
            yield Finding(seq, "loop", dialect, "the same failed round again")
        previous = exchange


def _fault(round: Round, habits: "FeedbackProfile") -> tuple[Kind, str] | None:
    reply, reading = round.turn.reply, round.reading
    if reply.stop_reason == "length":
        return "truncated", "cut off by the token limit"
    if reply.tool_calls:
        parts = (part for message in round.answer or () for part in message.parts)
        ignored = round.answer and not any(part.type == "tool_result" for part in parts)
        return ("dropped", "a native call got no result") if ignored else None
    if not reading.actions or round.turn.call.error:
        return None
    if round.turn.tools:  # fences are then for the user to read
        is_call = reading.dialect != "fence" or isinstance(reading.actions[0], ToolUse)
        return ("text-call", round.form) if is_call else None
    if _QUOTES_A_FENCE.search(round.feedback[-4000:]) and "```" not in round.attempt:
        return "parser-error", reading.flaw or "the code held a fence"
    return ("dropped", round.form) if habits.dropped(round) else None


def _stalls(round: Round) -> bool:
    turn = round.turn
    acted = turn.reply.tool_calls or turn.reply.refusal or turn.call.cut_off
    return not acted and round.answer is None and is_stall(turn.reply.text)


class FeedbackProfile:
    """How one harness answers, as far as one thread shows."""

    def __init__(self, rounds: Sequence[Round]) -> None:
        answered = [round for round in rounds if round.feedback and not round.turn.reply.tool_calls]
        regular = [round for round in answered if round.is_regular]
        # What it says to a reply with no action at all is what it says when it finds none.
        idle = (round for round in answered if not round.reading.actions)
        self._nudges = {r.wording for r in idle if not _FROM_A_PROGRAM.search(r.feedback)}
        self._after_regular = {round.wording for round in regular}
        self._attempts: defaultdict[str, set[str]] = defaultdict(set)
        for round in answered:
            self._attempts[round.wording].add(round.attempt)
        results = [round.feedback for round in regular if not self._is_complaint(round)]
        openings = Counter(map(_opening, results))
        # Most harnesses wrap each result in one template. Some send the output bare.
        wrapped = {opening for opening, n in openings.items() if n >= 2 or _is_label(opening)}
        is_wrapping = sum(openings[opening] for opening in wrapped) >= 0.9 * len(results)
        self._templates = wrapped if is_wrapping else set()
        self._accepted = {r.form for r in answered if r.reading.actions and not self._rejects(r)}

    def dropped(self, round: Round) -> bool:
        if round.answer is not None:
            return self._rejects(round)
        # A last action is often the one that submits, so only an odd one is taken as never run.
        is_odd = round.reading.flaw is not None or round.reading.dialect != "fence"
        return is_odd and round.form not in self._accepted

    def _rejects(self, round: Round) -> bool:
        feedback, wording = round.feedback, round.wording
        if not feedback:
            return False
        if wording in self._nudges:
            return True
        if _opening(feedback) in self._templates:
            # Some harnesses put their complaints in the template of a result.
            unusual = not round.is_regular and wording not in self._after_regular
            return unusual and _is_about_form(feedback)
        if _is_about_form(feedback):
            return True
        if round.is_regular or wording in self._after_regular or _FROM_A_PROGRAM.search(feedback):
            return False
        is_canned = len(self._attempts[wording]) > 1 and _is_prose(feedback)
        return bool(self._templates) or is_canned

    def _is_complaint(self, round: Round) -> bool:
        return round.wording in self._nudges or _is_about_form(round.feedback)


def _opening(feedback: str) -> str:
    """The first word, with its brackets or colon: `<returncode>`, `Observation:`, `[exit`."""
    word = re.match(r"\W{0,3}[^\W\d]*[>:\]]?", feedback)
    return word[0] if word else ""


def _is_label(opening: str) -> bool:
    return opening.startswith(("<", "[", "{")) or opening.lower().startswith(("exit", "obs", "out"))


def _is_prose(text: str) -> bool:
    return len(text.split()) >= 4 or (not text.isascii() and len(text) >= 8)


def _is_about_form(feedback: str) -> bool:
    """A few sentences that find fault with how a reply was written, and are no program's output."""
    start = feedback[:400]
    if len(feedback) > 3000 or _FROM_A_PROGRAM.search(feedback):
        return False
    sentences = (s for s in re.split(r"\n|(?<=[.!?])\s", start)[:4] if len(s.split()) >= 3)
    plain = [s for s in sentences if not re.search(r"[=(){};]{2}|\w\(|^\s{2}|^#|\w = ", s)]
    return any(map(_ABOUT_FORM.search, plain)) and any(map(_COMPLAINS.search, plain))
