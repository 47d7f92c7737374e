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
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache, cached_property
from importlib.util import find_spec
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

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

type Progress = Callable[[Iterable[Any], int], Iterable[Any]]
"""Passes on steps, given their number, and may show how far they are."""


def no_progress(steps: Iterable[Any], total: int) -> Iterable[Any]:
    return steps


@dataclass(frozen=True, slots=True)
class Frames:
    """What is made of one shard. Each frame has a `run_index`, from the shard's start."""

    frames: list[pl.DataFrame]
    notices: list[str] = field(default_factory=list)
    may_be_kept: bool = True
    is_only_for_today: bool = False


class _Entry(msgspec.Struct):
    frames: list[bytes]
    heights: list[int]
    notices: list[str]
    good_on: date | None


class Terms:
    """What frames depend on: settings, files besides our own code, and these files of each run."""

    def __init__(self, settings: str, files: Sequence[str], run_files: Sequence[str]) -> None:
        self._settings, self._files, self.run_files = settings, files, run_files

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
        for file in *ours, pl.__file__, *self._files:
            with suppress(OSError):
                stats.append(os.stat(file))
        return stats


@dataclass(slots=True)
class _Shard:
    """Some runs that follow one another, as their files stood before any was read."""

    terms: Terms
    start: int
    folders: list[str] = field(default_factory=list)
    stamps: list[tuple[int, ...]] = field(default_factory=list)
    size: int = 0
    changed: float = 0
    seen: datetime = field(default_factory=lambda: datetime.now(UTC))

    def add(self, run: Run) -> None:
        self.folders.append(run.location)
        for name in self.terms.run_files:
            try:
                stat = os.stat(f"{run.location}/{name}")
            except OSError:
                continue
            self.stamps.append(_stamp(stat))
            self.size, self.changed = self.size + stat.st_size, max(self.changed, stat.st_ctime)

    def load(self) -> _Entry | None:
        """Returns the cached frames, or None if there are none or their file is damaged."""
        try:
            content = (file := self._file()).read_bytes()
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
        return entry

    def keep(self, made: Frames) -> _Entry:
        """Packs the frames, and caches them unless a run may change unnoticed."""
        good_on = self.seen.date() if made.is_only_for_today else None
        heights = list(map(len, made.frames))
        entry = _Entry(list(map(_packed, made.frames)), heights, made.notices, good_on)
        # A file that changes twice within a tick looks the same.
        is_fresh = self.changed > self.seen.timestamp() - _CLOCK_TICK_SECONDS
        if made.may_be_kept and not is_fresh and self.terms.are_as_loaded():
            content = msgspec.msgpack.encode(entry)
            with suppress(OSError, InputError):  # a cache that cannot be written costs only time
                private_folder(CACHE)
                write_atomic(self._file(), zlib.crc32(content).to_bytes(4) + content)
        return entry

    def _file(self) -> Path:
        key = self.terms.key, os.fsencode("\0".join(self.folders)), self.stamps
        return home() / CACHE / hashlib.sha256(msgspec.msgpack.encode(key)).hexdigest()[:32]


def cached_frames[Result](
    runs: Sequence[Run],
    terms: Terms,
    read: Callable[[Run], Result],
    build: Callable[[Sequence[Result]], Frames],
    bytes_for_a_process: int,
    progress: Progress = no_progress,
) -> list[pl.LazyFrame]:
    """Returns frames of all the runs, in which `run_index` is a run's place in `runs`.

    For a shard that is not in the cache, each run is `read`, on as many cores as the files' size
    warrants, and frames are built of the results. They stay compressed in memory, and a query
    unpacks only the columns that it needs. Each run is opened anew, since the caller's may hold an
    older summary.
    """
    shards = list(_shards_of(runs, terms))
    least = _WORTH_KEEPING_BYTES if len(runs) > 1 else _USUAL_BYTES // 8
    if sum(shard.size for shard in shards) < least:
        return [frame.lazy() for frame in build([read(Run(it.location)) for it in runs]).frames]
    cached = [shard.load() for shard in shards]
    missing = [shard for shard, entry in zip(shards, cached, strict=True) if entry is None]
    unread = [Run(folder) for shard in missing for folder in shard.folders]
    processes = sum(shard.size for shard in missing) // bytes_for_a_process
    with _reading(read, unread, processes) as results:
        entries = [
            entry or shard.keep(build(list(islice(results, len(shard.folders)))))
            for shard, entry in progress(zip(shards, cached, strict=True), len(shards))
        ]
    if missing:
        _evict()
    return [_scan(shards, entries, place) for place in range(len(entries[0].frames))]


def _scan(shards: Sequence[_Shard], entries: Sequence[_Entry], place: int) -> pl.LazyFrame:
    """Joins one frame of each shard, in one scan, which is many times as fast as a scan each."""
    starts = pl.concat(
        pl.Series([shard.start], dtype=pl.UInt32).new_from_index(0, entry.heights[place])
        for shard, entry in zip(shards, entries, strict=True)
    )
    frames = pl.scan_ipc([entry.frames[place] for entry in entries])
    return frames.with_columns(pl.col("run_index") + starts)


def _reading[Result](
    read: Callable[[Run], Result], runs: list[Run], processes: int
) -> AbstractContextManager[Iterator[Result]]:
    if processes < 2:
        return nullcontext(map(read, runs))
    from reheard.common.parallel import parallel_map

    return parallel_map(read, runs, most_processes=processes)


def _shards_of(runs: Sequence[Run], terms: Terms) -> Iterator[_Shard]:
    """Splits runs into shards by their names, so that a new or deleted run changes only one.

    The larger a run, the likelier it ends a shard, which keeps shards near one size.
    """
    shard = _Shard(terms, 0)
    for index, run in enumerate(runs, 1):
        before = shard.size
        shard.add(run)
        draw = zlib.crc32(os.fsencode(run.location))
        is_large = draw / 2**32 < (shard.size - before) / _USUAL_BYTES
        is_a_border = is_large or draw % _USUAL_RUNS == 0
        if index < len(runs) and (is_a_border or shard.size > _MOST_BYTES):
            yield shard
            shard = _Shard(terms, index)
    yield shard


def _packed(frame: pl.DataFrame) -> bytes:
    frame.write_ipc(buffer := BytesIO(), compression="lz4")
    return buffer.getvalue()


@cache
def source_files(*packages: str) -> tuple[str, ...]:
    """Returns the Python files of some installed packages or modules, without importing them."""
    files: list[str] = []
    for spec in filter(None, map(find_spec, packages)):
        if spec.submodule_search_locations is None and spec.origin:
            files.append(spec.origin)
        for top in spec.submodule_search_locations or ():
            for folder, inner, names in os.walk(top):
                inner[:] = [name for name in inner if name != "__pycache__"]
                files += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    return tuple(sorted(files))


def _stamp(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _evict() -> None:
    """Deletes the least recently used files until the cache is within its limits."""
    with suppress(OSError):  # another command may be at it too
        entries = sorted(os.scandir(home() / CACHE), key=lambda entry: -entry.stat().st_mtime)
        used = 0
        for number, entry in enumerate(entries):
            used += entry.stat().st_size
            if used > _CACHE_BYTES or number >= _MOST_FILES:
                Path(entry).unlink(missing_ok=True)
