"""The dialect of fenced code: which blocks are meant to be run, and which are only shown."""

import re

from reheard.replay.actions import Action, Code
from reheard.replay.dialects import fence_scanner
from reheard.replay.dialects.base import ANNOUNCES, Dialect, Found, lead_in
from reheard.replay.dialects.json_calls import standalone_calls

_SHOWN = re.compile(
    r"(?i)te?xt|plain(?:text)?|none|console|terminal|(?:sh|shell)-?session|pycon|out(?:put)?"
    r"|std(?:out|err)|result|logs?|error|traceback|pytb|u?diff|patch|json[cl5]?|ya?ml|toml|ini|cfg"
    r"|conf|(?:dot)?env|[ct]sv|xml|html|css|markdown|md|rst|mermaid|math|latex|http|tree|thinking"
)
_INTRODUCES_OUTPUT = re.compile(
    r"\b(?:outputs?|prints?|printed|results?|returns?|returned|shows?|showed|displays?|displayed"
    r"|contains?|contents?|reads|says|said|produce[sd]|gives|gave|got|was|were|looks?|looked|see"
    r"|error|failure|traceback|example|structure|summary|log|expected|(?:updated|final) \w+"
    r"|here is the (?:file|diff|list))\b",
    re.IGNORECASE,
)
_LOOKS_LIKE_OUTPUT = re.compile(r"Traceback \(most|\$ |>>> |\w*(?:Error|Exception): |[├└]|\{\s*\"")


def _read(text: str, marker: re.Match[str], *, repair: bool) -> Found:
    blocks, end = fence_scanner.read_blocks(text, marker.start(), repair=repair)
    actions: list[Action] = []
    unfinished, flaw = False, None
    for block in blocks:
        calls = []
        if repair and block.language.lower() in ("json", "", "tool_call"):
            calls = standalone_calls(block.code, text, block.start, block.end)
        if calls or _is_to_be_run(block, text):
            actions += calls or [Code(block.language, block.code)]
            unfinished = block.flaw == fence_scanner.NEVER_CLOSED
        flaw = flaw or block.flaw
    return Found(actions, end, unfinished, flaw)


def _is_to_be_run(block: fence_scanner.Block, text: str) -> bool:
    if not block.code or _SHOWN.fullmatch(block.language):
        return False
    if block.language:
        return True
    sentence = lead_in(text, block.start)
    introduced = sentence.rstrip("*").endswith(":") and _INTRODUCES_OUTPUT.search(sentence)
    shown = introduced and not ANNOUNCES.search(sentence)
    return not shown and not _LOOKS_LIKE_OUTPUT.match(block.code)


FENCE = Dialect(
    name="fence",
    marker=fence_scanner.MARKER,
    read=lambda text, marker: _read(text, marker, repair=True),
    hint="To act, write a fenced code block tagged sh or python, each fence on a line of its own.",
)
COMMONMARK = Dialect(
    name="commonmark",
    marker=fence_scanner.MARKER,
    read=lambda text, marker: _read(text, marker, repair=False),
    hint=FENCE.hint,
)
