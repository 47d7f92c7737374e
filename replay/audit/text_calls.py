"""Finds calls that were written as text, or left in reasoning, though native tools were offered."""

import re
from collections.abc import Sequence

from reheard.common.jsonutil import as_object, loads_or_none
from reheard.replay import builtin
from reheard.replay.actions import ToolUse
from reheard.replay.audit.rounds import Round
from reheard.replay.dialects.base import is_example, line_before
from reheard.traces.schema.messages import Tool

# An answer holds these for the user to read, so they count only if they name an offered tool.
_ALSO_SHOWN = ("fence", "smolagents-code", "pre-code", "bare-json", "pythonic")
_LONGEST_FORM = 60
_MOST_MENTIONS = 50
_REACH = 200
# Two words with only a space between them, as prose has and markup seldom does.
_PROSE = re.compile(r"[^\W\d_]++[,;]? ++[^\W\d_]")
_JOINS = re.compile(
    r"(?i)(?<![\w<|/])(?:the|an?|its|is|takes?|has|and|or|needs?|whose|of)(?![\w>])"
)
_MARKDOWN = re.compile(r"\s*+(?:[-*+] |\d+[.)] |#+ |\|)")
_ASSIGNS = r"""["'*]{0,2}[ \t]*+(?:(?!["'*])[^\w\s,.;!?()`/\\，。、]{1,4}+|\((?=["']))\s*+\S"""  # noqa: RUF001


def text_call(round: Round) -> tuple[str | None, str] | None:
    """Returns the dialect and a description of a call that the round wrote as text."""
    turn = round.turn
    said, reasoning = builtin.split_reasoning(turn.reply.text)
    if _is_call(round.reading, turn.tools):
        return round.reading.dialect, f"{round.reading.dialect} call"
    if said.strip():
        form = unknown_form(said, turn.tools)
        return (None, f"unknown form: {form}") if form else None
    reasoning = f"{turn.reply.reasoning}\n{reasoning}"
    reading = builtin.read(reasoning, turn.call.model, tools=turn.tools)
    if _is_call(reading, turn.tools):
        return reading.dialect, f"{reading.dialect} call in the reasoning"
    form = unknown_form(reasoning, turn.tools)
    return (None, f"unknown form in the reasoning: {form}") if form else None


def _is_call(reading: builtin.Reading, tools: Sequence[Tool]) -> bool:
    if reading.dialect not in _ALSO_SHOWN:
        return bool(reading.actions)
    names = {tool.name for tool in tools}
    return any(isinstance(action, ToolUse) and action.name in names for action in reading.actions)


def unknown_form(text: str, tools: Sequence[Tool]) -> str | None:
    """Finds a tool's name and parameters in markup, and returns how that begins.

    The name must not stand in a sentence, a list, inline code or an example. A parameter must
    follow it with no sentence between them, and be given a value by some sign.
    """
    for tool in tools:
        if not tool.name or tool.name not in text:
            continue
        keys = as_object(as_object(loads_or_none(tool.parameters)).get("properties"))
        if not keys:
            continue
        given = re.compile(rf"(?<![\w`])(?:{'|'.join(map(re.escape, keys))})(?!\w){_ASSIGNS}")
        mentions = list(re.finditer(rf"(?<![\w`/-]){re.escape(tool.name)}(?![\w`-])", text))
        for name in mentions[-_MOST_MENTIONS:]:
            key = given.search(text, name.end(), name.end() + _REACH)
            start = _start_of_markup(text, name.start())
            if key and start is not None and _is_markup(text[name.end() : key.start()]):
                return _shape(text[start : key.end() - 1])
    return None


def _start_of_markup(text: str, name: int) -> int | None:
    """Finds where the markup around a tool's name begins. None: the name stands in prose."""
    line = line_before(text, name)
    before = re.split(r"[.!?:\u3002\uff1a](?:\s+|(?=[^\w\s\"'=]))", line)[-1]
    start = name - len(before)
    if _MARKDOWN.match(line) or line.count("`") % 2 or is_example(text, start):
        return None
    if _JOINS.search(before) or len(_PROSE.findall(before)) > 1 or re.match(r"I\b", before):
        return None
    if text.count("```", 0, name) % 2:  # in a fence: code, unless it is all that is left to say
        opener = text.rindex("```", 0, name)
        is_data = re.match(r"```(?:json|ya?ml|xml|tool\w*)?\s", text[opener : opener + 30])
        closer = text.find("```", name)
        if not is_data or is_example(text, opener) or (closer > 0 and text[closer + 3 :].strip()):
            return None
    return start


def _is_markup(gap: str) -> bool:
    is_sentence = _JOINS.search(gap) or len(_PROSE.findall(gap)) > 1 or re.search(r"[.!?]\s", gap)
    return not is_sentence and not _MARKDOWN.match(gap.rpartition("\n")[2] if "\n" in gap else "")


def _shape(markup: str) -> str:
    """Cuts markup before its first value, so that calls in one form fall into one row."""
    return " ".join(markup.split()).rstrip("\"'")[:_LONGEST_FORM] + " …"
