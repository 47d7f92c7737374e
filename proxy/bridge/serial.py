"""One call at a time, in the order of arrival, across processes."""

import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from reheard.common.files import lock, locked

_serial_numbers = count()


class Ticket:
    """A place in the queue: a locked file, named by the time at which it was made.

    The lock goes with its process, so a recorder that is killed holds no one up.
    """

    def __init__(self, folder: Path) -> None:
        with locked(folder / ".drawing"):
            self._path = folder / f"{time.time_ns():020}-{os.getpid()}-{next(_serial_numbers):09}"
            self._ahead = sorted(folder.glob("[0-9]*"))
            self._file = self._path.open("w")
            lock(self._file.fileno())

    def is_first(self) -> bool:
        while self._ahead:
            with suppress(FileNotFoundError), self._ahead[-1].open() as earlier:
                if not lock(earlier.fileno(), shared=True, wait=False):
                    return False
            self._ahead.pop().unlink(missing_ok=True)
        return True

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()
