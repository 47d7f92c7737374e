"""Scans bodies for secrets, without reading again the history that each request repeats."""

from collections import deque
from dataclasses import dataclass

from reheard.traces.redaction.assignments import find_assignments
from reheard.traces.redaction.syntax import Finding
from reheard.traces.redaction.tokens import find_tokens

_REMEMBERED_SIZES = range(4096, 4 * 2**20)
_BETWEEN_MESSAGES = b'},{"', b'}, {"'
"""The quote is not escaped, so this is JSON's own syntax, and no value reaches across it."""


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    data: bytes
    assignments: list[Finding]
    tokens: list[Finding]


class Scanner:
    def __init__(self) -> None:
        self._recent: deque[Scan] = deque(maxlen=3)  # a tool's threads take turns

    def scan(self, data: bytes) -> Scan:
        if len(data) not in _REMEMBERED_SIZES:
            return Scan(data, list(find_assignments(data)), list(find_tokens(data)))
        opening = memoryview(data)[: _REMEMBERED_SIZES.start]
        earlier = next((it for it in self._recent if it.data.startswith(opening)), None)
        # A private key's lines may go on in the next message.
        can_resume = earlier and b"PRIVATE KEY" not in data
        cut = _end_of_shared_messages(earlier.data, data) if earlier and can_resume else 0
        rest = data[cut:]
        assignments = [_moved(found, cut) for found in find_assignments(rest)]
        tokens = [_moved(found, cut) for found in find_tokens(rest)]
        if earlier:
            self._recent.remove(earlier)
            assignments[:0] = (found for found in earlier.assignments if found.start < cut)
            tokens[:0] = (found for found in earlier.tokens if found.start < cut)
        self._recent.append(scan := Scan(data, assignments, tokens))
        return scan


def _end_of_shared_messages(earlier: bytes, data: bytes) -> int:
    """Returns the start of the last JSON object before which the two are the same, or 0."""
    view, same, differs = memoryview(data), 0, len(data) + 1
    while differs - same > 1:
        middle = (same + differs) // 2
        if earlier.startswith(view[same:middle], same):
            same = middle
        else:
            differs = middle
    found = (data.rfind(joint, 0, same) for joint in _BETWEEN_MESSAGES)
    return next((position + 1 for position in found if position >= 0), 0)


def _moved(found: Finding, offset: int) -> Finding:
    return found._replace(start=found.start + offset, end=found.end + offset)
