"""A change to a reply, in no wire's terms, and what the proxy needs of whoever decides on it."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, Self

from reheard.common.jsonutil import Object
from reheard.traces.schema.call import Repair, Reply
from reheard.traces.schema.messages import Tool

EMPTY_REPLY, STALL = "an empty reply", "a stall"


class Replacement(NamedTuple):
    """New text for the characters from `start` to `end`."""

    start: int
    end: int
    text: str = ""


@dataclass(frozen=True, slots=True)
class NewCall:
    """A native call to add to a reply."""

    tool: Tool
    arguments: Object
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(12)}")


@dataclass(frozen=True, slots=True)
class Edit:
    """All that is to change in one reply."""

    repairs: Sequence[Repair]
    text: Sequence[Replacement] = ()
    """In order, by their places in the reply's whole text."""
    calls: Sequence[NewCall] = ()
    arguments: dict[int, Object] = field(default_factory=dict)
    """New arguments for the reply's own calls, by their places."""
    sent: int = 0
    """How much of the text the tool already has."""

    def after(self, sent: int) -> Self:
        """Returns the edit that leaves the first `sent` characters alone."""
        text = [Replacement(max(it.start, sent), max(it.end, sent), it.text) for it in self.text]
        return replace(self, text=text, sent=sent)

    @property
    def adds_text(self) -> bool:
        return any(replacement.text for replacement in self.text)

    def rewritten(self, pieces: Sequence[str], start: int = 0) -> list[str]:
        """Edits the pieces that make up the text from `start` to its end, each in its place."""
        edited = []
        for number, piece in enumerate(pieces, 1):
            end, kept, position = start + len(piece), [], 0
            for first, last, text in self.text:
                begins_here = start <= first and (first < end or number == len(pieces))
                if begins_here or first < start < last:
                    kept.append(piece[position : max(first - start, 0)])
                    if begins_here:
                        kept.append(text)
                    position = last - start
            edited.append("".join([*kept, piece[position:]]))
            start = end
        return edited

    def rewrite(self, holders: Iterable[tuple[Object, str]]) -> None:
        """Edits the fields that hold the text which the tool does not have yet."""
        fields = list(holders)
        pieces = self.rewritten([holder[key] for holder, key in fields], self.sent)
        for (holder, key), piece in zip(fields, pieces, strict=True):
            holder[key] = piece


class Repairer(Protocol):
    """Decides on the reply to one request."""

    def hold_from(self, text: str, start: int) -> int:
        """Returns the first place, from `start` on, at which a growing text may yet be edited."""

    def edit(self, reply: Reply, model: str | None) -> Edit | None:
        """Returns what to change in a reply that has come to its end, if anything."""

    def acts(self, reply: Reply, model: str | None) -> bool:
        """Tells whether a reply holds something for the tool to run, once it is repaired."""

    def idleness(self, reply: Reply, model: str | None) -> str | None:
        """Says how a reply leaves the work hanging, if it does: it is empty, or a stall."""
