"""Turns an action into a command for the sandbox's session."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from shlex import quote
from typing import Literal

from reheard.replay.actions import Action, Code, language_family
from reheard.replay.rescore.conditions import Conditions
from reheard.replay.rescore.tool_calls import as_code, as_edit, folder_of
from reheard.sandbox.isolation.process import KEPT_BYTES, Finished
from reheard.sandbox.isolation.shell import Shell
from reheard.sandbox.session import Command, Result

ACTION_SECONDS = 60

_OUTPUT_BYTES = 8 * KEPT_BYTES  # more than tools pass on to their model
_LONGEST_ARGUMENT = 30_000  # characters; the kernel takes 128 KB
_PYTHON = '"$(command -v python3 || echo python)"'
_SHELLS = {"bash": '"$(command -v bash || echo sh)"', "sh": "/bin/sh"}
_FINAL_ANSWER_EXIT_CODE = 97
_FINAL_ANSWER = f"def final_answer(*_, **__): raise SystemExit({_FINAL_ANSWER_EXIT_CODE})\n"
_PATH = re.compile(r"(?:~|\$\{?\w+\}?|[\w.+@-]*)(?:/[\w.+@-]+)+|\b[A-Z][A-Z_0-9]+\b")
_NOT_FOUND = re.compile(r"(?im)^.*(?:no such file|cannot (?:open|access)|can't cd|ENOENT).*$")
_HOME_IN_CODE = re.compile(r"\bhome(?:dir)?\(|expanduser|\bHOME\b")
_SCRIPT_RUN = re.compile(
    r"(?:\b(?:(?:ba)?sh|python3?|node|source) +(?:-\w+ +)*|(?<!\S)(?=\./))([\w./-]+)"
)
_MOST_PATHS = 200


@dataclass(frozen=True, slots=True)
class Host:
    """This machine, where the run was recorded with no sandbox."""

    root: str
    cwd: str
    variables: Mapping[str, str] = field(repr=False)

    def outside_files(self, text: str) -> list[str]:
        """Lists the files outside the workspace that a text names, and that exist here."""
        named = _PATH.findall(text)
        if _HOME_IN_CODE.search(text):
            named += (f"~/{name}" for name in re.findall(r"""["']/?([\w.][\w./-]*)["']""", text))
        paths = map(self._expanded, list(dict.fromkeys(named))[:_MOST_PATHS])
        real = (os.path.realpath(Path(self.cwd, path)) for path in paths if path)
        private = (f"{self.root}/", "/proc/", "/dev/")
        return [it for it in real if not f"{it}/".startswith(private) and os.path.exists(it)]  # noqa: PTH110

    def _expanded(self, path: str) -> str:
        first, slash, rest = path.partition("/")
        if first == "~" or first.startswith("$") or not slash:
            value = self.variables.get("HOME" if first == "~" else first.strip("${}"), "")
            return value + slash + rest if value.startswith("/") else ""
        return path


@dataclass(frozen=True, slots=True)
class Script:
    """Code, with the way to run it."""

    code: str
    how: Literal["process", "kept shell", "kept python"]
    program: str
    """For a process, the shell line that runs it. For Python, the interpreter."""
    seconds: float
    stdin: str = ""
    host: Host | None = None

    def run(self, shell: Shell) -> Result:
        done = self._run(shell)
        if self.code.startswith(_FINAL_ANSWER) and done.exit_code == _FINAL_ANSWER_EXIT_CODE:
            return Result(replace(done, exit_code=0), self._unseen(shell, done), is_submit=True)
        return Result(done, self._unseen(shell, done))

    def _run(self, shell: Shell) -> Finished:
        seconds, kept = self.seconds, _OUTPUT_BYTES
        if self.how == "kept shell":
            return shell.run_in_kept_shell(self.code, seconds=seconds, kept_bytes=kept)
        if self.how == "kept python":
            return shell.run_in_kept_python(
                self.program, self.code, seconds=seconds, kept_bytes=kept
            )
        return shell.run(self.program, seconds=seconds, stdin=self.stdin, kept_bytes=kept)

    def _unseen(self, shell: Shell, done: Finished) -> str | None:
        """Names a file that the code or its script speaks of and that only the tool could see."""
        if not (self.host and shell.is_running):
            return None
        scripts = [shell.read(name) or "" for name in _SCRIPT_RUN.findall(self.code)[:5]]
        texts = [
            self.code,
            *_NOT_FOUND.findall(done.output),
            *(it[:_OUTPUT_BYTES] for it in scripts),
        ]
        paths = self.host.outside_files("\n".join(texts))
        if not paths:
            return None
        script = f'for f in {" ".join(map(quote, paths))}; do [ -e "$f" ] || echo "$f"; done'
        missing = shell.run(script, seconds=ACTION_SECONDS).output.partition("\n")[0]
        return f"the sandbox lacks {missing} (--mount adds it)" if missing else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Commands:
    conditions: Conditions
    seconds: float
    runners: Mapping[str, str] = field(default_factory=dict)
    """The user's own interpreters, by language."""
    python: str | None = None
    """The interpreter in which the tool would keep names."""
    host: Host | None = None

    def command_for(self, action: Action, offered: Sequence[str] = ()) -> Command | None:
        """Returns None for an action that only the tool can perform."""
        if edit := as_edit(
            action, has_apply_patch=not {"apply_patch", "exec_command"}.isdisjoint(offered)
        ):
            return edit
        code = as_code(action)
        return None if code is None else self._script(code, folder_of(action))

    def _script(self, action: Code, folder: str | None) -> Script | None:
        family, code = language_family(action.language or "bash"), action.code
        by_family = {language_family(language): line for language, line in self.runners.items()}
        runner = self.runners.get(action.language or "") or by_family.get(family)
        if family == "python" and re.search(r"(?<!def )(?<![\w.])final_answer\(", code):
            code = _FINAL_ANSWER + code
        if not runner and family == "bash" and self.conditions.keeps_shell:
            code = f"(cd {quote(folder)} && eval {quote(code)})" if folder else code
            return Script(code, "kept shell", "", self.seconds, host=self.host)
        if not runner and family == "python" and self.conditions.keeps_python:
            python = quote(self.python) if self.python else _PYTHON
            return Script(code, "kept python", python, self.seconds, host=self.host)
        shell = _SHELLS[self.conditions.shell]
        usual = {"bash": f"{shell} -c", "python": f"{_PYTHON} -c", "javascript": "node -e"}
        line = runner or usual.get(family)
        if line is None:
            return None
        line, stdin = _filled_in(line, code)
        if folder:
            line = f"cd {quote(folder)} && {{ {line}\n}}"
        return Script(code, "process", line, self.seconds, stdin, self.host)


def _filled_in(line: str, code: str) -> tuple[str, str]:
    """Returns a runner's line with the code in it, and what to give it on standard input."""
    if line.endswith((" -c", " -e")):
        if len(code) <= _LONGEST_ARGUMENT:
            return f"{line} {quote(code)}", ""
        line = f"{line[:-3]} {{file}}"
    if "{file}" in line:
        run = line.replace("{file}", '"$file"')
        line = f'file=$(mktemp); trap \'rm -f "$file"\' EXIT; cat >"$file"; {run}'
    return line, f"{code}\n"
