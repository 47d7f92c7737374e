"""The catalog of some runs, kept up with them. Nothing here writes to a run."""

import logging
import time
from collections.abc import Sequence
from functools import lru_cache, partial
from threading import Lock, Thread

from reheard.analysis.audit import wasted_rounds
from reheard.analysis.bill import Bill
from reheard.analysis.prices.own import OwnPrice
from reheard.analysis.prices.pricer import Pricer
from reheard.common.errors import ReheardError
from reheard.common.jsonutil import encode
from reheard.traces.store.run import Run
from reheard.viewer.catalog import Wasted, catalog
from reheard.viewer.open_run import FollowedRun, Stamp, stamp_of
from reheard.viewer.watch import Watched

log = logging.getLogger(__name__)

_FOLLOWED_RUNS = 4
_REST_FOR_A_SECOND_OF_LOOKING = 4


class LiveRuns:
    """Looks at the watched runs when it is asked, and not otherwise. Any thread may ask."""

    def __init__(self, watched: Watched, prices: Sequence[OwnPrice], timezone: str) -> None:
        self._watched, self._prices, self._timezone = watched, prices, timezone
        self._follow = lru_cache(_FOLLOWED_RUNS)(partial(FollowedRun, pricer=Pricer(prices)))
        self._lock = Lock()
        self._next_look = 0.0
        self._stamps: dict[str, Stamp] = {}
        self._recording: set[str] = set()
        self._audits: dict[str, tuple[Stamp, Wasted | None]] = {}
        self._is_auditing = False
        self._bill: Bill | None = None
        self._document: tuple[str, bytes] | None = None
        self.runs: dict[str, Run] = {}
        """By their keys, the newest first, as of the last `catalog`."""

    def catalog(self) -> tuple[str, bytes]:
        """Returns the catalog's version, and the catalog as JSON."""
        with self._lock:
            if self._bill is None or time.monotonic() >= self._next_look:
                self._bill = self._look(self._bill)
            if self._document is None:
                self._document = str(time.time_ns()), self._encoded(self._bill)
            return self._document

    def find(self, key: str) -> FollowedRun | None:
        """Returns the run that has this key, which may have just begun."""
        run = self.runs.get(key)
        if run is None or not run.trace.is_file():
            self.catalog()
            run = self.runs.get(key)
        return self._follow(run.location) if run else None

    def _look(self, known: Bill | None) -> Bill:
        """Returns the bill of the runs as they stand. The longer a look takes, the rarer it is."""
        began = time.thread_time()
        runs = self._watched.runs()
        stamps = {run.location: stamp_of(run.location) for run in runs}
        rest = (time.thread_time() - began) * _REST_FOR_A_SECOND_OF_LOOKING
        # A recorder that is killed changes no file.
        recording = (Run(folder).is_being_recorded() for folder in self._recording)
        if known is None or stamps != self._stamps or not all(recording):
            known = Bill(runs, self._prices)
            self._stamps, self._document = stamps, None
        self._next_look = time.monotonic() + rest
        return known

    def _encoded(self, bill: Bill) -> bytes:
        # Until a changed run is audited again, its last findings stand.
        audits = [self._audits.get(run.location, ((), None)) for run in bill.runs]
        document = catalog(bill, [wasted for _, wasted in audits], self._timezone)
        facts = zip(document.runs["started"], document.keys, bill.runs, strict=True)
        self.runs = {key: run for _, key, run in sorted(facts, key=lambda it: -(it[0] or 0))}
        endings = zip(bill.runs, document.runs["ended"], strict=True)
        unfinished = (run for run, ended in endings if ended == "recording")
        self._recording = {run.location for run in unfinished if run.is_being_recorded()}
        stale = {
            run.location: self._stamps[run.location]
            for run, (stamp, _) in zip(bill.runs, audits, strict=True)
            if stamp != self._stamps[run.location]
        }
        encoded = encode({**vars(document), "is_auditing": bool(stale)})
        if stale and not self._is_auditing:
            self._is_auditing = True
            Thread(target=self._audit, args=[stale], daemon=True).start()
        return encoded

    def _audit(self, stamps: dict[str, Stamp]) -> None:
        """Audits some runs, which may take long, and has the catalog made again."""
        found: list[Wasted | None] = [None] * len(stamps)
        try:
            found = _wasted_in(list(map(Run, stamps)))
        except (ReheardError, OSError) as error:
            log.warning("wasted rounds cannot be shown: %s", error)
        finally:
            with self._lock:
                self._audits.update(
                    zip(stamps, zip(stamps.values(), found, strict=True), strict=True)
                )
                self._is_auditing, self._document = False, None


def _wasted_in(runs: Sequence[Run]) -> list[Wasted | None]:
    found: list[list[tuple[int, str]]] = [[] for _ in runs]
    unread = set()
    for index, seq, kind in wasted_rounds(runs).iter_rows():
        if seq is None:
            unread.add(index)
        else:
            found[index].append((seq, kind))
    return [None if index in unread else one for index, one in enumerate(found)]
