"""A child process that answers one line of JSON with another, and may do anything else instead."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from reheard.common.jsonutil import Object, loads_or_none

_MOST_BYTES = 256 * 2**20
_PRINTED_TAIL = 2000


@dataclass(frozen=True, slots=True)
class Launch:
    command: Sequence[str]
    folder: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict)


class ChildError(Exception):
    """The child hung or died, and has been ended."""


class Child:
    def __init__(self, launch: Launch) -> None:
        self._process = subprocess.Popen(
            launch.command,
            cwd=launch.folder,
            env={**os.environ, **launch.variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            process_group=0,
        )
        pipes = self._process.stdin, self._process.stdout, self._process.stderr
        self._pipes = [pipe for pipe in pipes if pipe]
        self._input, self._output, self._errors = (pipe.fileno() for pipe in self._pipes)
        os.set_blocking(self._input, False)  # a child that never reads must not hang us
        self._open = [self._output, self._errors]
        self._unread = bytearray()
        self.printed = b""
        """The end of whatever it wrote besides answers."""

    def ask(self, line: bytes, seconds: float) -> Object:
        deadline = time.monotonic() + seconds
        unsent = memoryview(line)
        while True:
            if unsent:
                unsent = self._send(unsent)
            if not unsent and (answer := self._next_answer()) is not None:
                return answer
            left = deadline - time.monotonic()
            if self._output not in self._open:
                raise ChildError(f"it ended with code {self.close(grace=1)}{self._last_words()}")
            if left <= 0 or len(self._unread) > _MOST_BYTES:
                self.close()
                raise ChildError(f"it gave no answer in {seconds:g} s")
            for readable in select.select(self._open, [self._input] * bool(unsent), [], left)[0]:
                self._receive(readable)

    def close(self, grace: float = 0) -> int:
        if self._process.returncode is None:
            self._pipes[0].close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            if self._errors in self._open and select.select([self._errors], [], [], 0)[0]:
                self._receive(self._errors)
            for pipe in self._pipes:
                pipe.close()
        return self._process.wait()

    def _send(self, unsent: memoryview) -> memoryview:
        try:
            return unsent[os.write(self._input, unsent) :]
        except BlockingIOError:
            return unsent
        except BrokenPipeError:
            return unsent[:0]

    def _receive(self, descriptor: int) -> None:
        data = os.read(descriptor, 2**20)
        if not data:
            self._open.remove(descriptor)
        if descriptor == self._output:
            self._unread += data or b"\n"
        else:
            self._note_printed(data)

    def _next_answer(self) -> Object | None:
        while (end := self._unread.find(b"\n")) >= 0:
            line = bytes(self._unread[: end + 1])
            del self._unread[: end + 1]
            if line.lstrip().startswith(b"{") and isinstance(answer := loads_or_none(line), dict):
                return answer
            self._note_printed(line if line.strip() else b"")
        return None

    def _note_printed(self, data: bytes) -> None:
        self.printed = (self.printed + data)[-_PRINTED_TAIL:]

    def _last_words(self) -> str:
        lines = self.printed.decode(errors="replace").strip().splitlines()
        telling = [line for line in lines if "error" in line.lower()] or lines
        return f" ({telling[-1].strip()[:200]})" if telling else ""
