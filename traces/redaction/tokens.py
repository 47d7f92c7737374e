"""Finds credentials by their own shape: providers' tokens, and the lines of private keys."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import batched

from reheard.traces.redaction.patterns import looks_random
from reheard.traces.redaction.syntax import (
    NEXT_LINE,
    QUOTE,
    Finding,
    Verdict,
    compiled,
    finder,
    unescaped,
)

# What follows each prefix. It must also look random, which a name with that prefix does not.
_SHAPES = {
    r"[\w-]{20,}": (
        "sk-proj- sk-ant- sk-or- sk-svcacct- sk-admin- sk-lf- github_pat_ glpat- gldt- glrt- glptt-"
        " glcbt- gloas- glsa_ pypi-AgE GOCSPX- nvapi- lsv2_ pcsk_ tvly- xapp- xoxa- xoxb- xoxe-"
        " xoxp- xoxr- xoxs- dckr_pat_ tskey- sq0atp- sq0csp- xkeysib- PMAK- NRAK- figd_ sb_secret_"
        " AGE-SECRET-KEY- HRKU- CCIPAT_ glagent- glimt- glsoat- glffct- GR1348941 xoxo-"
        " FLWSECK duffel_ shippo_ sha256~"
    ),
    r"[A-Za-z\d]{20,}": (
        "sk- sk_live_ sk_test_ rk_live_ rk_test_ whsec_ ghp_ gho_ ghu_ ghs_ ghr_ hf_ gsk_ xai- csk-"
        " pplx- npm_ r8_ fw_ dop_v1_ doo_v1_ dor_v1_ shpat_ shpca_ shppa_ shpss_ lin_api_ ntn_ sbp_"
        " rubygems_ pul- dp.pt. dp.st. sntryu_ nfp_ api_org_ CLOJARS_ rdme_ eyJrIjoi"
        " bedrock-api-key-"
    ),
    r"[\w.=+-]{30,}": "ya29. hvs. hvb. ATATT3 glc_ sntrys_ dt0c01. ops_eyJ pscale_ ABSKQ fo1_ 1//0",
    r"[A-Z\d]{16}\b": "AKIA ASIA",
    r"[\w-]{35}(?![\w-])": "AIza",
    r"[a-f\d]{32}\b": "dapi",
    r"[\w-]{22}\.[\w-]{43}": "SG.",
    r"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}": "eyJ",
}
_REST = {prefix.encode(): rest for rest, prefixes in _SHAPES.items() for prefix in prefixes.split()}
_KEY_LABELS = b"PRIVATE KEY-----", b"PRIVATE KEY BLOCK-----", b"Private-Lines: "
# A short needle slows the search for all that share its finder.
_SHORT = [prefix for prefix in _REST if len(prefix) < 4]
_LONG = [prefix for prefix in (*_REST, *_KEY_LABELS) if len(prefix) >= 4]
_FINDERS = [finder(some) for some in (_SHORT, *batched(_LONG, 64))]
_LABEL_FINDER = finder(_KEY_LABELS)
# A word may also start after `\n` in JSON, `%3D` in a URL or a terminal's colour.
_WORD_START = compiled(
    r"(?<![\w-])|(?<=\\[nrt])|(?<=%[\dA-F]{2})|(?<=\\u[\da-f]{4})|(?<=[\[;\d]m)"
    r"|(?<=\n-)|(?<=\\n-)"  # a line that a diff removes
)

_BASE64 = r"(?:[A-Za-z\d+/=]++|\\++/|\\++u00(?:2[bB]|3[dD]))"
# Escapes are matched only to be skipped. A first `+` may be a diff's, and stays.
_BASE64_RUN = compiled(rf"\+?({_BASE64}++)|\\++(?:u[\da-fA-F]{{4}}|.)")
_KEY_ENDS = compiled(rf"(?:{NEXT_LINE}|{QUOTE}|[ ,+])*+(?:[\w./\\:-]{{,120}}?:)?-{{4,}}END ")
_LONGEST_KEY = 2**13
_SHORTEST_TOKEN = 20
_WIDEST_GAP = 160  # between two lines of a key: a path and a line number, or its headers


def find_tokens(data: bytes) -> Iterator[Finding]:
    """Yields each token of a known shape, and each line of a private key."""
    if len(data) < _SHORTEST_TOKEN:
        return
    has_key = False
    for prefixes in _FINDERS:
        reached = 0
        for _, start, end in prefixes.find_matches_as_indexes(data):
            prefix = data[start:end]
            if prefix in _KEY_LABELS:
                has_key = True
            elif start < reached or not _WORD_START.match(data, start):
                continue
            elif rest := _rest_of(prefix).match(data, end):
                reached = rest.end()
                if looks_random(text := rest[0].decode()) or _is_unbroken(text):
                    yield Finding(start, reached, prefix.decode() + text, Verdict.EVERYWHERE)
    if has_key:
        yield from find_key_lines(data)


def find_key_lines(data: bytes) -> Iterator[Finding]:
    """Yields the lines of private keys, though they are numbered, quoted or cut short."""
    reached = 0
    for _, start, end in _LABEL_FINDER.find_matches_as_indexes(data):
        for line in _key_lines(data, start, end, reached):
            yield line
            end = max(end, line.end)
        reached = max(reached, end)


@cache
def _rest_of(prefix: bytes) -> re.Pattern[bytes]:
    return compiled(_REST[prefix])


def _is_unbroken(text: str) -> bool:
    """Whether it has a run of letters and digits that is too long and varied for a word."""
    runs = re.findall(r"[A-Za-z\d]{16,}", text)
    return any(
        len(set(run)) > 3 and (len(run) >= 30 or run.isupper() or not run.isalpha()) for run in runs
    )


def _key_lines(data: bytes, start: int, end: int, reached: int) -> Iterator[Finding]:
    """Yields the lines after a key's opening label, or those before its closing one."""
    if (closing := data.rfind(b"-----END ", max(start - 24, 0), start)) < 0:
        edge, runs = end, _BASE64_RUN.finditer(data, end)
    else:  # the key's start may have been cut off
        before = _BASE64_RUN.finditer(data, max(closing - _LONGEST_KEY, reached), closing)
        edge, runs = closing, reversed(list(before))
    for run in runs:
        is_past_end = closing < 0 and b"-----" in data[edge : run.start()]
        if is_past_end or min(abs(run.start() - edge), abs(run.end() - edge)) > _WIDEST_GAP:
            return
        line = unescaped(run[1] or b"")
        if len(line) >= 16 and (looks_random(line) or "AAAA" in line):
            verdict = Verdict.EVERYWHERE
        elif line.startswith("MII") or (_is_last_line(line) and _KEY_ENDS.match(data, run.end())):
            verdict = Verdict.HERE
        else:
            continue
        yield Finding(*run.span(1), line, verdict)
        edge = run.end() if closing < 0 else run.start()


def _is_last_line(line: str) -> bool:
    """Whether it can end a key: it is base64, and no line number or word."""
    return len(line) > 2 and not (line.isdigit() or (line.isalpha() and line.islower()))
