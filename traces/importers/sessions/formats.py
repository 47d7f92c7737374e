"""The tools whose sessions are read, and where they keep them."""

import os
from glob import escape, iglob
from itertools import islice
from pathlib import Path

from reheard.traces.importers.files import Source, first_records, opened
from reheard.traces.importers.sessions import (
    claude_code,
    cline,
    codex,
    gemini_cli,
    opencode,
    pi,
    qwen_code,
)
from reheard.traces.importers.sessions.base import Member, SessionFormat

SESSION_FORMATS: dict[str, SessionFormat] = {
    module.FORMAT.tool: module.FORMAT
    for module in (claude_code, codex, opencode, pi, gemini_cli, qwen_code, cline)
}

_FIRST_RECORDS = 1000
_FIRST_BYTES = 4096
_SIGNS = (b'"sessionId"', b'"session_meta"', b'"session"', b'"projectID"')


def members_of(path: Path) -> list[Member]:
    """Returns the sessions and subagents that a file holds, or none if it is no such log."""
    if path.suffix == ".db":
        return opencode.members_of_database(path)
    with opened(path) as stream:
        start = stream.read(_FIRST_BYTES)
    if ".jsonl" not in path.name.lower() and not any(sign in start for sign in _SIGNS):
        return []
    for record in islice(first_records(path), _FIRST_RECORDS):
        for format in SESSION_FORMATS.values():
            if member := format.identify(record, path):
                return [member]
    return []


def discover(format: SessionFormat) -> list[Source]:
    """Lists the logs in the tool's usual folders, or in those that its variables name."""
    home = os.environ.get("HOME") or os.environ.get("USERPROFILE")
    named = [
        str(Path(value, below).expanduser())
        for variable, below in format.variables.items()
        if (value := os.environ.get(variable))
    ]
    usual = [str(Path(home, folder)) for folder in format.folders] if home else []
    return [
        Source(path, folder)
        for folder in dict.fromkeys([*named, *usual])
        for pattern in format.patterns
        for path in sorted(iglob(f"{escape(folder)}/{pattern}", recursive=True))  # noqa: PTH207
    ]
