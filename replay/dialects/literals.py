"""Reads bracketed values as models write them: JSON, Python, or Gemma's own notation.

Strings are lifted out first and decoded here, and numbered placeholders take their places. What is
left, the skeleton, goes to `json`, `ast` or, if it is damaged, `json_repair`. That library trims
and rewrites strings, so it must never see a file's content.
"""

import ast
import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from reheard.replay.dialects.base import skip_space

DAMAGED = "damaged arguments"

_PLACEHOLDER = "\ue000"
_LONGEST_REPAIR = 20_000  # characters of skeleton: json_repair's time is not linear on all input
_GEMMA_QUOTES = ('<|"|>', "<escape>")
_TOKEN = re.compile(
    r'''(?P<quote><\|"\|>|<escape>|(?<!\w)r?(?:"""|\'\'\'|["']))'''
    r"|(?P<stop>[<`]|\[/?[A-Z_]{4,20}+])|[\[\]{}():]"
)
_END_OF_CALL = r"<(?:/[^<>\s]{0,40}call|[^<>\s/]{0,40}(?:call\||end))[^<>\s]{0,40}>"
_KEY = r"""(?:"(?:[^"\\]|\\.){0,999}+"|'[^'\n]{0,200}+'|<\|"\|>[^<]{0,200}+<\|"\|>|[\w$-]++)\s*+:"""
_AFTER_A_STRING = {
    "{": re.compile(rf"\s*+(?:[:}}]|,\s*+}}|,?\s*+{_KEY}|]?\s*+{_END_OF_CALL})"),
    "[": re.compile(rf"\s*+(?:[,\]}}]|{_END_OF_CALL})"),
    "(": re.compile(r"""\s*+(?:\)|,\s*+(?:[\w-]++\s*+=|[)"'\d]))"""),
}
_BARE_TEXT = re.compile(
    r"""(?s)(?!\s*+(?:[{\["']|<\|"|<escape>|(?:-?\d[\d.eE+-]*+|true|false|null)\s*+[,}<]))"""
    rf"(.+?)(?=,\s?[\w-]++:|}}|{_END_OF_CALL}|\Z)"
)
_BARE_KEY = re.compile(r"(?<=[{,])\s*+([\w$.-]++)\s*+:")
_ESCAPE = re.compile(r"""\\(?:(u[0-9a-fA-F]{4}|["\\/bfnrt])|(')|)""")
_WINDOWS_PATH = re.compile(r"(?:[A-Za-z]:|\.{1,2}|\w+)(?:\\[\w .()-]+)+\\?")
_JSON_WORDS = {"true": True, "false": False, "null": None}


@dataclass(slots=True)
class Scanned:
    """A bracketed value, with its strings lifted out."""

    end: int
    skeleton: str = ""
    """Empty if there is no value to be had."""
    strings: list[str] = field(default_factory=list)
    damaged: bool = False
    unfinished: bool = False

    def value(self) -> Any:
        """Returns the value, repaired if need be, or None."""
        with suppress(ValueError, RecursionError):
            return self.restore(self._parsed())
        return None

    def restore(self, value: Any) -> Any:
        """Puts the strings back. Raises ValueError for text that was never a string."""
        if isinstance(value, str):
            if not value.startswith(_PLACEHOLDER) or int(value[1:]) >= len(self.strings):
                raise ValueError("bare text")
            return self.strings[int(value[1:])]
        if isinstance(value, dict):
            return {self._key(str(key)): self.restore(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.restore(item) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        raise ValueError("not a type of JSON")

    def _key(self, key: str) -> str:
        return str(self.restore(key)) if _PLACEHOLDER in key else key

    def _parsed(self) -> Any:
        skeleton = _BARE_KEY.sub(r'"\1":', self.skeleton)
        with suppress(ValueError):
            return json.loads(skeleton)
        with suppress(ValueError):
            return evaluate(expression(skeleton))
        if not 0 < len(skeleton) <= _LONGEST_REPAIR:
            raise ValueError("past repair")
        import json_repair

        self.damaged = True
        repaired = json_repair.loads(skeleton)
        if json.dumps(repaired, ensure_ascii=False).count(_PLACEHOLDER) != len(self.strings):
            raise ValueError("the repair lost a string")
        return repaired


def scan(text: str, start: int, *, python: bool = False, bare_text: bool = False) -> Scanned:
    """Scans the value that opens at `start`, up to its last bracket or to a tag that cuts it short.

    With `python`, double quotes take Python's escapes. With `bare_text`, values need no quotes.
    """
    position = skip_space(text, start)
    scanned = Scanned(position)
    if not text.startswith(("{", "[", "("), position):
        return scanned
    pieces: list[str] = []
    brackets: list[str] = []
    while (token := _TOKEN.search(text, position)) and not token["stop"]:
        pieces.append(text[position : token.start()])
        position, string = token.end(), None
        if token["quote"]:
            string, position = _string(text, token, brackets[-1], scanned, python=python)
            if string is None:
                return Scanned(position)
        else:
            pieces.append(token[0])
            if token[0] in "{[(":
                brackets.append(token[0])
            elif token[0] != ":":
                brackets.pop()
            elif bare_text and (bare := _BARE_TEXT.match(text, position)):
                string, position = bare[1].strip(" "), bare.end()
        if string is not None:
            pieces.append(f'"{_PLACEHOLDER}{len(scanned.strings)}"')
            scanned.strings.append(string)
        if not brackets:
            scanned.skeleton, scanned.end = "".join(pieces), position
            return scanned
    scanned.end = token.start() if token else len(text)
    scanned.unfinished = token is None
    skeleton = "".join([*pieces, text[position : scanned.end]]).rstrip()
    # With no tag after it, the value may have been cut off: only its wrapper may still be open.
    if pieces and (token or (len(brackets) == 1 and skeleton.endswith("}"))):
        scanned.skeleton = skeleton
    return scanned


def _string(
    text: str, opener: re.Match[str], bracket: str, scanned: Scanned, *, python: bool
) -> tuple[str | None, int]:
    """Reads the string after `opener`, and gives its end. None: it has no end to be sure of.

    A quote closes the string if what follows fits the enclosing bracket. Other quotes are ones that
    the model forgot to escape, and they must come in pairs.
    """
    quote, start = opener[0].removeprefix("r"), opener.end()
    inner, cut = 0, None
    for stop in _stops(quote).finditer(text, start):
        if stop["cut"]:
            cut = cut or stop
        elif stop[0] == quote:
            fits = inner % 2 == 0 and _AFTER_A_STRING[bracket].match(text, stop.end())
            if fits:
                scanned.damaged |= inner > 0
                return _decoded(text[start : stop.start()], opener[0], scanned, python), stop.end()
            inner += not cut
            if cut:
                break
        if cut and inner:
            break
    if cut and not inner:  # the closing quote is missing, but the call's own end is there
        scanned.damaged = True
        return _decoded(text[start : cut.start()], opener[0], scanned, python), cut.start()
    return None, cut.end() if cut else len(text)


@cache
def _stops(quote: str) -> re.Pattern[str]:
    escape = "" if quote in _GEMMA_QUOTES else r"\\.|"
    return re.compile(rf"(?s){escape}{re.escape(quote)}|(?P<cut>[)\]}}]{{1,8}}+\s?{_END_OF_CALL})")


def _decoded(body: str, quote: str, scanned: Scanned, python: bool) -> str:
    if "\\" not in body or quote in _GEMMA_QUOTES or quote.startswith("r"):
        return body
    if python or quote != '"':
        source = re.sub(r'(?s)\\.|["\r\n]', lambda m: _AS_PYTHON.get(m[0], m[0]), body)
        with suppress(ValueError):
            return str(evaluate(expression(f'"{source}"')))
    with suppress(ValueError):
        return str(json.loads(f'"{body}"', strict=False))
    scanned.damaged = True
    if _WINDOWS_PATH.fullmatch(body):  # so the \n of C:\new\data is no line break either
        return body
    unescaped = _ESCAPE.sub(lambda m: json.loads(f'"{m[0]}"') if m[1] else m[2] or "\\", body)
    return unescaped.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


_AS_PYTHON = {'"': '\\"', "\n": "\\n", "\r": "\\r"}


def literal(source: str) -> Any:
    """Reads a whole text as JSON, or else as a Python literal. Raises ValueError."""
    with suppress(ValueError, RecursionError):
        return json.loads(source, strict=False)
    try:
        return json.loads(json.dumps(evaluate(expression(source))))
    except (TypeError, RecursionError) as error:
        raise ValueError("not a type of JSON") from error


def expression(source: str) -> ast.expr:
    """Parses Python. Raises ValueError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError("not a Python expression") from error


def evaluate(node: ast.expr) -> Any:
    """Returns a literal's value, and executes nothing. Raises ValueError."""
    try:
        return ast.literal_eval(_JsonWords().visit(node))
    except (TypeError, RecursionError) as error:
        raise ValueError("not a literal") from error


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node
