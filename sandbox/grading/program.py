"""Finds out that a grader's program is missing, before any work is spent."""

import re
import shlex
from collections.abc import Callable

from reheard.common.errors import InputError
from reheard.sandbox.isolation.process import Finished

PROBE_SECONDS = 60
_RUNNER_MODULES = ("pytest", "tox", "nose2", "nox")


def check_program(command: str, run: Callable[[str], Finished], advice: str) -> None:
    """Raises InputError if the first program of `command` is missing where `run` runs a script.

    Later programs, and files in the workspace, may yet be made by the command or by the tool.
    """
    words = _first_command(command)
    if not words or not re.fullmatch(r"[\w.+-]+|/[\w./+-]+", words[0]):
        return
    if run(f"command -v {words[0]}").exit_code:
        raise InputError(f"the grader needs {words[0]}, which is not found; {advice}")
    if "python" in words[0] and words[1:2] == ["-m"] and set(words[2:3]) & set(_RUNNER_MODULES):
        probe = f"import importlib.util as u; print(u.find_spec('{words[2]}'))"
        if run(f'{words[0]} -c "{probe}"').output.strip() == "None":
            raise InputError(f"the grader needs {words[2]}, which {words[0]} lacks; {advice}")


def _first_command(command: str) -> list[str]:
    if "PATH=" in command or "||" in command:
        return []
    for part in re.split(r"&&|[;|\n]", command):
        try:
            words = shlex.split(part, comments=True)
        except ValueError:  # the split fell inside quotes
            words = part.split()
        while words and re.match(r"\w+=", words[0]):
            if re.search(r"[(`\"']", words.pop(0)):
                return []
        if words and words[0] not in ("cd", "export", "set"):
            return [] if "(" in part.partition(words[0])[2][:2] else words
    return []
