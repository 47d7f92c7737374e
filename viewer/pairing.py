"""Lines up two runs by the rounds of their main threads."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from reheard.traces.schema.call import Call
from reheard.traces.volatile import mask_volatile
from reheard.viewer.contents import Block, Conversation
from reheard.viewer.outline import main_thread_of


class Fingerprint(Struct, frozen=True):
    """A round in two numbers, which are equal where two runs said the same."""

    round: int
    first_seq: int
    """Of its first try, which holds what is new in the request."""
    seq: int
    request: int
    """Of what is new in it, without dates, ids and durations."""
    reply: int


@dataclass(frozen=True, slots=True)
class Pair:
    """One round of two runs. A side is None where its run has no such round."""

    round: int
    first: Fingerprint | None
    second: Fingerprint | None

    @property
    def request_differs(self) -> bool:
        return not (self.first and self.second) or self.first.request != self.second.request

    @property
    def reply_differs(self) -> bool:
        return not (self.first and self.second) or self.first.reply != self.second.reply


def fingerprints(conversation: Conversation) -> list[Fingerprint]:
    """Returns one for each round of the main thread. Of a retried round, the last try counts."""
    thread = main_thread_of(conversation)
    tries: dict[int, list[Call]] = {}
    for call in conversation.calls:
        if call.round and call.thread == thread:
            tries.setdefault(call.round, []).append(call)
    return [_fingerprint(conversation, round, calls) for round, calls in tries.items()]


def pairs(first: Sequence[Fingerprint], second: Sequence[Fingerprint]) -> Iterator[Pair]:
    """Yields the rounds of both runs, in order."""
    left, right = ({one.round: one for one in side} for side in (first, second))
    for round in sorted(left.keys() | right.keys()):
        yield Pair(round, left.get(round), right.get(round))


def _fingerprint(conversation: Conversation, round: int, tries: Sequence[Call]) -> Fingerprint:
    first, last = conversation.contents(tries[0]), conversation.contents(tries[-1])
    request = [*_texts(first.request), *(change.after for change in first.changes)]
    reply = [*_texts(last.reply), last.error or ""]
    masked = map(mask_volatile, request)
    return Fingerprint(round, first.seq, last.seq, _checksum(masked), _checksum(reply))


def _texts(blocks: Iterable[Block]) -> Iterator[str]:
    return (text for block in blocks for text in block.texts())


def _checksum(texts: Iterable[str]) -> int:
    return zlib.crc32("\0".join(texts).encode(errors="replace"))
