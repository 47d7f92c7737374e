"""What a parser makes of a reply."""

from dataclasses import dataclass, field
from typing import Any, Literal

from reheard.common.jsonutil import dumps


@dataclass(frozen=True, slots=True)
class Code:
    kind: Literal["code"] = field(default="code", init=False, repr=False)
    language: str | None
    """The tag as written: empty if there was none, and None if the parser does not say."""
    code: str

    def __str__(self) -> str:
        return self.code


@dataclass(frozen=True, slots=True)
class ToolUse:
    kind: Literal["tool"] = field(default="tool", init=False, repr=False)
    name: str
    arguments: Any

    def __str__(self) -> str:
        return f"{self.name} {dumps(self.arguments)}"


type Action = Code | ToolUse

_SYNONYMS = {
    **dict.fromkeys(("sh", "shell", "zsh", "mswea_bash_command"), "bash"),
    **dict.fromkeys(("py", "python3", "ipython", "tool_code"), "python"),
    **dict.fromkeys(("js", "node"), "javascript"),
}


def language_family(language: str) -> str:
    """Returns the usual name of a language: `bash` for `sh`, `python` for `py`."""
    return _SYNONYMS.get(language.lower(), language.lower())


def same_action(one: Action, other: Action) -> bool:
    """Tells whether two actions do the same.

    White space at the ends of code, line endings and a language's spelling do not count.
    """
    if not (isinstance(one, Code) and isinstance(other, Code)):
        return one == other
    if one.language and other.language:
        languages = language_family(one.language), language_family(other.language)
        if languages[0] != languages[1]:
            return False
    return one.code.replace("\r\n", "\n").strip() == other.code.replace("\r\n", "\n").strip()
