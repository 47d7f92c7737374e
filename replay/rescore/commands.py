"""How an action becomes a command. `reheard agent` and `replay --execute` share it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from reheard.common.jsonutil import as_object
from reheard.replay.actions import Action, Code, language_family

ACTION_SECONDS = 60

# Each reads the whole program from standard input first, so that the program cannot read itself.
_RUNNERS = {
    "bash": """exec "$(command -v bash || echo sh)" -c 'eval "$(cat)"'""",
    "python": 'exec "$(command -v python3 || echo python)" -',
    "javascript": "exec node -",
}
_TOOLS = {
    **dict.fromkeys(("bash", "execute_bash", "exec_command", "run_shell_command"), "bash"),
    **dict.fromkeys(("python", "code_interpreter", "execute_ipython_cell"), "python"),
}


@dataclass(frozen=True, slots=True)
class Command:
    script: str
    """For `sh -c`."""
    stdin: str


@dataclass(frozen=True, slots=True)
class Executor:
    runners: Mapping[str, str] = field(default_factory=dict)
    """The user's own interpreters, by language."""

    def command_for(self, action: Action) -> Command | None:
        """None for an action that only the tool which offered it can perform."""
        code = as_code(action)
        if code is None:
            return None
        family = language_family(code.language or "bash")
        own = {language_family(language): line for language, line in self.runners.items()}
        script = self.runners.get(code.language or "") or own.get(family) or _RUNNERS.get(family)
        if script is None:
            return None
        if "{file}" in script:
            run = script.replace("{file}", '"$file"')
            script = f'file=$(mktemp); trap \'rm -f "$file"\' EXIT; cat >"$file"; {run}'
        elif script.endswith((" -c", " -e")):
            script += ' "$(cat)"'
        return Command(script, f"{code.code}\n")


def as_code(action: Action) -> Code | None:
    if isinstance(action, Code):
        return action
    fields = as_object(action.arguments)
    language = _TOOLS.get(language_family(action.name))
    source = fields.get("command") or fields.get("cmd") or fields.get("code")
    if isinstance(source, list):
        source = shlex.join(map(str, source))
    return Code(language, source) if language and isinstance(source, str) else None
