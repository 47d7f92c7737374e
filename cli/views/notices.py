"""Progress and notices. They go to stderr, so that stdout holds results alone."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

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
                notice(message)


_notices = _Notices()


def install() -> None:
    logger = logging.getLogger("reheard")
    logger.setLevel(logging.INFO)
    logger.addHandler(_notices)


def notice(message: str) -> None:
    from reheard.common.text import printable

    with suppress(OSError):  # a closed terminal or a full disk must not stop a recording
        click.echo(folded(f"reheard: {printable(message)}", sys.stderr), err=True)


def folded(text: str, stream: TextIO) -> str:
    """On a terminal, long lines break between words. In a pipe they stay whole, for grep."""
    if not stream.isatty():
        return text
    import shutil
    import textwrap

    def fold(line: str) -> str:
        indent = " " * (len(line) - len(line.lstrip()) + 2)
        options: Any = {"break_long_words": False, "break_on_hyphens": False}
        return textwrap.fill(line, width, subsequent_indent=indent, **options)

    width = shutil.get_terminal_size().columns
    lines = text.split("\n")
    return "\n".join(fold(line) if len(click.unstyle(line)) > width else line for line in lines)


def echo(text: str) -> None:
    """A result in words."""
    click.echo(folded(text, sys.stdout))


@contextmanager
def held() -> Iterator[None]:
    """While a tool has the terminal, notices wait."""
    before, _notices.held = len(_notices.said), True
    try:
        yield
    finally:
        _notices.held = False
        for message in list(_notices.said)[before:]:
            notice(message)


def spreading[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], doing: str
) -> list[Result]:
    from reheard.common.parallel import parallel_map

    with parallel_map(work, items) as results:
        return list(progress(results, doing, len(items)))


def progress[Item](items: Iterable[Item], doing: str, total: int | None = None) -> Iterable[Item]:
    total = len(items) if isinstance(items, Sequence) else total
    if total == 1 or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(stderr=True), transient=True)
