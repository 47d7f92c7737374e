"""A child process that answers one line of JSON with another, and may do anything else instead."""

import math
import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO

from reheard.common.jsonutil import Object, loads_or_none

_MOST_BYTES = 256 * 2**20
_PRINTED_TAIL = 2000
_PIPE_BYTES = 4096  # the least that a pipe holds on any system


@dataclass(frozen=True, slots=True)
class Launch:
    command: Sequence[str]
    folder: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    is_ours: bool = False
    """It is `worker.py`, which first says whether it loaded, and can take many lines at once."""


class ChildError(Exception):
    """The child hung or died, and has been ended."""


class Child:
    """Threads wait on its pipes, since Windows cannot `select` on one."""

    def __init__(self, launch: Launch) -> None:
        process = self._process = subprocess.Popen(
            launch.command,
            cwd=launch.folder,
            env={**os.environ, **launch.variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0 if hasattr(os, "killpg") else None,
        )
        self.printed = b""
        """The end of whatever it wrote besides answers."""
        self.unanswered = deque[bytes]()
        self._takes_many = launch.is_ours
        self._questions = SimpleQueue[Sequence[bytes] | None]()
        self._answers = SimpleQueue[tuple[Object | None, float]]()
        self._error_reader = Thread(target=self._read_errors, args=[process.stderr], daemon=True)
        self._error_reader.start()
        Thread(target=self._exchange, args=[process.stdin, process.stdout], daemon=True).start()

    def send(self, lines: Sequence[bytes]) -> None:
        """Queues lines, and returns at once. A user's program gets each after it has answered."""
        self.unanswered += lines
        for group in [lines] if self._takes_many else [[line] for line in lines]:
            self._questions.put(group)

    def receive(self, seconds: float) -> Object:
        """Returns the next answer. Raises ChildError if there is none, or it took too long."""
        self.unanswered.popleft()
        try:
            answer, took = self._answers.get(timeout=seconds)
        except Empty:
            answer, took = None, math.inf
        if took > seconds:  # also if it came while the caller was busy elsewhere
            self.close()
            raise ChildError(f"it gave no answer in {seconds:g} s")
        if answer is None:
            raise ChildError(f"it ended with code {self.close(grace=1)}{self._last_words()}")
        return answer

    def close(self, grace: float = 0) -> int:
        """Ends the child, after `grace` seconds in which it may end by itself. Returns its code."""
        if self._process.returncode is None:
            self._questions.put(None)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
            if hasattr(os, "killpg"):
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            else:
                self._process.terminate()
            self._error_reader.join(1)  # a process that it left behind may hold the pipe
        return self._process.wait()

    def _exchange(self, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        with suppress(OSError), stdout, stdin:
            for lines in iter(self._questions.get, None):
                if len(data := b"".join(lines)) <= _PIPE_BYTES:
                    _write(stdin, data)
                else:  # it may print before it has read them, and then both would wait
                    Thread(target=_write, args=[stdin, data], daemon=True).start()
                for _ in lines:
                    start = time.monotonic()
                    answer = self._next_answer(stdout)
                    self._answers.put((answer, time.monotonic() - start))
                    if answer is None:
                        return

    def _next_answer(self, stdout: IO[bytes]) -> Object | None:
        for line in iter(partial(stdout.readline, _MOST_BYTES), b""):
            if line.lstrip().startswith(b"{") and isinstance(answer := loads_or_none(line), dict):
                return answer
            if line.strip():
                self._note_printed(line)
        return None

    def _read_errors(self, stderr: IO[bytes]) -> None:
        with stderr:
            while data := os.read(stderr.fileno(), 2**16):
                self._note_printed(data)

    def _note_printed(self, data: bytes) -> None:
        self.printed = (self.printed + data)[-_PRINTED_TAIL:]

    def _last_words(self) -> str:
        lines = self.printed.decode(errors="replace").strip().splitlines()
        telling = [line for line in lines if "error" in line.lower()] or lines
        return f" ({telling[-1].strip()[:200]})" if telling else ""


def _write(pipe: IO[bytes], data: bytes) -> None:
    with suppress(OSError, ValueError):  # it has ended, and reading will tell how
        pipe.write(data)
        pipe.flush()
