"""A tool run on a copy in the sandbox, with the proxy as its only way out."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reheard.common.errors import InputError, SandboxError
from reheard.lab.record.process import RUN_VARIABLE, Exit, run_tool, with_proxy_env
from reheard.lab.record.session import Recording
from reheard.proxy.bridge.keys import Keys
from reheard.proxy.mitm.certificates import BUNDLE_VARIABLES
from reheard.sandbox.dummies import DUMMY
from reheard.sandbox.isolation import mounts as lending
from reheard.sandbox.isolation.backends import Layout
from reheard.sandbox.isolation.netns import listen_inside
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.workspace import Sandbox, Workspace

_READY = ".reheard-ready"
_GATE = f'until [ -e /tmp/{_READY} ]; do sleep 0.01; done; rm /tmp/{_READY}; exec "$@"'
_START_SECONDS = 600  # an image may have to be pulled
_INTERPRETER = re.compile(r"python[\d.]*|node|bun|deno|(?:ba|z)?sh|run")


def stage_for(
    scene: RunSetup, sandbox: str, mounts: Sequence[Path], secret: Sequence[Path]
) -> tuple[Sandbox, list[str]]:
    """A stage on which `scene.command` can run, and that command as it is to be run there.

    With no `launched_from` the command is a stranger's, and none of the files it names is lent.
    """
    command, lent = list(scene.command), list(mounts)
    programs = [word for word in command[:1] if "/" not in word]
    if scene.launched_from:
        for index in range(len(programs), len(command)):  # a bare name is found on PATH
            if named := lending.named_in(command[index], Path(scene.launched_from)):
                name, path = named
                lent += _lent_for(path, index, scene)
                programs += [str(path)] * (path.is_file() and os.access(path, os.X_OK))
                if scene.launched_from != scene.cwd and path in lent:
                    command[index] = str(path).join(command[index].rsplit(name, 1))
        modules = map(Path, scene.variables.get("PYTHONPATH", "").split(os.pathsep))
        lent += (path for path in modules if path.is_absolute() and _is_outside(path, scene))
    found = shutil.which(command[0], path=scene.variables.get("PATH"))
    if scene.image and found and lending.may_lend(Path(found)):
        command[0] = found  # the image has a PATH of its own
    elif not (found or scene.image or "/" in command[0]):
        raise InputError(f"cannot run {command[0]}: no such program; give a command after --")
    return Sandbox(scene, sandbox, programs=programs, lent=lent, secret=secret), command


def _lent_for(path: Path, index: int, scene: RunSetup) -> list[Path]:
    """For a file on the command line. In the workspace, only the tool itself is today's."""
    if _is_outside(path, scene):
        return lending.with_siblings(path)
    is_script = _INTERPRETER.fullmatch(Path(scene.command[index - 1]).name) is not None
    is_tool = index == 0 or is_script or f"{path.name}:" in scene.command[index]
    dependencies = (
        [Path(scene.root, name) for name in scene.start.dependencies] if scene.start else []
    )
    is_own = path.is_relative_to(scene.root) and not any(map(path.is_relative_to, dependencies))
    return [path] * (is_tool and is_own and path.is_file())


def _is_outside(path: Path, scene: RunSetup) -> bool:
    overlaps = path.is_relative_to(scene.root) or Path(scene.root).is_relative_to(path)
    return not overlaps and path.exists() and lending.may_lend(path)


def keys_for(variables: Mapping[str, str], real: Mapping[str, str]) -> Keys:
    return Keys({name: value for name, value in variables.items() if value.startswith(DUMMY)}, real)


def run_sandboxed(
    recording: Recording, copy: Workspace, command: Sequence[str], output: int | None = None
) -> Exit:
    stage, isolation = copy.stage, copy.stage.isolation
    layout = stage.layout(copy)
    # A base URL is the one kind of path that means the same inside an image.
    urls = {k: v for k, v in stage.scene.variables.items() if v.startswith(("http", "{base_url}"))}
    urls = {name: url for name, url in urls.items() if not name.lower().endswith("_proxy")}
    command, variables = with_proxy_env(recording.proxy, command, {**urls, **layout.variables})
    if isolation.is_sealed:  # the bundles are in the store, which is out of sight
        for name in BUNDLE_VARIABLES:
            shutil.copy(variables[name], copy.scratch / "tmp" / f".reheard-{name}.pem")
            variables[name] = f"/tmp/.reheard-{name}.pem"
        command = ["/bin/sh", "-c", _GATE, "sh", *command]
    layout = replace(layout, variables=variables | {RUN_VARIABLE: recording.id})
    call = isolation.invocation(layout, [copy.relocated(word) for word in command])
    try:
        return run_tool(
            call.command,
            {**call.variables, RUN_VARIABLE: recording.id},
            call.folder,
            timeout=stage.scene.timeout,
            output=output,
            on_start=lambda tool: _open_doorway(recording, copy, layout, tool),
            is_the_users=False,
        )
    finally:
        isolation.stop(layout)


def _open_doorway(
    recording: Recording, copy: Workspace, layout: Layout, launcher: subprocess.Popen[bytes]
) -> None:
    isolation = copy.stage.isolation
    if not isolation.is_sealed:
        return
    deadline = time.monotonic() + _START_SECONDS
    while (pid := isolation.process_inside(layout, launcher.pid)) is None:
        if launcher.poll() is not None or time.monotonic() > deadline:
            raise SandboxError("the sandbox did not start the tool")
        time.sleep(0.005)
    try:
        recording.proxy.also_serve(listen_inside(pid, recording.proxy.router.port))
    except OSError as error:
        advice = "use Podman, or run as root, since Docker's containers belong to root"
        raise SandboxError(f"cannot reach into the sandbox ({error}); {advice}") from error
    (copy.scratch / "tmp" / _READY).touch()
