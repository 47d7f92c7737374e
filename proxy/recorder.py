"""Parses and stores finished exchanges on a thread of its own, away from the tool's traffic."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Queue
from threading import Lock, Thread

from reheard.common.errors import ReheardError
from reheard.traces.ingest.capture import Exchange, capture
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.call import Call

log = logging.getLogger(__name__)

# When this many wait, traffic is slowed. So a kill loses no call that ended 100 ms before.
_BACKLOG = 8


class Recorder:
    """No fault stops it, in storing a call or in a callback. Each is logged."""

    def __init__(
        self,
        redactor: Redactor,
        writer_for: Callable[[str | None], RunWriter],
        on_new_secret: Callable[[], None],
    ) -> None:
        """`on_new_secret` is called before the call that showed the secret is written."""
        self.lost = 0
        self.lock = Lock()
        """Held while the redactor is in use, which is not made for two threads."""
        self._redactor, self._writer_for, self._on_new_secret = redactor, writer_for, on_new_secret
        self._waiting: Queue[tuple[float, Exchange] | None] = Queue(_BACKLOG)
        """Each with the time from which it may be stored."""
        self._thread: Thread | None = None

    def start(self, on_call: Callable[[Call], None] | None = None) -> None:
        self._thread = Thread(target=self._work, args=(on_call,), daemon=True)
        self._thread.start()

    def submit(self, exchange: Exchange, *, delay: float = 0) -> None:
        self._waiting.put((time.monotonic() + delay, exchange))

    def catch_up(self) -> None:
        """Returns once all that was submitted so far is written."""
        self._waiting.join()

    def stop(self) -> None:
        """Returns once all that was submitted is written."""
        if self._thread:
            self._waiting.put(None)
            self._thread.join()

    def _work(self, on_call: Callable[[Call], None] | None) -> None:
        for due, exchange in iter(self._waiting.get, None):
            if (wait := due - time.monotonic()) > 0:
                time.sleep(wait)
            call = None
            with _surviving("a call could not be written to the trace"), self.lock:
                call = self._store(exchange)
            if call is None:
                self.lost += 1
            self._waiting.task_done()
            if call and on_call:
                with _surviving("a call was recorded, but could not be reported"):
                    on_call(call)

    def _store(self, exchange: Exchange) -> Call:
        writer = self._writer_for(exchange.run_name)
        try:
            call = self._add(exchange, writer, raw=False)
        except OSError:
            raise
        except Exception as error:
            name = type(error).__name__
            log.warning("a call could not be parsed (%s) and is kept raw", name, exc_info=True)
            call = self._add(exchange, writer, raw=True)
        if call.request and not call.request.whole:
            log.warning("a request was past a limit or did not decode; it is not all kept")
        return call

    def _add(self, exchange: Exchange, writer: RunWriter, *, raw: bool) -> Call:
        known = self._redactor.knowledge
        try:
            entry = capture(exchange, self._redactor, raw=raw)
        finally:
            if self._redactor.knowledge > known:
                with _surviving("a secret that was seen late may still be in the run"):
                    self._on_new_secret()
        return writer.add(entry)


@contextmanager
def _surviving(consequence: str) -> Iterator[None]:
    """Logs any fault of the block and goes on, since the tool's calls wait for this thread."""
    try:
        yield
    except BaseException as error:  # a Rust library's panic is no Exception, nor is SystemExit
        if isinstance(error, OSError | ReheardError):
            cause = getattr(error, "strerror", None) or str(error)
        else:  # its message could quote a body
            cause = type(error).__name__
        log.warning("%s: %s", consequence, cause, exc_info=True)
