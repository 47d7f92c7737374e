"""Progress and notices. They go to stderr, so that stdout holds results alone."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click


class _Notices(logging.Handler):
    """Says each thing once."""

    def __init__(self) -> None:
        super().__init__()
        self.said: dict[str, None] = {}
        self.held = False

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.said:
            self.said[message] = None
            if not self.held:
                say(message)


_notices = _Notices()


def install() -> None:
    logger = logging.getLogger("reheard")
    logger.setLevel(logging.INFO)
    logger.addHandler(_notices)


def say(message: str) -> None:
    from reheard.traces.text import printable

    click.echo(f"reheard: {printable(message)}", err=True)


@contextmanager
def held() -> Iterator[None]:
    """While a tool has the terminal, notices wait."""
    before, _notices.held = len(_notices.said), True
    try:
        yield
    finally:
        _notices.held = False
        for message in list(_notices.said)[before:]:
            say(message)


def spreading[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], doing: str
) -> list[Result]:
    from reheard.traces.pool import spread

    with spread(work, items) as results:
        return list(progress(results, doing, len(items)))


def progress[Item](items: Iterable[Item], doing: str, total: int | None = None) -> Iterable[Item]:
    total = len(items) if isinstance(items, Sequence) else total
    if total == 1 or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(stderr=True), transient=True)
