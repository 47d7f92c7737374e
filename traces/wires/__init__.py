"""Providers' API formats. A wire is one module here and one entry in `WIRES`; none does I/O."""

import re
from functools import lru_cache

from reheard.traces.wires import anthropic, bedrock, chat, gemini, ollama, responses
from reheard.traces.wires.base import Reading, Wire

__all__ = ["WIRES", "Reading", "Wire", "wire_for"]

WIRES = {
    wire.name: wire
    for wire in (chat.WIRE, responses.WIRE, anthropic.WIRE, gemini.WIRE, bedrock.WIRE, ollama.WIRE)
}


@lru_cache(maxsize=256)
def wire_for(path: str) -> Wire | None:
    """Returns the wire that may be spoken at a URL path, given unquoted and without its query.

    Other services use some of these paths too: `recognize.py` also looks at the bodies.
    """
    path = path.rstrip("/")
    return next((wire for wire in WIRES.values() if re.search(wire.path, path)), None)
