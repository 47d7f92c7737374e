"""Runs the user's tool as their shell would have: same terminal, streams, signals and exit code."""

import math
import re
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from reheard.common.errors import InputError
from reheard.lab.record import signals
from reheard.lab.record.file_limit import raised_file_limit
from reheard.proxy.routing.tool_env import base_urls
from reheard.proxy.server import Proxy
from reheard.traces.schema.summary import STEP_LIMIT_EXIT_CODE, Ended

RUN_VARIABLE = "REHEARD_RUN"
TIMEOUT_EXIT_CODE = 124  # as timeout(1)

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
        if self.code == STEP_LIMIT_EXIT_CODE:
            return "step limit"
        return "crash" if self.code else "finished"


def with_proxy_env(
    proxy: Proxy, command: Sequence[str], variables: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Returns a command and its variables, set for its model calls to come to the proxy."""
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
    """Runs a tool to its end, or until `timeout`.

    `environment` must hold `RUN_VARIABLE`, which marks the processes that a timeout ends. A tool
    that `is_the_users` gets the descriptors that their shell opened, as for `<(...)`, and may
    leave daemons behind.
    """
    tools: list[subprocess.Popen[bytes]] = []
    with signals.forwarded_to(tools), ExitStack() as stack:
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
        stack.enter_context(raised_file_limit())  # only now, so that the tool keeps its own
        try:
            if on_start:
                on_start(tool)
            code = _wait(tool, timeout)
        finally:
            if tool.returncode is None or not is_the_users:
                _end_tree(tool, environment[RUN_VARIABLE])
                tool.wait()
    if code is None:
        return Exit(TIMEOUT_EXIT_CODE, timed_out=True)
    return Exit(code if code >= 0 else 128 - code)


def _wait(tool: subprocess.Popen[bytes], timeout: float | None) -> int | None:
    """Returns the tool's exit code, or None if the time is up first."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    with signals.signal_sleep() as sleep, signals.handled({signal.SIGCHLD: signals.do_nothing}):
        while tool.poll() is None and (left := deadline - time.monotonic()) > 0:
            sleep(min(left, 1))  # SIGCHLD ends it sooner, unless our parent blocked that
    return tool.returncode


def processes_of(run_id: str) -> set[psutil.Process]:
    """Finds what a run started, even a daemon that has left the tree, by its environment."""
    return {process for process in psutil.process_iter() if _is_marked(process, run_id)}


def wait_until_gone(
    processes: Collection[psutil.Process], timeout: float | None, interval: float = 0.02
) -> None:
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(interval)


def _end_tree(root: subprocess.Popen[bytes], run_id: str) -> None:
    """Ends a tool and all that it started, in passes, since one may start others meanwhile."""
    doomed = {psutil.Process(root.pid)} if root.returncode is None else set()
    for number in (signal.SIGTERM, *[signal.SIGKILL] * 5):
        doomed |= processes_of(run_id)
        for process in list(doomed):
            with suppress(psutil.Error):
                doomed.update(process.children(recursive=True))
        doomed = set(filter(_is_alive, doomed))
        if not doomed:
            return
        for process in doomed:
            with suppress(psutil.Error):
                process.send_signal(number)
        wait_until_gone(doomed, _GRACE_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_marked(process: psutil.Process, run_id: str) -> bool:
    with suppress(psutil.Error):
        return process.environ().get(RUN_VARIABLE) == run_id
    return False
