"""One running sandbox, with a shell inside it that runs commands in turn.

The shell is the sandbox's /bin/sh, and reads from our pipe, so nothing of ours has to be installed
there. After each command it prints a token, the exit code and the kernel's counters. Kept
interpreters are its background jobs, and take their code through named pipes.
"""

import os
import re
import secrets
import select
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Self

from reheard.common.errors import SandboxError
from reheard.common.text import one_line
from reheard.sandbox.isolation.base import Isolation, Layout
from reheard.sandbox.isolation.limits import Monitor
from reheard.sandbox.isolation.process import (
    KEPT_BYTES,
    MOST_BYTES,
    Finished,
    Output,
    exit_code_of,
    kill_group,
)

_START_SECONDS = 600  # an image may have to be pulled
_FILE_SECONDS = 60
_CLOSED = "5>&- 6>&- 7>&- 8>&-"
"""The descriptors of the kept interpreters' pipes, which a command must not inherit."""
_STATISTICS = (
    "set -- /proc/[0-9]*; echo $#; {limit_counters}; command -p cat /proc/net/snmp /proc/net/snmp6"
)
_FAILED_ATTEMPTS = ("OutNoRoutes", "AttemptFails", "NoPorts")

# In syntax that every Python reads. It runs the file `code` for each line that it is sent.
_KEPT_PYTHON = """
import os, sys, traceback
def serve(folder, requests):
    names = {"__name__": "__main__"}
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while requests.readline():
        status = 0
        try:
            exec(compile(open(folder + "/code", "rb").read(), "<string>", "exec"), names)
        except SystemExit as error:
            status = error.code if isinstance(error.code, int) else int(bool(error.code))
        except BaseException:
            traceback.print_exc()
            status = 1
        sys.stdout.flush()
        sys.stderr.flush()
        with open(folder + "/python.done", "w") as done:
            done.write("%d\\n" % status)
serve(sys.argv.pop(), os.fdopen(os.dup(0)))
"""


class Shell:
    """A command that hits a limit ends the whole sandbox; `is_running` is then False."""

    def __init__(
        self, isolation: Isolation, layout: Layout, scratch: Path, relocate: Callable[[str], str]
    ) -> None:
        """Starts the sandbox. `relocate` rewrites the paths in each command."""
        self._isolation, self._layout, self._relocate = isolation, layout, relocate
        self._token = secrets.token_hex(16).encode()
        self._private = "/dev/shm/.reheard"
        if not isolation.is_isolated:
            self._private = quote(str(scratch / layout.name))
        self._interpreters: set[str] = set()
        self._processes = self._failed_attempts = 0
        call = isolation.invocation(layout, ["/bin/sh"])
        self._process = subprocess.Popen(
            call.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=call.folder,
            env=call.variables,
            start_new_session=True,
        )
        self._monitor = Monitor(layout.limits, scratch, partial(isolation.usage, self._process.pid))
        self.is_running = True
        started = self._exchange(f"exec 2>&1; command -p mkdir -p {self._private}", _START_SECONDS)
        if started.exit_code:
            self.close()
            raise SandboxError(
                f"the sandbox does not start: {one_line(started.output, 300)}; if this is "
                "already a throwaway container, pass --sandbox none"
            )
        self._processes_when_idle = self._processes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def holds_state(self) -> bool:
        """Whether an interpreter or a background process is alive, which no file can stand for."""
        is_busy = self._interpreters or self._processes > self._processes_when_idle
        return self.is_running and bool(is_busy)

    def run(
        self, script: str, *, seconds: float, stdin: str = "", kept_bytes: int = KEPT_BYTES
    ) -> Finished:
        """Runs a script in a new process, in the workspace's first folder."""
        source, prepare = os.devnull, ""
        if stdin:
            source = f"{self._private}/input"
            prepare = f"printf %s {self._quoted(stdin)} >{source}; "
        line = f"{prepare}(eval {self._quoted(script)}) <{source} {_CLOSED}"
        return self._exchange(line, seconds, kept_bytes)

    def run_in_kept_shell(self, code: str, *, seconds: float, kept_bytes: int) -> Finished:
        """Runs code in one bash, whose folder, variables and functions last."""
        request = f"eval {self._quoted(code)} </dev/null; echo $? >{self._private}/shell.done"
        program = '"$(command -v bash || echo sh)"'
        return self._ask("shell", program, (5, 6), quote(request), "", seconds, kept_bytes)

    def run_in_kept_python(
        self, python: str, code: str, *, seconds: float, kept_bytes: int
    ) -> Finished:
        """Runs code in one interpreter, whose names last. `python` is a word of a shell command."""
        program = f"{self._relocate(python)} -c {quote(_KEPT_PYTHON)} {self._private}"
        prepare = f"printf %s {self._quoted(code)} >{self._private}/code; "
        return self._ask("python", program, (7, 8), "run", prepare, seconds, kept_bytes)

    def read(self, path: str) -> str | None:
        """Returns a file's text, as a command would find it, or None if it cannot be read."""
        line = f"[ -f {self._quoted(path)} ] && command -p cat -- {self._quoted(path)}"
        done = self._exchange(line, _FILE_SECONDS, MOST_BYTES, errors="surrogateescape")
        return None if done.exit_code else done.output

    def write(self, path: str, text: str) -> Finished:
        """Writes a file, and makes its folder if need be."""
        folder, content = self._quoted(str(Path(path).parent)), self._quoted(text)
        line = f"command -p mkdir -p -- {folder} && printf %s {content} >{self._quoted(path)}"
        return self._exchange(f"({line})", _FILE_SECONDS)

    def delete(self, path: str) -> Finished:
        return self._exchange(f"command -p rm -f -- {self._quoted(path)}", _FILE_SECONDS)

    def close(self) -> None:
        """Ends the sandbox, and every process in it."""
        if not self.is_running:
            return
        self.is_running = False
        self._isolation.kill_inside(self._process.pid)
        self._isolation.stop(self._layout)
        kill_group(self._process)
        with suppress(BrokenPipeError), self._process:
            pass

    def _quoted(self, text: str) -> str:
        return quote(self._relocate(text).replace("\0", ""))

    def _ask(
        self,
        name: str,
        program: str,
        descriptors: tuple[int, int],
        request: str,
        prepare: str,
        seconds: float,
        kept_bytes: int,
    ) -> Finished:
        """Sends a kept interpreter one request, and starts it anew if the last one ended it."""
        requests, answers = descriptors
        pipe = f"{self._private}/{name}"
        if name not in self._interpreters:
            self._interpreters.add(name)
            self._processes += 2  # the interpreter, and the job that waits for it
            prepare += f"command -p mkfifo {pipe}.in {pipe}.done; _{name}=ended; "
            prepare += f"exec {requests}<>{pipe}.in {answers}<>{pipe}.done; "
        start = f'({program} <&{requests} {_CLOSED}; echo "$? ended" >&{answers}) &'
        line = (
            f'{prepare}if [ "$_{name}" ]; then {start} fi; '
            f"printf '%s\\n' {request} >&{requests}; "
            f'read -r _status _{name} <&{answers}; (exit "$_status")'
        )
        return self._exchange(line, seconds, kept_bytes)

    def _exchange(
        self, line: str, seconds: float, kept_bytes: int = KEPT_BYTES, errors: str = "replace"
    ) -> Finished:
        """Has the shell run one line, and reads up to the report that follows it."""
        assert self._process.stdin is not None
        token, output = self._token.decode(), Output(seconds, kept_bytes)
        has_own_network = self._isolation.is_isolated and not self._layout.network
        statistics = ":"
        if has_own_network:
            statistics = _STATISTICS.format(limit_counters=self._isolation.limit_counters)
        report = f"printf '{token}%s\\n' \"$(echo $?; exec 2>&-; {statistics})\"{token}"
        with suppress(BrokenPipeError):  # it then reads as a sandbox that has ended
            self._process.stdin.write(f"{line}\n{report}\n".encode(errors="surrogateescape"))
            self._process.stdin.flush()
        try:
            said, limit = self._read_until_report(output)
        except BaseException:
            self.close()
            raise
        limit = limit or self._monitor.check_disk()
        if resource := self._isolation.resource_counted(said or ""):
            limit = self._layout.limits.exceeded(resource)
        if said is None or limit:
            self.close()
            code, text = exit_code_of(self._process), output.text(errors)
            if not limit and (resource := self._isolation.resource_that_ended(code, text)):
                limit = self._layout.limits.exceeded(resource)
            return Finished(code, text, limit)
        exit_code, _, statistics = said.partition("\n")
        earlier_processes, earlier_attempts = self._processes, self._failed_attempts
        if has_own_network:
            processes, _, counters = statistics.partition("\n")
            self._processes, self._failed_attempts = int(processes), failed_attempts(counters)
        return Finished(
            int(exit_code),
            output.text(errors),
            tried_network=self._failed_attempts > earlier_attempts,
            left_running=self._processes > earlier_processes,
        )

    def _read_until_report(self, output: Output) -> tuple[str | None, str | None]:
        """Returns the report, or else the limit that was hit, or neither if the shell ended."""
        assert self._process.stdout is not None
        pipe, unread = self._process.stdout.fileno(), b""
        while not (limit := output.limit() or self._monitor.check()):
            if not select.select([pipe], [], [], 0.02)[0]:
                if self._process.poll() is not None:
                    break
                continue
            data = os.read(pipe, 2**16)
            if not data:
                break
            printed, token, rest = (unread + data).partition(self._token)
            if token:
                output.add(printed)
                unread = token + rest
                report, closing, _ = rest.partition(self._token)
                if closing:
                    return report.decode(errors="replace"), None
            else:  # the end may be the start of a token
                output.add(printed[: -len(self._token)])
                unread = printed[-len(self._token) :]
        output.add(unread.partition(self._token)[0])
        return None, limit


def failed_attempts(counters: str) -> int:
    """Counts connections and packets that found no one, from /proc/net/snmp and snmp6."""
    rows = [line.split() for line in counters.splitlines() if re.match(r"(Ip|Tcp|Udp): ", line)]
    total = sum(map(int, re.findall(r"(?m)^(?:Ip6OutNoRoutes|Udp6NoPorts)\s+(\d+)", counters)))
    for names, values in zip(rows[::2], rows[1::2], strict=False):
        total += sum(
            int(n) for name, n in zip(names, values, strict=False) if name in _FAILED_ATTEMPTS
        )
    return total
