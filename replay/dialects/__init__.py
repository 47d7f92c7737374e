"""The ways in which models write actions.

A dialect is a row in `families.py`, a table in the user's `dialects.toml`, or an entry point in the
group `reheard.dialects` of another package.
"""

import logging
import os
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path

from reheard.replay.dialects.base import Dialect, Found, Untyped
from reheard.replay.dialects.edit_blocks import SEARCH_REPLACE
from reheard.replay.dialects.fence import FENCE

__all__ = ["Dialect", "Found", "Untyped", "dialects", "dialects_of", "hint_for"]

log = logging.getLogger(__name__)


@cache
def dialects() -> tuple[Dialect, ...]:
    """Returns every dialect, the added ones first. Raises InputError for a bad `dialects.toml`."""
    from reheard.replay.dialects.families import FAMILIES

    return (*_from_user_file(), *_from_packages(), SEARCH_REPLACE, FENCE, *FAMILIES)


@lru_cache(maxsize=256)
def dialects_of(model: str | None) -> tuple[Dialect, ...]:
    """Returns the dialects that are the model's own."""
    name = (model or "").lower()
    return tuple(d for d in dialects() if any(fnmatchcase(name, pattern) for pattern in d.models))


def hint_for(model: str | None) -> str:
    """Returns one line for a system prompt, telling the model how to write an action."""
    return next(iter(dialects_of(model)), FENCE).hint


def user_file() -> Path | None:
    """Returns the user's `dialects.toml`, if there is one."""
    from reheard.traces.store.find import home

    if named := os.environ.get("REHEARD_DIALECTS"):
        return Path(named).expanduser()
    usual = home() / "dialects.toml"
    return usual if usual.exists() else None


def _from_user_file() -> list[Dialect]:
    from reheard.replay.dialects.user_dialects import load

    return load(file) if (file := user_file()) else []


def _from_packages() -> list[Dialect]:
    from importlib.metadata import entry_points

    added = []
    for entry in entry_points(group="reheard.dialects"):
        try:
            dialect = entry.load()
            if not isinstance(dialect, Dialect):
                raise TypeError("it is not a Dialect")
            added.append(dialect)
        except Exception as error:  # another package's fault must not stop every replay
            message = "the dialect %s (%s) is left out: %r"
            log.warning(message, entry.name, entry.value, error, exc_info=True)
    return added
