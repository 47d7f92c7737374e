"""Slow work, such as adding up a budget, done off the event loop so that streams keep flowing."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread

type Job = Callable[[], str | None]


class Background:
    """Runs one job at a time. Unlike an executor's, its thread never delays the program's exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Job, Future[str | None]]] = SimpleQueue()
        self._thread: Thread | None = None

    def submit(self, job: Job) -> Future[str | None]:
        if self._thread is None:
            self._thread = Thread(target=self._work, daemon=True)
            self._thread.start()
        future: Future[str | None] = Future()
        self._jobs.put((job, future))
        return future

    def _work(self) -> None:
        while True:
            job, future = self._jobs.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)
