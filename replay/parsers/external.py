"""A user's parser, in a process of its own. Whatever it does wrong costs one reply."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from types import TracebackType

import msgspec

from reheard.common.errors import ParserError
from reheard.common.jsonutil import Object, as_json_text, as_text
from reheard.common.text import counted, one_line
from reheard.replay.parsers.base import Parsed, Parser
from reheard.replay.parsers.child import Child, ChildError, Launch
from reheard.replay.parsers.coerce import as_actions
from reheard.replay.turns import Turn
from reheard.traces.schema.call import CallReply

log = logging.getLogger(__name__)

_IMPORT_SECONDS = 120
_FIRST_ANSWER_SECONDS = 20  # `go run` compiles first
_FAULTS_BEFORE_GIVING_UP = 3
# A parser may well reject each reply of one short run.
_MOST_REJECTIONS_ALONE = 9


class ExternalParser(Parser):
    def __init__(
        self,
        spec: str,
        launch: Launch,
        seconds: float,
        *,
        copies: int = 1,
        head_spec: Callable[[Path | None], str | None] = lambda file: None,
    ) -> None:
        """Starts the parser. With more `copies` than one, the replies are dealt out among them."""
        super().__init__(spec)
        self._launch, self._seconds, self._copies = launch, seconds, copies
        self._head_spec = head_spec
        self._file: Path | None = None
        self._answered = self._rejected = 0
        self._first_error = self._first_fault = ""
        self._printed = b""
        self._children: dict[int, Child] = {}
        self._warm: set[int] = set()
        self._start([0])

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._stop()

    def at_head(self) -> str | None:
        return self._head_spec(self._file)

    def parse(self, turn: Turn[CallReply]) -> Parsed:
        return next(self.parse_all([turn]))

    def parse_all(self, turns: Sequence[Turn[CallReply]]) -> Iterator[Parsed]:
        return map(self._parsed, self._ask(turns, "actions"))

    def _parsed(self, answer: Object) -> Parsed:
        if "actions" not in answer:
            return Parsed(error=as_text(answer["error"]), is_fault="fault" in answer)
        try:
            actions = as_actions(answer["actions"])
        except ValueError as error:
            return Parsed(
                error=self._fault(f"it returned {error}, which is no action"), is_fault=True
            )
        self._answered += 1
        return Parsed(actions)

    def is_stall(self, turn: Turn[CallReply]) -> bool:
        answer = next(self._ask([turn], "stall"))
        self._answered += "stall" in answer
        return bool(answer.get("stall"))

    def check(self, *, is_baseline: bool) -> None:
        self._stop()
        rejects_all = self._rejected > _MOST_REJECTIONS_ALONE and not is_baseline
        if not self._answered and (self.faults or rejects_all):
            raise self._broken()
        if self.faults:
            replies = counted(self.faults, "reply", "replies")
            log.warning(
                "%s failed on %s; the first time, %s", self.spec, replies, self._first_fault
            )
        if self._printed.strip():
            last = self._printed.decode(errors="replace").strip().splitlines()[-1]
            log.warning("%s printed while it ran; its last line: %s", self.spec, one_line(last, 80))

    def _ask(self, turns: Sequence[Turn[CallReply]], wanted: str) -> Iterator[Object]:
        """Sends the replies now, and reads each answer when it is asked for."""
        questions = list(map(self._question, turns))
        copies = range(min(self._copies, len(questions)))
        self._start([copy for copy in copies if copy not in self._children])
        for copy in copies:
            self._children[copy].send(questions[copy :: len(copies)])
        return (self._answer(copy, wanted) for copy in islice(cycle(copies), len(questions)))

    def _question(self, turn: Turn[CallReply]) -> bytes:
        reply = turn.reply
        question: Object = {"text": reply.text}
        if not self._launch.is_ours:
            question |= {
                "reasoning": reply.reasoning,
                "tool_calls": msgspec.to_builtins(reply.tool_calls),
                "stop_reason": reply.stop_reason,
                "model": turn.call.model,
            }
        # In ASCII, since some line readers also break at U+2028.
        return f"{json.dumps(question)}\n".encode()

    def _answer(self, copy: int, wanted: str) -> Object:
        """Returns a copy's next answer, an object with either the `wanted` key or `error`."""
        is_ours = self._launch.is_ours
        is_cold = not is_ours and copy not in self._warm
        self._warm.add(copy)
        seconds = self._seconds + _FIRST_ANSWER_SECONDS if is_cold else self._seconds
        try:
            answer = self._children[copy].receive(seconds)
        except ChildError as error:
            fault = self._fault(str(error), gives_up=True)
            self._replace(copy)
            return {"error": fault, "fault": True}
        if message := as_json_text(answer.get("error")):
            if answer.get("accidental"):
                return {"error": self._fault(f"it raised {message}")}
            self._rejected += 1
            self._first_error = self._first_error or f"it raised {message}"
            return {"error": message}
        if wanted in answer:
            return answer
        odd = answer.get("odd") or f'an object with no "{wanted}" and no "error"'
        fault = self._fault(f"it returned {odd}", gives_up=not is_ours)
        if not is_ours:
            self._replace(copy)  # its real answer may yet come, and would be taken for the next
        return {"error": fault, "fault": True}

    def _fault(self, what: str, *, gives_up: bool = False) -> str:
        self.faults += 1
        self._first_fault = self._first_fault or what
        never_worked = not (self._answered or self._rejected)
        if gives_up and never_worked and self.faults >= _FAULTS_BEFORE_GIVING_UP:
            raise self._broken()
        return what

    def _broken(self) -> ParserError:
        advice = (
            "it must take the reply's text as its one argument"
            if self._launch.is_ours
            else "it must write and flush one line of JSON for each line that it reads"
        )
        cause = self._first_fault or self._first_error
        return ParserError(f"{self.spec} worked on no reply: {cause}; {advice}")

    def _start(self, copies: Sequence[int]) -> None:
        """Starts these copies, all at once, and waits until each has loaded."""
        try:
            for copy in copies:
                self._children[copy] = Child(self._launch)
            if self._launch.is_ours:
                for copy in copies:
                    self._greet(self._children[copy])
        except (OSError, ChildError) as error:
            self._stop()
            raise ParserError(f"cannot start {self.spec}: {error}") from error

    def _greet(self, child: Child) -> None:
        child.send([b""])
        greeting = child.receive(_IMPORT_SECONDS)
        if "error" in greeting:
            self._stop()
            missing = greeting["error"].startswith("ModuleNotFoundError")
            advice = "; activate its environment, or name it with --python" if missing else ""
            raise ParserError(f"cannot load {self.spec}: {greeting['error']}{advice}")
        self._file = Path(greeting["file"]) if greeting.get("file") else None

    def _replace(self, copy: int) -> None:
        """Ends a copy, and gives a new one the replies that it had not answered."""
        child = self._children.pop(copy)
        child.close()
        if child.unanswered:
            self._start([copy])
            self._children[copy].send(list(child.unanswered))

    def _stop(self) -> None:
        while self._children:
            _, child = self._children.popitem()
            child.close()
            self._printed = child.printed or self._printed
