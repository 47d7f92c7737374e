"""Reads Hunyuan's tags with a hash in their names. They hold a call, or a language and code."""

import re

from reheard.replay.actions import Code
from reheard.replay.dialects import fence_scanner
from reheard.replay.dialects.base import LANGUAGES, Found, skip_space, trimmed
from reheard.replay.dialects.calls import read_call

HASH = r":[0-9A-Za-z]{4,32}+"

_CDATA = re.compile(rf"(?:<(?:tool_call{HASH}|parameter[^<>]*+)>\s*+)?<?!\[CDATA\[")
_CDATA_END = re.compile(r"]](?:>|(?=</))|\n]](?=\s*+(?:<|\Z))")
_END = re.compile(rf"</?tool_calls?{HASH}>|</parameter>|</invoke>")
_ARGUMENTS = re.compile(r'<arg_key|<parameter name=|\{"')


def read(text: str, marker: re.Match[str]) -> Found:
    name, start = marker["name"] or "", skip_space(text, marker.end())
    if _ARGUMENTS.match(text, start) or (name and not re.fullmatch(LANGUAGES, name.lower())):
        return read_call(text, marker)
    if cdata := _CDATA.match(text, start):
        start, closing = cdata.end(), _CDATA_END.search(text, cdata.end())
    else:
        closing = _END.search(text, start)
    end = closing.start() if closing else len(text)
    body, closed = text[start:end], closing is not None
    if fence_scanner.MARKER.match(body) and (
        blocks := fence_scanner.read_blocks(body, 0, repair=True)[0]
    ):
        actions = [Code(block.language or name, block.code) for block in blocks if block.code]
        return Found(actions, end, not closed and blocks[-1].flaw == fence_scanner.NEVER_CLOSED)
    strays = [] if cdata else list(re.finditer(r"(?m)^```.*", body))
    if len(strays) % 2:  # the model closes its tag with a fence
        body, closed = body[: strays[-1].start()], True
    code = trimmed(body)
    return Found([Code(name, code)] if name and code else [], end, unfinished=not closed)
