"""Removes secrets that a stream spells out over several events."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from reheard.traces.redaction.redactor import MARKER, Redactor

_PLACE_OF_A_PIECE = re.compile(rb'index"\s*:\s*(\d+)')
STRING_FIELD = re.compile(rb'"([\w-]+)"\s*:\s*"((?:[^"\\]++|\\.)*+)"')

type _Cut = tuple[int, int, bytes]
"""A span, and what takes its place."""


def scrub_stream(stream: bytes, redactor: Redactor) -> bytes:
    """Joins the fields of each name, and removes the known secrets that they then spell.

    The pieces of parallel tool calls take turns, and are told apart by their event's indexes.
    """
    fields: defaultdict[tuple[bytes, ...], list[re.Match[bytes]]] = defaultdict(list)
    for line in re.finditer(rb"[^\r\n]+", stream):
        place = _PLACE_OF_A_PIECE.findall(line[0])[:4]
        for field in STRING_FIELD.finditer(stream, *line.span()):
            for key in {(field[1],), (field[1], *place)}:
                fields[key].append(field)
    cuts = sorted(cut for pieces in fields.values() for cut in _cuts_across(pieces, redactor))
    kept, position = [], 0
    for start, end, replacement in cuts:  # those that overlap become one
        kept += [stream[position:start], replacement if start >= position else b""]
        position = max(position, end)
    return b"".join([*kept, stream[position:]]) if kept else stream


def _cuts_across(pieces: list[re.Match[bytes]], redactor: Redactor) -> Iterator[_Cut]:
    starts = [0, *accumulate(len(piece[2]) for piece in pieces)]
    for first, last in redactor.find_known(b"".join(piece[2] for piece in pieces)):
        index, replacement = bisect_right(starts, first) - 1, MARKER.encode()
        while starts[index] < last:
            shift = pieces[index].start(2) - starts[index]
            start, end = max(first, starts[index]), min(last, starts[index + 1])
            yield start + shift, end + shift, replacement
            replacement, index = b"", index + 1
