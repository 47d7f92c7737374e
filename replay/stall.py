"""Tells a reply that announces work and stops from one that ends the work or asks something.

It goes by how the reply ends: on a promise of the model's own, or on a turn to the user. The
grammar is English; in other languages only a dangling colon is noticed.
"""

import re

from reheard.replay.builtin import parse, without_reasoning


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


_TURNS_TO_USER = _pattern(
    r"\?\W*$|\b(?:please|let (?:me|us) know|feel free|tell me|(?:could|can|would|do) you"
    r"|need you to|(?:if|once|when|whenever|after|unless|until|as soon as|should) you"
    r"|your (?:go-ahead|approval|confirmation|answer|reply|decision|input|call|instructions)"
    r"|say the word|happy to|glad to)\b"
)
_PROMISES = _pattern(
    r"\b(?:let's|let us|let me|(?:I|we)(?:'ll| will| shall|(?: \w+)? (?:need|have|want|plan) to"
    r"| should| must| can now)|(?:I'm|I am|we're|we are)(?: now)? (?:going|about) to"
    r"|(?:I'm|I am)(?: now)? \w+ing|(?:now|next|then),? (?:I|we) (?:can|\w+(?<!ed)(?<!ave) the)"
    r"|time to|next (?:step|up|thing)(?: is|:)|next [\w ]{0,30} will|(?:one|a) (?:moment|second))\b"
)
# Promises that need no tool: to explain, to remember, to stop.
_NEEDS_NO_TOOL = _pattern(
    r"\b(?:let's|let me|let us|'ll|will)(?: now| just| briefly| quickly)? "
    r"(?:explain|summari[sz]e|recap|clarify|break (?:it |this |that )?down|walk you|present|note"
    r"|remember|leave|stop|wait|be here|stand by|call it|consider (?:this|it)|wrap|not|never)\b"
    r"|\bin mind\b|\b(?:in (?:the )?|for )future\b|\bnext time\b|\bgoing forward\b"
    r"|^(?:if|when|whenever)\b|\bfrom now on\b|\bwe'll (?:get|see|have)\b"
    r"|\b(?:later|follow-up|eventually)\b"
)
_UNDER_WAY = _pattern(
    r"^(?:(?:ok(?:ay)?|now|first|next|then),? )*"
    r"(?!(?:no|every|some|any)thing|during|string|warning|following|existing|missing)"
    r"[a-z]{2,}ing\b(?!.*\b(?:is|are|was|were|will|would|should|can|has|\w{3,}ed"
    r"|(?:give|show|print|return|work|fixe|make|produce|yield|confirm|passe|fail|take)s)\b)"
)
_CONCLUDES = _pattern(
    r"\b(?:done|complete[ds]?|finished|fixed|resolved|successfully|as expected|passe[sd]|all set"
    r"|tests? (?:now )?pass|no (?:further|more|other|changes?)|now (?:works|prints|returns)"
    r"|(?:has|have) been|I(?:'ve| have) \w+ed|the answer is|already)\b"
)
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)])\s")
_CLOSING_SENTENCES = 3


def is_stall(text: str) -> bool:
    """Whether a reply with no action leaves the work hanging, as "Let me look." does."""
    said = without_reasoning(text).replace("\u2019", "'").strip()
    if not said:
        return True
    if parse(text):
        return False
    lines = [line for line in said[-4000:].split("\n") if line.strip()]
    while len(lines) > 1 and _LIST_ITEM.match(lines[-1]):  # a list is what its lead-in says it is
        if _TURNS_TO_USER.search(lines.pop()):
            return False
    if said.rstrip("*").endswith((":", "\uff1a")):
        return not _TURNS_TO_USER.search(_sentences(lines[-1])[-1])
    sentences = _sentences(lines[-1])[-_CLOSING_SENTENCES:]
    if any(map(_TURNS_TO_USER.search, sentences[-2:])):
        return False
    for sentence in reversed(sentences):
        if _PROMISES.search(sentence):
            return not _NEEDS_NO_TOOL.search(sentence)
        if _CONCLUDES.search(sentence):
            return False
        if _UNDER_WAY.match(sentence) and len(sentence.split()) <= 15:
            return True
    return False


def _sentences(line: str) -> list[str]:
    plain = re.sub(r'`[^`]*`|"[^"]*"', "it", line).strip(
        "*_# \t"
    )  # quoted words are not the model's
    return re.split(r"(?<=[.!?])\s+", plain)
