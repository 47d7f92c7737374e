"""One call at a time, in the order of arrival, across processes."""

import fcntl
import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

_serial_numbers = count()


class Ticket:
    """A locked file, named by the time at which it was drawn. The lock goes with its process, so a
    recorder that is killed holds no one up."""

    def __init__(self, folder: Path) -> None:
        with (folder / ".drawing").open("w") as drawing:
            fcntl.flock(drawing, fcntl.LOCK_EX)
            self._path = folder / f"{time.time_ns():020}-{os.getpid()}-{next(_serial_numbers):09}"
            self._ahead = sorted(folder.glob("[0-9]*"))
            self._file = self._path.open("w")
            fcntl.flock(self._file, fcntl.LOCK_EX)

    def is_up(self) -> bool:
        while self._ahead:
            with suppress(FileNotFoundError), self._ahead[-1].open() as earlier:
                try:
                    fcntl.flock(earlier, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
            self._ahead.pop().unlink(missing_ok=True)
        return True

    def give_back(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()
