"""What the scanners share. They read bytes that are plain text, or text in JSON strings at any
depth, and never end a match inside an escape, so that JSON stays valid when the match is replaced.
"""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, MatchKind


class Verdict(IntEnum):
    CODE = 0
    """It reads as a variable or a word, so it is a secret only if it is already known as one."""
    HERE = 1
    """A secret where it stands, though the same text elsewhere may be ordinary."""
    EVERYWHERE = 2


class Finding(NamedTuple):
    start: int
    end: int
    value: str
    """Without JSON's escapes."""
    verdict: Verdict


def either(character: str) -> str:
    """Returns a pattern for a character that some JSON encoders escape."""
    return rf"(?:{re.escape(character)}|\\++u(?i:{ord(character):04x}))"


QUOTE = r"""(?:\\*+["'`]|\\++u002[27])"""
COLOUR = r"(?:\x1b|\\++u001[bB])\[[\d;]*+[mK]"
SPACE = rf"(?:[ \t]|\\++t|{COLOUR})"
NEWLINE = r"(?:\r?\n|(?:\\++r)?\\++n)"
# The next line, past its indentation and whatever `cat -n`, an editor or a diff puts before it.
NEXT_LINE = (
    rf"{NEWLINE}{SPACE}*+(?:\d++(?:[-:|]|\xe2\x86\x92|\\++u2192|(?={SPACE})))?[-+]?{SPACE}*+"
)
# An escaped character that may be part of a value: no line end, quote or colour.
ESCAPED = r"""\\++(?:u(?!002[27]|001[bB]|003[cC])[\da-fA-F]{4}|[^nrtu"'\\\s])"""
BARE = rf"""(?:[^\s"'`\\<\x00-\x1f]++|{ESCAPED})"""
"""Characters of a value without quotes."""

_ESCAPE = re.compile(r"\\+(?:u([\da-fA-F]{4})|(/))")


def compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def unescaped(raw: bytes) -> str:
    text = raw.decode(errors="replace")
    if "\\" not in text:
        return text
    return _ESCAPE.sub(lambda escape: escape[2] or chr(int(escape[1], 16)), text)


def finder(needles: Iterable[bytes]) -> BytesAhoCorasick:
    """Looks for them all in one pass. Where two start together, the longer is found.

    Up to 64 needles are searched for with vector instructions, some ten times faster than more.
    """
    return BytesAhoCorasick(list(needles), matchkind=MatchKind.LeftmostLongest)
