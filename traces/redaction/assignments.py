"""Finds secrets by what stands before them: a secret's name in any syntax, a URL's user, an
authorization scheme, or the option of a command that takes a password.

One fast pass finds the keywords. Only the few bytes around each are then read.
"""

import re
import string
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from reheard.traces.redaction.patterns import (
    NameKind,
    is_placeholder,
    looks_random,
    name_kind,
    oddness,
)
from reheard.traces.redaction.syntax import (
    BARE,
    ESCAPED,
    NEWLINE,
    NEXT_LINE,
    QUOTE,
    SPACE,
    Finding,
    Verdict,
    compiled,
    either,
    finder,
    unescaped,
)

_EQUALS, _LESS, _GREATER = map(either, "=<>")
_TYPE = rf"(?:{SPACE}*+:)?{SPACE}++(?:{either('&')}|[A-Za-z])[\w.|\[\]' ]{{1,24}}?"
_SCHEME = r"(?:(?i:bearer|basic|token|bot|api-?key) )?"
# A quote that a comma or a bracket follows is the end of a JSON string, and opens nothing.
_QUOTED = rf"""(?![\s,:}}\]])(?:[^"'`\\\x00-\x1f]++|{ESCAPED})++"""
_VALUE = (
    rf"(?:[bru@]?(?P<quote>{QUOTE}){{1,3}}{_SCHEME}(?P<quoted>{_QUOTED})"
    rf"|{_SCHEME}(?P<bare>{BARE}++))"
)
_YAML_MARK = rf"(?:(?:!!|{either('&')})\w++ )?"  # a tag or an anchor
_NO_PLAIN_WORD = r"[^\s\\\d]{,32}+\d|[^\s\\]{16}"
# What follows a keyword: the rest of the name, one of these joiners, and the value.
_JOINERS = {
    "typed": rf"{_TYPE}{SPACE}*+{_EQUALS}{SPACE}*+(?={QUOTE})",
    "below": rf"{SPACE}*+(?::(?: [|>]-?)?|= \(|=){NEXT_LINE}(?:- )?(?![\w.-]++:\s)",
    "compared": rf"{SPACE}*+[=!]==?{SPACE}*+(?={QUOTE})",
    "assigned": rf"{SPACE}*+(?:={_GREATER}|[:?]?{_EQUALS}|:(?!:))(?:\*\*)?{SPACE}*+{_YAML_MARK}",
    "paired": rf"(?:,|{SPACE}|{NEXT_LINE})++{QUOTE}?[Vv]alue{QUOTE}?{SPACE}*+[:=]{SPACE}*+",
    "tagged": rf"(?:{_LESS}\\*+/key{_GREATER}(?:{NEXT_LINE})?{_LESS}string)?{_GREATER}",
    "passed": rf"[(,]{SPACE}*+(?:default=)?(?={QUOTE})",
    "spaced": rf"{SPACE}++(?:(?:is:?|to|\|){SPACE}++)?(?={QUOTE}|{_NO_PLAIN_WORD})",
}
_ASSIGNMENT = compiled(
    rf"(?P<suffix>[\w.-]{{,40}}+)(?P<closed>{QUOTE}?)(?:\]|\[\d*\]|\*\*)?"
    rf"(?:{'|'.join(f'(?P<{name}>{joiner})' for name, joiner in _JOINERS.items())})"
    rf"(?=[^\s]{{5}}|{QUOTE}|{_SCHEME}\S{{8}}){_VALUE}"
)
# Most keywords stand in code or prose that this quick pattern rules out.
_NO_ASSIGNMENT = compiled(
    r"""[\w.-]*+(?:[;/}]|\)|\][^ =:]|\[[^\d\]]|\([^"'`\\d ]|, ?(?![Vv]alue|default)[A-Za-z_]"""
    r"""|\\n(?![-+\d\\ ]*+t?[ "\\]*+[Vv]alue)"""
    r"""| (?!is|to|[Vv]alue)[A-Za-z_]{1,15}+(?:[,.:()]| [^=]|\\n)"""
    r"""| ?[=:] ?(?:[a-z_][A-Za-z_.]{2,}[(\[]|\w{1,3}[,)]|(?:None|True|False)\b))"""
)
_KEYWORDS = "key token secret pass pwd auth cred"

_WORD = rf"{QUOTE}?(?P<value>(?![-,:}}\]]){BARE}++)"
_GAP = rf"(?:{SPACE}|{NEWLINE})++"
_OPTIONS = r"""(?: [^\s"\\]++){,12}?"""
_USER_AND_PASSWORD = (
    r"(?P<token>[\w-]{16,}+)(?::|:x-oauth-basic)?@"
    r"""|[^/\s:"\\]*+:(?P<value>(?:[^/\s"'\\<]|\\++u0026)+)@(?=[\w\[$\{-])"""
)
# What follows each of these, up to the password.
_CONTEXTS = {
    "://": _USER_AND_PASSWORD,
    ":\\/\\/": _USER_AND_PASSWORD,
    ":5432:": rf"[\w*-]++:[\w.-]++:{_WORD}",
    "--password ": _WORD,
    "requirepass ": _WORD,
    "IDENTIFIED ": rf"(?:WITH \w++ )?BY (?={QUOTE}){_WORD}",
    "machine ": rf"[\w.-]++{_GAP}login \S+?{_GAP}password {_WORD}",
    "mysql": rf"\w*+{_OPTIONS} -p{_WORD}",
    "auth=(": rf"{QUOTE}[\w.@-]*+{QUOTE}, ?(?={QUOTE}){_WORD}",
    "sshpass": rf" -p ?{_WORD}",
    "redis-cli": rf"{_OPTIONS} -a {_WORD}",
    " login -": rf"""(?:[^\s"\\]++{_OPTIONS} -)?p {_WORD}""",
    "curl ": rf"""[^\r\n]{{,200}}?(?<= )(?:-u|--user) {QUOTE}?[\w.@-]*+:{_WORD}""",
}
# Here only a value that looks random is a secret.
_LOOSE_CONTEXTS = {
    "Bearer ": _WORD,
    "bearer ": _WORD,
    "sig=": r"(?P<value>[\w%+/=-]++)",
    "Signature=": r"(?P<value>[\w%+/=~-]++)",
    "hooks.slack.com": r"(?:\\*+/\w++){3}\\*+/(?P<value>\w++)",
    "/api/webhooks/": r"\d++/(?P<value>[\w-]++)",
    "telegram.org/bot": r"\d++:(?P<value>[\w-]++)",
}
_COOKIES = compiled(
    rf"{QUOTE}?:{SPACE}*+{QUOTE}?(?P<cookies>(?:[\w.-]++=[\w%+/=.:|~-]*+(?:; ?)?)++)"
)
_COOKIE = compiled(r"=(?P<value>[^;]{16,}+)")
_PATTERNS = {
    start.encode(): compiled(rest) for start, rest in (_CONTEXTS | _LOOSE_CONTEXTS).items()
}
_LOOSE = {start.encode() for start in _LOOSE_CONTEXTS}
_STARTS = [
    *(spell(word).encode() for word in _KEYWORDS.split() for spell in (str, str.title, str.upper)),
    *(b"_PAT", b"_PW", b"psk", b"PSK", b"SALT", b"ookie"),
    *_PATTERNS,
]
_NAMES = _STARTS.index(b"ookie")  # those before it are parts of names
_FINDER = finder(_STARTS)

_NAME_BYTES = (string.ascii_letters + string.digits + "_.-").encode()
_IN_A_LIST = b"?", b"&", b"u0026", b";"  # a URL's query, or a connection string
_LONGEST_NAME = 64
_REACH = 600  # how far from a keyword a value is looked for
_REST_OF_VALUE = compiled(rf"{BARE}*+")
_CLOSING_TAG = compiled(rf"{_LESS}\\*+/")
_LINE_END = compiled(rf"{SPACE}*+(?:{NEWLINE}|#|\"|\\+\"|$|{_LESS})")
_LINE_START = re.compile(r"(?:^|[\n\"]|\\+[nt]|\t|→|\\u2192|\d:)[-+]?\Z")

_PATH = r"[-&*!@:+]*+[A-Za-z_$][\w$]*+(?:(?:[?!]?\.|->|::)[#A-Za-z_$][\w$]*+)*+"
_IDENTIFIER = re.compile(rf"{_PATH}[?!.:]?")
_EXPRESSION = re.compile(rf"[(\[{{]|{_PATH}!?(?:[(\[]|=(?!=*$)|\|\||&&|\?\?)")
_ABOUT_SECRETS = re.compile(r"(?i)pass|pwd|secret|key|token|auth|cred")
_ENDS_AS_A_NAME = re.compile(
    r"(?i)(?:password|passwd|secret|key|token|authorization)(?:s|_?id)?\d?$|\w\.\w+\."
)
# An account's address, a dotted name or a pattern.
_NOT_A_TOKEN = re.compile(r"^0x[\da-fA-F]{40}$|^[a-z]+\.[a-z]+\.|[^\w+/=.:~|!@#$%^&*-]")
_TYPE_NAME = re.compile(
    r"(?i)(?:u?int|bytes?|float|sha|base|utf|md|[a-z]*char)-?\d*|boolean|required"
)
_SENTENCE = re.compile(r"^[A-Z]|[.:?,]$|\b(?:the|an?|to|is|be|your|of|for|not|or|and|in)\b|[+,=(]")


def find_assignments(data: bytes) -> Iterator[Finding]:
    """Yields each value that stands where a secret would, with a verdict on it."""
    reached, is_ruled_out = 0, _NO_ASSIGNMENT.match
    for index, start, end in _FINDER.find_matches_as_indexes(data):
        if start < reached or (index < _NAMES and is_ruled_out(data, end, end + _REACH)):
            continue
        if (keyword := _STARTS[index]) == b"ookie":
            yield from _cookies(data, end)
            continue
        first = start - _LONGEST_NAME if start > _LONGEST_NAME else 0
        if found := _read(data[first : end + _REACH], keyword, start - first):
            found = found._replace(start=first + found.start, end=first + found.end)
            if found.verdict is not Verdict.CODE:
                if found.end >= end + _REACH - 8:
                    found = _extended(data, found)
                reached = found.end
            yield found


@lru_cache(maxsize=4096)  # each request of a conversation shows the same text again
def _read(text: bytes, keyword: bytes, start: int) -> Finding | None:
    """Reads the text around the keyword at `start`."""
    end = start + len(keyword)
    if pattern := _PATTERNS.get(keyword):
        match = pattern.match(text, end)
        return match and _in_context(match, is_loose=keyword in _LOOSE)
    match = _ASSIGNMENT.match(text, end)
    return match and _assigned(text, start, match)


def _extended(data: bytes, found: Finding) -> Finding:
    """Takes in the rest of a long value."""
    rest = _REST_OF_VALUE.match(data, found.end)
    end = rest.end() if rest else found.end
    return found._replace(end=end, value=unescaped(data[found.start : end]))


def _cookies(data: bytes, position: int) -> Iterator[Finding]:
    if header := _COOKIES.match(data, position, position + 8 * _REACH):
        for cookie in _COOKIE.finditer(data, *header.span("cookies")):
            if found := _in_context(cookie, is_loose=True):
                yield found


def _in_context(match: re.Match[bytes], *, is_loose: bool) -> Finding | None:
    group = match.lastgroup or "value"
    raw = match[group].rstrip(b",;.)]")
    value = unescaped(raw)
    if is_placeholder(value):
        return None
    if looks_random(value) and not _is_code(value):
        verdict = Verdict.EVERYWHERE
    elif is_loose or group == "token" or _is_label(value) or len(value) < 6:
        verdict = Verdict.CODE
    else:
        verdict = Verdict.HERE
    return Finding(match.start(group), match.start(group) + len(raw), value, verdict)


class _Assignment(NamedTuple):
    lead: bytes
    """The text just before the name."""
    name: str
    joiner: str
    """A key of `_JOINERS`."""
    sign: bytes
    """The joiner as it is written."""
    is_quoted: bool

    @property
    def is_variable(self) -> bool:
        """Whether it is written as a shell or a `.env` file would have it."""
        return self.name.isupper() and self.sign in (b"=", b"\\u003d")


def _assigned(data: bytes, keyword: int, match: re.Match[bytes]) -> Finding | None:
    before = data[:keyword]
    lead = before.rstrip(_NAME_BYTES)
    if lead.endswith(b"\\"):  # the letter of an escape is no part of the name
        lead = before[: len(lead) + (5 if before.startswith(b"u", len(lead)) else 1)]
    name = (before[len(lead) :] + data[keyword : match.end("suffix")]).decode()
    kind = name_kind(name)
    group = "quoted" if match["quote"] else "bare"
    start, raw = match.start(group), match[group]
    if kind is NameKind.ORDINARY or (kind is NameKind.AMBIGUOUS and len(raw) < 12):
        return None
    joiner = next(joiner for joiner in _JOINERS if match.start(joiner) >= 0)
    written = _Assignment(lead, name, joiner, match[joiner], is_quoted=group == "quoted")
    if joiner == "tagged":
        raw = re.split(rb"<|\\+u003[cC]", raw)[0]
        if not _CLOSING_TAG.match(data, start + len(raw)):
            return None
    elif not written.is_quoted:
        is_json_value = match["closed"] and raw[:1] in b"-0123456789[{ntf"
        if is_json_value or (lead.endswith(b":") and written.sign == b":"):  # or within an ARN
            return None
        raw = _trimmed(raw, lead, is_variable=written.is_variable)
    value, end = unescaped(raw), start + len(raw)
    verdict = _judge(written, value, data[end : end + 24])
    return None if verdict is None else Finding(start, end, value, verdict)


def _judge(written: _Assignment, value: str, after: bytes) -> Verdict | None:
    """Returns None for a value that is no secret even if it is known as one elsewhere."""
    if is_placeholder(value):
        return None
    kind, is_listed = name_kind(written.name), written.lead.endswith(_IN_A_LIST)
    is_text = written.is_quoted or written.joiner == "tagged" or is_listed
    if written.is_variable and not after.startswith((b",", b")")) and not _is_call(value):
        is_text = True
    is_table_key = written.name.rpartition(".")[2].lower() in ("key", "keys")
    is_table_key &= not (written.is_variable or is_listed)
    if _is_random(value, kind, is_text=is_text, is_table_key=is_table_key):
        return Verdict.EVERYWHERE
    if kind is not NameKind.SECRET:
        return None
    if written.joiner == "passed":
        is_secret = b"define(" in written.lead[-12:]
    elif written.joiner == "spaced":
        is_secret = written.name.isupper() and is_text  # as in SQL, or after `#define`
    elif is_text or written.name.startswith("--"):
        is_secret = written.joiner != "compared"
    else:
        is_secret = written.joiner in ("assigned", "paired") and _is_setting(written, value, after)
    return Verdict.HERE if is_secret and len(value) >= 6 and not _is_label(value) else Verdict.CODE


def _trimmed(raw: bytes, lead: bytes, *, is_variable: bool) -> bytes:
    """Cuts a value without quotes where the syntax around it goes on."""
    if lead.endswith((b"?", b"&", b"u0026")) or re.search(rb"&[a-z_]+=\w", raw):
        raw = re.split(rb"&|\\+u0026", raw)[0]
    if lead.endswith(b";") or re.search(rb";\w+=|,\w+[=:]", raw):
        raw = re.split(rb"[;,]", raw)[0]
    return raw.rstrip(b",;)" if is_variable else b",;.)]}>").rstrip(b"\\")


def _is_setting(written: _Assignment, value: str, after: bytes) -> bool:
    """Whether a plain value without quotes belongs to a settings file, and not to code."""
    if _is_code(value) or "," in value or _TYPE_NAME.fullmatch(value):
        return False
    if not _IDENTIFIER.fullmatch(value) or value.endswith("!"):
        return re.search(r"\d|\w[!@#$%^&*]", value) is not None or value.count("-") > 1
    if "." in value or _ABOUT_SECRETS.search(value) or not _LINE_END.match(after):
        return False
    if value[-1].isdigit():
        return True
    is_unindented = _LINE_START.search(written.lead.decode(errors="replace")) is not None
    is_yaml = b":" in written.sign
    return (
        len(value) >= 8 and (value.islower() or oddness(value) > 1) and (is_yaml or is_unindented)
    )


def _is_random(value: str, kind: NameKind, *, is_text: bool, is_table_key: bool) -> bool:
    if " " in value or not looks_random(value) or (not is_text and _is_code(value)):
        return False
    if kind is NameKind.SECRET:
        return True
    if _NOT_A_TOKEN.search(value):
        return False
    if is_table_key:  # which may well be a hash
        return len(value) >= 16 and oddness(value) >= 6 and not re.fullmatch(r"[\da-f-]+", value)
    return len(value) >= 12


def _is_call(value: str) -> bool:
    return re.match(r"[a-z_.]{3,}\d?[(\[]", value) is not None


def _is_code(value: str) -> bool:
    """Whether a value without quotes reads as a name or an expression."""
    if head := _EXPRESSION.match(value):
        names = re.findall(r"[A-Za-z\d]+", head[0])
        return not (any(map(looks_random, names)) or (names and oddness(value) > len(value) / 4))
    parts = re.findall(r"[A-Za-z\d]+", value)
    is_name = _IDENTIFIER.fullmatch(value) is not None and len(parts) > 1
    if not is_name or any(map(looks_random, parts)):
        return False
    return "." in value or (looks_random(value) and oddness(value) < len(value) / 3)


@lru_cache(maxsize=4096)
def _is_label(value: str) -> bool:
    """Whether a text speaks of a secret, as a variable's name or a form's caption does."""
    if " " in value:
        is_short = len(value) < 16 and not re.search(r"\d", value)
        return is_short or bool(_SENTENCE.search(value) or _ABOUT_SECRETS.search(value))
    if re.fullmatch(r"[A-Z_]+|[A-Z][^\W\dA-Z]+:?|[^\x00-\x7f]+|[\W_]+", value):
        return True
    is_name = re.fullmatch(r"[A-Za-z_.:/-]+\d?", value) and not re.fullmatch(r"[a-z]+\d?", value)
    return bool(is_name and _ENDS_AS_A_NAME.search(value))
