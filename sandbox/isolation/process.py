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
from tempfile import TemporaryFile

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

    @property
    def last_line(self) -> str:
        return one_line(self.output.strip().rpartition("\n")[2], 200) or "no output"


def run_limited(
    command: Sequence[str],
    *,
    seconds: float,
    stdin: str = "",
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Finished:
    """Whatever the command leaves running in its process group ends with it."""
    with TemporaryFile() as source:
        source.write(stdin.encode(errors="replace"))
        source.seek(0)
        process = subprocess.Popen(
            command,
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
    with process:
        try:
            output, limit = _collect(process, seconds)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    code = process.returncode
    return Finished(code if code >= 0 else 128 - code, output, limit)


def _collect(process: subprocess.Popen[bytes], seconds: float) -> tuple[str, str | None]:
    assert process.stdout is not None
    pipe, deadline = process.stdout.fileno(), time.monotonic() + seconds
    head = tail = b""
    size, limit, is_open = 0, None, True
    while limit is None:
        # A process left in the background may hold the pipe open long after the command ends.
        exited = process.poll() is not None
        if is_open and select.select([pipe], [], [], 0 if exited else 0.02)[0]:
            data = os.read(pipe, 2**16)
            room = KEPT_BYTES - len(head)
            head, tail = head + data[:room], (tail + data[room:])[-KEPT_BYTES:]
            size, is_open = size + len(data), bool(data)
        elif exited:
            break
        elif not is_open:
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
        if size > MOST_BYTES:
            limit = f"it printed over {MOST_BYTES >> 20} MB"
        elif time.monotonic() > deadline and process.poll() is None:
            limit = f"it ran for over {seconds:g} s"
    left_out = size - len(head) - len(tail)
    gap = f"\n[{left_out:,} bytes left out]\n".encode() if left_out else b""
    return (head + gap + tail).decode(errors="replace"), limit
