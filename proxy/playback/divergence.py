"""Where a tool's request differs from the recorded one, volatile fields apart."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import unified_diff
from fnmatch import fnmatchcase
from glob import escape
from itertools import islice, takewhile
from typing import Literal

from reheard.common.jsonutil import Object, dumps
from reheard.traces.redaction.redactor import MARKER
from reheard.traces.schema.messages import Prompt
from reheard.traces.volatile import mask_volatile

type Aspect = Literal["system prompt", "tools", "settings", "messages"]

_DIFF_LINES = 14


@dataclass(frozen=True, slots=True)
class Divergence:
    thread: int | None
    round: int
    """Of the request that shows it. What a tool did with one reply shows in the next request."""
    what: Aspect | Literal["course"]
    detail: str
    """A short diff, or a sentence."""


@dataclass(frozen=True, slots=True)
class Request:
    prompt: Prompt
    settings: Object | None
    """None: it comes from a log, which holds no settings and may lack parts of the prompt."""


def differences(
    then: Request, now: Request, thread: int | None, round: int, plain: Callable[[str], str]
) -> list[Divergence]:
    """Compares two requests. `plain` puts a text as it would be stored."""
    sides: dict[Aspect, tuple[str, str]] = {
        "system prompt": (then.prompt.system, now.prompt.system),
        "tools": (_tools(then.prompt), _tools(now.prompt)),
        "settings": (_settings(then), _settings(now)),
        "messages": (report_in(then.prompt), report_in(now.prompt)),
    }
    if then.settings is None:
        sides = {what: texts for what, texts in sides.items() if texts[0] or what == "messages"}
    found = []
    for what, (old, new) in sides.items():
        if old == new:
            continue
        old = mask_volatile(plain(old))
        new = _redacted_like(old, mask_volatile(plain(new)))
        # Tools list their skills and the like in whatever order they happened to load.
        is_reordered = what in ("system prompt", "tools") and _words(old) == _words(new)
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


def _settings(request: Request) -> str:
    return "\n".join(
        sorted(f"{name}: {dumps(it)}" for name, it in (request.settings or {}).items())
    )


def report_in(prompt: Prompt) -> str:
    """Returns what the tool has added since the model last spoke."""
    latest = takewhile(lambda message: message.role != "assistant", reversed(prompt.messages))
    return "\n".join(reversed([message.text for message in latest]))


def _diff(old: str, new: str) -> str:
    lines = unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm="")
    shown = (line for line in islice(lines, 2, None) if not line.startswith("@@"))
    return "\n".join(islice(shown, _DIFF_LINES))
