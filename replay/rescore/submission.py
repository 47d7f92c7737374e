"""What a tool hands in to be graded: its folder, or the diff that its submit command prints."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reheard.replay.actions import Action
from reheard.replay.rescore.gradebook import Work, work_of_patch
from reheard.replay.rescore.tool_calls import as_code
from reheard.replay.rescore.tool_profile import SUBMIT_MARKER
from reheard.sandbox.isolation.process import MOST_BYTES
from reheard.sandbox.isolation.shell import Shell
from reheard.sandbox.session import Result
from reheard.traces.store.run import FINAL_DIFF, Run

_GIT_DIFF = "git add -A && git diff --cached"
_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Submit:
    """A submit command. Unlike an action's, all of its output is kept."""

    script: str

    def run(self, shell: Shell) -> Result:
        line = 'exec "$(command -v bash || echo sh)" -c "$(cat)"'
        return Result(shell.run(line, stdin=self.script, seconds=_SECONDS, kept_bytes=MOST_BYTES))

    def work_in(self, result: Result) -> Work:
        output = result.finished.output
        first_line, _, rest = output.lstrip().partition("\n")
        return work_of_patch(rest if SUBMIT_MARKER.fullmatch(first_line.strip()) else output)


def submit_of(action: Action) -> Submit | None:
    """Returns the submit command that an action is, if it prints more than its marker."""
    code = as_code(action)
    if code and SUBMIT_MARKER.search(code.code) and re.search(r"&&|[;\n]", code.code.strip()):
        return Submit(code.code)
    return None


def usual_submit(run: Run, last_actions: Sequence[Action], prompt: str) -> Submit | None:
    """Returns the command whose diff is graded, or None where the folder is."""
    logged = run.summary.environment
    if not (logged and logged.submits_diff):
        return None
    if own := next(filter(None, map(submit_of, last_actions)), None):
        return own
    taught = re.search(rf"(?m)^\s*(echo (?:{SUBMIT_MARKER.pattern}) *&&.*)$", prompt)
    return Submit(taught[1] if taught else _GIT_DIFF)


def recorded_submission(run: Run) -> Work:
    file = run.folder / FINAL_DIFF
    return work_of_patch(file.read_bytes().decode(errors="replace") if file.is_file() else "")
