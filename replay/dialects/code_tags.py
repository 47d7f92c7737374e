"""Reads code between a pair of tags. The closing tag is often a stop sequence, and so missing."""

import re
from textwrap import dedent

from reheard.replay.actions import Code
from reheard.replay.dialects.base import Found, line_before, trimmed

_LANGUAGES = {"execute_bash": "bash", "execute_ipython": "python", "code": "python", "shall": "sh"}
_STOP_SEQUENCES = ("execute_bash", "execute_ipython", "code")


def read_tag(text: str, marker: re.Match[str]) -> Found:
    """Reads a tag whose name gives the language."""
    tag = marker["tag"]
    before = line_before(text, marker.start()).strip()
    starts_a_block = re.compile(r"[ \t\r]*+\n").match(text, marker.end()) is not None
    # Within a sentence, <code> is HTML and the others are being talked about.
    in_a_sentence = before and not before.endswith((".", ":", "!", "think>", f"</{tag}>"))
    is_html = text[max(marker.start() - 8, 0) : marker.start()].rstrip().endswith("<pre>")
    if is_html or in_a_sentence or (before and tag == "code" and not starts_a_block):
        return Found([], marker.end())
    close = text.find(f"</{tag}>", marker.end())
    end = len(text) if close < 0 else close + len(tag) + 3
    if close < 0 and (tag not in _STOP_SEQUENCES or (tag == "code" and not starts_a_block)):
        return Found([], end)
    if not starts_a_block and re.compile(r"[ \t]*+[^\s<]").match(text, end):  # the sentence goes on
        return Found([], end)
    code = text[marker.end() : None if close < 0 else close]
    code = dedent(trimmed(code)) if starts_a_block else code.strip()
    return Found([Code(_LANGUAGES.get(tag, tag), code)] if code else [], end, unfinished=close < 0)


def read_labelled(text: str, marker: re.Match[str]) -> Found:
    """Reads a `<code>` element whose marker has named the language."""
    close = text.find("</code>", marker.end())
    if close < 0:
        return Found([], len(text))
    code = trimmed(text[marker.end() : close])
    return Found([Code(marker["language"], code)] if code else [], close + len("</code>"))
