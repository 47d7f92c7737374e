"""Patterns for the places from which a streamed text is held back.

They are the dialects' own markers, compiled by `regex`, which can also tell that a text ends in the
first part of one.
"""

from collections.abc import Iterable
from functools import lru_cache

import regex

from reheard.replay.dialects import Dialect, dialects
from reheard.replay.dialects.edit_blocks import SEARCH_REPLACE
from reheard.replay.dialects.families import named_for
from reheard.replay.dialects.fence import FENCE
from reheard.replay.dialects.json_calls import BARE_MARKER

type Patterns = tuple[regex.Pattern[str], ...]

WRAPPER = (
    r"\]<\]minimax\[>\[|<\|start\|>assistant|<\|channel\|>commentary|<\|(?:open|close)\|>tools<\|sep\|>"
    r"|</?(?i:[^<>\s]{0,16}(?:tool|function|call|action|python_)[^<>\s]{0,24}|.{1,2}DSML.{1,3}calls)>"
)
"""The pattern of the tags and tokens that stand around calls, outside what a dialect reads."""

_ONLY_CODE = ("smolagents-code", "pre-code", "language-tag")
_JSON_CALL = rf"(?:```(?:json|tool_call)?\s*+)?(?:\[\s*+)?{BARE_MARKER}"
_FLAWED_FENCE = (
    r"(?<=[^\s`][ \t]*)```|(?<=[^\s~][ \t]*)~~~"  # glued to what comes before
    r"|(?:`{3,}+|~{3,}+)[ \t]++\S|`{6}|~{6}"  # glued to what comes after
    r"|\n\s*+</[\w:-]++>\s*+\Z"  # a last tag, before which a missing fence belongs
)


@lru_cache(maxsize=64)
def of_calls(tool_names: tuple[str, ...]) -> Patterns:
    """Returns the patterns for a request that offers these tools."""
    if not tool_names:
        with_calls = (it for it in dialects() if it.name not in _ONLY_CODE)
        return (_any_of([WRAPPER, _JSON_CALL, *_markers(with_calls)]),)
    return (*of_calls(()), _any_of(_markers(named_for(tool_names))))


@lru_cache(maxsize=2)
def of_fences(*, converts_dialects: bool) -> Patterns:
    """Returns the patterns for a request that offers no tools."""
    if not converts_dialects:
        return (_any_of([_FLAWED_FENCE]),)
    only_code = (dialect for dialect in dialects() if dialect.name in _ONLY_CODE)
    return (*of_calls(()), _any_of([_FLAWED_FENCE, *_markers(only_code)]))


def _markers(tried: Iterable[Dialect]) -> list[str]:
    return [it.marker.pattern for it in tried if it is not FENCE and it is not SEARCH_REPLACE]


def _any_of(patterns: Iterable[str]) -> regex.Pattern[str]:
    return regex.compile("|".join(f"(?:{pattern})" for pattern in patterns))
