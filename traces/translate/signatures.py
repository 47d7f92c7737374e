"""Carries what an upstream needs back with its reasoning, through the tool's own history.

So the proxy keeps nothing, and may be restarted. A signed block's words are not packed, since
redaction could not see them there: it holds their place in the reasoning that the tool returns.
"""

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from msgspec import Struct, json

from reheard.common.jsonutil import Object, as_text, encode
from reheard.traces.schema.messages import Message
from reheard.traces.translate.names import digest

_OURS = b"reheard:"
_IN_AN_ID = "__signed__"


class Signed(Struct, frozen=True, omit_defaults=True):
    """A block of an upstream's reply that it wants to see again."""

    block: Object
    words: str | None = None
    """The key under which the block holds a piece of the reasoning."""


class _Packed(Struct, frozen=True, array_like=True):
    wire: str
    signed: Signed
    start: int = 0
    end: int = 0
    digest: str = ""


def pack(wire: str, blocks: Iterable[Signed], reasoning: str) -> str:
    """Returns a signature in base64, which every wire can hold."""
    packed = []
    for signed in blocks:
        words = as_text(signed.block.get(signed.words or ""))
        rest = {key: value for key, value in signed.block.items() if key != signed.words}
        start = max(reasoning.find(words), 0)
        place = start, start + len(words), digest(words, 8)
        packed.append(_Packed(wire, Signed(rest, signed.words), *place))
    return _encoded(packed)


def _encoded(packed: list[_Packed]) -> str:
    return base64.b64encode(_OURS + encode(packed)).decode()


EMPTY = pack("", [], "")
"""For a wire on which all reasoning must be signed."""


def unpack(wire: str, message: Message) -> list[Object]:
    """Returns the blocks of `wire` that a turn holds, but for any whose words the tool changed."""
    reasoning = "".join(part.text for part in message.parts if part.type == "reasoning")
    blocks = []
    for packed in chain.from_iterable(_packed_in(part.opaque or "") for part in message.parts):
        words, key = reasoning[packed.start : packed.end], packed.signed.words
        block = packed.signed.block | ({key: words} if key else {})
        if packed.wire == wire and digest(words, 8) == packed.digest and block not in blocks:
            blocks.append(block)
    return blocks


def joined(one: str, other: str) -> str:
    """Returns one signature that holds the blocks of both."""
    return _encoded([*_packed_in(one), *_packed_in(other)])


def is_ours(signature: str) -> bool:
    """Says whether `pack` made a signature, and not some provider."""
    return signature.startswith(EMPTY[:8])


def in_id(id: str, signature: str) -> str:
    """Returns a call's id with a signature in it, for a wire that has no other place for one."""
    return id + _IN_AN_ID + signature.rstrip("=").translate(str.maketrans("+/", "-_"))


def out_of_id(id: str) -> tuple[str, str | None]:
    """Splits what `in_id` gave into the id and the signature, if it has one."""
    plain, _, signature = id.partition(_IN_AN_ID)
    return plain, signature or None


def _packed_in(signature: str) -> Iterator[_Packed]:
    if is_ours(signature):
        with suppress(ValueError):
            data = base64.urlsafe_b64decode(signature + "==")  # it reads both alphabets
            yield from json.decode(data.removeprefix(_OURS), type=list[_Packed])
