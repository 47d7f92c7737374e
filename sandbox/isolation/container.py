"""Podman or Docker, with the programs of an image."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from reheard.sandbox.isolation.base import Invocation, Isolation, Layout


class Container(Isolation):
    has_own_programs = True

    def __init__(self, program: str, image: str) -> None:
        self._program, self._image = program, image
        self._is_docker = Path(program).name == "docker"

    def invocation(self, layout: Layout, command: Sequence[str]) -> Invocation:
        words = [self._program, "run", "--rm", "--interactive", f"--name={layout.name}"]
        words += ["--cap-drop=ALL", "--security-opt=no-new-privileges", f"--workdir={layout.cwd}"]
        if not layout.network:
            words.append("--network=none")
        if self._is_docker:  # or its files would belong to root
            words.append(f"--user={os.getuid()}:{os.getgid()}")
        else:
            words.append("--http-proxy=false")
        words += (f"--volume={host}:{inside}:ro" for inside, host in layout.read_only.items())
        words += (f"--volume={host}:{inside}" for inside, host in layout.writable.items())
        words += map(self._mask, layout.masked)
        words += (f"--env={name}={value}" for name, value in layout.variables.items())
        words += [f"--entrypoint={command[0]}", "--", self._image, *command[1:]]
        return Invocation(words, os.environ, Path("/"))

    def process_inside(self, layout: Layout, launcher: int) -> int | None:
        pid = self._ask("inspect", "--format={{.State.Pid}}", layout.name).strip()
        return int(pid) or None if pid.isdigit() else None

    def stop(self, layout: Layout) -> None:
        self._ask("kill", layout.name)
        self._ask("rm", "--force", layout.name)

    def _mask(self, path: Path) -> str:
        if not path.is_dir():
            return f"--volume={os.devnull}:{path}:ro"
        return f"--mount=type=tmpfs,dst={path}{'' if self._is_docker else ',notmpcopyup'}"

    def _ask(self, *words: str) -> str:
        command = [self._program, *words]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout
