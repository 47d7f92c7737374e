"""Where a tool's request differs from the recorded one, volatile fields apart."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import unified_diff
from fnmatch import fnmatchcase
from glob import escape
from itertools import islice
from typing import Literal

from reheard.traces.redaction.redactor import MARKER
from reheard.traces.schema.messages import Message, Prompt
from reheard.traces.volatile import mask_volatile

_DIFF_LINES = 14


@dataclass(frozen=True, slots=True)
class Divergence:
    thread: int | None
    round: int
    """Of the request that shows it. What a tool did with one reply shows in the next request."""
    what: Literal["system prompt", "tools", "messages", "course"]
    detail: str
    """A short diff, or a sentence."""


def differences(
    then: Prompt, now: Prompt, thread: int | None, round: int, plain: Callable[[str], str]
) -> list[Divergence]:
    """`plain` makes the live text comparable with the stored one."""
    sides: dict[Literal["system prompt", "tools", "messages"], tuple[str, str]] = {
        "system prompt": (then.system, now.system),
        "tools": (_tools(then), _tools(now)),
        "messages": (_latest(then.messages), _latest(now.messages)),
    }
    found = []
    for what, (old, new) in sides.items():
        if old == new:
            continue
        old = mask_volatile(old)
        new = _redacted_like(old, mask_volatile(plain(new)))
        # Tools list their skills and the like in whatever order they happened to load.
        is_reordered = what != "messages" and _words(old) == _words(new)
        if not is_reordered and (diff := _diff(old, new)):
            found.append(Divergence(thread, round, what, diff))
    return found


def _redacted_like(old: str, new: str) -> str:
    """A line in which only a secret differs, since the recording lacks it, is taken as the same."""
    old_lines, lines = old.split("\n"), new.split("\n")
    for index, line in enumerate(old_lines[: len(lines)]):
        if MARKER in line and fnmatchcase(lines[index], "*".join(map(escape, line.split(MARKER)))):
            lines[index] = line
    return "\n".join(lines)


def _words(text: str) -> list[str]:
    return sorted(re.findall(r"\w+|\S", text))


def _tools(prompt: Prompt) -> str:
    return "\n".join(sorted(f"{t.name}: {t.description}\n{t.parameters}" for t in prompt.tools))


def _latest(messages: Sequence[Message]) -> str:
    """What the tool has added since the model last spoke."""
    spoke = [index for index, message in enumerate(messages) if message.role == "assistant"]
    return "\n".join(message.text for message in messages[spoke[-1] + 1 if spoke else 0 :])


def _diff(old: str, new: str) -> str:
    lines = unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm="")
    shown = (line for line in islice(lines, 2, None) if not line.startswith("@@"))
    return "\n".join(islice(shown, _DIFF_LINES))
