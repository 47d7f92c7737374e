"""The ways in which a tool may have executed its actions, where the recording does not say."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from reheard.replay.actions import Action, language_family
from reheard.replay.rescore.tool_calls import as_code
from reheard.traces.schema.outcome import State

# Each errs on the side of a match, which costs only time.
_LEAVES_STATE = re.compile(
    r"\b(?:cd|pushd|popd|export|source|alias|set|unset|shopt|umask|ulimit|trap|declare|typeset"
    r"|readonly|function|eval|exec|exit|read|readarray|mapfile|let|for|select|hash|jobs|wait)\b"
    r"|\w\+?=|\]=|\(\s*\)|\(\(|\$[?!_{]|printf +-v|(?:^|[;&|\n])\s*\.\s"
)
_NEEDS_BASH = re.compile(
    r"\b(?:source|function|declare|typeset|shopt|pushd|popd|let|mapfile|readarray|select|time|read"
    r"|printf|pipefail|disown|RANDOM|SECONDS|PIPESTATUS|BASH\w*|E?UID|HOSTNAME|OSTYPE)\b"
    r"|\[\[|\[\^|<<<|[<>]\(|&>|>&|\|&|\$['\"0]|\$\{|\(\(|==|=\(|\+=|\]=|\{[^{}\s]*(?:,|\.\.)[^{}\s]*\}"
    r"|\becho\b(?: +-|(?s:.*)\\)"
)


@dataclass(frozen=True, slots=True)
class Conditions:
    shell: str = "bash"
    keeps_shell: bool = False
    keeps_python: bool = False

    @property
    def state(self) -> State:
        return "kept" if self.keeps_shell or self.keeps_python else "fresh"


def candidates(
    actions: Iterable[Action], state: State | None, shell: str | None
) -> Sequence[Conditions]:
    """Lists the conditions under which these actions could give different results."""
    codes = list(filter(None, map(as_code, actions)))
    scripts, programs = (
        [it.code for it in codes if language_family(it.language or "bash") == family]
        for family in ("bash", "python")
    )
    shells = [shell or "bash"]
    if shell is None and any(_NEEDS_BASH.search(it.replace("2>&1", "")) for it in scripts):
        shells.append("sh")
    keeps_shell = keeps_python = [state == "kept"]
    if state is None and len(scripts) > 1 and any(map(_LEAVES_STATE.search, scripts)):
        keeps_shell = [False, True]
    if state is None and len(programs) > 1:
        keeps_python = [False, True]
    # Tools that keep a shell keep bash.
    combinations = product(shells, keeps_shell, keeps_python)
    return [Conditions(*it) for it in combinations if not it[1] or it[0] == shells[0]]
