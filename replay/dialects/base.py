"""What a dialect is made of, and helpers that its readers share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reheard.replay.actions import Action, ToolUse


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
    """A way of writing an action: a marker, and a function that reads the actions there."""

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
    clue: str = ""
    """Text that every marker holds. A reply without it is not searched, which saves time."""


class Untyped(str):
    """An argument that was written as bare text, and has yet to be given its type."""

    __slots__ = ()


class DeclaredText(Untyped):
    """An argument that its tag calls a string. Only a schema that allows no string overrules it."""

    __slots__ = ()


NAME = r"[^\W\d][\w.-]{0,127}+(?:[:/][^\W\d][\w.-]{0,127}+){0,3}+"
"""The pattern of a tool's name."""
LANGUAGES = r"(?:(?:ba|z)?sh|shell|i?python3?|py|javascript|js|node)"
"""The pattern of the languages that a bare word may name."""
ANNOUNCES = re.compile(
    r"(?i)\b(?:let['\u2019]?s|let me|(?:I|we)(?:['\u2019]ll| will| need))\b(?! show)"
)
"""The model says that it is about to act, so what follows is no example."""

_SPACE = re.compile(r"\s*+")
_GIVES_AN_EXAMPLE = re.compile(
    r"(?i)(?:\bfor (?:example|instance|reference)|\be\.g\.|\blooks? like|\bsuch as|\ban example"
    r"|\bwould (?:be|write|emit|look)|\b(?:format|syntax) is)[^.]{0,60}$"
)


def tool_use(name: str, arguments: dict[str, object]) -> ToolUse:
    """Makes a call, without the namespace that chat templates put before a tool's name."""
    return ToolUse(name.removeprefix("functions."), arguments)


def skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def trimmed(code: str) -> str:
    """Drops carriage returns, and blank lines at either end. The first line stays indented."""
    code = code.replace("\r\n", "\n")
    first = len(code) - len(code.lstrip())
    return code[code.rfind("\n", 0, first) + 1 :].rstrip()


def line_before(text: str, position: int) -> str:
    """Returns the line up to `position`, or as much of a very long one as tells anything."""
    return text[max(position - 200, 0) : position].rpartition("\n")[2]


def lead_in(text: str, position: int) -> str:
    """Returns the last sentence before `position`."""
    before = text[max(position - 300, 0) : position].rstrip()
    return re.split(r"\n|(?<=[.!?])\s+", before)[-1]


def is_example(text: str, position: int) -> bool:
    """Tells whether the sentence before `position` introduces what follows as an example."""
    before = text[max(position - 300, 0) : position].rstrip()
    while before.endswith(">") and "<" in before:  # the tags that wrap a call
        before = before[: before.rindex("<")].rstrip()
    sentence = lead_in(before, len(before))
    return bool(_GIVES_AN_EXAMPLE.search(sentence)) and not ANNOUNCES.search(sentence)
