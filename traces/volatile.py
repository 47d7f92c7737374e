"""Text without what differs between two executions of the same thing."""

import re

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_VOLATILE = {
    "id": r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]{6,}\b"
    r"|\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,64}\b"
    r"|\b(?:call|toolu|msg|req|resp|ses|fc|rs)_\w{8,}"
    r"|(?<=\bcch=)\w+|(?<=\bcc_prompt_id=)[\w-]+",
    "date": r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:[.,]\d+)?(?:Z| ?[+-]\d\d:?\d\d)?)?"
    rf"|\b{_DAY}{_MONTH} +\d\d?(?:,? +\d{{4}}\b)?|\b\d\d?/\d\d?/\d{{4}}\b"
    r"|\b\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: [AP]M)?\b|\b1\d{9}(?:\d{3}|\.\d+)?\b",
    "time": r"\b\d+(?:\.\d+)? ?(?:[mµnu]?s|secs?|seconds?)\b",
    "path": r"(?:/tmp|/var/folders)/(?:tmp|pytest-|reheard-)[\w./-]*|/tmp/[\w.-]*\d[\w.-]*",
    "address": r"(?:127\.0\.0\.1|localhost):\d{4,5}",
}
_LABELLED = re.compile(
    r"""(?i)(\b(?:pg?id|process(?: group)?(?: pgid| id)?|chunk[ _]id|session[ _]id|agent_?id"""
    r"""|(?:wall[ _]time|duration|elapsed)(?:_\w+)?)\b["']?[:=>]? ?["']?)"""
    r"""(?=[a-f.-]*\d|[a-f]{6}\b)[\w.-]+"""
)
# Only a path or an address can begin inside a word. Saying so first halves the time.
_START = r"(?=[\w/-])(?:(?<!\w)|(?=[/1l]))"
_NAMED = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _VOLATILE.items())
_PATTERN = re.compile(f"{_START}(?:{_NAMED})")


def mask_volatile(text: str) -> str:
    """Dates, times, durations, ids, process numbers and temporary paths give way to a word."""
    return _PATTERN.sub(lambda found: f"<{found.lastgroup}>", _LABELLED.sub(r"\1<n>", text))
