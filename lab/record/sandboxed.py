"""Runs a tool on a copy in the sandbox, with the proxy as its only way out."""

import logging
import shutil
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
from reheard.sandbox.isolation.base import Layout
from reheard.sandbox.isolation.limits import Monitor
from reheard.sandbox.isolation.netns import listen_inside
from reheard.sandbox.workspace import Workspace

log = logging.getLogger(__name__)

_READY = ".reheard-ready"
_GATE = f'until [ -e /tmp/{_READY} ]; do sleep 0.01; done; rm /tmp/{_READY}; exec "$@"'
_START_SECONDS = 600  # an image may have to be pulled


def keys_for(variables: Mapping[str, str], real: Mapping[str, str]) -> Keys:
    return Keys({name: value for name, value in variables.items() if value.startswith(DUMMY)}, real)


def run_sandboxed(
    recording: Recording,
    workspace: Workspace,
    command: Sequence[str],
    output: int | None = None,
    on_start: Callable[[int], None] = lambda pid: None,
) -> Exit:
    """Runs the tool to its end. `on_start` gets the id of a process in the sandbox's network."""
    sandbox, isolation = workspace.sandbox, workspace.sandbox.isolation
    layout = sandbox.layout(workspace.scratch)
    # A base URL is the one kind of path that means the same inside an image.
    urls = {
        k: v for k, v in sandbox.setup.variables.items() if v.startswith(("http", "{base_url}"))
    }
    urls = {name: url for name, url in urls.items() if not name.lower().endswith("_proxy")}
    command, variables = with_proxy_env(recording.proxy, command, {**urls, **layout.variables})
    if isolation.is_isolated:  # the bundles are in the store, which is hidden
        for name in BUNDLE_VARIABLES:
            shutil.copy(variables[name], workspace.scratch / "tmp" / f".reheard-{name}.pem")
            variables[name] = f"/tmp/.reheard-{name}.pem"
        command = ["/bin/sh", "-c", _GATE, "sh", *command]
    layout = replace(layout, variables=variables | {RUN_VARIABLE: recording.id})
    call = isolation.invocation(layout, [workspace.relocated(word) for word in command])

    def started(launcher: subprocess.Popen[bytes]) -> None:
        Thread(target=_enforce_limits, args=(workspace, launcher), daemon=True).start()
        if isolation.is_isolated:
            on_start(_let_in_proxy(recording, workspace, layout, launcher))
            (workspace.scratch / "tmp" / _READY).touch()

    try:
        return run_tool(
            call.command,
            {**call.variables, RUN_VARIABLE: recording.id},
            call.folder,
            timeout=sandbox.setup.timeout,
            output=output,
            on_start=started,
            is_the_users=False,
        )
    finally:
        isolation.stop(layout)


def _enforce_limits(workspace: Workspace, launcher: subprocess.Popen[bytes]) -> None:
    sandbox = workspace.sandbox
    usage = partial(sandbox.isolation.usage, launcher.pid)
    monitor = Monitor(sandbox.limits, workspace.scratch, usage)
    while launcher.returncode is None:
        if limit := monitor.check():
            log.warning("the tool was ended: %s", limit)
            launcher.kill()
            return
        time.sleep(0.05)


def _let_in_proxy(
    recording: Recording, workspace: Workspace, layout: Layout, launcher: subprocess.Popen[bytes]
) -> int:
    """Has the proxy listen inside the sandbox's network, and returns a process there."""
    deadline = time.monotonic() + _START_SECONDS
    while (pid := workspace.sandbox.isolation.process_inside(layout, launcher.pid)) is None:
        if launcher.poll() is not None or time.monotonic() > deadline:
            raise SandboxError("the sandbox did not start the tool")
        time.sleep(0.005)
    try:
        recording.proxy.also_serve(listen_inside(pid, recording.proxy.router.port))
    except OSError as error:
        advice = "use Podman, or run as root, since Docker's containers belong to root"
        raise SandboxError(f"cannot reach into the sandbox ({error}); {advice}") from error
    return pid
