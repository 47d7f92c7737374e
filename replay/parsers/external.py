"""A user's parser, in a process of its own. Whatever it does wrong costs one reply."""

import json
import logging
from collections.abc import Callable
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
        greets: bool,
        head_spec: Callable[[Path | None], str | None] = lambda file: None,
    ) -> None:
        """A child that `greets` first says whether it loaded, and from which file."""
        super().__init__(spec)
        self._launch, self._seconds, self._greets = launch, seconds, greets
        self._head_spec = head_spec
        self._file: Path | None = None
        self._answered = self._rejected = 0
        self._first_error = self._first_fault = ""
        self._printed = b""
        self._is_cold = not greets
        self._child: Child | None = self._start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._stop()

    def at_head(self) -> str | None:
        return self._head_spec(self._file)

    def parse(self, turn: Turn[CallReply]) -> Parsed:
        answer = self._ask(turn, "actions")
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
        answer = self._ask(turn, "stall")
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

    def _ask(self, turn: Turn[CallReply], wanted: str) -> Object:
        """An object with either the `wanted` key or `error`."""
        reply = turn.reply
        question = {
            "text": reply.text,
            "reasoning": reply.reasoning,
            "tool_calls": msgspec.to_builtins(reply.tool_calls),
            "stop_reason": reply.stop_reason,
            "model": turn.call.model,
        }
        child = self._child = self._child or self._start()
        seconds = self._seconds + _FIRST_ANSWER_SECONDS * self._is_cold
        self._is_cold = False
        try:  # in ASCII, since some line readers also break at U+2028
            answer = child.ask(f"{json.dumps(question)}\n".encode(), seconds)
        except ChildError as error:
            self._child = None
            return {"error": self._fault(str(error), gives_up=True), "fault": True}
        if message := as_json_text(answer.get("error")):
            if answer.get("accidental"):
                return {"error": self._fault(f"it raised {message}")}
            self._rejected += 1
            self._first_error = self._first_error or f"it raised {message}"
            return {"error": message}
        if wanted in answer:
            return answer
        if not self._greets:
            self._stop()  # its real answer may yet come, and would be taken for the next
        odd = answer.get("odd") or f'an object with no "{wanted}" and no "error"'
        return {
            "error": self._fault(f"it returned {odd}", gives_up=not self._greets),
            "fault": True,
        }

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
            if self._greets
            else "it must write and flush one line of JSON for each line that it reads"
        )
        cause = self._first_fault or self._first_error
        return ParserError(f"{self.spec} worked on no reply: {cause}; {advice}")

    def _start(self) -> Child:
        try:
            child = Child(self._launch)
            greeting = child.ask(b"", _IMPORT_SECONDS) if self._greets else {}
        except (OSError, ChildError) as error:
            raise ParserError(f"cannot start {self.spec}: {error}") from error
        if "error" in greeting:
            child.close()
            missing = greeting["error"].startswith("ModuleNotFoundError")
            advice = "; activate its environment, or name it with --python" if missing else ""
            raise ParserError(f"cannot load {self.spec}: {greeting['error']}{advice}")
        self._file = Path(greeting["file"]) if greeting.get("file") else None
        return child

    def _stop(self) -> None:
        if self._child:
            self._child.close()
            self._printed, self._child = self._child.printed or self._printed, None
