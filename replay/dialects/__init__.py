"""The ways in which models write actions. A dialect is one function and one entry here, or one
entry point in the group `reheard.dialects` of another package."""

import logging
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from reheard.replay.dialects import code_tags, edit_blocks, fence, json_calls, pythonic, tagged
from reheard.replay.dialects.base import Dialect, Found, Untyped

__all__ = ["Dialect", "Found", "Untyped", "dialects", "dialects_of", "hint_for"]

log = logging.getLogger(__name__)

# Where two claim a model, the more particular comes first.
_BUILT_IN = (
    edit_blocks.SEARCH_REPLACE,
    fence.FENCE,
    tagged.HASH_TAGGED,
    tagged.QWEN_CODER,
    tagged.INVOKE,
    tagged.DSML,
    tagged.GLM,
    json_calls.HERMES,
    json_calls.MISTRAL,
    json_calls.DEEPSEEK,
    json_calls.KIMI,
    json_calls.HARMONY,
    pythonic.PYTHONIC,
    pythonic.PYTHON_TAG,
    code_tags.OPENHANDS,
    code_tags.SMOLAGENTS,
    json_calls.BARE_JSON,
)


@cache
def dialects() -> tuple[Dialect, ...]:
    from importlib.metadata import entry_points

    added = []
    for entry in entry_points(group="reheard.dialects"):
        try:
            dialect = entry.load()
            if not isinstance(dialect, Dialect):
                raise TypeError("it is not a Dialect")
            added.append(dialect)
        except Exception as error:  # another package's fault must not stop every replay
            log.warning("the dialect %s (%s) is left out: %r", entry.name, entry.value, error)
    return (*added, *_BUILT_IN)


@lru_cache(maxsize=256)
def dialects_of(model: str | None) -> tuple[Dialect, ...]:
    """The model's own."""
    name = (model or "").lower()
    return tuple(d for d in dialects() if any(fnmatchcase(name, pattern) for pattern in d.models))


def hint_for(model: str | None) -> str:
    return next(iter(dialects_of(model)), fence.FENCE).hint
