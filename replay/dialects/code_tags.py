"""Code between a pair of tags. The closing tag is often a stop sequence, and so is missing."""

import re
from textwrap import dedent

from reheard.replay.actions import Code
from reheard.replay.dialects.base import Dialect, Found, line_before, trimmed

_LANGUAGES = {"execute_bash": "bash", "execute_ipython": "python", "code": "python"}


def _read(text: str, marker: re.Match[str]) -> Found:
    tag = marker[1]
    before = line_before(text, marker.start()).strip()
    starts_a_block = re.compile(r"[ \t]*+\n").match(text, marker.end()) is not None
    # Within a sentence, <code> is HTML and the others are being talked about.
    in_a_sentence = before and not before.endswith((".", ":", "!", "think>"))
    is_html = text[max(marker.start() - 8, 0) : marker.start()].rstrip().endswith("<pre>")
    if is_html or in_a_sentence or (before and tag == "code" and not starts_a_block):
        return Found([], marker.end())
    close = text.find(f"</{tag}>", marker.end())
    end = len(text) if close < 0 else close + len(tag) + 3
    sentence_goes_on = re.compile(r"[ \t]*+[^\s<]").match(text, end)
    if not starts_a_block and (sentence_goes_on or (close < 0 and tag == "code")):
        return Found([], end)
    code = text[marker.end() : None if close < 0 else close]
    code = dedent(trimmed(code)) if starts_a_block else code.strip()
    return Found([Code(_LANGUAGES[tag], code)] if code else [], end, unfinished=close < 0)


OPENHANDS = Dialect(
    name="openhands",
    marker=re.compile("<(execute_bash|execute_ipython)>"),
    read=_read,
    hint="To act, put shell commands between <execute_bash> and </execute_bash>.",
    models=("*codeact*", "*openhands*"),
)
SMOLAGENTS = Dialect(
    name="smolagents-code",
    marker=re.compile("<(code)>"),
    read=_read,
    hint="To act, put Python between <code> and </code>, each on a line of its own.",
)
