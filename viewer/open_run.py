"""The documents of one run, kept up with it as it is recorded."""

import os
from functools import cached_property
from threading import Lock

from reheard.analysis.prices.pricer import Pricer
from reheard.replay.audit import Finding, findings_in, rounds_of
from reheard.traces.schema.call import Call
from reheard.traces.store.run import SUMMARY, TRACE, Run
from reheard.traces.store.tail import TraceTail
from reheard.viewer.contents import Conversation
from reheard.viewer.outline import Outline, outline
from reheard.viewer.pairing import Fingerprint, fingerprints

type Stamp = tuple[int, ...]


class OpenRun:
    """A run as it stood when it was read. Each document is made once."""

    def __init__(self, conversation: Conversation, pricer: Pricer, *, is_recording: bool) -> None:
        self.conversation, self._pricer, self._is_recording = conversation, pricer, is_recording

    @cached_property
    def outline(self) -> Outline:
        return outline(self.conversation, self._pricer, is_recording=self._is_recording)

    @cached_property
    def findings(self) -> list[Finding]:
        return findings_in(rounds_of(self.conversation.calls), self.conversation.run)

    @cached_property
    def fingerprints(self) -> list[Fingerprint]:
        return fingerprints(self.conversation)


class FollowedRun:
    """Reads a run again when it has changed: while it is recorded, only its new calls."""

    def __init__(self, folder: str, pricer: Pricer) -> None:
        self._folder, self._pricer = folder, pricer
        self._tail = TraceTail(f"{folder}/{TRACE}", Call)
        self._calls: list[Call] = []
        self._latest: tuple[str, OpenRun] | None = None
        self._lock = Lock()

    def now(self) -> tuple[str, OpenRun]:
        """Returns the run as it stands, with a version that changes when it does."""
        with self._lock:
            run = Run(self._folder)
            is_recording = run.is_being_recorded()
            version = f"{hash(stamp_of(self._folder))}-{is_recording}"
            if self._latest is None or self._latest[0] != version:
                conversation = Conversation(run, self._calls_so_far() if is_recording else None)
                opened = OpenRun(conversation, self._pricer, is_recording=is_recording)
                self._latest = version, opened
            return self._latest

    def _calls_so_far(self) -> list[Call]:
        calls, is_anew = self._tail.read()
        self._calls = calls if is_anew else [*self._calls, *calls]
        return self._calls


def read_run(run: Run, pricer: Pricer) -> OpenRun:
    """Returns a run as it stands."""
    return FollowedRun(run.location, pricer).now()[1]


def stamp_of(folder: str) -> Stamp:
    """Returns numbers that change when a run's files do."""
    stamp: Stamp = ()
    for name in TRACE, SUMMARY:
        try:
            stat = os.stat(f"{folder}/{name}")
        except OSError:
            continue
        stamp += stat.st_ino, stat.st_size, stat.st_mtime_ns
    return stamp
