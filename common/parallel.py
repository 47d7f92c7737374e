"""Independent pieces of work, done in other processes. Work, items and results are pickled."""

import logging
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from itertools import batched, islice
from typing import Any

import cloudpickle

from reheard.common.worker import Worker

_ITEMS_FOR_A_PROCESS = 16
_LARGEST_BATCH = 32


def cores() -> int:
    """Returns the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True, slots=True)
class Workers:
    """Where long jobs are done: `processes` here, or a cluster."""

    executor: Executor
    count: int

    def each[Item, Result](
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Starts the first jobs at once, and yields the results as they come.

        An item is taken only when a worker is free for it, so no job starts after Ctrl-C.
        """
        jobs = (self.executor.submit(_with_log, work, item) for item in items)

        def results(running: set[Future[_Logged[Result]]]) -> Iterator[Result]:
            while running:
                ended, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result().unwrap() for future in ended)
                running.update(islice(jobs, self.count - len(running)))

        return results(set(islice(jobs, self.count)))

    def preload(self, module: str) -> None:
        """Starts the workers and has them import a module, while the caller gets their jobs."""
        for _ in range(self.count):
            self.executor.submit(_import, module)


def _import(module: str) -> None:
    import_module(module)


@contextmanager
def processes(count: int) -> Iterator[Workers]:
    """Gives up to `count` workers on this machine. On exit it waits for the jobs under way."""
    pool = _ProcessPool(count)
    try:
        yield Workers(pool, count)
    finally:
        pool.close()


@contextmanager
def parallel_map[Item, Result](
    work: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    keep_pace: bool = False,
    most_processes: int | None = None,
) -> Iterator[Iterator[Result]]:
    """Gives the results in order, from every core if there is enough to do.

    The workers begin on entry, so the caller can do something else before it reads. With
    `keep_pace` they stay only a little ahead of it, so that large results do not pile up.
    `most_processes` is for a caller that knows how much there is to do.
    """
    count = min(cores(), len(items), most_processes or len(items) // _ITEMS_FOR_A_PROCESS)
    if count < 2:
        yield map(work, items)
        return
    batches = batched(items, min(len(items) // (4 * count) or 1, _LARGEST_BATCH))
    run_batch = partial(_run_batch, cloudpickle.dumps(work))
    with processes(count) as workers:
        jobs = (workers.executor.submit(_with_log, run_batch, batch) for batch in batches)
        started = deque(islice(jobs, 2 * count if keep_pace else None))

        def results() -> Iterator[Result]:
            while started:
                started.extend(islice(jobs, 1))
                yield from started.popleft().result().unwrap()

        yield results()


def _run_batch(pickled_work: bytes, batch: Sequence[object]) -> list[Any]:
    return list(map(_load_once(pickled_work), batch))


_load_once = lru_cache(1)(pickle.loads)  # so that what the work caches lasts from batch to batch


class _ProcessPool(ThreadPoolExecutor):
    """Each thread starts a worker process on its first job, and waits on it."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._local = threading.local()
        self._workers: list[Worker] = []

    def submit[Result](self, fn: Callable[..., Result], /, *args: Any, **kw: Any) -> Future[Result]:
        return super().submit(self._run, partial(fn, *args, **kw))

    def close(self) -> None:
        try:
            self.shutdown(cancel_futures=True)
        finally:  # a second Ctrl-C does not wait
            for worker in self._workers:
                worker.close()

    def _run[Result](self, job: Callable[[], Result]) -> Result:
        if not hasattr(self._local, "worker"):
            self._local.worker = Worker()
            self._workers.append(self._local.worker)
        worker: Worker = self._local.worker
        return worker.run(job)


@dataclass(frozen=True, slots=True)
class _Logged[Result]:
    """A result from another process, with what was logged on the way to it."""

    result: Result
    records: list[logging.LogRecord]

    def unwrap(self) -> Result:
        """Logs the records in this process, and returns the result."""
        for record in self.records:
            logger = logging.getLogger(record.name)
            if logger.isEnabledFor(record.levelno):
                logger.handle(record)
        return self.result


class _Collector(logging.Handler):
    """Keeps log records in a form that can be pickled."""

    def __init__(self) -> None:
        super().__init__()
        self.records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.format(record)  # fills in `message`, and the traceback as `exc_text`
        record.msg, record.args, record.exc_info = record.message, None, None
        self.records.append(record)


def _with_log[Item, Result](work: Callable[[Item], Result], item: Item) -> _Logged[Result]:
    """Does the work and collects its log. It takes over the logger, so it is for workers only."""
    logger, collector = logging.getLogger("reheard"), _Collector()
    logger.handlers, logger.propagate = [collector], False
    logger.setLevel(logging.DEBUG)
    return _Logged(work(item), collector.records)
