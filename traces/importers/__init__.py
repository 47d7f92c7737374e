"""Other tools' logs. An importer is one module here and one entry in `IMPORTERS`."""

from collections.abc import Callable

from reheard.traces.importers import mini_swe_agent
from reheard.traces.importers.log import Log, LogFile

IMPORTERS: dict[str, Callable[[LogFile], list[Log]]] = {
    "mini-swe-agent": mini_swe_agent.read,
}
"""Each returns the runs that a file holds, or none if the file is not in its format."""
