"""A sandbox in Podman or Docker, with the programs of an image.

The engine may be in a virtual machine, as on macOS. So nothing here looks at a container from the
host: all goes through the engine's command, its standard streams and mounted folders.
"""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from io import StringIO
from pathlib import Path

from reheard.common.errors import SandboxError
from reheard.sandbox.isolation.base import Invocation, Isolation, Layout
from reheard.sandbox.isolation.engine import Engine, last_line
from reheard.sandbox.isolation.limits import Limits, Usage

_KILLED = 137
_PID_FILE = "/dev/shm/.reheard-pid"
_START = f'echo $$ >{_PID_FILE}; exec "$@"'
_TERMINATE = (
    f"read -r pid <{_PID_FILE} && kill $pid && echo running && "
    "for tick in 1 2 3 4 5 6 7 8; do kill -0 $pid || break; sleep 0.25; done"
)
_CANNOT_FORK = re.compile(r"(?i)can(?:no|')t fork|fork: ")


class Container(Isolation):
    has_own_programs = True
    # The container's own cgroup counts the times that it met a limit, in v2's files or in v1's.
    limit_counters = (
        "for _file in memory.events memory/memory.oom_control pids.events pids/pids.events; do "
        'while read -r _line; do echo "$_file $_line"; done </sys/fs/cgroup/$_file; done'
    )

    def __init__(self, engine: Engine, image: str) -> None:
        """Pulls the image if need be. Raises SandboxError if it cannot be had."""
        self._engine = engine
        self.image, self.runs_host_programs = image, engine.is_local
        self.image_id: str = engine.image_id(image)

    def invocation(self, layout: Layout, command: Sequence[str]) -> Invocation:
        words = ["run", "--interactive", f"--name={layout.name}", f"--workdir={layout.cwd}"]
        words += [*self._confinement(), *self._limits(layout.limits), *self._mounts(layout)]
        if not layout.network:
            words.append("--network=none")
        if layout.strict_root:
            words.append("--read-only")
        words += (f"--env={name}={value}" for name, value in layout.variables.items())
        words += [f"--entrypoint={command[0]}", "--", self.image_id, *command[1:]]
        return Invocation([self._engine.program, *words], os.environ, Path("/"))

    def invocation_inside(self, layout: Layout, command: Sequence[str]) -> Invocation:
        """Returns the host command that runs `command` in a container that is already running."""
        words = ["exec", "--interactive", layout.name, "/bin/sh", "-c", _START, "sh", *command]
        return Invocation([self._engine.program, *words], os.environ, Path("/"))

    def terminate_inside(self, layout: Layout) -> bool:
        """Sends SIGTERM to the command of `invocation_inside`, and gives it two seconds to end.

        Returns whether it was still running. The engine's client passes on no signal, and Podman's
        exits with 0 when it gets one.
        """
        return "running" in self._output_of(layout, _TERMINATE)

    def counters(self, layout: Layout) -> str:
        """Returns a running container's /proc/net/snmp and snmp6, and its `limit_counters`."""
        script = f"command -p cat /proc/net/snmp /proc/net/snmp6; {self.limit_counters}"
        return self._output_of(layout, script)

    def has_program(self, name: str) -> bool:
        words = ["run", *self._confinement(), "--network=none", "--entrypoint=/bin/sh", "--"]
        script = 'command -v "$1" || true'
        done = self._engine.ask(*words, self.image_id, "-c", script, "sh", name)
        if done.returncode:
            raise SandboxError(f"the image {self.image} does not start: {last_line(done.stderr)}")
        return bool(done.stdout.strip())

    def usage(self, launcher: int) -> Usage:
        """Measures nothing: the launcher is only a client, and the engine applies the limits."""
        return Usage(processes=0, memory=0)

    def resource_counted(self, counters: str) -> str | None:
        if re.search(r"(?m)^memory\S+ oom_kill [1-9]", counters):
            return "memory"
        if re.search(r"(?m)^pids\S+ max [1-9]", counters):
            return "processes"
        return None

    def resource_that_ended(self, exit_code: int, output: str) -> str | None:
        if _CANNOT_FORK.search(output[-1000:]):
            return "processes"
        return "memory" if exit_code == _KILLED else None

    def stop(self, layout: Layout) -> None:
        words = ["rm", "--force", "--volumes"]
        if self._engine.is_podman:
            words.append("--time=0")  # Docker does not wait in any case
        self._engine.ask(*words, layout.name)

    def _output_of(self, layout: Layout, script: str) -> str:
        return self._engine.ask("exec", layout.name, "/bin/sh", "-c", script).stdout

    def _confinement(self) -> Iterator[str]:
        yield from ("--rm", "--log-driver=none", "--cap-drop=ALL")
        # With SELinux, the only other way to reach a mount is to relabel the user's files.
        yield from ("--security-opt=no-new-privileges", "--security-opt=label=disable")
        if self._engine.is_podman:
            yield "--http-proxy=false"
        # Whoever we are on the host must own what is written. Without root, that is their root.
        if self._engine.is_rootless:
            yield "--user=0:0"
        else:
            yield f"--user={os.getuid()}:{os.getgid()}"

    def _limits(self, limits: Limits) -> Iterator[str]:
        if self._engine.limits_memory:
            yield from (f"--memory={limits.memory}", f"--memory-swap={limits.memory}")
        if self._engine.limits_processes:
            yield f"--pids-limit={limits.processes}"

    def _mounts(self, layout: Layout) -> Iterator[str]:
        for inside, host in layout.read_only.items():
            if inside not in layout.writable and inside not in layout.masked:
                yield _mount("type=bind", f"src={host}", f"dst={inside}", "readonly")
        for inside, host in layout.writable.items():
            yield _mount("type=bind", f"src={host}", f"dst={inside}")
        for path in layout.masked:
            if not path.is_dir():
                yield _mount("type=bind", "src=/dev/null", f"dst={path}", "readonly")
            elif self._engine.is_podman:  # which would fill it with what it hides
                yield _mount("type=tmpfs", f"dst={path}", "notmpcopyup")
            else:
                yield _mount("type=tmpfs", f"dst={path}")


def _mount(*fields: str) -> str:
    """Returns a --mount option. Both engines read it as CSV, so a path may hold any sign."""
    csv.writer(row := StringIO()).writerow(fields)
    return f"--mount={row.getvalue().removesuffix('\r\n')}"
