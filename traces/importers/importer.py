"""Finds logs under the paths that a user gives, and stores each as a run."""

import filecmp
import gzip
import hashlib
import logging
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from io import BytesIO, TextIOWrapper
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from reheard.common.errors import InputError
from reheard.common.files import locked, write_atomic
from reheard.common.jsonutil import loads
from reheard.common.limits import MAX_LOG_BYTES, check_size
from reheard.traces.importers import IMPORTERS
from reheard.traces.importers.base import Log, LogFile
from reheard.traces.importers.swebench import Reports
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.call import Call
from reheard.traces.schema.summary import Summary
from reheard.traces.store.find import DRAFT, private_folder
from reheard.traces.store.run import FINAL_DIFF, SUMMARY, TRACE, TRANSCRIPT, Run

_log = logging.getLogger(__name__)


_TOLD_BY_LOG = "tool", "model", "task", "workspace", "environment", "ended"
_ID_LENGTH = 10
_LOG_NAME = re.compile(r"\.(jsonl?|traj|har|md)(\.gz)?$", re.IGNORECASE)
_SURELY_A_LOG = re.compile(r"\.(traj|traj\.json|har)(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Source:
    path: Path
    root: Path
    """The file or folder that the user named."""


@dataclass(frozen=True, slots=True)
class Imported:
    run: Run
    is_new: bool


def find_logs(paths: Sequence[Path]) -> list[Source]:
    for path in paths:
        if not path.exists():
            raise InputError(f"no such file or folder: {path}")
    return [Source(file, root) for root in paths for file in _files(root)]


def _files(root: Path) -> Iterator[Path]:
    if not root.is_dir():
        yield root
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - {".git", "node_modules", ".venv"})
        if TRACE not in names:  # not one of our own runs
            yield from (Path(parent, name) for name in sorted(names) if _LOG_NAME.search(name))


class Importer:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._reports = Reports()
        self._by_first_call: dict[str, defaultdict[int, list[str]]] = {}

    def attempt(self, source: Source) -> list[Imported] | InputError:
        """One bad file must not stop the rest."""
        try:
            return self.add(source)
        except InputError as error:
            return error

    def add(self, source: Source) -> list[Imported]:
        """Stores a file's runs. One that is already there has its summary brought up to date."""
        try:
            return self._add(source, _read(source.path))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{source.path} is damaged: {error}") from error

    def _add(self, source: Source, file: LogFile) -> list[Imported]:
        logs = next(filter(None, (read(file) for read in IMPORTERS.values())), None)
        if logs is None:
            if source.path == source.root or _SURELY_A_LOG.search(file.name):
                raise InputError(f"{source.path} {_why_unread(file)}")
            return []
        if damaged := file.damaged_lines:
            numbers = ", ".join(map(str, damaged[:10]))
            _log.warning("%s: line %s is not valid JSON and was left out", source.path, numbers)
        return [one for log in logs if (one := self._store(log, source))]

    def _store(self, log: Log, source: Source) -> Imported | None:
        """Stores one run, in place of any earlier import of the same log."""
        self._out.mkdir(mode=0o700, parents=True, exist_ok=True)
        result = log.task and self._reports.grade(source.path, source.root, log.task, log.model)
        name = re.sub(r"[^\w.-]+", "-", log.task or log.tool or "")[:60].strip(".-") or "run"
        with TemporaryDirectory(prefix=DRAFT, dir=self._out) as scratch:  # never half a run
            writer = RunWriter(Path(scratch), Summary(id=name, source="imported"))
            facts = _fill(writer, log)
            trace, calls = writer.run.trace.read_bytes(), list(writer.run.calls())
            if not calls:
                writer.finish()
                return None
            with self._holding(id := _id_of(name, ascii(_gist(calls[0])).encode())):
                run, known = self._earlier_import(name, [id, _id_of(name, trace)], calls)
                if run is None:
                    is_branch = (self._out / id / TRACE).exists()
                    run = Run(self._out / (_id_of(name, trace) if is_branch else id))
                graded = run.summary.result if known else None
                writer.finish(id=run.folder.name, result=result or graded, **facts)
                if len(calls) >= known:
                    _replace(run, writer.run, log.submission)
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
            for trace in self._out.glob(f"{name}-{'?' * _ID_LENGTH}/{TRACE}"):
                for first in islice(Run(trace.parent).calls(), 1):
                    index[hash(_gist(first))].append(trace.parent.name)
        siblings = self._by_first_call[name][hash(_gist(calls[0]))]
        for run in (Run(self._out / it) for it in dict.fromkeys([*ids, *siblings])):
            stored = list(run.calls()) if run.trace.exists() else []
            if stored and all(_gist(a) == _gist(b) for a, b in zip(stored, calls, strict=False)):
                return run, len(stored)
        return None, 0

    @contextmanager
    def _holding(self, id: str) -> Iterator[None]:
        """Keeps out another worker that has a copy of the same log, or another branch of it."""
        with locked(private_folder("locks") / f"import-{id[-2:]}"):
            yield


def _gist(call: Call) -> tuple[object, ...]:
    """Returns what tells a call from those of other logs: its time, and what was said."""
    reply = call.reply and (call.reply.text or call.reply.tool_calls)
    return call.started, reply, tuple(message.text for message in call.latest_messages())


def _replace(run: Run, draft: Run, submission: str | None) -> None:
    """Moves the files of a draft into the run. One that is the same already keeps its time."""
    run.folder.mkdir(mode=0o700, exist_ok=True)
    if submission:
        write_atomic(draft.folder / FINAL_DIFF, submission.encode(errors="replace"))
    for name in SUMMARY, TRANSCRIPT, FINAL_DIFF, TRACE:
        new, old = draft.folder / name, run.folder / name
        if new.exists() and not (old.exists() and filecmp.cmp(new, old, shallow=False)):
            new.replace(old)


def _id_of(name: str, content: bytes) -> str:
    return f"{name}-{hashlib.sha256(content).hexdigest()[:_ID_LENGTH]}"


def _why_unread(file: LogFile) -> str:
    if not file.text.strip():
        return "is empty"
    if file.document is None and (file.damaged_lines or file.text.lstrip()[0] == "["):
        try:
            loads(file.text)
        except ValueError as error:
            return f"is not valid JSON: {error}"
    return f"is in no format that reheard imports; it reads {', '.join(IMPORTERS)}"


def _read(path: Path) -> LogFile:
    try:
        check_size(path, path.stat().st_size, MAX_LOG_BYTES)
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
            data = stream.read(MAX_LOG_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    check_size(path, len(data), MAX_LOG_BYTES)
    file = LogFile(path.name, TextIOWrapper(BytesIO(data), "utf-8-sig", "replace").read())
    redactor = Redactor()
    redactor.learn_variables(os.environ)
    redactor.learn_fields(file.document)
    scrubbed = redactor.scrub_text(file.text)
    return file if scrubbed == file.text else LogFile(path.name, scrubbed)


def _fill(writer: RunWriter, log: Log) -> dict[str, object]:
    """Write the log's calls, and return the facts for its summary."""
    started = finished = None
    for entry in log.entries:
        call = writer.add(entry)
        if call.started:
            started = started or call.started
            finished = call.started + timedelta(milliseconds=call.duration_ms or 0)
    told = {name: getattr(log, name) for name in _TOLD_BY_LOG}
    return told | {"started": started, "finished": finished}
