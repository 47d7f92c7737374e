"""Runs a tool on a copy in the sandbox, with the proxy as its only way out."""

import logging
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from threading import Thread

from reheard.common.errors import SandboxError
from reheard.lab.record.process import RUN_VARIABLE, Exit, run_tool, with_proxy_env
from reheard.lab.record.session import Recording
from reheard.proxy.bridge.keys import Keys
from reheard.proxy.mitm.certificates import BUNDLE_VARIABLES
from reheard.sandbox.dummies import DUMMY
from reheard.sandbox.isolation.base import Invocation, Layout
from reheard.sandbox.isolation.container import Container
from reheard.sandbox.isolation.limits import Monitor
from reheard.sandbox.isolation.netns import listen_inside
from reheard.sandbox.isolation.tunnel.host import running_with_tunnel
from reheard.sandbox.workspace import Workspace

log = logging.getLogger(__name__)

_READY = ".reheard-ready"
_GATE = f'until [ -e /tmp/{_READY} ]; do sleep 0.005; done; rm /tmp/{_READY}; exec "$@"'
_START_SECONDS = 60

type Launcher = subprocess.Popen[bytes]


def keys_for(variables: Mapping[str, str], real: Mapping[str, str]) -> Keys:
    """Pairs the dummy keys that the tool holds with the real ones, for the proxy to swap."""
    return Keys({name: value for name, value in variables.items() if value.startswith(DUMMY)}, real)


def run_sandboxed(
    recording: Recording,
    workspace: Workspace,
    command: Sequence[str],
    output: int | None = None,
    on_start: Callable[[int], None] = lambda pid: None,
    on_container: Callable[[Callable[[], str]], None] = lambda read_counters: None,
) -> Exit:
    """Runs the tool to its end.

    In bubblewrap, `on_start` gets the id of a process in the sandbox's network. A container has no
    such process on the host, so `on_container` gets a function that reads its /proc/net/snmp and
    snmp6, and that still gives the last counts after the end.
    """
    isolation = workspace.sandbox.isolation
    layout, command = _with_proxy(recording, workspace, command)

    def run(call: Invocation, started: Callable[[Launcher], None] = lambda _: None) -> Exit:
        def watch(launcher: Launcher) -> None:
            Thread(target=_enforce_limits, args=(workspace, launcher), daemon=True).start()
            started(launcher)

        return run_tool(
            call.command,
            {RUN_VARIABLE: recording.id, **call.variables},
            call.folder,
            timeout=workspace.sandbox.setup.timeout,
            output=output,
            on_start=watch,
            is_the_users=False,
        )

    def open_gate(launcher: Launcher) -> None:
        on_start(_let_in_proxy(recording, workspace, layout, launcher))
        (workspace.scratch / "tmp" / _READY).touch()

    if isinstance(isolation, Container):
        counters, call = None, isolation.invocation_inside(layout, command)
        # `run_tool` ends each process that has its mark, and must leave the container's to us.
        call = replace(call, variables={**call.variables, RUN_VARIABLE: layout.name})
        with running_with_tunnel(isolation, layout, recording.proxy.router.port):
            on_container(lambda: counters or isolation.counters(layout))
            exit = run(call)
            if isolation.terminate_inside(layout) and not exit.timed_out:
                exit = Exit(128 + signal.SIGTERM)
            counters = isolation.counters(layout)
        if resource := isolation.resource_counted(counters):
            log.warning("the tool met a limit: %s", layout.limits.exceeded(resource))
        return exit
    if isolation.is_isolated:
        return run(
            isolation.invocation(layout, ["/bin/sh", "-c", _GATE, "sh", *command]), open_gate
        )
    return run(isolation.invocation(layout, command))


def _with_proxy(
    recording: Recording, workspace: Workspace, command: Sequence[str]
) -> tuple[Layout, list[str]]:
    """Returns the tool's layout and command, set for its model calls to come to the proxy."""
    sandbox = workspace.sandbox
    layout = sandbox.layout(workspace.scratch)
    # A base URL is the one kind of path that means the same inside an image.
    urls = {
        name: value
        for name, value in sandbox.setup.variables.items()
        if value.startswith(("http", "{base_url}")) and not name.lower().endswith("_proxy")
    }
    command, variables = with_proxy_env(recording.proxy, command, {**urls, **layout.variables})
    if sandbox.isolation.is_isolated:  # the bundles are in the store, which is hidden
        for name in BUNDLE_VARIABLES:
            shutil.copy(variables[name], workspace.scratch / "tmp" / f".reheard-{name}.pem")
            variables[name] = f"/tmp/.reheard-{name}.pem"
    layout = replace(layout, variables=variables | {RUN_VARIABLE: recording.id})
    return layout, [workspace.relocated(word) for word in command]


def _enforce_limits(workspace: Workspace, launcher: Launcher) -> None:
    sandbox = workspace.sandbox
    usage = partial(sandbox.isolation.usage, launcher.pid)
    monitor = Monitor(sandbox.limits, workspace.scratch, usage)
    while launcher.returncode is None:
        if limit := monitor.check():
            log.warning("the tool was ended: %s", limit)
            sandbox.isolation.kill_inside(launcher.pid)
            launcher.kill()
            return
        time.sleep(0.05)


def _let_in_proxy(
    recording: Recording, workspace: Workspace, layout: Layout, launcher: Launcher
) -> int:
    """Has the proxy listen inside the sandbox's network, and returns a process there."""
    deadline = time.monotonic() + _START_SECONDS
    while (pid := workspace.sandbox.isolation.process_inside(layout, launcher.pid)) is None:
        if launcher.poll() is not None or time.monotonic() > deadline:
            raise SandboxError("the sandbox did not start the tool")
        time.sleep(0.002)
    try:
        recording.proxy.also_serve(listen_inside(pid, recording.proxy.router.port))
    except OSError as error:
        advice = "pass --sandbox podman or --sandbox docker"
        raise SandboxError(f"cannot reach into the sandbox ({error}); {advice}") from error
    return pid
