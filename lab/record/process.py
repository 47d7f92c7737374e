"""Runs the user's tool as their shell would have: same terminal, streams, signals and exit code."""

import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import psutil

from reheard.common.errors import InputError
from reheard.proxy.routing.tool_env import base_urls
from reheard.proxy.server import Proxy
from reheard.traces.schema.summary import STEP_LIMIT_EXIT_CODE, Ended

RUN_VARIABLE = "REHEARD_RUN"
TIMEOUT_EXIT_CODE = 124  # as timeout(1)

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_GRACE_SECONDS = 2
_GEMINI_BASE_URL = "GOOGLE_GEMINI_BASE_URL"
_GEMINI_CLI = re.compile(r"(?:^|/)gemini(?:$|-cli\b)")


@dataclass(frozen=True, slots=True)
class Exit:
    code: int
    """As a shell reports it: 128 plus the number of a signal that ended the tool."""
    timed_out: bool = False

    @property
    def ended(self) -> Ended:
        if self.timed_out:
            return "timeout"
        return (
            "step limit"
            if self.code == STEP_LIMIT_EXIT_CODE
            else "crash"
            if self.code
            else "finished"
        )


def with_proxy_env(
    proxy: Proxy, command: Sequence[str], variables: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """A command and its variables, set for its model calls to come to the proxy."""
    base_url = base_urls(proxy.router)["OPENAI_BASE_URL"]
    asked = {
        k: v.replace("{base_url}", base_url) for k, v in variables.items() if "{base_url}" in v
    }
    words = [word.replace("{base_url}", base_url) for word in command]
    added = proxy.variables(variables)
    if _GEMINI_BASE_URL not in variables and any(map(_GEMINI_CLI.search, command[:3])):
        # Given a base URL, Gemini CLI will not start until it is told how to sign in.
        added.pop(_GEMINI_BASE_URL, None)
    return words, {**variables, **added, **asked}


def run_tool(
    command: Sequence[str],
    environment: Mapping[str, str],
    workspace: Path,
    *,
    timeout: float | None = None,
    output: int | None = None,
    on_start: Callable[[subprocess.Popen[bytes]], None] | None = None,
    is_the_users: bool = True,
) -> Exit:
    """`environment` must hold `RUN_VARIABLE`: it marks the processes that a timeout ends.

    A tool that `is_the_users` gets the descriptors that their shell opened, as for `<(...)`, and
    may leave daemons behind.
    """
    tools: list[subprocess.Popen[bytes]] = []
    with _signals_forwarded(tools):
        try:
            tool = subprocess.Popen(
                command,
                env=environment,
                cwd=workspace,
                close_fds=not is_the_users,
                stdout=output,
                stderr=output,
            )
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from error
        tools.append(tool)
        try:
            if on_start:
                on_start(tool)
            code = tool.wait(timeout)
        except subprocess.TimeoutExpired:
            return Exit(TIMEOUT_EXIT_CODE, timed_out=True)
        finally:
            if tool.returncode is None or not is_the_users:
                _end_tree(tool, environment[RUN_VARIABLE])
                tool.wait()
    return Exit(code if code >= 0 else 128 - code)


@contextmanager
def _signals_forwarded(tools: Sequence[subprocess.Popen[bytes]]) -> Iterator[None]:
    """The tool gets each signal exactly once.

    It shares our process group, so it already has what a terminal sends, but not what is sent to
    our process id. A witness in the same group tells the two apart by dying.
    """

    def new_witness() -> subprocess.Popen[bytes]:
        return subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    witness = new_witness()

    def forward(number: int, _: FrameType | None) -> None:
        nonlocal witness
        try:
            witness.wait(0.05)
        except subprocess.TimeoutExpired:
            for tool in tools:
                tool.send_signal(number)
        else:
            witness.communicate()
            witness = new_witness()

    handlers = dict.fromkeys(_FORWARDED, forward) | {signal.SIGQUIT: lambda number, frame: None}
    before = {
        number: signal.signal(number, handler)
        for number, handler in handlers.items()
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup; the tool inherits that
    }
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
        witness.communicate()


def _end_tree(root: subprocess.Popen[bytes], run_id: str) -> None:
    """Ask, then insist, until none is left: a process may start others while it is being ended."""
    doomed = {psutil.Process(root.pid)} if root.returncode is None else set()
    for number in (signal.SIGTERM, *[signal.SIGKILL] * 5):
        doomed |= {process for process in psutil.process_iter() if _is_marked(process, run_id)}
        for process in list(doomed):
            with suppress(psutil.Error):
                doomed.update(process.children(recursive=True))
        doomed = set(filter(_is_alive, doomed))
        if not doomed:
            return
        for process in doomed:
            with suppress(psutil.Error):
                process.send_signal(number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(map(_is_alive, doomed)) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_marked(process: psutil.Process, run_id: str) -> bool:
    """Finds a daemon, which has left the tree, by the environment that it inherited."""
    with suppress(psutil.Error):
        return process.environ().get(RUN_VARIABLE) == run_id
    return False
