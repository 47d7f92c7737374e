"""Processes that outlive the tool, such as a daemon that it started or a tmux server.

They have the proxy's address in their environment, and would fail or hang once it is gone. They
are the user's, so none is ended. A forwarder takes the port over, in a process of its own that
runs this module and exits after the last of them.
"""

import logging
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import msgspec
import psutil

from reheard.lab.record.file_limit import raised_file_limit
from reheard.lab.record.process import RUN_VARIABLE, processes_of, wait_until_gone
from reheard.proxy.forwarder import ForwardingRoutes, forwarder
from reheard.proxy.server import Proxy

log = logging.getLogger(__name__)

_EXITING_SECONDS = 0.5  # a tool's helpers often end just after it does
_POLL_SECONDS = 1
_TMUX_SECONDS = 5


@dataclass(frozen=True, slots=True)
class _Handover:
    """What the forwarder's process reads from its standard input."""

    run_id: str
    descriptor: int
    routes: ForwardingRoutes
    restored: set[int]
    """The ids of the tmux servers that no longer need the port."""


def leave_working(proxy: Proxy, tool_variables: Mapping[str, str]) -> None:
    """Keeps what the tool left running in working order. Call it while `proxy` still listens."""
    run_id = tool_variables[RUN_VARIABLE]
    wait_until_gone(processes_of(run_id), _EXITING_SECONDS)
    names = {process: _name(process) for process in processes_of(run_id)}
    originals = {
        name: proxy.environment.get(name)
        for name, value in tool_variables.items()
        if proxy.environment.get(name) != value
    }
    restored = {
        process.pid
        for process, name in names.items()
        if name.startswith("tmux") and _restore_tmux(process, originals)
    }
    if left := sorted({name for process, name in names.items() if process.pid not in restored}):
        _start_forwarder(proxy, run_id, restored)
        log.warning(
            "the tool left %s running; from here on, that traffic is passed on but not recorded",
            ", ".join(left),
        )


def _name(process: psutil.Process) -> str:
    try:
        return process.name()
    except psutil.Error:
        return f"process {process.pid}"


def _restore_tmux(server: psutil.Process, originals: Mapping[str, str | None]) -> bool:
    """Gives a tmux server the user's own variables back, for the windows that it opens later."""
    script = "".join(
        f"set-environment -gu {name}\n"
        if value is None
        else f"set-environment -g {name} {shlex.quote(value)}\n"
        for name, value in originals.items()
    )
    try:
        paths = [str(one.laddr) for one in server.net_connections("unix") if one.laddr]
        if paths:  # a client has none
            command = [server.exe(), "-S", paths[0], "source-file", "-"]
            subprocess.run(
                command,
                input=script.encode(),
                capture_output=True,
                check=True,
                timeout=_TMUX_SECONDS,
            )
    except (psutil.Error, subprocess.SubprocessError, OSError):
        log.debug("tmux keeps our variables, and so needs the forwarder", exc_info=True)
        return False
    return bool(paths)


def _start_forwarder(proxy: Proxy, run_id: str, restored: set[int]) -> None:
    with proxy.release_listener() as listener:
        handover = _Handover(run_id, listener.fileno(), ForwardingRoutes.of(proxy.shared), restored)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env=proxy.environment,
            stdin=subprocess.PIPE,  # an upstream's URL may hold a key
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    assert process.stdin is not None
    with process.stdin:
        process.stdin.write(msgspec.json.encode(handover))


def _forward_while_needed(handover: _Handover, environment: Mapping[str, str]) -> None:
    listener = socket.socket(fileno=handover.descriptor)
    with raised_file_limit(), forwarder(listener, handover.routes, environment):
        while users := _still_running(handover.run_id, handover.restored):
            wait_until_gone(users, None, _POLL_SECONDS)  # they may have started others


def _still_running(run_id: str, but: Collection[int]) -> list[psutil.Process]:
    return [process for process in processes_of(run_id) if process.pid not in but]


if __name__ == "__main__":
    _forward_while_needed(msgspec.json.decode(sys.stdin.buffer.read(), type=_Handover), os.environ)
