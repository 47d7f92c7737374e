"""Caches the frames of shards of runs, so that a store is read only where it has changed.

A shard's file is named by a hash of all that it was made from: the state of each run's files, the
terms, such as prices, and the code and data that did the work. So no file is ever out of date;
it only ceases to be asked for.
"""

import hashlib
import logging
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache, cached_property
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

import msgspec
import polars as pl

from reheard.common.errors import InputError
from reheard.common.files import write_atomic
from reheard.traces.store.find import CACHE, home, private_folder
from reheard.traces.store.run import Run

log = logging.getLogger(__name__)

_USUAL_RUNS = 256
_USUAL_BYTES = 32 * 2**20
_MOST_BYTES = 128 * 2**20
_WORTH_KEEPING_BYTES = 2**20
_CACHE_BYTES = 256 * 2**20
_MOST_FILES = 4096
_CLOCK_TICK_SECONDS = 2  # of the coarsest file system
_IMPORTED_AT = time.time()


@dataclass(frozen=True, slots=True)
class Frames:
    runs: pl.DataFrame
    calls: pl.DataFrame
    notices: list[str]


class _Entry(msgspec.Struct):
    runs: bytes
    calls: bytes
    notices: list[str]
    good_on: date | None


class Terms:
    """What frames depend on, besides the runs and our own reading of them."""

    def __init__(self, settings: str, files: Sequence[Path]) -> None:
        self._settings, self._files = settings, files

    @cached_property
    def key(self) -> bytes:
        stamps = [(stat.st_size, stat.st_mtime_ns) for stat in self._stats]
        return hashlib.sha256(msgspec.msgpack.encode((self._settings, stamps))).digest()

    def are_as_loaded(self) -> bool:
        """Tells whether the files are older than this process, which reads each only once."""
        return all(stat.st_mtime < _IMPORTED_AT for stat in self._stats)

    @cached_property
    def _stats(self) -> list[os.stat_result]:
        ours = source_files("reheard.analysis", "reheard.traces", "reheard.common")
        stats = []
        for file in *ours, Path(pl.__file__), *self._files:
            with suppress(OSError):
                stats.append(os.stat(file))
        return stats


@dataclass(slots=True)
class Shard:
    """Some runs that follow one another, as their files stood before any was read."""

    start: int
    folders: list[str] = field(default_factory=list)
    stamps: list[tuple[int, ...]] = field(default_factory=list)
    size: int = 0
    changed: float = 0
    seen: datetime = field(default_factory=lambda: datetime.now(UTC))

    def add(self, run: Run, files: Sequence[str]) -> None:
        self.folders.append(run.location)
        for name in files:
            with suppress(OSError):
                stat = os.stat(f"{run.location}/{name}")
                self.stamps.append(_stamp(stat))
                self.size, self.changed = self.size + stat.st_size, max(self.changed, stat.st_ctime)

    def load(self, terms: Terms) -> Frames | None:
        """Returns the cached frames, or None if there are none or their file is damaged."""
        if not self._is_worth_keeping():
            return None
        try:
            content = (file := self._file(terms)).read_bytes()
            if zlib.crc32(content[4:]).to_bytes(4) != content[:4]:
                return None
            entry = msgspec.msgpack.decode(content[4:], type=_Entry)
        except (OSError, ValueError):
            return None
        if entry.good_on not in (None, self.seen.date()):
            return None
        with suppress(OSError):
            file.touch()
        for notice in entry.notices:
            log.warning("%s", notice)
        return Frames(pl.read_ipc(entry.runs), pl.read_ipc(entry.calls), entry.notices)

    def save(self, terms: Terms, frames: Frames, *, only_today: bool = False) -> None:
        """Caches the frames, unless the runs may still change unnoticed."""
        # A file that changes twice within a tick looks the same.
        is_fresh = self.changed > self.seen.timestamp() - _CLOCK_TICK_SECONDS
        if is_fresh or not self._is_worth_keeping() or not terms.are_as_loaded():
            return
        good_on = self.seen.date() if only_today else None
        entry = _Entry(_packed(frames.runs), _packed(frames.calls), frames.notices, good_on)
        content = msgspec.msgpack.encode(entry)
        with suppress(OSError, InputError):  # a cache that cannot be written costs only time
            private_folder(CACHE)
            write_atomic(self._file(terms), zlib.crc32(content).to_bytes(4) + content)
            _evict()

    def _is_worth_keeping(self) -> bool:
        least = _WORTH_KEEPING_BYTES if len(self.folders) > 1 else _USUAL_BYTES // 8
        return self.size >= least

    def _file(self, terms: Terms) -> Path:
        key = terms.key, os.fsencode("\0".join(self.folders)), self.stamps
        return home() / CACHE / hashlib.sha256(msgspec.msgpack.encode(key)).hexdigest()[:32]


def shards_of(runs: Sequence[Run], files: Sequence[str]) -> Iterator[Shard]:
    """Splits runs into shards by their names, so that a new or deleted run changes only one.

    `files` names those of a run that are read. The larger a run, the likelier it ends a shard,
    which keeps shards near one size.
    """
    shard = Shard(0)
    for index, run in enumerate(runs, 1):
        before = shard.size
        shard.add(run, files)
        draw = zlib.crc32(os.fsencode(run.location))
        is_large = draw / 2**32 < (shard.size - before) / _USUAL_BYTES
        is_a_border = is_large or draw % _USUAL_RUNS == 0
        if index < len(runs) and (is_a_border or shard.size > _MOST_BYTES):
            yield shard
            shard = Shard(index)
    yield shard


def _packed(frame: pl.DataFrame) -> bytes:
    frame.write_ipc(buffer := BytesIO(), compression="lz4")
    return buffer.getvalue()


@cache
def source_files(*packages: str) -> tuple[Path, ...]:
    """Returns the Python files of some installed packages or modules, without importing them."""
    files: list[Path] = []
    for spec in filter(None, map(find_spec, packages)):
        if spec.submodule_search_locations is None and spec.origin:
            files.append(Path(spec.origin))
        for folder in spec.submodule_search_locations or ():
            files += sorted(Path(folder).rglob("*.py"))
    return tuple(files)


def _stamp(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _evict() -> None:
    """Deletes the least recently used files until the cache is within its limits."""
    entries = sorted(os.scandir(home() / CACHE), key=lambda entry: -entry.stat().st_mtime)
    used = 0
    for number, entry in enumerate(entries):
        used += entry.stat().st_size
        if used > _CACHE_BYTES or number >= _MOST_FILES:
            Path(entry).unlink(missing_ok=True)
