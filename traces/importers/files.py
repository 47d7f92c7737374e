"""Finds and opens the files that may be logs."""

import codecs
import gzip
import os
import re
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from io import BufferedReader, BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any, cast

from reheard.common.errors import InputError
from reheard.common.jsonutil import Object, as_objects, loads_or_none
from reheard.common.limits import MAX_LOG_BYTES, check_size
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.store.run import TRACE

_LOG_NAME = re.compile(r"\.(jsonl?|jsonl\.record|traj|har|md)(\.gz|\.zst)?$|^opencode.*\.db$", re.I)
_NOT_SEARCHED = {".git", "node_modules", ".venv"}


@dataclass(frozen=True, slots=True)
class Source:
    """A file that may be a log. Paths stay text here, since a machine may hold very many."""

    path: str
    root: str
    """The file or folder that was searched."""


def find_logs(paths: Sequence[Path]) -> list[Source]:
    """Lists the files at or under the paths whose names a log could have."""
    for path in paths:
        if not path.exists():
            raise InputError(f"no such file or folder: {path}")
    return [Source(file, str(root)) for root in paths for file in _files(str(root))]


def _files(root: str) -> Iterator[str]:
    if not os.path.isdir(root):
        yield root
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - _NOT_SEARCHED)
        if TRACE not in names:  # not one of our own runs
            yield from (f"{parent}/{name}" for name in sorted(names) if _LOG_NAME.search(name))


def stamp_of(path: str) -> str:
    """Returns a value that changes when the file does, or a database's journal beside it."""
    names = [path, f"{path}-wal"] if path.endswith(".db") else [path]
    stats = (os.stat(name) for name in names if os.path.exists(name))
    return " ".join(f"{it.st_ino}:{it.st_size}:{it.st_mtime_ns}" for it in stats)


class LogFile:
    """A log's content, parsed on demand."""

    def __init__(self, path: Path | str, content: bytes | str) -> None:
        self.path = Path(path)
        self.name = self.path.name
        data = content.encode(errors="replace") if isinstance(content, str) else content
        self.data = data.removeprefix(codecs.BOM_UTF8)
        if b"\n" not in self.data:
            self.data = self.data.replace(b"\r", b"\n")
        self._damaged: list[int] | None = None

    @property
    def damaged_lines(self) -> list[int]:
        """The numbers of the lines of a JSONL file that do not parse."""
        if self._damaged is None and self.document is None:
            deque(self.records(), maxlen=0)
        return self._damaged or []

    @cached_property
    def text(self) -> str:
        return TextIOWrapper(BytesIO(self.data), "utf-8", "replace").read()

    @cached_property
    def document(self) -> Any:
        """The value of a JSON file, or None."""
        return None if _is_json_lines(self.data) else loads_or_none(self.data)

    @cached_property
    def lines(self) -> list[Object]:
        return list(self.records())

    def records(self) -> Iterator[Object]:
        """Yields the objects of a JSONL file, or of the same as one list."""
        if self.document is not None:
            yield from as_objects(self.document) or as_objects([self.document])
            return
        damaged = []
        for number, line in enumerate(BytesIO(self.data), 1):
            if isinstance(value := loads_or_none(line), dict):
                yield value
            elif value is None and line.strip():
                damaged.append(number)
        self._damaged = damaged if re.match(rb"\s*\{", self.data) else []

    def redacted(self) -> "LogFile":
        """Returns the log without its credentials, or those of this process's environment."""
        redactor = Redactor()
        redactor.learn_variables(os.environ)
        redactor.learn_fields(self.document)
        scrubbed = redactor.scrub(self.data)
        return self if scrubbed == self.data else LogFile(self.path, scrubbed)


def _is_json_lines(data: bytes) -> bool:
    """Whether a whole object fills the first line, and another begins the second."""
    end = data.find(b"\n")
    return end > 0 and data[end + 1 : end + 2] == b"{" and loads_or_none(data[:end]) is not None


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, unpacked if its name says so. Raises InputError where it cannot be read."""
    import zstandard

    try:
        with path.open("rb") as file:
            match path.suffix.lower():
                case ".gz":
                    yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
                case ".zst":
                    reader = zstandard.ZstdDecompressor().stream_reader(file)
                    yield BufferedReader(cast(Any, reader))
                case _:
                    yield file
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def read_file(path: Path) -> LogFile:
    """Reads a file whole. Raises InputError if it is unreadable or past the limit."""
    with opened(path) as stream:
        check_size(path, path.stat().st_size, MAX_LOG_BYTES)
        data = stream.read(MAX_LOG_BYTES + 1)
    check_size(path, len(data), MAX_LOG_BYTES)
    return LogFile(path, data)


def first_records(path: Path) -> Iterator[Object]:
    """Yields a file's objects for as long as they are asked for, reading no more than it must."""
    with opened(path) as stream:
        check_size(path, path.stat().st_size, MAX_LOG_BYTES)
        size = 0
        for line in iter(partial(stream.readline, MAX_LOG_BYTES + 1), b""):
            check_size(path, size := size + len(line), MAX_LOG_BYTES)
            line = line.removeprefix(codecs.BOM_UTF8).strip()
            if line in (b"{", b"[") or line.startswith(b"[{") or b"\r" in line:
                yield from read_file(path).records()
                return
            yield from as_objects([loads_or_none(line)])
