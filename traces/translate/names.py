"""Names for tools and calls that strict upstreams accept. Each follows from the request alone, so a
proxy that is restarted gives the same ones."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from reheard.traces.schema.messages import Tool

_LONGEST_NAME = 64
_VALID_NAME = re.compile(rf"[A-Za-z0-9_-]{{1,{_LONGEST_NAME}}}")


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def valid_name(name: str) -> str:
    """Returns the name itself if it is valid, and otherwise a unique one that is like it."""
    if _VALID_NAME.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if len(plain) > _LONGEST_NAME - 7:  # an MCP tool has its own name at the end
        plain = f"{plain[:20]}_{plain[-36:]}"
    return f"{plain}_{digest(name, 6)}"


def by_upstream_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    """Returns the tools by the names that the model knows. A shared name gets its namespace."""
    distinct = {(tool.namespace, tool.name): tool for tool in tools}
    uses = Counter(name for _, name in distinct)
    return {
        valid_name(f"{namespace}__{name}" if namespace and uses[name] > 1 else name): tool
        for (namespace, name), tool in distinct.items()
    }
