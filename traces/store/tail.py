"""Follows a trace as it grows."""

import codecs
import os
from contextlib import suppress

import msgspec

from reheard.traces.schema.call import CallStats

_MARK_BYTES = 256


class TraceTail[View: CallStats]:
    """Reads the calls that are new in a trace, as `view`. A damaged line is skipped."""

    def __init__(self, trace: str | os.PathLike[str], view: type[View]) -> None:
        self._trace, self._view = trace, view
        self._inode, self._offset, self._mark = 0, 0, b""

    def read(self) -> tuple[list[View], bool]:
        """Returns the new calls, and whether they take the place of all that were read before.

        They do the first time, and after redaction has written the trace anew. Raises OSError.
        """
        with open(self._trace, "rb") as lines:
            inode = os.fstat(lines.fileno()).st_ino
            # An inode can be used again, so the last bytes that were read must be there too.
            lines.seek(self._offset - len(self._mark))
            is_anew = inode != self._inode or lines.read(len(self._mark)) != self._mark
            if is_anew:
                self._inode, self._offset, self._mark = inode, lines.seek(0), b""
            calls = []
            for line in lines:
                if not line.endswith(b"\n"):  # still being written
                    break
                self._offset, self._mark = self._offset + len(line), line[-_MARK_BYTES:]
                with suppress(ValueError, RecursionError):
                    text = line.removeprefix(codecs.BOM_UTF8)
                    calls.append(msgspec.json.decode(text, type=self._view))
        return calls, is_anew
