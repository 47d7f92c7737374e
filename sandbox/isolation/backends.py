"""Ways to run a command so that it sees a copy of the workspace, and little else."""

import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from reheard.common.errors import SandboxError
from reheard.sandbox.isolation.mounts import SYSTEM_FOLDERS

# Of /etc, what programs need and no one keeps secrets in.
_SETTINGS = (
    "alternatives ld.so.* passwd group nsswitch.conf hosts localtime timezone os-release protocols "
    "services mime.types ssl/certs ssl/openssl.cnf ca-certificates* pki/tls/certs pki/ca-trust "
    "python3* perl java* fonts terminfo"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """What a command is to see. Each mapping leads from a path inside to one on the host."""

    name: str
    writable: Mapping[Path, Path]
    lent: Mapping[Path, Path]
    dependencies: Mapping[Path, Path]
    """Lent too, but writes are allowed and thrown away where that can be done."""
    masked: Sequence[Path]
    cwd: Path
    variables: Mapping[str, str]
    network: bool = False


@dataclass(frozen=True, slots=True)
class Invocation:
    command: Sequence[str]
    variables: Mapping[str, str]
    folder: Path


class Isolation(ABC):
    is_sealed = True
    has_own_programs = False

    @abstractmethod
    def invocation(self, layout: Layout, command: Sequence[str]) -> Invocation: ...

    def process_inside(self, layout: Layout, launcher: int) -> int | None:
        """The id of a process in the sandbox's network, once there is one."""
        ours = Path("/proc/self/ns/net").readlink()
        with suppress(psutil.Error, OSError):
            for child in psutil.Process(launcher).children():
                if Path(f"/proc/{child.pid}/ns/net").readlink() != ours:
                    return child.pid
        return None

    def stop(self, layout: Layout) -> None:
        """End whatever outlives a launcher that was killed."""
        return


class Bubblewrap(Isolation):
    def __init__(self, program: str) -> None:
        self._program = program

    def invocation(self, layout: Layout, command: Sequence[str]) -> Invocation:
        mounts: dict[Path, list[str | Path]] = {}
        for folder in filter(Path.exists, SYSTEM_FOLDERS):
            link = folder.is_symlink()
            mounts[folder] = ["--symlink", folder.readlink()] if link else ["--ro-bind", folder]
        for pattern in [*_SETTINGS.split(), *["resolv.conf"] * layout.network]:
            mounts |= {path: ["--ro-bind-try", path] for path in Path("/etc").glob(pattern)}
        mounts |= {Path("/proc"): ["--proc"], Path("/dev"): ["--dev"]}
        for inside, host in layout.lent.items():
            is_link = inside == host and host.is_symlink() and not host.is_dir()
            mounts[inside] = ["--symlink", host.readlink()] if is_link else ["--ro-bind", host]
        for inside, host in layout.dependencies.items():
            overlay = _has_overlays(self._program)
            mounts[inside] = (
                ["--overlay-src", host, "--tmp-overlay"] if overlay else ["--ro-bind", host]
            )
        for path in layout.masked:
            mounts[path] = ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
        mounts |= {inside: ["--bind", host] for inside, host in layout.writable.items()}
        words: list[str | Path] = [self._program, "--unshare-all", "--die-with-parent"]
        words += ["--new-session", "--cap-drop", "ALL", *["--share-net"] * layout.network]
        for inside in sorted(mounts, key=lambda path: path.parts):  # parents first
            words += [*mounts[inside], inside]
        words += ["--chdir", layout.cwd, "--", *command]
        return Invocation(list(map(str, words)), layout.variables, Path("/"))


class Container(Isolation):
    """Podman or Docker, for a task that names an image."""

    has_own_programs = True

    def __init__(self, program: str, image: str) -> None:
        self._program, self._image = program, image

    def invocation(self, layout: Layout, command: Sequence[str]) -> Invocation:
        words = [self._program, "run", "--rm", "--interactive", f"--name={layout.name}"]
        words += ["--cap-drop=ALL", "--security-opt=no-new-privileges", f"--workdir={layout.cwd}"]
        words += ["--network=none"] * (not layout.network)
        if Path(self._program).name == "docker":  # or its files would belong to root
            words.append(f"--user={os.getuid()}:{os.getgid()}")
        else:
            words.append("--http-proxy=false")
        lent = {**layout.lent, **layout.dependencies}
        words += (f"--volume={host}:{inside}:ro" for inside, host in lent.items())
        words += (f"--volume={host}:{inside}" for inside, host in layout.writable.items())
        for path in layout.masked:
            hide = f"--mount=type=tmpfs,dst={path}" + ",notmpcopyup" * ("podman" in self._program)
            words.append(hide if path.is_dir() else f"--volume={os.devnull}:{path}:ro")
        words += (f"--env={name}={value}" for name, value in layout.variables.items())
        words += [f"--entrypoint={command[0]}", "--", self._image, *command[1:]]
        return Invocation(words, os.environ, Path("/"))

    def process_inside(self, layout: Layout, launcher: int) -> int | None:
        pid = self._ask("inspect", "--format={{.State.Pid}}", layout.name).strip()
        return int(pid) or None if pid.isdigit() else None

    def stop(self, layout: Layout) -> None:
        self._ask("kill", layout.name)
        self._ask("rm", "--force", layout.name)

    def _ask(self, *words: str) -> str:
        command = [self._program, *words]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout


class NoIsolation(Isolation):
    """For those already in a throwaway container. The copy is not at the workspace's own path."""

    is_sealed = False

    def invocation(self, layout: Layout, command: Sequence[str]) -> Invocation:
        root = max(
            (p for p in layout.writable if layout.cwd.is_relative_to(p)), key=lambda p: p.parts
        )
        for inside, host in layout.dependencies.items():
            with suppress(FileExistsError, FileNotFoundError):
                (layout.writable[root] / inside.relative_to(root)).symlink_to(host)
        folder = layout.writable[root] / layout.cwd.relative_to(root)
        return Invocation(command, layout.variables, folder)


def choose(kind: str, image: str | None) -> Isolation:
    if kind == "none":
        return NoIsolation()
    if not image and kind in ("podman", "docker"):
        raise SandboxError(f"--sandbox {kind} needs a task that names an image")
    names = [kind] if kind != "auto" else ["podman", "docker"] if image else ["bwrap"]
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        wanted = " or ".join(names).replace("bwrap", "bubblewrap")
        raise SandboxError(
            f"recorded commands run only in a sandbox: install {wanted}, or, if this is already a "
            "throwaway container, pass --sandbox none"
        )
    return Container(program, image) if image and kind != "bwrap" else Bubblewrap(program)


@cache
def _has_overlays(bwrap: str) -> bool:
    trial = [
        "--unshare-all",
        "--ro-bind",
        "/",
        "/",
        "--overlay-src",
        "/usr",
        "--tmp-overlay",
        "/usr",
    ]
    return subprocess.run([bwrap, *trial, "true"], capture_output=True, check=False).returncode == 0
