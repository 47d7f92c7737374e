"""Judges whether a name is a secret's, and whether a value looks like one."""

import re
from enum import IntEnum
from functools import lru_cache


class NameKind(IntEnum):
    ORDINARY = 0
    AMBIGUOUS = 1
    """Such as `key` or `token`: a secret only if its value looks like one."""
    SECRET = 2
    """Such as `password` or `api_key`."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r"\w*(?:password|passwd|passphrase|secret|(?:api|access|secret|private)key"
    r"|(?:api|access|auth|refresh)token)|(?:require|db|store|key)pass|authorization"
)
_AMBIGUOUS_WORD = re.compile(
    r"\w*token|(?:app|auth|account|license|master|signing)?key|secrets|passwords|apikeys|salt"
    r"|pass|pwd|pw|pat|psk|(?:master)?auth|creds?|credentials?"
)
# These make a secret of the ambiguous word that follows them, as in `api_key`.
_SECRET_KINDS = {
    "key": _words("api secret access private encryption signing master license subscription"),
    "keys": _words("api"),
    "token": _words("api access auth refresh bearer private bot personal secret"),
    "pass": _words("db database smtp mail admin root user redis mysql ftp proxy auth"),
    "pwd": _words("db database mysql admin root user"),
}
# These make an ordinary name of it, as in `sort_key` or `page_token`.
_ORDINARY_KINDS = _words(
    "sort cache public pub publishable idempotency websocket primary foreign partition routing"
    " object s3 model lookup group row index unique dedup dedupe storage host site translation"
    " page next continuation sync cancel cancellation eos bos pad unk sep mask first last"
)
# After a secret's name, these tell of the secret and do not hold it.
_ATTRIBUTES = _words(
    "file filename path dir url uri endpoint name names id ids type limit count budget helper ttl"
    " env var variable sock socket length len size field header prefix format pattern regex re"
    " source provider method mode algorithm alg command cmd ref arn hint label prompt version"
    " hash sha digest fingerprint chars error message class policy timeout expiry expires user"
    " username host"
)

# In JSON, `key` and `*_token` are ordinary words.
SECRET_FIELD = re.compile(
    r"(?i)(?:api[-_]?key|secret|password|authorization|(?:secret|access|private)[-_]?key"
    r"|(?:^|(?:access|refresh|id|auth|authorization|bearer|session|api)[-_]?)token)$"
)

_STAND_IN_WORDS = (
    "sk api key token secret password passwd pass pwd none not no null nil needed required optional"
    " unused used empty dummy fake testing test mock local placeholder example sample your here"
    " anything any ollama lm studio true false x foo bar baz change replace me this todo string"
    " default authorization redacted scrubbed hidden masked undefined unset access auth user"
    " invalid incorrect wrong bad old new some abc bearer"
)
_PLACEHOLDER = re.compile(rf"(?i)(?:[-_ .*…?]|{_STAND_IN_WORDS.replace(' ', '|')})*+(?:\d|1234?)?")
_REFERENCE = re.compile(
    r"\$[A-Za-z_][a-z_]*\d?$|\$[A-Z_][A-Z_\d]*$|\$[({]|\$\w+[:.\[-][\w>:.\[\]]+$|%\w+%$|%\(\w+\)s"
    r"|.*(?:\$\{|\{\{|#\{|\{[\w.\[\]]*\}|\[REDACTED\]|\.\.\.|\*\*\*)|.{,10}%s.{,4}$"
    r"|0[xX][\da-fA-F]{1,16}[uUlL]*$|\d{4}-\d\d-\d\dT\d\d:"
    r"|<.*>$|\[[\w -]*\]$|[a-z][a-z\d+]*://|(?:env|file|vault|arn|os\.environ)[:/]"
    r"|(?:~|\.{,2})/[a-z_.-]+(?:/[\w.@ -]+)*/?$|[\w./~-]+\.(?:pem|key|json|txt|ya?ml|p12|crt|pub)$"
)
_SHORT_WORDS = _words(
    "a i id by to of in is on at as or if no my db up do be go io os ip ui ok re un v"
)
_CHUNK = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_UNPRONOUNCEABLE = re.compile(
    r"(?i)[^aeiouy]{5}|q[^ul]|[jv][^aeiouysgcm]|[^aeiouynrltz]z|[^aeiouynt]x"
)
_SYMBOL = re.compile(r"[!@#$%^&*+=?~]")


@lru_cache(maxsize=4096)
def name_kind(name: str) -> NameKind:
    """Judges the name of a variable, field, header or option, in any letter case."""
    words = [word.lower() for word in _WORD.findall(name.replace("S3", "Object"))]
    for index in reversed(range(len(words))):
        word, before, after = words[index], words[index - 1] if index else "", words[index + 1 :]
        if _SECRET_WORD.fullmatch(word) or before in _SECRET_KINDS.get(word, ()):
            kind = NameKind.SECRET
        elif _AMBIGUOUS_WORD.fullmatch(word) and before not in _ORDINARY_KINDS:
            kind = NameKind.AMBIGUOUS
        else:
            continue
        is_vaults = [word, *after] == ["secret", "id"]
        if name == "PWD" or (_ATTRIBUTES.intersection(after) and not is_vaults):
            break
        if after:
            return NameKind.AMBIGUOUS
        # In the environment, a token is seldom a lexer's.
        return NameKind.SECRET if name.endswith(("_TOKEN", "_PASS")) else kind
    return NameKind.ORDINARY


def is_secret_name(name: str) -> bool:
    """Whether a value under this name may be a secret."""
    return name_kind(name) is not NameKind.ORDINARY


@lru_cache(maxsize=4096)
def is_placeholder(value: str) -> bool:
    """Whether a value only stands for a secret, as `test`, `$TOKEN` or a key file's path do."""
    return bool(len(value) < 4 or _PLACEHOLDER.fullmatch(value) or _REFERENCE.match(value[:256]))


def oddness(value: str) -> int:
    """Counts the places in which a value reads unlike words and numbers.

    `created_at` and `sha256` have none, `conv2d` has two, and a random string has one in every two
    or three characters.
    """
    count = 0
    for run in re.findall(r"[A-Za-z\d]+", value):
        chunks = _CHUNK.findall(run)
        count += len(re.findall(r"\d[A-Za-z]", run))
        for chunk in filter(str.isalpha, chunks):
            if len(chunk) > 3:
                count += len(_UNPRONOUNCEABLE.findall(chunk))
            elif len(chunk) < 3 and len(chunks) > 1 and chunk.lower() not in _SHORT_WORDS:
                count += 1
    return count


@lru_cache(maxsize=4096)
def looks_random(value: str) -> bool:
    """Whether a value is so unlike a word or a name that no ordinary text would hold it."""
    start = value[:128]
    return len(value) >= 8 and oddness(start) >= max(3, len(start) / 10)


@lru_cache(maxsize=256)
def is_distinctive(secret: str) -> bool:
    """Whether a value that is known to be secret can be removed wherever it stands."""
    if len(secret) < 8 or not re.search("[A-Za-z]", secret):
        return len(secret) >= 20
    return len(secret) >= 20 or oddness(secret) >= 2 or _SYMBOL.search(secret) is not None


def is_secret_variable(name: str, value: str) -> bool:
    """Whether an environment variable or a command's option holds a secret."""
    kind = name_kind(name)
    if kind is NameKind.ORDINARY or is_placeholder(value):
        return False
    if kind is NameKind.SECRET:
        return True
    return looks_random(value) or (len(value) >= 16 and oddness(value[:128]) >= 2)


def is_secret_option(option: str, word: str) -> bool:
    """Whether a word of a command is the value of an option such as `--api-key`."""
    is_value = option.startswith("-") and "=" not in option and not word.startswith("-")
    return is_value and is_secret_variable(option, word)
