"""A limit on how often a run may repeat itself."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock

from reheard.replay.audit.loops import LoopTracker
from reheard.replay.audit.rounds import Round
from reheard.replay.turns import Turn
from reheard.traces.schema.call import Call
from reheard.traces.store.run import TRACE
from reheard.traces.store.tail import TraceTail

LOOPING = "the run is in a loop"


@dataclass(slots=True)
class _Thread:
    tracker: LoopTracker = field(default_factory=LoopTracker)
    unanswered: Round | None = None


class RepeatLimit:
    """Follows a trace as it grows, and refuses all further calls once a thread loops."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._threads: dict[int, _Thread] = {}
        self._lock = Lock()
        self._tail: TraceTail[Call] | None = None
        self._seq = 0
        self.reason: str | None = None
        """Why the run was ended, if it was."""

    def overrun(self, run_folder: Path) -> str | None:
        """Says why no further call may be made. It reads only what is new in the trace."""
        with self._lock:
            self._tail = self._tail or TraceTail(run_folder / TRACE, Call)
            for call in self._tail.read()[0]:
                self._add(call)
            return self.reason

    def _add(self, call: Call) -> None:
        if self.reason or call.seq <= self._seq:  # redaction may have written the trace anew
            return
        self._seq = call.seq
        if call.thread is None:
            return
        thread = self._threads.setdefault(call.thread, _Thread())
        if thread.unanswered and call.parent == thread.unanswered.turn.call.seq:
            thread.tracker.add(replace(thread.unanswered, answer=call.latest_messages()))
        thread.unanswered = None
        if call.reply is None or call.error:
            return
        turn = Turn(call, call.reply)
        thread.unanswered = Round(turn, turn.read(), answer=None)
        loop = thread.tracker.peek(thread.unanswered)
        if loop and loop.repeats >= self._limit:
            steps = "step" if loop.steps == 1 else f"{loop.steps} steps"
            self.reason = (
                f"{LOOPING}: the same {steps} came {loop.repeats + 1} times with the "
                f"same result, and --max-repeats is {self._limit}"
            )
