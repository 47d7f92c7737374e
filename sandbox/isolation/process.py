"""Runs one command within limits on its time and its output."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reheard.common.text import one_line

KEPT_BYTES = 8000
"""Of each end of the output."""
MOST_BYTES = 64 * 2**20
"""A command that prints more is ended."""


@dataclass(frozen=True, slots=True)
class Finished:
    exit_code: int
    output: str
    """Standard output and error as they came, with the middle of a long one left out."""
    limit: str | None = None
    """The limit that ended it, in words."""
    tried_network: bool = False
    """It tried to reach an address that the sandbox does not have."""
    left_running: bool = False
    """It left a process in the background."""

    @property
    def last_line(self) -> str:
        return one_line(self.output.strip().rpartition("\n")[2], 200) or "no output"


class Output:
    """Collects what a command prints, keeping both ends, and notices when it passes a limit."""

    def __init__(self, seconds: float, kept_bytes: int = KEPT_BYTES) -> None:
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._kept_bytes, self._size = kept_bytes, 0
        self._head, self._tail = bytearray(), bytearray()

    def add(self, data: bytes) -> None:
        space = self._kept_bytes - len(self._head)
        self._head += data[:space]
        self._tail += data[space:]
        del self._tail[: -self._kept_bytes]
        self._size += len(data)

    def limit(self) -> str | None:
        if self._size > MOST_BYTES:
            return f"it printed over {MOST_BYTES >> 20} MB"
        if time.monotonic() > self._deadline:
            return f"it ran for over {self._seconds:g} s"
        return None

    def text(self, errors: str = "replace") -> str:
        left_out = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{left_out:,} bytes left out]\n".encode() if left_out else b""
        return (self._head + gap + self._tail).decode(errors=errors)


def run_limited(
    command: Sequence[str],
    *,
    seconds: float,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Finished:
    """Runs a command on the host. Whatever it leaves in its process group ends with it."""
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=environment,
        start_new_session=True,
    )
    output = Output(seconds)
    with process:
        try:
            limit = _collect(process, output)
        finally:
            kill_group(process)
    return Finished(exit_code_of(process), output.text(), limit)


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def exit_code_of(process: subprocess.Popen[bytes]) -> int:
    """Returns the exit code as a shell reports it: 128 plus the number of a fatal signal."""
    code = process.wait()
    return code if code >= 0 else 128 - code


def _collect(process: subprocess.Popen[bytes], output: Output) -> str | None:
    assert process.stdout is not None
    pipe, is_open = process.stdout.fileno(), True
    while True:
        # A process left in the background may hold the pipe open long after the command ends.
        exited = process.poll() is not None
        if is_open and select.select([pipe], [], [], 0 if exited else 0.02)[0]:
            data = os.read(pipe, 2**16)
            output.add(data)
            is_open = bool(data)
        elif exited:
            return None
        elif not is_open:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.02)
        if limit := output.limit():
            return limit
