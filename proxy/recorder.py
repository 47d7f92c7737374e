"""Parses and stores finished exchanges on a thread of its own, away from the tool's traffic."""

import logging
from collections.abc import Callable
from queue import Queue
from threading import Thread

from reheard.traces.ingest.capture import Exchange, capture
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.call import Call

log = logging.getLogger(__name__)

# When this many wait, traffic is slowed. So a kill loses no call that ended 100 ms before.
_BACKLOG = 8


class Recorder:
    def __init__(self, redactor: Redactor) -> None:
        self.lost = 0
        self.learned_late = False
        """Whether a secret became known when the trace already had a line."""
        self._redactor = redactor
        self._waiting: Queue[Exchange | None] = Queue(_BACKLOG)
        self._thread: Thread | None = None

    def start(
        self,
        writer_for: Callable[[str | None], RunWriter],
        on_call: Callable[[Call], None] | None = None,
    ) -> None:
        self._thread = Thread(target=self._work, args=(writer_for, on_call), daemon=True)
        self._thread.start()

    def submit(self, exchange: Exchange) -> None:
        self._waiting.put(exchange)

    def catch_up(self) -> None:
        """Returns once all that was submitted so far is written."""
        self._waiting.join()

    def stop(self) -> None:
        """Returns once all that was submitted is written."""
        if self._thread:
            self._waiting.put(None)
            self._thread.join()

    def _work(
        self, writer_for: Callable[[str | None], RunWriter], on_call: Callable[[Call], None] | None
    ) -> None:
        has_stored = False
        while (exchange := self._waiting.get()) is not None:
            known = self._redactor.knowledge
            try:
                call = self._store(exchange, writer_for(exchange.run_name))
                self.learned_late |= has_stored and self._redactor.knowledge > known
                has_stored = True
                if call.request and not call.request.whole:
                    log.warning("a request was past a limit or did not decode; it is not all kept")
            except Exception as error:  # the tool's calls must go on, whatever befalls the trace
                self.lost += 1
                cause = error.strerror if isinstance(error, OSError) else type(error).__name__
                log.warning("a call could not be written to the trace: %s", cause)
                continue
            finally:
                self._waiting.task_done()
            if on_call:
                on_call(call)

    def _store(self, exchange: Exchange, writer: RunWriter) -> Call:
        try:
            return writer.add(capture(exchange, self._redactor))
        except OSError:
            raise
        except Exception as error:
            log.warning("a call could not be parsed (%s) and is kept raw", type(error).__name__)
            return writer.add(capture(exchange, self._redactor, raw=True))
