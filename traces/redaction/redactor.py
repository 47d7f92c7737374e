"""Takes credentials out of whatever is about to be stored.

A value goes if it is known to be secret, has the shape of a token, or stands beside a secret's
name. Randomness alone is never enough: ids and signatures are random, and a conversation needs
them in order to go on.
"""

import binascii
import json
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote

import msgspec
from ahocorasick_rs import BytesAhoCorasick

from reheard.common.jsonutil import encode
from reheard.traces.redaction.assignments import find_assignments
from reheard.traces.redaction.patterns import (
    SECRET_FIELD,
    NameKind,
    is_distinctive,
    is_placeholder,
    is_secret_name,
    is_secret_option,
    is_secret_variable,
    looks_random,
    name_kind,
)
from reheard.traces.redaction.scanner import Scanner
from reheard.traces.redaction.syntax import Finding, Verdict, finder
from reheard.traces.redaction.tokens import find_tokens

MARKER = "[REDACTED]"

_CONVERSATION_FIELDS = frozenset({"messages", "input", "contents", "parameters", "input_schema"})
_SERVER_FIELDS = "server_url", "server_label", "serverUrl", "httpUrl", "url"
_LONGEST_SECRET = 8192
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_PLAIN_HEADER = re.compile(r"(?i)accept.*|content-.*|user-agent|host|origin|.*version")
_MODEL_NAME = re.compile(r"[A-Za-z\d]{1,12}(?:[-_.:/@][A-Za-z\d]{1,12})+")

type Span = tuple[int, int]


class _Needle(NamedTuple):
    secret: str
    context: int
    """How many of its bytes come before the secret, and stay."""


class Redactor:
    """Learns secrets from wherever they show, and removes them from everything after that."""

    def __init__(self) -> None:
        self.knowledge = 0
        """Grows with each secret that earlier text may hold unnoticed."""
        self._scanner = Scanner()
        self._needles: dict[bytes, _Needle] = {}
        self._finder: BytesAhoCorasick | None = None
        self._everywhere: set[str] = set()
        self._beside_names: set[str] = set()
        self._ordinary: set[str] = set()
        """Values that are also a model's or a folder's name."""
        self._made_up: set[str] = set()
        self._cookies: deque[bytes] = deque(maxlen=16)  # some hosts set a new one with each reply

    def learn(self, secret: str, *contexts: str) -> None:
        """Notes a secret. One that could be an ordinary word is removed only beside a secret's
        name, or after one of `contexts`."""
        self._learn(secret.strip(), contexts, is_ordinary=False)

    def _learn(self, secret: str, contexts: Sequence[str], *, is_ordinary: bool) -> None:
        if secret in self._everywhere or is_placeholder(secret):
            return
        known = len(self._needles)
        if is_distinctive(secret) and not is_ordinary and secret not in self._ordinary:
            self._everywhere.add(secret)
            contexts = ("",)
        else:
            self._beside_names.add(secret)
        for context in contexts:
            for needle, kept in zip(_spellings(context + secret), _spellings(context), strict=True):
                self._needles[needle] = _Needle(secret, len(kept))
        if len(self._needles) > known:
            self._finder = None
            if not any(
                token.value == secret for token in find_tokens(secret.encode(errors="replace"))
            ):
                self.knowledge += 1

    def learn_ordinary(self, values: Iterable[str]) -> None:
        """Notes names that must stay readable, even if a password is the same."""
        for value in values:
            if value in self._ordinary or (
                looks_random(value) and not _MODEL_NAME.fullmatch(value)
            ):
                continue
            self._ordinary.add(value)
            if value in self._everywhere:
                self._everywhere.remove(value)
                self._beside_names.add(value)
                self._needles = {k: v for k, v in self._needles.items() if v.secret != value}
                self._finder = None

    def learn_variables(self, variables: Mapping[str, str | None]) -> None:
        given = {name: value.strip() for name, value in variables.items() if value}
        public = {
            part
            for name, value in given.items()
            if not is_secret_name(name)
            for part in value.split("/")
        }
        for name, value in given.items():
            found = [
                (it[1], it[0].removesuffix(f"{it[1]}@")) for it in _URL_PASSWORD.finditer(value)
            ]
            found += [(unquote(password), before) for password, before in found]
            if is_secret_variable(name, value):
                found += [(value, f"{name}={mark}") for mark in ("", '"', "'")]
            for secret, before in found:
                # As where a database and its password are both named after the project.
                self._learn(
                    secret, [before], is_ordinary=secret in public and not looks_random(secret)
                )

    def learn_headers(self, headers: Iterable[tuple[str, str]]) -> None:
        for name, value in headers:
            if name in ("cookie", "set-cookie"):
                for cookie in value.split(";")[: 1 if name == "set-cookie" else None]:
                    self._learn_cookie(*cookie.strip().partition("=")[::2])
            elif is_secret_name(name) and "signature" not in value.lower():
                # A signature is new with each request, and opens no other.
                scheme, _, secret = value.rpartition(" ")
                if name_kind(name) is NameKind.SECRET or is_secret_variable(name, secret):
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
        if "@" in url:
            self.learn_variables({"": url})
        if "?" in url:
            self.learn_form(url.partition("?")[2])

    def learn_form(self, form: str) -> None:
        """Learns from a URL's query, or from a body in the same encoding."""
        for name, value in parse_qsl(form):
            if _is_secret_parameter(name):
                self.learn(value, f"{name}=")

    def learn_fields(self, document: Any) -> None:
        """Learns from JSON fields such as `api_key`, outside the conversation and tool schemas."""
        pending = [document]
        while pending:
            node = pending.pop()
            if isinstance(node, list):
                pending += node
            elif isinstance(node, dict):
                for name, value in node.items():
                    if isinstance(value, str):
                        self._learn_field(name, value)
                    elif name == "headers" and isinstance(value, dict) and _is_a_server(node):
                        self._learn_server_headers(value)
                    elif name not in _CONVERSATION_FIELDS:
                        pending.append(value)

    def _learn_field(self, name: str, value: str) -> None:
        if _is_secret_field(name):
            self.learn(value.removeprefix("Bearer "), f'"{name}":"', f'"{name}": "')
        elif name.endswith(("url", "Url", "api_base")):
            self.learn_url(value[:_LONGEST_SECRET])

    def _learn_server_headers(self, headers: Mapping[str, object]) -> None:
        """A tool gives an MCP server's headers in order to sign in, whatever they are named."""
        for name, value in headers.items():
            if isinstance(value, str) and not _PLAIN_HEADER.fullmatch(name):
                scheme, space, secret = value.rpartition(" ")
                self.learn(secret, f'"{name}":"{scheme}{space}', f'"{name}": "{scheme}{space}')

    def learn_printed(self, shown: bytes) -> None:
        """Learns from text that a tool has shown, such as a file or its environment."""
        self._learn_findings(list(find_assignments(shown)))

    def learn_reply(self, reply: bytes, request: bytes) -> None:
        """Learns from what the model wrote. A value that it was never shown is its own invention,
        such as a test's password, and stays."""
        for found in find_assignments(reply):
            if found.verdict is Verdict.CODE or self._is_known(found.value):
                continue
            if found.verdict is Verdict.EVERYWHERE and reply[found.start : found.end] in request:
                self._learn_findings([found])
            else:
                self._made_up.add(found.value)

    def _is_known(self, value: str) -> bool:
        return value in self._beside_names or value in self._everywhere

    def _learn_findings(self, findings: Iterable[Finding]) -> None:
        for found in findings:
            if found.verdict is Verdict.CODE or found.value in self._made_up:
                continue
            if found.verdict is Verdict.EVERYWHERE and len(found.value) <= _LONGEST_SECRET:
                self.learn(found.value)
            if found.value not in self._everywhere:
                self._beside_names.add(found.value)

    def find(self, data: bytes) -> list[Span]:
        """Learns from `data`, and returns where its secrets are."""
        scan = self._scanner.scan(data)
        self._learn_findings(scan.assignments)
        self._learn_findings(scan.tokens)
        return self._spans(data, scan.assignments, scan.tokens)

    def find_known(self, data: bytes) -> list[Span]:
        """Finds secrets, but learns none: a stream's events hold only parts of values."""
        assignments = find_assignments(data) if self._beside_names else ()
        return self._spans(data, assignments, find_tokens(data))

    def _spans(
        self, data: bytes, assignments: Iterable[Finding], tokens: Iterable[Finding]
    ) -> list[Span]:
        spans = [(token.start, token.end) for token in tokens]
        spans += ((it.start, it.end) for it in assignments if self._is_known(it.value))
        if self._needles:
            self._finder = self._finder or finder(self._needles)
            for _, start, end in self._finder.find_matches_as_indexes(data):
                context = self._needles[data[start:end]].context
                if not (context and data[end : end + 1].isalnum()):  # or it is a longer word
                    spans.append((start + context, end))
        for cookie in tuple(self._cookies):
            end = 0
            while (start := data.find(cookie, end)) >= 0:
                spans.append((start, end := start + len(cookie)))
        return _merged(spans)

    def scrub(self, data: bytes) -> bytes:
        """Returns text or JSON with `MARKER` in place of each secret."""
        return replace_spans(data, self.find(data))

    def scrub_known(self, data: bytes) -> bytes:
        return replace_spans(data, self.find_known(data))

    def scrub_text(self, text: str) -> str:
        return self.scrub(text.encode(errors="replace")).decode(errors="replace")

    def scrub_struct[T: msgspec.Struct](self, value: T) -> T:
        """Returns a struct with the secrets of all its strings removed: the same one, if none."""
        scrubbed = self.scrub(text := encode(value))
        return value if scrubbed is text else msgspec.json.decode(scrubbed, type=type(value))

    def scrub_url(self, url: str) -> str:
        self.learn_url(url)
        address, mark, query = url.partition("?")
        pairs = (pair.partition("=") for pair in query.split("&")) if query else ()
        kept = (n + s + (MARKER if _is_secret_parameter(unquote(n)) else v) for n, s, v in pairs)
        return self.scrub_text(address + mark + "&".join(kept))

    def learn_command(self, command: Sequence[str]) -> None:
        """Learns the values of options such as `--api-key`, of `NAME=value` and of headers."""
        for before, word in zip(["", *command], command, strict=False):
            name, equals, value = word.partition("=")
            if is_secret_option(before, word):
                self.learn(word, f"{before} ")
                self.learn(value)  # as in `--api-key provider=KEY`
            if equals and is_secret_name(name) and " " not in word:
                self.learn_variables({name: value})
            self.learn_url(word)
            header, _, content = word.partition(": ")
            if re.fullmatch(r"[\w-]+", header):
                self.learn_headers([(header.lower(), content)])

    def scrub_command(self, command: Sequence[str]) -> list[str]:
        self.learn_command(command)
        return [
            MARKER if is_secret_option(before, word) else self.scrub_text(word)
            for before, word in zip(["", *command], command, strict=False)
        ]


def replace_spans(data: bytes, spans: Sequence[Span], replacement: str = MARKER) -> bytes:
    """Puts `replacement` in place of spans that are in order and do not overlap."""
    if not spans:
        return data
    starts, ends = zip(*spans, strict=True)
    kept = zip([0, *ends], [*starts, len(data)], strict=True)
    return replacement.encode().join(data[start:end] for start, end in kept)


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


@lru_cache(maxsize=4096)
def _is_secret_field(name: str) -> bool:
    return SECRET_FIELD.search(name) is not None


def _is_secret_parameter(name: str) -> bool:
    return is_secret_name(name) or name.lower().endswith(("sig", "signature"))


def _is_a_server(fields: Mapping[str, object]) -> bool:
    return fields.get("type") == "mcp" or not fields.keys().isdisjoint(_SERVER_FIELDS)


def _spellings(text: str) -> list[bytes]:
    """Spells a text as it is, in a URL, as several JSON encoders do, and in JSON within JSON."""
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
