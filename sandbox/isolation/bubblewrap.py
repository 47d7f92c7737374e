"""The default sandbox on Linux: the host's programs, in namespaces of their own."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from reheard.sandbox.isolation.base import Invocation, Isolation, Layout
from reheard.sandbox.isolation.limits import Usage
from reheard.sandbox.isolation.mounts import SYSTEM_FOLDERS

# Of /etc, what programs need and no one keeps secrets in.
_SETTINGS = (
    "alternatives ld.so.* passwd group nsswitch.conf hosts localtime timezone os-release protocols "
    "services mime.types ssl/certs ssl/openssl.cnf ca-certificates* pki/tls/certs pki/ca-trust "
    "python3* perl java* fonts terminfo"
)


class Bubblewrap(Isolation):
    def __init__(self, program: str) -> None:
        self._program = program
        self._children: dict[int, int] = {}

    def invocation(self, layout: Layout, command: Sequence[str]) -> Invocation:
        words: list[str | Path] = [self._program, "--unshare-all", "--die-with-parent"]
        words += ["--new-session", "--cap-drop", "ALL"]
        if layout.network:
            words.append("--share-net")
        mounts = _mounts(layout)
        for inside in sorted(mounts, key=lambda path: path.parts):  # parents first
            words += [*mounts[inside], inside]
        if layout.strict_root:
            words += ["--remount-ro", "/"]
        # Not bubblewrap's own environment, where a recorded LD_PRELOAD would act on the host.
        for name, value in layout.variables.items():
            words += ["--setenv", name, value]
        words += ["--chdir", layout.cwd, "--", *command]
        return Invocation(list(map(str, words)), {}, Path("/"))

    def has_overlays(self) -> bool:
        return _has_overlays(self._program)

    def usage(self, launcher: int) -> Usage:
        """Reads the sandbox's own /proc, which stays quick while processes multiply."""
        try:
            root = f"/proc/{self._first_process(launcher)}/root"
            if os.stat(f"{root}/proc").st_dev == os.stat("/proc").st_dev:  # noqa: PTH116
                return Usage(processes=0, memory=0)  # it has not entered its root yet
            return _usage_under(Path(root))
        except OSError:
            return super().usage(launcher)

    def process_inside(self, layout: Layout, launcher: int) -> int | None:
        return self._first_process(launcher)

    def kill_inside(self, launcher: int) -> None:
        """Kills the sandbox's whole process group.

        They would die with their first process, but a fork bomb keeps that one from running.
        """
        first = self._children.pop(launcher, None)
        with suppress(OSError, psutil.Error):
            if first and psutil.Process(first).ppid() == launcher and os.getpgid(first) == first:
                os.killpg(first, signal.SIGKILL)

    def _first_process(self, launcher: int) -> int | None:
        if launcher not in self._children:
            with suppress(psutil.Error, IndexError):
                self._children[launcher] = psutil.Process(launcher).children()[0].pid
        return self._children.get(launcher)


def _mounts(layout: Layout) -> dict[Path, list[str | Path]]:
    mounts: dict[Path, list[str | Path]] = {}
    for folder in filter(Path.exists, SYSTEM_FOLDERS):
        is_link = folder.is_symlink()
        mounts[folder] = ["--symlink", folder.readlink()] if is_link else ["--ro-bind", folder]
    patterns = _SETTINGS.split()
    if layout.network:
        patterns.append("resolv.conf")
    for pattern in patterns:
        mounts |= {path: ["--ro-bind-try", path] for path in Path("/etc").glob(pattern)}
    mounts |= {Path("/proc"): ["--proc"], Path("/dev"): ["--dev"]}
    for inside, host in layout.read_only.items():
        is_link = inside == host and host.is_symlink() and not host.is_dir()
        mounts[inside] = ["--symlink", host.readlink()] if is_link else ["--ro-bind", host]
    for inside, overlay in layout.overlays.items():
        mounts[inside] = ["--overlay-src", overlay.lower, "--overlay", overlay.upper, overlay.work]
    for path in layout.masked:
        mounts[path] = ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
    return mounts | {inside: ["--bind", host] for inside, host in layout.writable.items()}


def _usage_under(root: Path) -> Usage:
    """Avoids each process's `stat` file, which waits for a lock that a fork bomb holds."""
    threads = pages = 0
    for folder in [entry.path for entry in os.scandir(root / "proc") if entry.name.isdigit()]:
        with suppress(OSError, IndexError):  # it has ended
            threads += max(Path(folder, "task").stat().st_nlink - 2, 1)
            pages += int(Path(folder, "statm").read_bytes().split()[1])
    in_memory_files = 0
    for mount in root, root / "dev":  # each is a tmpfs
        space = os.statvfs(mount)
        in_memory_files += (space.f_blocks - space.f_bfree) * space.f_frsize
    return Usage(processes=threads, memory=pages * os.sysconf("SC_PAGE_SIZE") + in_memory_files)


@cache
def _has_overlays(program: str) -> bool:
    trial = "--unshare-all --ro-bind / / --overlay-src /usr --tmp-overlay /usr true"
    done = subprocess.run([program, *trial.split()], capture_output=True, check=False)
    return done.returncode == 0
