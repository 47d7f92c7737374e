"""Recorded text as lines for a terminal. Each is indented, so none can pass for a line of ours."""

from collections.abc import Iterable, Iterator
from difflib import unified_diff
from itertools import islice

from reheard.cli.views.tables import styled
from reheard.common.text import one_line, printable
from reheard.viewer.contents import Block

_COLOURS = {"system": "magenta", "user": "green", "tool": "blue", "model": "cyan"}
_DIFF_COLOURS = {"-": "red", "+": "green", "@": "cyan"}


def block_lines(blocks: Iterable[Block]) -> Iterator[str]:
    """Yields who spoke, and all that they said."""
    for block in blocks:
        yield from labelled(block.title, _COLOURS[block.speaker], text_of(block))


def text_of(block: Block) -> str:
    """Returns a block's text, with each field under its name."""
    fields = (f"{name}:{'\n' if '\n' in value else ' '}{value}" for name, value in block.fields)
    return "\n".join(filter(None, [block.text, *fields]))


def labelled(title: str, colour: str, text: str) -> Iterator[str]:
    yield styled(one_line(title), fg=colour, bold=True)
    if text:
        yield from (f"  {line}" for line in printable(text).rstrip("\n").split("\n"))


def changed_lines(before: str, after: str) -> Iterator[str]:
    """Yields the lines that differ, with a little around them, as `diff -u` does."""
    old, new = (printable(text).split("\n") if text else [] for text in (before, after))
    for line in islice(unified_diff(old, new, lineterm="", n=2), 2, None):
        yield f"  {styled(line, fg=_DIFF_COLOURS.get(line[0]))}"
