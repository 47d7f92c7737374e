"""Undoes Content-Encoding on the recorder's copy of a body, within a limit on its size."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import IO, cast

import brotli
import zstandard

from reheard.common.limits import MAX_BODY_BYTES


@dataclass(frozen=True, slots=True)
class Decoded:
    body: bytes
    ends: list[int]
    """For each piece that was decoded, the length of the body up to and including it."""
    whole: bool


def decode(pieces: Sequence[bytes], content_encoding: str) -> Decoded:
    """Decodes what it can. A body in an unknown encoding cannot be redacted, so it is lost."""
    whole = True
    for name in reversed(content_encoding.lower().replace(",", " ").split()):
        if name != "identity" and pieces:
            pieces, finished = _decode_layer(pieces, name)
            whole &= finished
    body = b"".join(pieces)
    ends = list(accumulate(map(len, pieces)))
    return Decoded(body[:MAX_BODY_BYTES], ends, whole and len(body) <= MAX_BODY_BYTES)


class _Sink:
    def __init__(self) -> None:
        self.pieces: list[bytearray] = []
        self.room = MAX_BODY_BYTES + 1

    def write(self, data: bytes) -> int:
        self.pieces[-1] += data
        self.room -= len(data)
        if self.room <= 0:
            raise OverflowError
        return len(data)


def _decode_layer(pieces: Sequence[bytes], name: str) -> tuple[list[bytes], bool]:
    if name not in _DECODERS:
        return [], False
    sink = _Sink()
    feed = _DECODERS[name](sink, b"".join(pieces[:2]))
    finished = False
    try:
        for piece in pieces:
            sink.pieces.append(bytearray())
            finished = feed(piece)
    except (zlib.error, brotli.error, zstandard.ZstdError, OverflowError):
        finished = False
    return list(map(bytes, sink.pieces)), finished


type _Feed = Callable[[bytes], bool]
"""Decodes a piece into the sink, and says whether the encoded stream is complete."""


def _zlib(sink: _Sink, start: bytes) -> _Feed:
    # Servers that say "deflate" send it with a zlib header or bare.
    has_header = start[:2] == b"\x1f\x8b" or int.from_bytes(start[:2]) % 31 == 0
    window = zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS
    stream = zlib.decompressobj(window)

    def feed(piece: bytes) -> bool:
        nonlocal stream
        while piece:
            if stream.eof:  # gzip allows one member after another
                stream = zlib.decompressobj(window)
            sink.write(stream.decompress(piece, sink.room))
            piece = stream.unused_data
        return stream.eof

    return feed


def _brotli(sink: _Sink, start: bytes) -> _Feed:
    stream = brotli.Decompressor()

    def feed(piece: bytes) -> bool:
        sink.write(stream.process(piece, output_buffer_limit=sink.room))
        return bool(stream.is_finished())

    return feed


def _zstd(sink: _Sink, start: bytes) -> _Feed:
    stream = zstandard.ZstdDecompressor().stream_writer(cast("IO[bytes]", sink))

    def feed(piece: bytes) -> bool:
        stream.write(piece)
        return True  # this decoder does not tell; the HTTP framing shows a cut

    return feed


_DECODERS: dict[str, Callable[[_Sink, bytes], _Feed]] = {
    "gzip": _zlib,
    "x-gzip": _zlib,
    "deflate": _zlib,
    "br": _brotli,
    "zstd": _zstd,
}
