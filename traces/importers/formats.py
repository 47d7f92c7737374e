"""The formats in which one file holds whole runs."""

from collections.abc import Callable

from reheard.traces.importers import (
    aider,
    atif,
    har,
    messages,
    mini_swe_agent,
    swe_agent,
    tomo_labs,
)
from reheard.traces.importers.base import Log
from reheard.traces.importers.files import LogFile

IMPORTERS: dict[str, Callable[[LogFile], list[Log]]] = {
    "aider": aider.read,
    "mini-swe-agent": mini_swe_agent.read,
    "SWE-agent": swe_agent.read,
    "ATIF": atif.read,
    "HAR": har.read,
    "tomo-labs": tomo_labs.read,
    "chat messages": messages.read,
}
"""Each returns the runs that a file holds, or none if the file is not in its format. The first to
return any is believed, so the loosest format comes last."""
