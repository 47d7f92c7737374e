"""Stand-ins for the secrets that a sandboxed command must not get."""

import re
from collections.abc import Mapping

from reheard.traces.redaction.files import bare_key, dotenv_bindings, is_dotenv, is_secret_file
from reheard.traces.redaction.patterns import is_secret_variable, looks_random
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.redaction.tokens import find_key_lines

DUMMY = "reheard-dummy-"
"""With a variable's name after it, stands for that variable's secret."""

UNNAMED_DUMMY = DUMMY + "secret"

_SWITCH = re.compile(r"(?i)\d{,5}|true|false|yes|no|on|off")
_LONG_TOKEN = re.compile(rb"(?<![\\\w+/-])(?=[\w+/-]{,64}?[A-Za-z\d]{16})[\w+/-]++(?!=\w)")
_COMMIT = re.compile(r"[\da-f]{40}")
_DOTENV_VALUE = re.compile(r"""(?s)=[^\S\r\n]*(?:'(.*)'|"(.*)"|(.*?))\s*(?:\s#[^\r\n]*\s*)?\Z""")


def with_dummies(variables: Mapping[str, str], redactor: Redactor) -> dict[str, str]:
    """Returns the variables with a dummy for each secret, whole or inside a value such as a URL."""
    return {
        name: DUMMY + name if _needs_dummy(name, value) else _text_with_dummies(value, redactor)
        for name, value in variables.items()
    }


def _needs_dummy(name: str, value: str) -> bool:
    if _SWITCH.fullmatch(value):
        return False
    # Even for a placeholder, so that the proxy can put in whatever key is set at a rerun.
    return name.endswith("_API_KEY") or is_secret_variable(name, value)


def _text_with_dummies(text: str, redactor: Redactor) -> str:
    data = text.encode(errors="surrogateescape")
    return _with_dummies(data, redactor).decode(errors="surrogateescape")


def file_with_dummies(name: str, content: bytes) -> bytes:
    """Returns an ignored file's content with a dummy for each secret, in a form that still parses.

    A binary file, and one without secrets, comes back unchanged.
    """
    if b"\0" in content[:8000]:  # as git tells them apart
        return content
    redactor = Redactor()
    if is_dotenv(name):
        text = content.decode(errors="surrogateescape")
        content = _dotenv_with_dummies(text, redactor).encode(errors="surrogateescape")
    elif key := bare_key(name, content):
        return content.replace(key.encode(), UNNAMED_DUMMY.encode())
    if is_secret_file(name) and b"-----BEGIN " not in content:  # a certificate is public
        for token in map(bytes.decode, _LONG_TOKEN.findall(content)):
            if looks_random(token) and not _COMMIT.fullmatch(token):
                redactor.learn(token)
    return _with_dummies(content, redactor)


def _dotenv_with_dummies(text: str, redactor: Redactor) -> str:
    statements = text.removeprefix("\ufeff")
    pieces = [text[: len(text) - len(statements)]]
    bindings = list(dotenv_bindings(statements))
    redactor.learn_variables({it.key: it.value for it in bindings if it.key})
    for name, value, (statement, _), _ in bindings:
        if name and value and is_secret_variable(name, value) and not _SWITCH.fullmatch(value):
            written = _DOTENV_VALUE.search(statement)
            start, end = written.span(written.lastindex or 0) if written else (0, 0)
            statement = f"{statement[:start]}{DUMMY}{name}{statement[end:]}"
        pieces.append(statement)
    return "".join(pieces)


def _with_dummies(data: bytes, redactor: Redactor) -> bytes:
    if not (spans := redactor.find(data)):
        return data
    key_lines = {(it.start, it.end): it.value for it in find_key_lines(data)}
    pieces, position = [], 0
    for start, end in spans:
        secret = data[start:end]
        if (start, end) in key_lines:  # it must stay base64, of the same length
            dummy = re.sub("[^=]", "A", key_lines[start, end]).encode()
        elif secret.startswith(DUMMY.encode()):
            dummy = secret
        elif secret.isdigit():  # it may stand without quotes, as a number
            dummy = b"1" * len(secret)
        else:
            dummy = UNNAMED_DUMMY.encode()
        pieces += [data[position:start], dummy]
        position = end
    return b"".join([*pieces, data[position:]])
