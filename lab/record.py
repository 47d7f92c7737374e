"""`record` and `serve`: a tool behind the proxy, and a proxy that waits for tools."""

import os
import re
import shutil
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from reheard.lab.recording import Recording, Settings, recording
from reheard.lab.tool import RUN_VARIABLE, run_tool
from reheard.proxy.environment import base_urls
from reheard.traces.call import Call
from reheard.traces.errors import InputError
from reheard.traces.run import Run

_LAUNCHER = re.compile(
    r"python[\d.]*|node|bun|deno|npx|uvx?|pipx|env|run|(ba|z)?sh|-\w*|--.*|.*=.*"
)


@dataclass(frozen=True, slots=True)
class Recorded:
    run: Run
    exit_code: int
    passed_by: list[str]
    """Hosts that the tool reached without being recorded, the busiest first."""
    distrusting: list[str]
    """Model hosts for which the tool refused our certificate."""


def record(
    command: Sequence[str],
    settings: Settings,
    *,
    variables: Mapping[str, str] = {},
    workspace: Path | None = None,
    timeout: float | None = None,
    output: int | None = None,
) -> Recorded:
    """Run a tool where the user stands. `{base_url}` in its command or `variables` expands."""
    environment = {**os.environ, **variables}
    workspace = workspace or Path.cwd()
    if shutil.which(command[0], path=environment.get("PATH")) is None:
        raise InputError(f"cannot run {command[0]}: no such program, or it is not executable")
    if not settings.upstream and "{base_url}" in " ".join([*command, *variables.values()]):
        raise InputError("{base_url} needs --upstream, to say where those calls should go")
    settings = replace(settings, tool=settings.tool or tool_name(command))
    with recording(settings, environment, workspace, tuple(command)) as active:
        base_url = base_urls(active.proxy.router)["OPENAI_BASE_URL"]
        words = [word.replace("{base_url}", base_url) for word in command]
        environment |= active.proxy.variables() | {RUN_VARIABLE: active.run.id}
        for name, value in variables.items():
            if "{base_url}" in value:
                environment[name] = value.replace("{base_url}", base_url)
        exit = run_tool(words, environment, workspace, timeout, output)
        active.facts = {"ended": exit.ended, "exit_code": exit.code}
    return _recorded(active, exit.code)


def serve(
    settings: Settings,
    on_ready: Callable[[str, Mapping[str, str]], None],
    on_call: Callable[[Call], None],
) -> Recorded:
    """Record until interrupted. `on_ready` gets the address, and the variables for a tool."""
    stop = Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda number, frame: stop.set())
    with recording(settings, os.environ, Path.cwd(), on_call=on_call) as active:
        router = active.proxy.router
        on_ready(router.address, base_urls(router) if router.upstream else active.proxy.variables())
        stop.wait()
        active.facts = {"ended": "finished"}
    return _recorded(active, 0)


def tool_name(command: Sequence[str]) -> str:
    """`aider` for `python -m aider`, and `agent` for `node ./agent.js`."""
    names = [Path(word).name for word in command]
    for word, name in zip(command, names, strict=True):
        if word in ("-c", "-e"):
            break
        if not _LAUNCHER.fullmatch(name):
            return re.sub(r"\.(py|[cm]?js|ts|sh)$", "", name)
    return names[0]


def _recorded(active: Recording, exit_code: int) -> Recorded:
    addon = active.proxy.addon
    passed_by = [host for host, _ in addon.shared.passed_by.most_common()]
    return Recorded(active.run, exit_code, passed_by, sorted(addon.distrusting))
