"""Takes credentials out of whatever is about to be stored.

Only values known to be secret, and tokens of a known shape, are removed. Guessing by entropy would
also remove the ids and signatures that a conversation needs in order to go on.
"""

import binascii
import json
import re
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from reheard.traces.redaction.patterns import (
    ORDINARY,
    PLACEHOLDER,
    SECRET_FIELD,
    URL_PASSWORD,
    finder,
    is_secret_name,
    printed_secrets,
    tokens_in,
)

MARKER = "[REDACTED]"
_MARKER = MARKER.encode()

_CONVERSATION_FIELDS = frozenset({"messages", "input", "contents", "parameters", "input_schema"})
_LONGEST_SECRET = 8192
_PLACE_OF_A_PIECE = re.compile(rb'index"\s*:\s*(\d+)')
_STRING_FIELD = re.compile(rb'"([\w-]+)"\s*:\s*"((?:[^"\\]++|\\.)*+)"')


type _Cut = tuple[int, int, bytes]
"""A span, and what takes its place."""


def string_fields(text: bytes) -> list[dict[str, str]]:
    """What can be made out of JSON that is cut short, or too deep to parse."""
    fields = ((field[1], field[2]) for field in _STRING_FIELD.finditer(text))
    return [{k.decode(): v.decode(errors="replace")} for k, v in fields if len(v) < _LONGEST_SECRET]


class Redactor:
    """Learns secrets from wherever they show, and removes them from everything after that."""

    def __init__(self) -> None:
        self._replacements: dict[bytes, bytes] = {}
        self._finder = finder(())
        self._learned: set[str] = set()
        self._made_up: deque[str] = deque(maxlen=256)
        self._cookies: deque[bytes] = deque(maxlen=16)  # some hosts set a new one with each reply

    @property
    def knowledge(self) -> int:
        """Grows with each secret that is learned."""
        return len(self._replacements)

    def learn(self, secret: str, *contexts: str) -> None:
        """`contexts` are what may stand just before it, for a secret too plain to find alone."""
        secret = secret.strip()
        if secret in self._learned or MARKER in secret or PLACEHOLDER.fullmatch(secret[:64]):
            return
        if not ORDINARY.fullmatch(secret):
            self._learned.add(secret)
            contexts = ("",)
        elif len(secret) < 4:
            return
        fresh = {
            needle: kept + _MARKER
            for context in contexts
            for needle, kept in zip(_spellings(context + secret), _spellings(context), strict=True)
        }
        if not fresh.keys() <= self._replacements.keys():
            self._replacements |= fresh
            self._finder = finder(self._replacements)

    def learn_printed(self, shown: bytes) -> None:
        """Learn from a tool's output, since its environment need not be ours."""
        for secret in printed_secrets(shown):
            if secret not in self._made_up:
                self.learn(secret)

    def excuse_printed(self, reply: bytes) -> None:
        """A value that the model wrote before it was shown one is its own invention."""
        self._made_up += printed_secrets(reply)

    def learn_variables(self, variables: Mapping[str, str | None]) -> None:
        for name, value in variables.items():
            if value and is_secret_name(name):
                self.learn(value, f"{name}=", f'{name}="', f"{name}='")
            for password in URL_PASSWORD.finditer(value or ""):
                self.learn(password[1], password[0].removesuffix(f"{password[1]}@"))

    def learn_headers(self, headers: Iterable[tuple[str, str]]) -> None:
        for name, value in headers:
            if name in ("cookie", "set-cookie"):
                for cookie in value.split(";")[: 1 if name == "set-cookie" else None]:
                    self._learn_cookie(*cookie.strip().partition("=")[::2])
            elif is_secret_name(name) and "signature" not in f"{name} {value}".lower():
                # A signature is new with each request, and opens no other.
                scheme, _, secret = value.rpartition(" ")
                self.learn(secret)
                if scheme.lower() == "basic":
                    with suppress(ValueError):
                        user, _, password = binascii.a2b_base64(secret).decode().partition(":")
                        self.learn(password or user, f"{user}:")

    def _learn_cookie(self, name: str, value: str) -> None:
        content = value.strip('"')
        if len(content) < 16:  # such as a language or a theme
            if is_secret_name(name) or re.search("(?i)sess|sid$", name):
                self.learn(content, f"{name}=")
        elif content.encode() not in self._cookies:
            self._cookies.append(content.encode())

    def learn_url(self, url: str) -> None:
        self.learn_variables({"": url})
        self.learn_form(url.partition("?")[2])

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
                    if isinstance(value, str) and SECRET_FIELD.search(name):
                        self.learn(value.removeprefix("Bearer "), f'"{name}":"', f'"{name}": "')
                    elif isinstance(value, str) and name.endswith(("url", "Url", "api_base")):
                        self.learn_url(value[:_LONGEST_SECRET])
                    elif name not in _CONVERSATION_FIELDS:
                        pending.append(value)

    def scrub(self, data: bytes) -> bytes:
        return _without(data, self._cuts(data))

    def _cuts(self, data: bytes) -> Iterator[_Cut]:
        for _, start, end in self._finder.find_matches_as_indexes(data):
            yield start, end, self._replacements[data[start:end]]
        for cookie in tuple(self._cookies):
            end = 0
            while (start := data.find(cookie, end)) >= 0:
                yield start, (end := start + len(cookie)), _MARKER
        for start, end in tokens_in(data):
            yield start, end, _MARKER

    def scrub_text(self, text: str) -> str:
        return self.scrub(text.encode(errors="replace")).decode(errors="replace")

    def scrub_url(self, url: str) -> str:
        address, mark, query = url.partition("?")
        self.learn_url(url)
        pairs = (pair.partition("=") for pair in query.split("&"))
        kept = (n + s + (MARKER if is_secret_name(unquote(n)) else v) for n, s, v in pairs)
        return self.scrub_text(address + mark + "&".join(kept))

    def scrub_command(self, command: Sequence[str]) -> list[str]:
        """Also learns the values of options such as `--api-key`, and of `NAME=value` words."""
        words = list(command)
        for index, word in enumerate(command):
            name, equals, value = word.partition("=")
            before = command[index - 1] if index else ""
            if before.startswith("-") and is_secret_name(before) and word[:1] != "-":
                self.learn(word)
                self.learn(value)  # as in `--api-key provider=KEY`
                words[index] = word if PLACEHOLDER.fullmatch(word[:64]) else MARKER
            self.learn_variables({name: value} if equals else {"": word})
            header, _, content = word.partition(": ")
            self.learn_headers([(header.lower(), content)])
        return [self.scrub_text(word) for word in words]

    def scrub_pieces(self, stream: bytes) -> bytes:
        """Remove secrets that a stream spells out over several events, in fields of one name.

        Those of parallel tool calls take turns, and are told apart by their event's indexes.
        """
        fields: defaultdict[tuple[bytes, ...], list[re.Match[bytes]]] = defaultdict(list)
        for line in re.finditer(rb"[^\r\n]+", stream):
            place = _PLACE_OF_A_PIECE.findall(line[0])[:4]
            for field in _STRING_FIELD.finditer(stream, *line.span()):
                for key in {(field[1],), (field[1], *place)}:
                    fields[key].append(field)
        return _without(stream, (cut for one in fields.values() for cut in self._cuts_across(one)))

    def _cuts_across(self, pieces: list[re.Match[bytes]]) -> Iterator[_Cut]:
        starts = [0, *accumulate(len(piece[2]) for piece in pieces)]
        for first, last, replacement in self._cuts(b"".join(piece[2] for piece in pieces)):
            index = bisect_right(starts, first) - 1
            while starts[index] < last:
                shift = pieces[index].start(2) - starts[index]
                start, end = max(first, starts[index]), min(last, starts[index + 1])
                yield start + shift, end + shift, replacement
                replacement, index = b"", index + 1


def _without(data: bytes, cuts: Iterable[_Cut]) -> bytes:
    """Cuts that overlap become one."""
    kept, position = [], 0
    for start, end, replacement in sorted(cuts):
        kept += [data[position:start], replacement if start >= position else b""]
        position = max(position, end)
    return b"".join([*kept, data[position:]]) if kept else data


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
