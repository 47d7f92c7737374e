"""Finds the runs that release 0.1 made of a session's logs, one of each file.

They name no session, and their calls no origin, so they are found by what was said. A log only
grows: if a session has such a run's last reply, it has all of that run.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from reheard.traces.importers.storing import ID_LENGTH
from reheard.traces.schema.call import Call, CallReply
from reheard.traces.store.run import TRACE, Run

_TOOLS = {"claude": "claude", "codex": "codex", "qwen": "claude", "cline": "run"}
"""What each tool's runs were named then."""
_LONGEST_REPLY = timedelta(minutes=30)


@dataclass
class _Runs:
    by_last_reply: defaultdict[object, list[tuple[Run, CallReply]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    by_session: dict[str, str] = field(default_factory=dict)
    """Those that a session has taken over, and that keep their ids."""


class PerFileRuns:
    def __init__(self, out: Path, known_runs: Collection[str]) -> None:
        self._out, self._known = out, known_runs
        self._by_name: dict[str, _Runs] = {}

    def within(self, tool: str, workspace: str | None, calls: Sequence[Call]) -> list[Run]:
        """Returns the runs that these calls replace: first the main thread's, by its end."""
        index = self._runs(tool).by_last_reply
        if not index:
            return []
        found: dict[str, Run] = {}
        for call in sorted(calls, key=lambda call: (call.thread != 1, -call.seq)):
            for run, last in (pair for key in _keys(call) for pair in index.get(key, ())):
                is_here = call.thread != 1 or run.summary.workspace in (workspace, None)
                if is_here and _is_same(last, call):
                    found.setdefault(run.location, run)
        return list(found.values())

    def run_of(self, tool: str, session: str) -> str | None:
        return self._runs(tool).by_session.get(session)

    def _runs(self, tool: str) -> _Runs:
        if tool not in _TOOLS:
            return _Runs()
        if (name := _TOOLS[tool]) not in self._by_name:
            runs = self._by_name[name] = _Runs()
            for folder in self._out.glob(f"{name}-{'?' * ID_LENGTH}"):
                if folder.name not in self._known and (folder / TRACE).exists():
                    _note(runs, Run(folder))
        return self._by_name[name]


def _note(runs: _Runs, run: Run) -> None:
    try:
        if run.summary.session is not None:
            runs.by_session[run.summary.session] = run.folder.name
        elif run.summary.source == "imported":
            calls = list(run.read(CallReply))
            for last in ([call for call in calls if call.usage] or calls)[-1:]:
                for key in _keys(last):
                    runs.by_last_reply[key].append((run, last))
    except FileNotFoundError:  # another worker has just replaced it
        return


def _keys(call: CallReply) -> list[object]:
    return list(filter(None, (call.started, _words(call))))


def _words(call: CallReply) -> tuple[str | None, ...]:
    reply = call.reply
    return tuple(filter(None, (reply.text, *(it.id for it in reply.tool_calls)))) if reply else ()


def _is_same(old: CallReply, new: CallReply) -> bool:
    """Allows for what 0.1 got wrong: it joined replies of one id, and began some too early."""
    if old.started and old.started == new.started:
        texts = sorted((call.reply.text if call.reply else "" for call in (old, new)), key=len)
        return texts[1].startswith(texts[0]) or not old.usage
    if (
        old.started
        and new.started
        and not timedelta(0) < new.started - old.started < _LONGEST_REPLY
    ):
        return False
    if old.usage and new.usage and old.usage.prompt != new.usage.prompt:
        return False
    return _words(old) == _words(new)
