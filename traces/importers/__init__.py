"""Other tools' logs. An importer is one module here and one entry in `IMPORTERS`."""

from collections.abc import Callable

from reheard.traces.importers import (
    aider,
    atif,
    claude_code,
    codex,
    har,
    messages,
    mini_swe_agent,
    swe_agent,
)
from reheard.traces.importers.base import Log, LogFile

IMPORTERS: dict[str, Callable[[LogFile], list[Log]]] = {
    "aider": aider.read,
    "mini-swe-agent": mini_swe_agent.read,
    "SWE-agent": swe_agent.read,
    "ATIF": atif.read,
    "HAR": har.read,
    "Claude Code": claude_code.read,
    "Codex": codex.read,
    "chat messages": messages.read,
}
"""Each returns the runs that a file holds, or none if the file is not in its format. The first to
return any is believed, so the loosest format comes last."""
