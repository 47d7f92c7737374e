"""Limits on a sandbox's memory, processes and disk, and the monitor that enforces them.

A user seldom has a cgroup of their own to limit, so the monitor measures from outside.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_GB = 2**30
_SECONDS_BETWEEN_CHECKS = 0.05
_DISK_RESERVE = _GB // 4


def default_memory() -> int:
    """Returns 8 GB, or half of what the machine or our cgroup has if that is less."""
    available = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controller else "memory.max"
            with suppress(OSError, ValueError):  # another controller, or "max"
                available.append(
                    int(Path(f"/sys/fs/cgroup/{controller}{group}/{name}").read_text())
                )
    return min(8 * _GB, min(available) // 2)


@dataclass(frozen=True, kw_only=True)
class Limits:
    memory: int = field(default_factory=default_memory)
    """Bytes, for all processes together."""
    processes: int = 2048
    """Threads count too."""
    disk: int = 10 * _GB
    """Bytes that a workspace may grow to."""

    def exceeded(self, resource: str) -> str:
        """Names a limit that ended a command, and the option that raises it."""
        amounts = {
            "memory": f"used over {_size(self.memory)} of memory",
            "processes": f"ran over {self.processes:,} processes",
            "disk": f"used over {_size(self.disk)} of disk",
        }
        return f"it {amounts[resource]} (--max-{resource})"


@dataclass(frozen=True, slots=True)
class Usage:
    processes: int
    memory: int


class Monitor:
    """Watches one running sandbox, whose files are in `folder`."""

    def __init__(self, limits: Limits, folder: Path, usage: Callable[[], Usage]) -> None:
        self._limits, self._folder, self._usage = limits, folder, usage
        self._checked = time.monotonic()
        self._free = self._free_at_start = shutil.disk_usage(folder).free

    def check(self) -> str | None:
        """Returns the limit that has been passed, in words. It is cheap to call often."""
        if time.monotonic() - self._checked < _SECONDS_BETWEEN_CHECKS:
            return None
        usage = self._usage()
        self._checked = time.monotonic()
        if usage.processes > self._limits.processes:
            return self._limits.exceeded("processes")
        if usage.memory > self._limits.memory:
            return self._limits.exceeded("memory")
        return self.check_disk()

    def check_disk(self) -> str | None:
        free = shutil.disk_usage(self._folder).free
        if free < _DISK_RESERVE < self._free_at_start - free:
            return "it nearly filled the disk"
        # Other programs use the disk too, so a fall in free space only prompts a count.
        self._free = max(self._free, free)
        if self._free - free < self._limits.disk // 10:
            return None
        self._free = free
        return (
            self._limits.exceeded("disk") if _bytes_in(self._folder) > self._limits.disk else None
        )


def _bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(f"{parent}/{name}").st_blocks * 512
    return total


def _size(size: int) -> str:
    return f"{size / _GB:.3g} GB" if size >= _GB else f"{size >> 20} MB"
