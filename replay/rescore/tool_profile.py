"""What is known of how a run's tool executes actions, from its log, its prompt and its name."""

import ast
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reheard.sandbox.isolation.mounts import shebang_of
from reheard.sandbox.run_setup import RunSetup
from reheard.traces.schema.call import Call
from reheard.traces.schema.outcome import State
from reheard.traces.schema.summary import Summary

SUBMIT_MARKER = re.compile("COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT|MINI_SWE_AGENT_FINAL_OUTPUT")
"""mini-swe-agent ends a run when an action prints this first."""
OWN_AGENT = "You are a coding agent at work in the current folder."

_SMOLAGENTS_IMPORTS = re.compile(r"only from the following list of modules: *(.*)")
_SMOLAGENTS_LACKS = frozenset({"open", "exec", "eval", "compile", "__import__", "input"})


@dataclass(frozen=True, kw_only=True)
class ToolProfile:
    """None stands for what is not known."""

    prompt: str
    """The system prompt and the first message."""
    state: State | None = None
    shell: str | None = None
    python: str | None = None
    """The tool's own interpreter, in which it would keep names."""
    language: str | None = None
    """The only one that it runs."""
    action_seconds: float | None = None
    runs_code: bool | None = True
    """None: it asks its user first."""
    own_files: Sequence[str] = ()
    """Those that the tool itself writes in the workspace."""
    allowed_imports: Sequence[str] | None = None

    @property
    def submits_by_marker(self) -> bool:
        return SUBMIT_MARKER.search(self.prompt) is not None

    def may_refuse(self, code: str, seen_working: str) -> str | None:
        """Names something in Python code that smolagents' own interpreter does not allow.

        `seen_working` is code that the recording shows it to have run.
        """
        if self.allowed_imports is None:
            return None
        try:
            nodes = list(ast.walk(ast.parse(code)))
        except (SyntaxError, ValueError, RecursionError):
            return None
        for node in nodes:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                modules = [node.module or ""]
            for module in modules:
                if not any(_covers(allowed, module) for allowed in self.allowed_imports):
                    return f"the import of {module}"
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                name = node.func.id
                if name in _SMOLAGENTS_LACKS and not re.search(
                    rf"(?<![\w.]){name}\(", seen_working
                ):
                    return f"{name}()"
        return None


def opening_of(calls: Sequence[Call], thread: int | None) -> str:
    """Returns the system prompt and the messages of a thread's first request."""
    first = next(call for call in calls if call.thread == thread)
    return "\n".join([first.system or "", *(message.text for message in first.messages)])


def profile_of(summary: Summary, prompt: str, setup: RunSetup) -> ToolProfile:
    profile = ToolProfile(prompt=prompt, python=_interpreter_of(setup))
    if logged := summary.environment:
        return replace(
            profile, state=logged.state, shell=logged.shell, action_seconds=logged.action_seconds
        )
    if imports := _SMOLAGENTS_IMPORTS.search(prompt):
        allowed = re.findall(r"'([\w.*]+)'", imports[1]) or ["*"]
        return replace(profile, state="kept", language="python", allowed_imports=allowed)
    if profile.submits_by_marker and summary.tool in ("mini", "mini-swe-agent"):
        return replace(profile, state="fresh", shell="sh", action_seconds=30)
    if OWN_AGENT in prompt:
        return replace(profile, state="fresh", shell="bash")
    if "*SEARCH/REPLACE block*" in prompt:
        # aider runs a suggested command only on a typed yes, which --yes-always does not give.
        never = any(word.startswith("--yes") for word in summary.command)
        return replace(profile, runs_code=False if never else None, own_files=(".gitignore",))
    return profile


def _covers(allowed: str, module: str) -> bool:
    package = allowed.removesuffix("*")
    return f"{allowed}.".startswith(f"{module}.") or (
        package != allowed and module.startswith(package)
    )


def _interpreter_of(setup: RunSetup) -> str | None:
    if not setup.command or setup.image or setup.is_foreign:
        return None
    program = setup.command[0]
    if re.fullmatch(r"python[\d.]*", Path(program).name):
        return program
    found = shutil.which(program, path=setup.variables.get("PATH"))
    named = shebang_of(Path(found)) if found else []
    return next((word for word in named if re.fullmatch(r"python[\d.]*", Path(word).name)), None)
