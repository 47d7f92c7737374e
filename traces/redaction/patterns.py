"""What a credential looks like, by its name or by its shape."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ahocorasick_rs import BytesAhoCorasick, MatchKind

_SECRET_NAME = re.compile(
    r"(?i)(?:^|[-_.])(?<!cache.)(?<!public.)(?<!idempotency.)(?<!websocket.)"
    r"(?:key|pass|pat|auth|sig|signature|credentials?)(?:[-_]?\d+)?$"
    r"|(?:apikey|token|secret|password|passwd|passphrase|authorization|[-_]pwd)(?:[-_]?\d+)?$"
    r"|(?:^|_)(?:secrets?|password|api_keys?|token)(?:_(?!.*(?:file|path|dir|url|name|type|limit"
    r"|count|budget|helper|ttl)$)|$)"
)
# In JSON, `key` and `*_token` are ordinary words.
SECRET_FIELD = re.compile(
    r"(?i)(?:api[-_]?key|secret|password|authorization|(?:secret|access|private)[-_]?key"
    r"|(?:^|(?:access|refresh|id|auth|authorization|bearer|session|api)[-_]?)token)$"
)
PLACEHOLDER = re.compile(
    r"(?i)(?:[-_ .]|sk|api|key|token|no|not|none|null|needed|required|unused|used|empty|dummy|fake"
    r"|test|mock|local|placeholder|example|your|here|any|anything|ollama|lm|studio|true|false|x)*"
)
# Short, one plain word, a number or a file: taking these out of running text would garble it.
ORDINARY = re.compile(r"(?s).{0,7}|[a-z]{,11}|[A-Z]{,11}|[\d.]+|[~.]?(?:/[\w.@ -]+)+\.[a-z]{2,5}")
URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")

_TOKEN_SHAPES = {
    b"sk-": rb"(?=[\w-]{0,200}\d)(?:(?:proj|ant|or|svcacct|admin|lf)-[\w-]{20,}|[A-Za-z0-9]{20,})",
    b"AIza": rb"[\w-]{35}(?![\w-])",
    b"ya29.": rb"[\w.-]{20,}",
    **dict.fromkeys((b"ghp_", b"gho_", b"ghu_", b"ghs_", b"ghr_"), rb"[A-Za-z0-9]{30,}"),
    b"github_pat_": rb"\w{22,}",
    b"glpat-": rb"[\w-]{20,}",
    b"AKIA": rb"[A-Z0-9]{16}\b",
    b"ASIA": rb"[A-Z0-9]{16}\b",
    b"hf_": rb"[A-Za-z0-9]{30,}",
    b"gsk_": rb"[A-Za-z0-9]{30,}",
    b"xai-": rb"[A-Za-z0-9]{30,}",
    b"pplx-": rb"[A-Za-z0-9]{30,}",
    b"npm_": rb"[A-Za-z0-9]{36}\b",
    b"pypi-AgE": rb"[\w-]{40,}",
    b"xox": rb"[abeprs]-\d[\w-]{10,}",
    b"sk_live_": rb"[A-Za-z0-9]{20,}",
    b"eyJ": rb"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",
    b"-----BEGIN ": rb"[A-Z ]{,20}PRIVATE KEY-----(?:[\w+/=\s]|\\+[nr/])++-----END [A-Z ]+-----",
}
# A token starts a word, and in JSON a word may start after an escape such as `\n`.
_WORD_START = rb"(?:(?<![\w-])|(?<=\\[nrt]))"
# A line of `env` or of a .env file, perhaps inside JSON, whose value is no word and no expression.
_PRINTED = re.compile(
    rb"""(?:\\*["'])?((?=[^\s\\"']{0,99}\d)(?=\d*[A-Za-z])(?:[\w+/=.~:@!#%^&*-]|\\/){12,}+)"""
    rb"""(?:\\*["'])?(?:[\r\n"]|\\+[rn"]|$)"""
)


def finder(needles: Iterable[bytes]) -> BytesAhoCorasick:
    """Looks for them all in one pass. Where two start together, the longer is found."""
    return BytesAhoCorasick(list(needles), matchkind=MatchKind.LeftmostLongest)


_PREFIXES = finder(_TOKEN_SHAPES)
_NAME_ENDINGS = finder([b"KEY=", b"TOKEN=", b"SECRET=", b"PASSWORD=", b"PASSWD=", b"_PASS="])


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def tokens_in(data: bytes) -> Iterator[tuple[int, int]]:
    """The span of each token of a known shape."""
    reached = 0
    for _, start, end in _PREFIXES.find_matches_as_indexes(data):
        if start >= reached:
            prefix = data[start:end]
            shape = re.compile(_WORD_START + re.escape(prefix) + _TOKEN_SHAPES[prefix])
            if token := shape.match(data, start):
                yield token.span()
                reached = token.end()


def printed_secrets(data: bytes) -> Iterator[str]:
    """The values of secret-named variables, as `env` or `cat .env` shows them."""
    for _, _, end in _NAME_ENDINGS.find_matches_as_indexes(data):
        name = re.search(rb"[A-Z][A-Z\d_]*$", data[max(end - 60, 0) : end - 1])
        value = _PRINTED.match(data, end, end + 4096)
        if name and value and is_secret_name(name[0].decode()):
            yield value[1].decode().replace("\\/", "/")
