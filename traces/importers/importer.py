"""Stores the runs of a file that holds them whole, such as a trajectory."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from reheard.common.errors import InputError
from reheard.common.files import write_atomic
from reheard.common.jsonutil import loads
from reheard.traces.importers.base import Log
from reheard.traces.importers.batch import format_names
from reheard.traces.importers.files import LogFile, Source, read_file
from reheard.traces.importers.formats import IMPORTERS
from reheard.traces.importers.storing import (
    ID_LENGTH,
    Imported,
    holding,
    id_of,
    move_into,
    name_damaged_lines,
)
from reheard.traces.importers.swe_agent import is_exit_notice
from reheard.traces.importers.swebench import Reports
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.schema.call import Call
from reheard.traces.schema.summary import Summary
from reheard.traces.store.find import DRAFT
from reheard.traces.store.run import FINAL_DIFF, TRACE, Run

__all__ = ["Imported", "Importer"]

_TOLD_BY_LOG = "tool", "model", "task", "workspace", "environment", "ended"
_SURELY_A_LOG = re.compile(r"\.(traj|traj\.json|har)(\.gz|\.zst)?$", re.IGNORECASE)


class Importer:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._reports = Reports()
        self._by_first_call: dict[str, defaultdict[int, list[str]]] = {}
        self._by_first_reply: defaultdict[tuple[str, object], list[str]] = defaultdict(list)

    def add(self, source: Source) -> list[Imported] | None:
        """Stores a file's runs. One that is already there has its summary brought up to date.

        Returns None for a file that was found in a folder, and is in no known format.
        """
        try:
            return self._add(source, read_file(Path(source.path)).redacted())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{source.path} is damaged: {error}") from error

    def _add(self, source: Source, file: LogFile) -> list[Imported] | None:
        logs = next(filter(None, (read(file) for read in IMPORTERS.values())), None)
        if logs is None:
            if source.path == source.root or _SURELY_A_LOG.search(file.name):
                raise InputError(f"{source.path} {_why_unread(file)}")
            return None
        name_damaged_lines(file)
        return [one for log in logs if (one := self._store(log, source))]

    def _store(self, log: Log, source: Source) -> Imported | None:
        """Stores one run, in place of any earlier import of the same log."""
        self._out.mkdir(mode=0o700, parents=True, exist_ok=True)
        result = log.result
        if log.task and not result:
            result = self._reports.grade(Path(source.path), Path(source.root), log.task, log.model)
        name = re.sub(r"[^\w.-]+", "-", log.task or log.tool or "")[:60].strip(".-") or "run"
        with TemporaryDirectory(prefix=DRAFT, dir=self._out) as scratch:  # never half a run
            writer = RunWriter(Path(scratch), Summary(id=name, source="imported"))
            facts = _fill(writer, log)
            trace, calls = writer.run.trace.read_bytes(), list(writer.run.calls())
            if not calls:
                writer.finish()
                return None
            with holding(id := id_of(name, ascii(_gist(calls[0])).encode())):
                run, known = self._earlier_import(name, [id, id_of(name, trace)], calls)
                if run is None:
                    is_branch = (self._out / id / TRACE).exists()
                    run = Run(self._out / (id_of(name, trace) if is_branch else id))
                graded = run.summary.result if run.trace.exists() else None
                writer.finish(id=run.folder.name, result=result or graded, **facts)
                if log.submission:
                    write_atomic(Path(scratch, FINAL_DIFF), log.submission.encode(errors="replace"))
                if len(calls) >= known:
                    move_into(run, Path(scratch))
                elif result and result != graded:
                    run.save(structs.replace(run.summary, result=result))
        return Imported(Run(run.folder), is_new=len(calls) > known)

    def _earlier_import(
        self, name: str, ids: list[str], calls: Sequence[Call]
    ) -> tuple[Run | None, int]:
        """Finds the run that holds the same log, or a shorter or longer one, with its length.

        It goes by what was said, since another release may have written it in other bytes.
        """
        if name not in self._by_first_call:
            index = self._by_first_call.setdefault(name, defaultdict(list))
            for trace in self._out.glob(f"{name}-{'?' * ID_LENGTH}/{TRACE}"):
                for first in islice(Run(trace.parent).calls(), 1):
                    index[hash(_gist(first))].append(trace.parent.name)
                    if first.started and first.usage and first.reply and first.reply.id:
                        self._by_first_reply[name, _identity(first)].append(trace.parent.name)
        siblings = self._by_first_call[name][hash(_gist(calls[0]))]
        for run in (Run(self._out / it) for it in dict.fromkeys([*ids, *siblings])):
            stored = list(run.calls()) if run.trace.exists() else []
            if stored and all(_gist(a) == _gist(b) for a, b in zip(stored, calls, strict=False)):
                is_corrected = len(stored) == len(calls) + 1 and is_exit_notice(stored[-1].reply)
                return run, len(calls) if is_corrected else len(stored)
        return self._without_rejected(name, calls), 0

    def _without_rejected(self, name: str, calls: Sequence[Call]) -> Run | None:
        """Finds the run that release 0.1 made of a log whose rejected replies it skipped."""
        replies = [_identity(call) for call in calls]
        for id in dict.fromkeys(it for key in replies for it in self._by_first_reply[name, key]):
            stored, rest = list(Run(self._out / id).calls()), iter(replies)
            lacks_some = len(stored) < len(calls) and not any(it.last_answer for it in stored)
            is_same_time = _end_of(stored[-1]) in map(_end_of, calls)
            if lacks_some and is_same_time and all(_identity(call) in rest for call in stored):
                return Run(self._out / id)
        return None


def _end_of(call: Call) -> datetime | None:
    return call.started and call.started + timedelta(milliseconds=call.duration_ms or 0)


def _identity(call: Call) -> object:
    """Returns what the provider said of a call, which no release reads differently."""
    reply, usage = call.reply, call.usage
    return reply and (reply.id, reply.text), usage and (usage.prompt, usage.output)


def _gist(call: Call) -> tuple[object, ...]:
    """Returns what tells a call from those of other logs: its time, and what was said."""
    reply = call.reply and (call.reply.text or call.reply.tool_calls)
    return call.started, reply, tuple(message.text for message in call.latest_messages())


def _why_unread(file: LogFile) -> str:
    if not file.text.strip():
        return "is empty"
    if file.document is None and (file.damaged_lines or file.text.lstrip()[0] == "["):
        try:
            loads(file.text)
        except ValueError as error:
            return f"is not valid JSON: {error}"
    return f"is in no format that reheard imports; it reads {', '.join(format_names())}"


def _fill(writer: RunWriter, log: Log) -> dict[str, object]:
    """Writes the log's calls, and returns the facts for its summary."""
    started = finished = None
    for entry in log.entries:
        call = writer.add(entry)
        if call.started:
            started = started or call.started
            finished = _end_of(call)
    told = {name: getattr(log, name) for name in _TOLD_BY_LOG}
    return told | {"started": started, "finished": finished}
