"""What a dialect is made of."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reheard.replay.actions import Action


@dataclass(frozen=True, slots=True)
class Found:
    """What a dialect read at its marker."""

    actions: Sequence[Action]
    end: int
    """Where the search for markers goes on. For time to stay linear in a reply's length, it should
    be about as far as the dialect has looked, also when it found nothing."""
    unfinished: bool = False
    """The last action ran to the end of the reply without being closed."""
    flaw: str | None = None
    """What had to be repaired, in a few words."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    name: str
    marker: re.Pattern[str]
    """Where an action may begin. One that starts with literal text is searched fastest."""
    read: Callable[[str, re.Match[str]], Found]
    hint: str
    """One line for a system prompt, telling the model how to write an action."""
    models: tuple[str, ...] = ()
    """Lower-case shell patterns for the ids of models that write this way."""
    unmistakable: bool = True
    """False: the marker is common in ordinary text, so it counts only for those models."""


class Untyped(str):
    """An argument that was written as bare text, and has yet to be given its type."""

    __slots__ = ()


ANNOUNCES = re.compile(
    r"(?i)\b(?:let['\u2019]?s|let me|(?:I|we)(?:['\u2019]ll| will| need))\b(?! show)"
)
"""The model says that it is about to act, so what follows is no example."""


def trimmed(code: str) -> str:
    """Without blank lines at either end; the first line keeps its indentation."""
    first = len(code) - len(code.lstrip())
    return code[code.rfind("\n", 0, first) + 1 :].rstrip()


def line_before(text: str, position: int) -> str:
    """The start of the line up to `position`, or as much of a very long one as tells anything."""
    return text[max(position - 200, 0) : position].rpartition("\n")[2]


def lead_in(text: str, position: int) -> str:
    """The last sentence before `position`."""
    before = text[max(position - 300, 0) : position].rstrip()
    return re.split(r"\n|(?<=[.!?])\s+", before)[-1]
