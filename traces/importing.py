"""Finds logs under the paths that a user gives, and stores each as a run."""

import gzip
import hashlib
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from msgspec import structs

from reheard.traces.errors import InputError
from reheard.traces.importers import IMPORTERS
from reheard.traces.importers.log import Log, LogFile
from reheard.traces.importers.swebench import Reports
from reheard.traces.jsontext import dumps
from reheard.traces.redaction import Redactor
from reheard.traces.run import TRACE, Run
from reheard.traces.summary import Result, Summary
from reheard.traces.writer import RunWriter

MAX_LOG_BYTES = 512 * 2**20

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

    def add(self, source: Source) -> list[Imported]:
        """Store a file's runs. One that is already there only has its grade brought up to date."""
        file = _read(source.path)
        logs = next(filter(None, (read(file) for read in IMPORTERS.values())), None)
        if logs is None:
            if source.path == source.root or _SURELY_A_LOG.search(file.name):
                broken = file.text.lstrip().startswith(("{", "[")) and not file.lines
                cause = "is not valid JSON" if broken else "is in no format that reheard imports"
                raise InputError(f"{source.path} {cause} (it reads {', '.join(IMPORTERS)})")
            return []
        # The id comes from the content, so that a copy saved in another way is the same run.
        content = dumps(file.document or file.lines or file.text.split())
        imported = []
        for index, log in enumerate(logs):
            digest = hashlib.sha256(f"{index} {content}".encode()).hexdigest()[:10]
            name = re.sub(r"[^\w.-]+", "-", log.task or log.tool or "run")[:60].strip(".-")
            result = log.task and self._reports.grade(source.path, source.root, log.task, log.model)
            imported.append(self._store(f"{name or 'run'}-{digest}", log, result or None))
        return imported

    def _store(self, id: str, log: Log, result: Result | None) -> Imported:
        run = Run(self._out / id)
        if run.trace.exists():
            if result and result != run.summary.result:
                run.save(structs.replace(run.summary, result=result))
            return Imported(run, is_new=False)
        self._out.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".draft", dir=self._out))
        try:
            _write(draft, id, log, result)
            draft.rename(run.folder)  # an interrupted import leaves no half run
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return Imported(run, is_new=True)


def _read(path: Path) -> LogFile:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
            data = b"" if path.stat().st_size > MAX_LOG_BYTES else stream.read(MAX_LOG_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if max(len(data), path.stat().st_size) > MAX_LOG_BYTES:
        raise InputError(f"{path} is over {MAX_LOG_BYTES >> 20} MB, the limit for a log; split it")
    file = LogFile(path.name, data.decode("utf-8-sig", "replace"))
    redactor = Redactor()
    redactor.learn_variables(os.environ)
    redactor.learn_fields(file.document)
    scrubbed = redactor.scrub_text(file.text)
    return file if scrubbed == file.text else LogFile(path.name, scrubbed)


def _write(folder: Path, id: str, log: Log, result: Result | None) -> None:
    summary = Summary(
        id=id,
        source="imported",
        tool=log.tool,
        model=log.model,
        task=log.task,
        labels=log.labels,
        workspace=log.workspace,
        ended=log.ended,
        result=result,
    )
    writer = RunWriter(folder, summary)
    started = finished = None
    try:
        for entry in log.entries:
            call = writer.add(entry)
            if call.started:
                started = started or call.started
                finished = call.started + timedelta(milliseconds=call.duration_ms or 0)
    finally:
        writer.finish(started=started, finished=finished)
