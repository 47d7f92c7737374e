"""Independent pieces of work, done in other processes."""

import logging
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from threading import Thread
from typing import Any

_WORTH_A_PROCESS = 16
_LARGEST_BATCH = 32
_inherited: Callable[[int], Any]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True, slots=True)
class Done[Result]:
    """A result from another process, with what was logged on the way to it."""

    result: Result
    notices: list[tuple[int, str]]

    def opened(self) -> Result:
        for level, message in self.notices:
            logging.getLogger("reheard").log(level, "%s", message)
        return self.result


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.notices: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.notices.append((record.levelno, record.getMessage()))


def _noting[Item, Result](work: Callable[[Item], Result], item: Item) -> Done[Result]:
    """For a worker's process only: it takes over the log."""
    logger, collector = logging.getLogger("reheard"), _Collector()
    logger.handlers, logger.propagate = [collector], False
    logger.setLevel(logging.INFO)
    return Done(work(item), collector.notices)


@dataclass(frozen=True, slots=True)
class Workers:
    """Where long jobs are done: `processes` here, or a cluster."""

    executor: Executor
    count: int

    def each[Item, Result](
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """The results as they come. An item is taken only when a worker is free for it, so no job
        starts after Ctrl-C."""
        waiting, running = iter(items), set[Future[Done[Result]]]()
        while True:
            taken = islice(waiting, self.count - len(running))
            running |= {self.executor.submit(_noting, work, item) for item in taken}
            if not running:
                return
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result().opened() for future in ended)


@contextmanager
def processes(count: int) -> Iterator[Workers]:
    """Forked, so that they import nothing again. None may use Polars, whose threads stay here."""
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(count, get_context("fork"), _start_worker)
    try:
        yield Workers(pool, count)
    except BrokenProcessPool as error:
        raise ChildProcessError("a worker was killed, perhaps for memory; run it again") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    from multiprocessing import parent_process

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    # Ctrl-C is for the parent. Unlike SIG_IGN, a handler is not passed on to a job's programs.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def parallel_map[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Iterator[Result]]:
    """The results in order, from every core if there is enough to do. Work begins on entry."""
    count = min(cores(), len(items) // _WORTH_A_PROCESS)
    if count < 2:
        yield map(work, items)
        return
    global _inherited  # by the workers, so that neither the work nor its items are pickled

    def _inherited(index: int) -> Result:
        return work(items[index])

    size = min(len(items) // (4 * count), _LARGEST_BATCH)
    batches = [range(len(items))[start : start + size] for start in range(0, len(items), size)]
    with processes(count) as workers:
        done = workers.executor.map(partial(_noting, _do), batches)
        yield chain.from_iterable(map(Done.opened, done))


def _do(batch: range) -> list[Any]:
    return list(map(_inherited, batch))
