"""What storing an imported run involves, whatever its format."""

import filecmp
import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from reheard.common.files import locked
from reheard.traces.importers.files import LogFile
from reheard.traces.store.find import private_folder
from reheard.traces.store.run import FINAL_DIFF, SUMMARY, TRACE, TRANSCRIPT, Run

log = logging.getLogger(__name__)

ID_LENGTH = 10


@dataclass(frozen=True, slots=True)
class Imported:
    run: Run
    is_new: bool
    """Whether it has calls that were not there before."""


def id_of(name: str, content: bytes) -> str:
    return f"{name}-{hashlib.sha256(content).hexdigest()[:ID_LENGTH]}"


@contextmanager
def holding(id: str) -> Iterator[None]:
    """Keeps out another worker that has a copy of the same log, or another branch of it."""
    with locked(private_folder("locks") / f"import-{id[-2:]}"):
        yield


def move_into(run: Run, draft: Path) -> None:
    """Moves the files of a draft into the run. One that is the same already keeps its time."""
    run.folder.mkdir(mode=0o700, exist_ok=True)
    for name in SUMMARY, TRANSCRIPT, FINAL_DIFF, TRACE:
        new, old = draft / name, run.folder / name
        if new.exists() and not (old.exists() and filecmp.cmp(new, old, shallow=False)):
            new.replace(old)


def name_damaged_lines(file: LogFile) -> None:
    if file.damaged_lines:
        numbers = ", ".join(map(str, file.damaged_lines[:10]))
        log.warning("%s: line %s is not valid JSON and was left out", file.path, numbers)
