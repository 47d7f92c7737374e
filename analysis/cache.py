"""Priced frames of stretches of runs, kept so that a store is read only where it has changed.

A stretch's file is named by a hash of all that it was made from: the state of each run's files, the
terms of pricing, and the code and data that did the work. So no file is ever out of date; it only
ceases to be asked for.
"""

import hashlib
import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from tempfile import NamedTemporaryFile

import msgspec
import polars as pl

from reheard.common.errors import InputError
from reheard.traces.store.find import CACHE, home, private_folder
from reheard.traces.store.run import SUMMARY, TRACE, Run

log = logging.getLogger(__name__)

_USUAL_RUNS = 256
_MOST_BYTES = 128 * 2**20
_WORTH_KEEPING_BYTES = 2**20
_ROOM_BYTES = 256 * 2**20
_MOST_FILES = 4096
_CLOCK_TICK_SECONDS = 2  # of the coarsest file system


@dataclass(frozen=True, slots=True)
class Frames:
    runs: pl.DataFrame
    calls: pl.DataFrame
    notices: list[str]


class _Kept(msgspec.Struct):
    runs: bytes
    calls: bytes
    notices: list[str]
    good_on: date | None
    """A call with no recorded time has today's price."""


@dataclass(slots=True)
class Shard:
    """Some runs that follow one another, as their files stood before any was read."""

    start: int
    folders: list[str] = field(default_factory=list)
    stamps: list[tuple[int, ...]] = field(default_factory=list)
    size: int = 0
    changed: float = 0
    seen: datetime = field(default_factory=lambda: datetime.now(UTC))

    def add(self, run: Run) -> None:
        self.folders.append(run.location)
        for name in TRACE, SUMMARY:
            with suppress(OSError):
                it = os.stat(f"{run.location}/{name}")
                self.stamps.append(
                    (it.st_dev, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns)
                )
                self.size, self.changed = self.size + it.st_size, max(self.changed, it.st_ctime)

    def recall(self, terms: str) -> Frames | None:
        if not self._is_worth_keeping():
            return None
        try:
            content = (file := self._file(terms)).read_bytes()
            if zlib.crc32(content[4:]).to_bytes(4) != content[:4]:
                return None
            kept = msgspec.msgpack.decode(content[4:], type=_Kept)
        except (OSError, ValueError):
            return None
        if kept.good_on not in (None, self.seen.date()):
            return None
        with suppress(OSError):
            file.touch()
        for notice in kept.notices:
            log.warning("%s", notice)
        return Frames(pl.read_ipc(kept.runs), pl.read_ipc(kept.calls), kept.notices)

    def keep(self, terms: str, frames: Frames) -> None:
        # A file that changes twice within a tick, or whose recorder is killed, looks the same.
        is_fresh = self.changed > self.seen.timestamp() - _CLOCK_TICK_SECONDS
        if is_fresh or not self._is_worth_keeping() or (frames.runs["ended"] == "recording").any():
            return
        good_on = self.seen.date() if frames.calls["started"].has_nulls() else None
        kept = _Kept(_packed(frames.runs), _packed(frames.calls), frames.notices, good_on)
        content = msgspec.msgpack.encode(kept)
        with (
            suppress(OSError, InputError),  # a cache that cannot be written costs only time
            NamedTemporaryFile(dir=private_folder(CACHE), delete_on_close=False) as draft,
        ):
            draft.write(zlib.crc32(content).to_bytes(4) + content)
            draft.close()
            Path(draft.name).replace(self._file(terms))
            _make_room()

    def _is_worth_keeping(self) -> bool:
        return len(self.folders) > 1 and self.size >= _WORTH_KEEPING_BYTES

    def _file(self, terms: str) -> Path:
        key = _code_version(), terms, os.fsencode("\0".join(self.folders)), self.stamps
        return home() / CACHE / hashlib.sha256(msgspec.msgpack.encode(key)).hexdigest()[:32]


def stretches_of(runs: Sequence[Run]) -> Iterator[Shard]:
    """Where one ends depends on a run's name, so a run that comes or goes disturbs only its own."""
    stretch = Shard(0)
    for index, run in enumerate(runs, 1):
        stretch.add(run)
        is_a_border = zlib.crc32(os.fsencode(run.location)) % _USUAL_RUNS == 0
        if index < len(runs) and (is_a_border or stretch.size > _MOST_BYTES):
            yield stretch
            stretch = Shard(index)
    yield stretch


def _packed(frame: pl.DataFrame) -> bytes:
    frame.write_ipc(buffer := BytesIO(), compression="lz4")
    return buffer.getvalue()


@cache
def _code_version() -> list[tuple[int, int]]:
    """Changes when reheard, Polars or the price list is upgraded or edited."""
    stamps = []
    ours = dict.fromkeys(("reheard.analysis", "reheard.traces", "reheard.common"), "**/*.py")
    for package, pattern in (ours | {"polars": "*.py", "genai_prices": "*.py"}).items():
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        for file in sorted(Path(spec.origin).parent.glob(pattern)):
            stamps.append((file.stat().st_size, file.stat().st_mtime_ns))
    return stamps


def _make_room() -> None:
    """Those that were used longest ago go first."""
    entries = sorted(os.scandir(home() / CACHE), key=lambda entry: -entry.stat().st_mtime)
    used = 0
    for number, entry in enumerate(entries):
        used += entry.stat().st_size
        if used > _ROOM_BYTES or number >= _MOST_FILES:
            Path(entry).unlink(missing_ok=True)
