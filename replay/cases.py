"""Differing replies as cases for a user's own test suite."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reheard.common.jsonutil import encode
from reheard.common.text import counted
from reheard.replay.diff import Replayed

log = logging.getLogger(__name__)


def write_cases(results: Iterable[Replayed], path: Path) -> None:
    """Writes a line for each distinct reply, the shortest first."""
    cases: dict[str, dict[str, Any]] = {}
    for replayed in results:
        for difference in replayed.differences:
            case = {"text": difference.turn.reply.text, "model": difference.turn.call.model}
            case |= {"run": replayed.run.id, **difference.as_row()}
            cases.setdefault(difference.turn.reply.text, case)
    lines = (encode(cases[text]) + b"\n" for text in sorted(cases, key=len))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(lines))
    log.info("wrote %s to %s", counted(len(cases), "case"), path)
