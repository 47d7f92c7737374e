"""A Python process that runs pickled jobs, one at a time.

It is a fresh interpreter on every system. `multiprocessing` offers two other ways, and neither will
do: a fork of a process that has threads (Polars starts some) can deadlock, and its spawn runs the
user's script again in each worker. Jobs arrive on stdin, and results leave on stdout.
"""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from queue import SimpleQueue
from threading import Thread
from typing import IO, NoReturn

import cloudpickle

# Ctrl-C is for the parent. Unlike SIG_IGN, a handler is not passed on to a job's programs.
_START = f"""
import signal, sys
signal.signal(signal.SIGINT, lambda number, frame: None)
sys.path[:] = sys.argv[1:]
from {__name__} import serve
serve()
"""


class Worker:
    """The parent's end of one worker process."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-c", _START, *map(str, sys.path)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdin and self._process.stdout
        self._jobs, self._results = self._process.stdin, self._process.stdout

    def run[Result](self, job: Callable[[], Result]) -> Result:
        """Returns what the job returns there, and raises what it raises."""
        pickled = cloudpickle.dumps(job)
        try:
            _send(self._jobs, pickled)
            answer = pickle.load(self._results)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            message = "a worker was killed, perhaps for memory; run it again"
            raise ChildProcessError(message) from error
        result: Result
        result, failure = pickle.loads(answer)
        if failure is not None:
            raise failure
        return result

    def close(self) -> None:
        """Ends the process, even in the middle of a job."""
        with suppress(OSError):
            self._jobs.close()
        self._process.wait()
        self._results.close()


def serve() -> NoReturn:
    """Runs the jobs that arrive, until the parent closes the pipe or dies."""
    incoming, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A job, and any program that it starts, must not read or write those pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    jobs = SimpleQueue[bytes]()
    Thread(target=_receive, args=(incoming, jobs), daemon=True).start()
    try:
        while True:
            answer = _answer(jobs.get())
            sys.stdout.flush()
            _send(results, answer)
    except Exception as error:
        if not isinstance(error, BrokenPipeError):
            traceback.print_exc()
    finally:
        os._exit(1)  # an orderly exit would wait for the thread that reads


def _receive(incoming: BufferedReader, jobs: SimpleQueue[bytes]) -> NoReturn:
    try:
        while True:
            jobs.put(pickle.load(incoming))
    finally:
        os._exit(0)


def _answer(job: bytes) -> bytes:
    answer: bytes
    try:
        answer = cloudpickle.dumps((pickle.loads(job)(), None))
    except BaseException as error:
        error.add_note(f"In the worker:\n{traceback.format_exc()}")
        answer = cloudpickle.dumps((None, error))
    return answer


def _send(pipe: IO[bytes], message: bytes) -> None:
    pickle.dump(message, pipe)  # pickled again as bytes, so that a bad message has a known end
    pipe.flush()
