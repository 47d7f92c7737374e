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

    @abstractmethod
    def invocation(self, layout: Layout, command: Sequence[str]) -> Invocation:
        """Returns the host command that runs `command` in the sandbox."""

    def has_overlays(self) -> bool:
        return False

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

    def stop(self, layout: Layout) -> None:
        """Ends whatever outlives a launcher that was killed."""
        return
