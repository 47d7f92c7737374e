"""Finds the rounds that hold a text, in any letter case.

There is no index to keep fresh or to purge of secrets. Each trace is scanned as bytes, which is
quick, and only those that may hold the text are decoded.
"""

import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import batched, chain

import re2
from msgspec import Struct

from reheard.common.errors import InputError
from reheard.common.parallel import cores
from reheard.traces.store.run import TRACE, Run
from reheard.viewer.contents import Contents, Conversation

LONGEST_TEXT = 1000

_CONTEXT = 60
_SCANNED_CHARACTERS = 64
_RUNS_IN_A_BATCH = 64
_CHUNK_BYTES = 2**20
_OVERLAP_BYTES = 64 * _SCANNED_CHARACTERS


class Hit(Struct, frozen=True):
    """A round's first match, with the text around it."""

    thread: int
    round: int
    where: str
    before: str
    match: str
    after: str


def candidates(runs: Sequence[Run], text: str) -> Iterator[Run]:
    """Yields the runs that may hold the text, in their order.

    Raises InputError if the text is empty, or too long.
    """
    if not text.strip() or len(text) > LONGEST_TEXT:
        raise InputError(f"give a text to search for, of at most {LONGEST_TEXT:,} characters")
    pattern = re2.compile(f"(?i){''.join(map(_in_json, text[:_SCANNED_CHARACTERS]))}".encode())
    pool = ThreadPoolExecutor(cores())  # reading and RE2 both let other threads run
    try:
        found = pool.map(partial(_matching, pattern), batched(runs, _RUNS_IN_A_BATCH))
        yield from chain.from_iterable(found)
    finally:
        pool.shutdown(cancel_futures=True)


def hits_in(run: Run, text: str) -> list[Hit]:
    """Returns a hit for each of the run's rounds in which the text is new."""
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    conversation = Conversation(run)
    hits: dict[tuple[int, int], Hit] = {}
    for thread, round, call in conversation.placed_calls():
        for where, said in _said(conversation.contents(call), pattern):
            if found := pattern.search(said):
                start, end = found.span()
                around = said[max(start - _CONTEXT, 0) : start], said[end : end + _CONTEXT]
                hit = Hit(thread, round, where, around[0], found[0], around[1])
                hits.setdefault((thread, round), hit)
                break
    return list(hits.values())


def _said(contents: Contents, pattern: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    for change in contents.changes:
        if not pattern.search(change.before):
            yield change.title, change.after
    for block in *contents.request, *contents.reply, *contents.repaired, *contents.answer:
        for text in block.texts():
            yield block.title, text
    if contents.error:
        yield "Error", contents.error


def _in_json(character: str) -> str:
    """Returns a pattern for a character in a trace, where JSON may lie within JSON."""
    if character.isascii() and (character.isalnum() or character in " _-.,:;()[]{}*#"):
        return re.escape(character)
    if "\ud800" <= character <= "\udfff":  # from bytes that are no UTF-8
        return "."
    forms = {character.lower(), character.upper(), character}
    escapes = {json.dumps(form)[1:-1] for form in forms} | {f"\\u{ord(character):04x}"}
    escapes.add(f"\\{character}")
    escaped = (r"\\+".join(map(re2.escape, escape.split("\\"))) for escape in escapes)
    plain = r"\\" if character == "\\" else re2.escape(character)
    return f"(?:{'|'.join([plain, *sorted(escaped)])})"


def _matching(pattern: "re2._Regexp", runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if _matches(pattern, run)]


def _matches(pattern: "re2._Regexp", run: Run) -> bool:
    with suppress(FileNotFoundError), open(f"{run.location}/{TRACE}", "rb", buffering=0) as trace:
        tail = b""
        while chunk := trace.read(_CHUNK_BYTES):
            if pattern.search(tail + chunk):
                return True
            tail = chunk[-_OVERLAP_BYTES:]
    return False
