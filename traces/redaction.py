"""Takes credentials out of whatever is about to be stored.

Only values known to be secret, and tokens of a known shape, are removed. Guessing by entropy would
also remove the ids and signatures that a conversation needs in order to go on.
"""

import json
import re
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

MARKER = "[REDACTED]"
_MARKER = MARKER.encode()

_SECRET_NAME = re.compile(
    r"(?i)(?:^|[-_.])(?<!cache.)(?<!public.)(?<!idempotency.)(?<!websocket.)"
    r"(?:key|pass|pat|auth|sig|signature|credentials?)(?:[-_]?\d+)?$"
    r"|(?:apikey|token|secret|password|passwd|passphrase|authorization|[-_]pwd)(?:[-_]?\d+)?$"
    r"|(?:^|_)(?:secrets?|password|api_keys?|token)(?:_(?!.*(?:file|path|dir|url|name|type|limit"
    r"|count|budget|helper|ttl)$)|$)"
)
# In JSON, `key` and `*_token` are ordinary words.
_SECRET_FIELD = re.compile(
    r"(?i)(?:api[-_]?key|secret|password|authorization|secret[-_]?(?:access[-_]?)?key"
    r"|(?:^|(?:access|refresh|id|auth|authorization|bearer|session|api)[-_]?)token)$"
)
_CONVERSATION_FIELDS = frozenset({"messages", "input", "contents", "parameters", "input_schema"})
_PLACEHOLDER = re.compile(
    r"(?i)(?:[-_ .]|sk|api|key|token|no|not|none|null|needed|required|unused|used|empty|dummy|fake"
    r"|test|mock|local|placeholder|example|your|here|any|anything|ollama|lm|studio|true|false|x)*"
)
# Short, one plain word, a number or a file: taking these out of running text would garble it.
_ORDINARY = re.compile(r"(?s).{0,7}|[a-z]{,11}|[A-Z]{,11}|[\d.]+|[~.]?(?:/[\w.@ -]+)+\.[a-z]{2,5}")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")

_TOKEN_SHAPES = {
    b"sk-": rb"(?=[\w-]{0,200}\d)(?:(?:proj|ant|or|svcacct|admin|lf)-[\w-]{20,}|[A-Za-z0-9]{20,})",
    b"AIza": rb"[\w-]{35}(?![\w-])",
    b"ya29.": rb"[\w.-]{20,}",
    b"gh": rb"[pousr]_[A-Za-z0-9]{30,}",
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
# A token starts a word, and in JSON a word may start after an escape such as `\n`. The check comes
# after the prefix so that the regex engine can search for a literal, which is many times faster.
_SHAPES = [
    re.compile(
        rb"%s(?:(?<![\w-].{%d})|(?<=\\[nrt].{%d}))%s"
        % (re.escape(prefix), len(prefix), len(prefix), rest)
    )
    for prefix, rest in _TOKEN_SHAPES.items()
]
_STRING_FIELD = re.compile(rb'"(\w+)"\s*:\s*"((?:[^"\\]++|\\.)*+)"')


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class Redactor:
    """Learns secrets from wherever they show, and removes them from everything after that."""

    def __init__(self) -> None:
        self._replacements: dict[bytes, bytes] = {}
        self._learned: set[str] = set()
        self._cookies: deque[bytes] = deque(maxlen=16)  # some hosts set a new one with each reply

    def learn(self, secret: str, *contexts: str) -> None:
        """`contexts` are what may stand just before it, for a secret too plain to find alone."""
        secret = secret.strip()
        if secret in self._learned or MARKER in secret or _PLACEHOLDER.fullmatch(secret[:64]):
            return
        if not _ORDINARY.fullmatch(secret):
            self._learned.add(secret)
            contexts = ("",)
        elif len(secret) < 4:
            return
        for context in contexts:
            for needle, replacement in zip(
                _spellings(context + secret), _spellings(context), strict=True
            ):
                self._replacements[needle] = replacement + _MARKER
        # Longest first, so that a secret which holds another goes whole.
        self._replacements = dict(sorted(self._replacements.items(), key=lambda r: -len(r[0])))

    def learn_variables(self, variables: Mapping[str, str | None]) -> None:
        for name, value in variables.items():
            if value and _SECRET_NAME.search(name):
                self.learn(value, f"{name}=", f'{name}="', f"{name}='")
            for password in _URL_PASSWORD.finditer(value or ""):
                self.learn(password[1], password[0].removesuffix(f"{password[1]}@"))

    def learn_headers(self, headers: Iterable[tuple[str, str]]) -> None:
        for name, value in headers:
            if name in ("cookie", "set-cookie"):
                for cookie in value.split(";")[: 1 if name == "set-cookie" else None]:
                    content = cookie.partition("=")[2].strip().encode()
                    if len(content) >= 16 and content not in self._cookies:
                        self._cookies.append(content)
            elif _SECRET_NAME.search(name) and "signature" not in f"{name} {value}".lower():
                # A signature is new with each request, and opens no other.
                self.learn(value.rpartition(" ")[2])  # without a scheme such as "Bearer"

    def learn_form(self, form: str) -> None:
        """Learn from a URL's query, or from a body in the same encoding."""
        self.learn_variables({k: v for k, v in parse_qsl(form) if "page" not in k.lower()})

    def learn_fields(self, document: Any) -> None:
        """Learn from JSON fields such as `api_key`, outside the conversation and tool schemas."""
        pending = [document]
        while pending:
            node = pending.pop()
            if isinstance(node, list):
                pending += node
            elif isinstance(node, dict):
                for name, value in node.items():
                    if isinstance(value, str) and _SECRET_FIELD.search(name):
                        self.learn(value.removeprefix("Bearer "), f'"{name}":"', f'"{name}": "')
                    elif name not in _CONVERSATION_FIELDS:
                        pending.append(value)

    def scrub(self, data: bytes) -> bytes:
        for needle, replacement in self._replacements.items():
            data = data.replace(needle, replacement)
        for cookie in self._cookies:
            data = data.replace(cookie, _MARKER)
        for shape in _SHAPES:
            data = shape.sub(_MARKER, data)
        return data

    def scrub_text(self, text: str) -> str:
        return self.scrub(text.encode(errors="replace")).decode(errors="replace")

    def scrub_url(self, url: str) -> str:
        address, mark, query = url.partition("?")
        self.learn_form(query)
        pairs = (pair.partition("=") for pair in query.split("&"))
        kept = (n + s + (MARKER if _SECRET_NAME.search(unquote(n)) else v) for n, s, v in pairs)
        return self.scrub_text(address + mark + "&".join(kept))

    def scrub_command(self, command: Sequence[str]) -> list[str]:
        """Also learns the values of options such as `--api-key`, and of `NAME=value` words."""
        words = list(command)
        for index, word in enumerate(command):
            name, equals, value = word.partition("=")
            before = command[index - 1] if index else ""
            if before.startswith("-") and _SECRET_NAME.search(before) and word[:1] != "-":
                self.learn(word)
                self.learn(value)  # as in `--api-key provider=KEY`
                words[index] = word if _PLACEHOLDER.fullmatch(word[:64]) else MARKER
            self.learn_variables({name: value} if equals else {"": word})
            header, _, content = word.partition(": ")
            self.learn_headers([(header.lower(), content)])
        return [self.scrub_text(word) for word in words]

    def scrub_pieces(self, stream: bytes) -> bytes:
        """Remove secrets that a stream spells out over several events, in fields of one name."""
        fields: defaultdict[bytes, list[re.Match[bytes]]] = defaultdict(list)
        for field in _STRING_FIELD.finditer(stream):
            fields[field[1]].append(field)
        cuts = sorted(cut for pieces in fields.values() for cut in self._cuts_across(pieces))
        kept, position = [], 0
        for start, end, replacement in cuts:
            kept += [stream[position:start], replacement if start >= position else b""]
            position = max(position, end)
        return b"".join([*kept, stream[position:]])

    def _cuts_across(self, pieces: list[re.Match[bytes]]) -> Iterator[tuple[int, int, bytes]]:
        joined = b"".join(piece[2] for piece in pieces)
        starts = [0, *accumulate(len(piece[2]) for piece in pieces)]
        known = (re.compile(re.escape(needle)) for needle in (*self._replacements, *self._cookies))
        for found in (found for shape in (*known, *_SHAPES) for found in shape.finditer(joined)):
            replacement = self._replacements.get(found[0], _MARKER)
            index = bisect_right(starts, found.start()) - 1
            while starts[index] < found.end():
                shift = pieces[index].start(2) - starts[index]
                start, end = max(found.start(), starts[index]), min(found.end(), starts[index + 1])
                yield start + shift, end + shift, replacement
                replacement, index = b"", index + 1


def _spellings(text: str) -> list[bytes]:
    """As it is; in a URL; in a JSON string, as several encoders write one; in JSON within JSON."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    spellings = [
        text,
        quote(text, safe="", errors="replace"),
        escaped,
        json.dumps(text)[1:-1],
        escaped.replace("/", r"\/"),
        re.sub("[&<>]", lambda found: f"\\u{ord(found[0]):04x}", escaped),
        json.dumps(escaped, ensure_ascii=False)[1:-1],
    ]
    return [spelling.encode(errors="replace") for spelling in spellings]
