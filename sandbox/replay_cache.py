"""What actions and graders gave in earlier replays. It is disposable."""

import hashlib
import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from reheard.common.files import write_atomic
from reheard.traces.store.find import home, private_folder

_FOLDER = "replays"
_KEPT_SECONDS = 7 * 24 * 3600


class ReplayCache:
    """Holds the results for one workspace in one environment."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.contents = folder / "files"
        """The files that checkpoints name, by their ids."""
        self.contents.mkdir(parents=True, exist_ok=True)

    @classmethod
    def in_store(cls, *identity: object) -> "ReplayCache":
        """Opens the cache for whatever `identity` describes, and drops those unused for a week."""
        root = private_folder(_FOLDER)
        installed = Path(__file__).stat().st_mtime_ns  # another release may execute otherwise
        cache = cls(root / key_of(installed, *identity))
        os.utime(cache._folder)
        for folder in root.iterdir():
            with suppress(OSError):
                if folder.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    shutil.rmtree(folder)
        return cache

    def get[Value](self, key: str, kind: type[Value]) -> Value | None:
        try:
            return msgspec.convert(json.loads((self._folder / key).read_bytes()), kind)
        except (OSError, ValueError):
            return None

    def put(self, key: str, value: object) -> None:
        # A file's name may hold a lone surrogate, which only the standard library's JSON takes.
        write_atomic(self._folder / key, json.dumps(msgspec.to_builtins(value)).encode())


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def clear_replay_cache() -> None:
    shutil.rmtree(home() / _FOLDER, ignore_errors=True)
