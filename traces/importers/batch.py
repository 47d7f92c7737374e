"""Imports many logs at once, and tells what became of each."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reheard.common.errors import InputError
from reheard.traces.importers.files import Source
from reheard.traces.importers.index import ImportIndex
from reheard.traces.importers.sessions.base import Member
from reheard.traces.importers.sessions.formats import SESSION_FORMATS, discover
from reheard.traces.importers.sessions.importer import SessionImporter
from reheard.traces.importers.storing import Imported

if TYPE_CHECKING:
    from reheard.traces.importers.importer import Importer

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Does as `map`, perhaps in other processes."""


@dataclass
class ImportReport:
    imported: list[Imported] = field(default_factory=list)
    unchanged: int = 0
    """Runs whose logs did not need reading."""
    without_calls: int = 0
    """Sessions and logs in which no model was called."""
    unknown: list[str] = field(default_factory=list)
    """Files in no format that is read."""
    failures: list[InputError] = field(default_factory=list)
    found: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The number of sessions, by their tool's name and the folder that was searched."""


def discover_logs() -> list[Source]:
    """Lists the logs that known tools keep on this machine."""
    return [source for format in SESSION_FORMATS.values() for source in discover(format)]


def format_names() -> list[str]:
    from reheard.traces.importers.formats import IMPORTERS

    return [*(format.name for format in SESSION_FORMATS.values()), *IMPORTERS]


def import_logs(sources: Sequence[Source], out: Path, mapper: Mapper = map) -> ImportReport:
    """Stores the runs that the files hold in `out`. One bad file does not stop the rest."""
    report, index = ImportReport(), ImportIndex(out)
    roots: dict[Member, str] = {}
    others = []
    for source in sources:
        members = _attempt(index.members_of, source.path)
        if isinstance(members, InputError):
            report.failures.append(members)
        elif members:
            roots |= dict.fromkeys(members, source.root)
        elif not source.path.endswith(".db"):
            others.append(source)
    try:
        _import_sessions(roots, index, out, mapper, report)
    finally:
        index.save()
    if others:
        from reheard.traces.importers.importer import Importer  # it loads all that recording does

        _import_files(others, Importer(out), mapper, report)
    return report


def _import_sessions(
    roots: dict[Member, str], index: ImportIndex, out: Path, mapper: Mapper, report: ImportReport
) -> None:
    changed = []
    for logs in index.sessions_of(roots):
        root = next(roots[member] for member in logs.members if member in roots)
        report.found[SESSION_FORMATS[logs.tool].name, root] += 1
        if not index.is_unchanged(logs):
            changed.append(logs)
        elif logs.run_id:
            report.unchanged += 1
        else:
            report.without_calls += 1
    add = partial(_attempt, SessionImporter(out, index.run_ids()).add)
    for logs, outcome in zip(changed, mapper(add, changed), strict=True):
        if isinstance(outcome, InputError):
            report.failures.append(outcome)
        elif outcome:
            report.imported.append(outcome)
            index.note(logs, outcome.run.folder.name)
        else:
            report.without_calls += 1
            index.note(logs, None)


def _import_files(
    sources: list[Source], importer: "Importer", mapper: Mapper, report: ImportReport
) -> None:
    outcomes = mapper(partial(_attempt, importer.add), sources)
    for source, outcome in zip(sources, outcomes, strict=True):
        if isinstance(outcome, InputError):
            report.failures.append(outcome)
        elif outcome is None:
            report.unknown.append(source.path)
        elif outcome:
            report.imported += outcome
        else:
            report.without_calls += 1


def _attempt[Item, Result](work: Callable[[Item], Result], item: Item) -> Result | InputError:
    try:
        return work(item)
    except InputError as error:
        return error
