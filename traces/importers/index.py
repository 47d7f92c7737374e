"""Remembers which session logs were imported into a folder, so that only changes are read.

It holds paths and ids, no text, and may be deleted at any time.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from reheard.common.errors import InputError
from reheard.common.files import write_atomic
from reheard.traces.importers.files import stamp_of
from reheard.traces.importers.sessions.base import Member
from reheard.traces.importers.sessions.formats import members_of
from reheard.traces.importers.sessions.importer import SessionLogs
from reheard.traces.store.find import home, private_folder
from reheard.traces.store.run import TRACE

_FOLDER = "imports"


class _File(Struct):
    stamp: str
    members: list[Member]


class _Stored(Struct):
    fingerprint: str
    run_id: str | None
    """None: it had no call."""


class _State(Struct):
    code: str
    files: dict[str, _File] = {}
    sessions: dict[str, _Stored] = {}


class ImportIndex:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._name = hashlib.sha256(os.fsencode(out.absolute())).hexdigest()[:32]
        self._state = _State(_code_version())
        with suppress(OSError, ValueError):
            content = (home() / _FOLDER / self._name).read_bytes()
            if (state := msgspec.msgpack.decode(content, type=_State)).code == self._state.code:
                self._state = state
        self._has_changed = False

    def members_of(self, path: str) -> list[Member]:
        """Returns what a file holds, looking into it only if it has changed."""
        path = os.path.abspath(path)  # noqa: PTH100
        stamp, known = stamp_of(path), self._state.files.get(path)
        if known and known.stamp == stamp:
            return known.members
        members = members_of(Path(path))
        if known or members:
            self._state.files[path], self._has_changed = _File(stamp, members), True
        return members

    def sessions_of(self, members: Iterable[Member]) -> list[SessionLogs]:
        """Groups logs by session, each with its other logs that were imported before."""
        known = [member for file in self._state.files.values() for member in file.members]
        parents = {(it.tool, it.id): it.parent for it in known if it.parent}

        def session_of(member: Member) -> tuple[str, str]:
            chain = [member.id]
            while (parent := parents.get((member.tool, chain[-1]))) and parent not in chain:
                chain.append(parent)
            return member.tool, chain[-1]

        given = set(members)
        groups: defaultdict[tuple[str, str], list[Member]] = defaultdict(list)
        for member in sorted(known, key=lambda it: (it.parent is not None, it.path, it.id)):
            groups[session_of(member)].append(member)
        sessions = []
        for (tool, id), group in groups.items():
            if not given.isdisjoint(group):
                present = [it for it in group if it in given or it in self._still_in(it.path)]
                stored = self._state.sessions.get(f"{tool} {id}")
                sessions.append(SessionLogs(tool, id, present, stored.run_id if stored else None))
        return sessions

    def is_unchanged(self, logs: SessionLogs) -> bool:
        stored = self._state.sessions.get(f"{logs.tool} {logs.id}")
        if stored is None or stored.fingerprint != self._fingerprint(logs):
            return False
        return stored.run_id is None or os.path.exists(f"{self._out}/{stored.run_id}/{TRACE}")  # noqa: PTH110

    def note(self, logs: SessionLogs, run_id: str | None) -> None:
        self._state.sessions[f"{logs.tool} {logs.id}"] = _Stored(self._fingerprint(logs), run_id)
        self._has_changed = True

    def run_ids(self) -> set[str]:
        return {stored.run_id for stored in self._state.sessions.values() if stored.run_id}

    def save(self) -> None:
        # An index that cannot be written costs only time.
        with suppress(OSError, InputError, UnicodeError):
            if self._has_changed:
                content = msgspec.msgpack.encode(self._state)
                write_atomic(private_folder(_FOLDER) / self._name, content)

    def _still_in(self, path: str) -> list[Member]:
        try:
            return self.members_of(path)
        except InputError:  # it is gone
            return []

    def _fingerprint(self, logs: SessionLogs) -> str:
        """Returns the state of a session's logs, as they were before they were read."""
        states = [(it.path, it.version or self._state.files[it.path].stamp) for it in logs.members]
        return hashlib.sha256(ascii(states).encode()).hexdigest()[:32]


def _code_version() -> str:
    """Returns a value that changes with the importers, so that a fix reaches old logs."""
    sources = sorted(Path(__file__).parents[1].glob("**/*.py"))
    return hashlib.sha256(" ".join(map(stamp_of, map(str, sources))).encode()).hexdigest()
