"""Stand-ins for the secrets that a sandboxed command must not get."""

import re
from collections.abc import Mapping

from reheard.traces.redaction.patterns import is_secret_name
from reheard.traces.redaction.redactor import Redactor

DUMMY = "reheard-dummy-"
"""With a variable's name after it, stands for that variable's secret."""


USUAL_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "CODEX_API_KEY")
_A_SWITCH = re.compile(r"(?i)\d{,6}|true|false|yes|no|on|off")


def with_dummies(variables: Mapping[str, str], redactor: Redactor) -> dict[str, str]:
    return {
        name: DUMMY + name
        if is_secret_name(name) and not _A_SWITCH.fullmatch(value)
        else redactor.scrub_text(value)
        for name, value in variables.items()
    }


def file_with_dummies(name: str, content: bytes) -> bytes:
    """Returns an ignored file's content with a dummy for each secret, ready to be stored."""
    redactor = Redactor()
    redactor.learn_printed(content)
    return redactor.scrub(content)
