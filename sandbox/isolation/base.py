"""What every kind of sandbox is asked to do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from reheard.sandbox.isolation.limits import Limits, Usage


@dataclass(frozen=True, slots=True)
class Overlay:
    """A host folder that can be written to. The writes land in `upper`."""

    lower: Path
    upper: Path
    work: Path


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """What a command is to see. Each mapping leads from a path inside to one on the host."""

    name: str
    writable: Mapping[Path, Path]
    read_only: Mapping[Path, Path]
    overlays: Mapping[Path, Overlay]
    """Empty unless the isolation `has_overlays`."""
    masked: Sequence[Path]
    cwd: Path
    variables: Mapping[str, str]
    limits: Limits
    network: bool = False
    strict_root: bool = False
    """A write outside `writable` fails, instead of vanishing when the sandbox ends."""


@dataclass(frozen=True, slots=True)
class Invocation:
    """What to start on the host."""

    command: Sequence[str]
    variables: Mapping[str, str]
    folder: Path


class Isolation(ABC):
    is_isolated = True
    has_own_programs = False
    """Whether programs come from an image, and not from the host."""
    runs_host_programs = True
    """False where the sandbox is in a virtual machine."""
    image: str | None = None
    image_id: str | None = None
    limit_counters = ":"
    """A shell command, of builtins alone, whose output `resource_counted` reads."""

    @abstractmethod
    def invocation(self, layout: Layout, command: Sequence[str]) -> Invocation:
        """Returns the host command that runs `command` in the sandbox."""

    def has_overlays(self) -> bool:
        return False

    def has_program(self, name: str) -> bool:
        """Says whether the image has a program of its own by this name."""
        return False

    def resource_counted(self, counters: str) -> str | None:
        """Names the resource whose limit the kernel has had to apply, if any."""
        return None

    def resource_that_ended(self, exit_code: int, output: str) -> str | None:
        """Names the resource for lack of which the sandbox's own shell has ended, if any."""
        return None

    def usage(self, launcher: int) -> Usage:
        """Measures what the processes under `launcher` use now."""
        threads = memory = 0
        with suppress(psutil.Error):
            root = psutil.Process(launcher)
            for process in root, *root.children(recursive=True):
                with suppress(psutil.Error):
                    threads += process.num_threads()
                    memory += process.memory_info().rss
        return Usage(processes=threads, memory=memory)

    def process_inside(self, layout: Layout, launcher: int) -> int | None:
        """Returns the id of a process in the sandbox's network, once there is one."""
        return None

    def kill_inside(self, launcher: int) -> None:
        """Kills the processes under a running launcher at once, where that can be done."""
        return

    def stop(self, layout: Layout) -> None:
        """Ends whatever outlives a launcher that was killed."""
        return
