"""A conversation stored as its difference from the parent's, and put together again."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from reheard.traces.call import Call, Splice
from reheard.traces.messages import Message


def difference(old: Sequence[int], new: Sequence[int]) -> tuple[tuple[Splice, ...], list[int]]:
    """Given messages' hashes: the splices, and the indexes in `new` of the messages to store."""
    if new[: len(old)] == old:
        return (), list(range(len(old), len(new)))
    splices: list[Splice] = []
    stored: list[int] = []
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            stored += range(new_start, new_end)
            if start < len(old):
                splices.append(Splice(start, end - start, new_end - new_start))
    return tuple(splices), stored


def rebuild(parent: Sequence[Message], call: Call) -> tuple[Message, ...]:
    messages: list[Message] = []
    position = used = 0
    for splice in call.splices:
        messages += parent[position : splice.at]
        messages += call.messages[used : used + splice.added]
        position, used = splice.at + splice.removed, used + splice.added
    return (*messages, *parent[position:], *call.messages[used:])
