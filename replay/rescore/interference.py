"""Notices when the sandbox or a redaction, and not the action, may have caused a result."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from reheard.sandbox.dummies import DUMMY
from reheard.sandbox.isolation.process import Finished
from reheard.sandbox.workspace import Sandbox
from reheard.traces.redaction.patterns import is_secret_name
from reheard.traces.redaction.redactor import MARKER

TIMED_OUT = re.compile(
    r"(?i)timed out (?:after|and has been)|(?:command|action|execution) timed out|ran for over"
    r"|\A\W*(?:error\W*)?timed? ?out\b"
)
"""How tools report their own time limit."""

_MISSING_PROGRAM = re.compile(
    r"(?m)([^\s:]+): (?:command )?not found$|^(?:/usr/bin/)?env: \W*([\w.-]+)\W*: No such file"
)
_MISSING_MODULE = re.compile(r"(?:No module named|Cannot find module) '?([\w@/.-]+)")
_MISSING_NAME = re.compile(r"NameError: name '(\w+)' is not defined")
_REFUSAL = re.compile(
    r"Read-only file system|Operation not permitted|Permission denied|Connection refused"
    r"|\bE(?:ROFS|PERM|ACCES|CONNREFUSED)\b"
)
_NEEDS_THE_MACHINE = re.compile(
    r"(?m)(?:^|[;&|(])\s*(sudo|chown|docker|podman|systemctl|apt(?:-get)?)\s"
)


@dataclass(frozen=True)
class Interference:
    """Knows how the sandbox differs from where one run was recorded."""

    sandbox: Sandbox
    prompt: str
    reports: str
    """Everything that the tool told its model in the recording."""
    variables: Mapping[str, str]

    def in_action(self, action: str, done: Finished, recorded: str | None) -> str | None:
        """Says what may have changed an action's result. `recorded` is the tool's own report."""
        if MARKER in action:
            return "it was redacted"
        if done.limit and not TIMED_OUT.search(recorded or ""):
            return done.limit
        if done.tried_network and not self.sandbox.setup.was_isolated:
            return "it tried to reach the network"
        if (command := _NEEDS_THE_MACHINE.search(action)) and not self.sandbox.setup.was_isolated:
            return f"it runs {command[1]}, which the sandbox does not allow"
        return self._dummy(action, done) or self.in_output(done.output, action, done.exit_code)

    def in_effect(self, action: str, done: Finished) -> str | None:
        """Says why an action may have done less here than it would have. A PASS still stands."""
        if done.left_running:
            return "it left a process running, which the tool would have given more time"
        name = self._dummied_file(action)
        return name and f"it uses {name}, whose secrets are not kept"

    def in_output(self, output: str, action: str = "", exit_code: int = 0) -> str | None:
        """Names something that the sandbox lacks, and that the recording may have had."""
        programs = [one or other for one, other in _MISSING_PROGRAM.findall(output)]
        if exit_code == 127 and not programs:  # its message went elsewhere
            return None if self.sandbox.setup.was_isolated else "a program was not found"
        for program in programs:
            is_known = re.search(rf"{re.escape(program)}\W*: (?:command )?not found", self.reports)
            if not is_known and self._may_have_had(program):
                return f"the sandbox lacks the program {program}"
        for name in _MISSING_NAME.findall(output):
            if re.search(rf"\b{name}[(:]", self.prompt) and f"'{name}' is not" not in self.reports:
                return f"only the tool has {name}"
        if self.sandbox.setup.was_isolated:
            return None
        for missing in _MISSING_MODULE.finditer(output):
            if missing[0] not in self.reports and not self._is_in_workspace(missing[1]):
                return f"the sandbox lacks the module {missing[1]}"
        refusal = _REFUSAL.search(output)
        if refusal and refusal[0] not in self.reports and refusal[0] not in action:
            return f'the sandbox may have caused its "{refusal[0]}"'
        return None

    def _may_have_had(self, program: str) -> bool:
        setup = self.sandbox.setup
        if re.search(rf"(?<![\w-]){re.escape(program)}(?![\w-])", self.prompt):
            return True  # a command of the tool's own
        if setup.was_isolated:
            return False
        is_from_here = setup.launched_from and not self.sandbox.isolation.has_own_programs
        return not is_from_here or bool(shutil.which(program, path=setup.variables.get("PATH")))

    def _is_in_workspace(self, module: str) -> bool:
        name = module.partition(".")[0]
        files = self.sandbox.first_files
        return any(f"/{name}.py" in f"/{path}" or f"/{name}/" in f"/{path}" for path in files)

    def _dummy(self, action: str, done: Finished) -> str | None:
        if self.sandbox.setup.was_isolated:
            return None
        words = re.findall(r"\w+", action)
        secrets = {k for k, v in self.variables.items() if v.startswith(DUMMY) or MARKER in v}
        if self._dummied_file(action):
            secrets.update(filter(is_secret_name, words))
        if name := next((word for word in words if word in secrets), None):
            return f"it uses {name}, whose secret is not kept"
        return "it read a secret, which is not kept" if DUMMY in done.output else None

    def _dummied_file(self, action: str) -> str | None:
        words = set(re.findall(r"[\w.-]+", action))
        dummied = () if self.sandbox.setup.was_isolated else self.sandbox.details.dummied
        return next((path for path in dummied if Path(path).name in words), None)
