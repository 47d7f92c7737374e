"""Podman or Docker, reached only through its command. It may be in a virtual machine."""

import logging
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from reheard.common.errors import SandboxError
from reheard.common.jsonutil import as_object, loads_or_none
from reheard.common.text import one_line

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class Engine:
    program: str
    is_podman: bool
    """Also where it is installed under Docker's name."""
    is_rootless: bool
    is_local: bool
    """Whether containers run on our own kernel, so that our programs can run in them."""
    limits_memory: bool
    limits_processes: bool

    def ask(self, *words: str) -> subprocess.CompletedProcess[str]:
        """Runs one of the engine's commands, and returns it whether or not it failed."""
        return _ask(self.program, *words)

    def image_id(self, image: str) -> str:
        """Returns an image's id, and pulls it if need be. Raises SandboxError if that fails."""
        inspect = "image", "inspect", "--format={{.Id}}", "--", image
        if (found := self.ask(*inspect)).returncode == 0:
            return found.stdout.strip()
        if image.startswith("localhost/"):  # Podman's name for what was built here
            raise SandboxError(f"there is no image {image}; build it, or name another with --image")
        log.info("pulling the image %s, once; this may take minutes", image)
        pull = [self.program, "pull", "--quiet", "--", image]
        pulled = subprocess.run(pull, capture_output=True, text=True, errors="replace")
        if pulled.returncode:
            raise SandboxError(
                f"cannot pull the image {image} ({last_line(pulled.stderr)}); "
                "name another with --image"
            )
        return self.ask(*inspect).stdout.strip() or pulled.stdout.strip()


@cache
def connect(program: str) -> Engine:
    """Asks an engine what it can do. Raises SandboxError if it is not running."""
    done = _ask(program, "info", "--format={{json .}}")
    info = as_object(loads_or_none(done.stdout))
    if done.returncode or not info or info.get("ServerErrors"):
        cause = last_line(done.stderr or str(info.get("ServerErrors") or ""))
        raise SandboxError(f"{Path(program).name} is installed but does not answer ({cause})")
    is_linux = sys.platform == "linux"
    if host := as_object(info.get("host")):
        is_rootless = bool(as_object(host.get("security")).get("rootless"))
        controllers = host.get("cgroupControllers") or []
        if is_rootless and host.get("cgroupVersion") == "v1":  # it lists them, but may use none
            controllers = []
        engine = Engine(
            program=program,
            is_podman=True,
            is_rootless=is_rootless,
            is_local=is_linux and not host.get("serviceIsRemote"),
            limits_memory="memory" in controllers,
            limits_processes="pids" in controllers,
        )
    else:
        engine = Engine(
            program=program,
            is_podman=False,
            is_rootless="name=rootless" in (info.get("SecurityOptions") or []),
            is_local=is_linux and info.get("OperatingSystem") != "Docker Desktop",
            limits_memory=bool(info.get("MemoryLimit")),
            limits_processes=bool(info.get("PidsLimit")),
        )
    if not (engine.limits_memory and engine.limits_processes):
        log.warning("%s cannot limit memory and processes here: it has no cgroup", program)
    return engine


def last_line(printed: str) -> str:
    return one_line(printed.strip().rpartition("\n")[2], 200) or "no output"


def _ask(program: str, *words: str) -> subprocess.CompletedProcess[str]:
    command = [program, *words]
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
            start_new_session=True,  # Ctrl-C must not interrupt the removal of a container
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"no answer in {_ANSWER_SECONDS} s")
