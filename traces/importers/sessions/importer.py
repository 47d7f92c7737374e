"""Stores a session as a run, in place of any earlier import of it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from reheard.common.errors import InputError
from reheard.common.files import locked
from reheard.traces.importers.base import check_no_counts
from reheard.traces.importers.files import LogFile
from reheard.traces.importers.sessions.base import Conversation, Member, Session
from reheard.traces.importers.sessions.formats import SESSION_FORMATS
from reheard.traces.importers.sessions.superseded import PerFileRuns
from reheard.traces.importers.storing import (
    Imported,
    holding,
    id_of,
    move_into,
    name_damaged_lines,
)
from reheard.traces.ingest.writer import write_run
from reheard.traces.schema.call import Call
from reheard.traces.schema.summary import Summary
from reheard.traces.store.find import DRAFT, private_folder
from reheard.traces.store.history import prompts_of
from reheard.traces.store.run import Run


@dataclass(frozen=True, slots=True)
class SessionLogs:
    """The logs of one session, those of its subagents last."""

    tool: str
    id: str
    members: Sequence[Member]
    run_id: str | None = None
    """The run that it was stored as before, where that is known."""


class SessionImporter:
    def __init__(self, out: Path, known_runs: Collection[str] = ()) -> None:
        """`known_runs` are those in `out` that need no look, since each is a whole session."""
        self._out = out
        self._per_file = PerFileRuns(out, known_runs)

    def add(self, logs: SessionLogs) -> Imported | None:
        """Stores a session, unless it has no call. Raises InputError for a log it cannot read."""
        try:
            session = SESSION_FORMATS[logs.tool].read(_files(logs))
            calls = list(session.calls())
            if not any(call.usage for call in calls):
                for file in _files(logs):
                    check_no_counts(file)
            return self._store(logs, session, calls) if calls else None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{logs.members[0].path} is damaged: {error}") from error

    def _store(self, logs: SessionLogs, session: Session, calls: list[Call]) -> Imported:
        self._out.mkdir(mode=0o700, parents=True, exist_ok=True)
        id = id_of(logs.tool, logs.id.encode(errors="replace"))
        superseded = self._per_file.within(logs.tool, session.workspace, calls)
        # A fork and its parent may both supersede one run.
        turn = locked(private_folder("locks") / "import") if superseded else nullcontext()
        with holding(id), turn:
            superseded = [run for run in superseded if _is_still_per_file(run)]
            stored = self._earlier_import(logs, id)
            run = stored or Run(superseded[0].folder if superseded else self._out / id)
            known = list(stored.calls()) if stored else []
            if _keep_missing(session, known):
                calls = list(session.calls())
            before = run.summary if stored or superseded else Summary(id=id)
            last, waited = calls[-1], timedelta(milliseconds=calls[-1].duration_ms or 0)
            summary = Summary(
                id=run.folder.name,
                source="imported",
                tool=logs.tool,
                session=logs.id,
                labels=before.labels,
                result=before.result,
                workspace=session.workspace or before.workspace,
                started=session.started or calls[0].started,
                finished=last.started and last.started + waited,
                unlogged_tokens=session.unlogged_tokens,
            )
            with TemporaryDirectory(prefix=DRAFT, dir=self._out) as draft:  # never half a run
                summary = write_run(Path(draft), summary, calls)
                move_into(run, Path(draft))
            for other in superseded:
                if other.folder != run.folder:
                    other.delete_files()
        run = Run(run.folder)
        run.summary = summary
        return Imported(run, is_new=len(calls) > len(known))

    def _earlier_import(self, logs: SessionLogs, id: str) -> Run | None:
        for name in filter(None, (logs.run_id, id, self._per_file.run_of(logs.tool, logs.id))):
            if (run := Run(self._out / name)).trace.exists():
                return run
        return None


def _files(logs: SessionLogs) -> Iterator[LogFile]:
    for member in logs.members:
        yield (file := SESSION_FORMATS[logs.tool].load(member).redacted())
        name_damaged_lines(file)


def _is_still_per_file(run: Run) -> bool:
    return run.trace.exists() and Run(run.folder).summary.session is None


def _keep_missing(session: Session, stored: list[Call]) -> bool:
    """Adds the billed calls of an earlier import that the logs lack now. Says if there were any.

    A tool may have deleted a subagent's log or rewritten a history, or the log is an older copy.
    """
    missing = {call.origin for call in stored if call.usage} - session.origins
    if not missing:
        return False
    threads: defaultdict[int | None, Conversation] = defaultdict(session.conversation)
    for call, _, prompt in prompts_of(stored):
        if call.origin in missing:
            conversation = threads[call.thread]
            conversation.system, conversation.tools = prompt.system, prompt.tools
            if call.follows == "compaction":
                conversation.compact()
            conversation.history = list(prompt.messages)
            conversation.add(call)
    return True
