"""Progress and notices. They go to stderr, so that stdout holds results alone."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

import click

DEBUG_VARIABLE = "REHEARD_DEBUG"

_UNDER_THE_PROXY = ("mitmproxy", "asyncio")  # these catch a fault of ours, and only log it


class _Notices(logging.Handler):
    """Prints each distinct message of the log once."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()
        self.held: list[str] | None = None
        """While a tool has the terminal, the messages that wait."""
        self.shows_tracebacks = False

    def emit(self, record: logging.LogRecord) -> None:
        if self.shows_tracebacks:
            message = self.format(record)
        elif record.name.startswith("reheard"):
            message = record.getMessage()
        elif record.exc_info and record.name.startswith(_UNDER_THE_PROXY):
            message = f"a fault in the proxy: {record.exc_info[1]!r}; see --debug"
        else:
            return
        if message in self.seen:
            return
        self.seen.add(message)
        if self.held is None:
            notice(message)
        else:
            self.held.append(message)


_notices = _Notices()


def install() -> None:
    """Prints our log as notices, and keeps our libraries' logs for `--debug`."""
    logging.getLogger().addHandler(_notices)
    logging.getLogger("reheard").setLevel(
        logging.DEBUG if _notices.shows_tracebacks else logging.INFO
    )


def show_tracebacks() -> None:
    """Adds its traceback to each notice that has one, here and in the commands that we start."""
    _notices.shows_tracebacks = True
    os.environ[DEBUG_VARIABLE] = "1"
    install()


def notice(message: str) -> None:
    """Prints `reheard: MESSAGE` on stderr."""
    from reheard.common.text import printable

    with suppress(OSError):  # a closed terminal or a full disk must not stop a recording
        click.echo(folded(f"reheard: {printable(message)}", sys.stderr), err=True)


def folded(text: str, stream: TextIO) -> str:
    """Breaks long lines between words on a terminal. In a pipe they stay whole, for grep."""
    if not stream.isatty():
        return text
    import shutil
    import textwrap

    def fold(line: str) -> str:
        indent = " " * (len(line) - len(line.lstrip()) + 2)
        return textwrap.fill(
            line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )

    width = shutil.get_terminal_size().columns
    lines = text.split("\n")
    return "\n".join(fold(line) if len(click.unstyle(line)) > width else line for line in lines)


def echo(text: str) -> None:
    """Prints a result in words, on stdout."""
    click.echo(folded(text, sys.stdout))


@contextmanager
def held() -> Iterator[None]:
    """Holds notices back while a tool has the terminal, and prints them afterwards."""
    messages = _notices.held = []
    try:
        yield
    finally:
        _notices.held = None
        for message in messages:
            notice(message)


def map_with_progress[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], doing: str
) -> list[Result]:
    """Returns `work` of each item, done on every core behind a progress bar."""
    from reheard.common.parallel import parallel_map

    with parallel_map(work, items) as results:
        return list(progress(results, doing, len(items)))


def progress[Item](items: Iterable[Item], doing: str, total: int | None = None) -> Iterable[Item]:
    """Shows a progress bar, labelled `doing`, while the items are read on a terminal."""
    total = len(items) if isinstance(items, Sequence) else total
    if total == 1 or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(stderr=True), transient=True)
