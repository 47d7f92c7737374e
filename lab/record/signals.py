"""Waiting for signals, and passing them on to a tool."""

import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import FrameType

type Handler = Callable[[int, FrameType | None], object]

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_WITNESS_SECONDS = 0.05


def is_ignored(number: signal.Signals) -> bool:
    """Whether we were started with this signal off, as under nohup."""
    return signal.getsignal(number) == signal.SIG_IGN


def do_nothing(number: int, frame: FrameType | None) -> None:
    """A handler. Unlike SIG_IGN, it ends a sleep, and a child does not inherit it."""


@contextmanager
def handled(handlers: Mapping[signal.Signals, Handler]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def signal_sleep() -> Iterator[Callable[[float | None], None]]:
    """Gives a function that sleeps for up to so many seconds, or until a signal has been handled.

    An ordinary wait will not do. Once Polars is imported, as for a budget, the system resumes it
    after SIGINT, and Python's handler never runs.
    """
    reader, writer = socket.socketpair()

    def sleep(seconds: float | None) -> None:
        reader.settimeout(seconds)
        with suppress(TimeoutError):
            reader.recv(4096)

    with reader, writer:
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        try:
            yield sleep
        finally:
            signal.set_wakeup_fd(before)


@contextmanager
def forwarded_to(tools: Sequence[subprocess.Popen[bytes]]) -> Iterator[None]:
    """Sees to it that each of `tools` gets each signal exactly once.

    A tool shares our process group, so it already has what a terminal sends, but not what is sent
    to our process id. A witness in the same group tells the two apart by dying.
    """

    def new_witness() -> subprocess.Popen[bytes]:
        return subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    witness = new_witness()

    def forward(number: int, _: FrameType | None) -> None:
        nonlocal witness
        try:
            witness.wait(_WITNESS_SECONDS)
        except subprocess.TimeoutExpired:
            for tool in tools:
                tool.send_signal(number)
        else:
            witness.communicate()
            witness = new_witness()

    handlers: dict[signal.Signals, Handler] = dict.fromkeys(_FORWARDED, forward)
    handlers[signal.SIGQUIT] = do_nothing
    try:
        with handled({n: handler for n, handler in handlers.items() if not is_ignored(n)}):
            yield
    finally:
        witness.communicate()
