"""Bodies as zstd frames. An agent sends its whole history with each call, so a request is
compressed against its parent's."""

import zstandard

from reheard.common.limits import MAX_BODY_BYTES

WHOLE_EVERY = 32
"""Every so many requests in a chain stand alone, which bounds what one damaged line can cost."""

_CACHE_BYTES = 32 * 2**20
_CACHE_ENTRIES = 512


def pack(body: bytes, base: bytes | None = None) -> bytes:
    if not body:
        return b""
    if not base:
        level = 3 if len(body) < 2**16 else 1  # a third less time, for 6% more bytes
        return zstandard.ZstdCompressor(level=level, write_checksum=True).compress(body)
    # At the default sizes zstd would see only the end of a large base.
    window_log = max((len(base) + len(body)).bit_length(), zstandard.WINDOWLOG_MIN)
    table_log = min(max(window_log - 3, zstandard.HASHLOG_MIN), 24)
    level = 1 if len(base) < 2**24 else 5  # the faster levels index only 16 MB of a dictionary
    parameters = zstandard.ZstdCompressionParameters.from_level(
        level, window_log=window_log, hash_log=table_log, chain_log=table_log, write_checksum=1
    )
    compressor = zstandard.ZstdCompressor(dict_data=_raw(base), compression_params=parameters)
    return compressor.compress(body)


def unpack(frame: bytes, base: bytes | None = None) -> bytes:
    """Raises ValueError for a frame that is damaged, or larger than any that we write."""
    if not frame:
        return b""
    try:
        if not 0 <= zstandard.frame_content_size(frame) <= 2 * MAX_BODY_BYTES:
            raise ValueError("the body is past the size limit")
        return zstandard.ZstdDecompressor(dict_data=_raw(base) if base else None).decompress(frame)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error


def _raw(base: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


class RequestPacker:
    """Holds the latest requests, within a fixed budget, as bases for those that follow."""

    def __init__(self) -> None:
        self._recent: dict[int, tuple[bytes, int]] = {}
        self._held = 0

    def pack(self, body: bytes, parent: int | None) -> tuple[int | None, bytes]:
        """Returns the `seq` of the base that was used, if any, and the frame."""
        if parent is not None and self._depth_after(parent):
            held, depth = self._recent[parent]
            return parent, pack(body, held if depth else unpack(held))
        return None, pack(body)

    def keep(self, seq: int, body: bytes, base: int | None, frame: bytes) -> None:
        """Offers a request as a base, once its line is safely written. One that stands alone is
        held compressed, since many are never followed."""
        # A frame holds as much memory as its body until it is copied.
        held = bytes(memoryview(frame)) if base is None else body
        self._recent[seq] = held, 0 if base is None else self._depth_after(base)
        self._held += len(held)
        while len(self._recent) > 1 and (
            self._held > _CACHE_BYTES or len(self._recent) > _CACHE_ENTRIES
        ):
            self._held -= len(self._recent.pop(next(iter(self._recent)))[0])

    def _depth_after(self, base: int) -> int:
        return (self._recent[base][1] + 1) % WHOLE_EVERY if base in self._recent else 0
