"""Tells a reply that announces work and stops from one that ends the work or asks something.

It goes by how the reply ends: on a promise of the model's own, or on a turn to the user. The
grammar is English; in other languages little but a dangling colon is noticed.
"""

import re

from reheard.replay.builtin import parse, split_reasoning


def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


_TURNS_TO_USER = _pattern(
    r"\b(?:you|your|should I|shall I|may I|can I|want me)\b.*\?",
    r"\b(?:please|let (?:me|us) know|feel free|tell me|say the word|happy to|glad to)\b",
    r"(?<!see )(?<!check )\b(?:if|once|when|whenever|after|unless|until|as soon as|should) you\b",
    r"\bneed (?:you|your|to know|more|the|a|an|access)\b",
    r"\byour (?:go-ahead|approval|confirmation|answer|reply|decision|input|call|instructions)\b",
)
_PROMISES = _pattern(
    r"\b(?:let's|let us|let me|I'll|I will|I shall|we'll(?! want)|we will|time to|now to)\b",
    r"\b(?:I'm|I am|we're|we are)(?: now)? (?:going|about) to\b",
    r"\bnext [\w ]{0,30} will\b|\b(?:one|a) (?:moment|second)\b",
    r"^(?:next(?: step| up| thing)?|step \d+|plan)(?: is|:) +\w",
    r"让我|我先|我来|我将|接下来",
)
# These promise something only in a reply that reports no result.
_INTENTIONS = _pattern(
    r"\b(?:I|we)(?:(?: \w+)? (?:need|have|want|plan) to| should| must| can now)\b",
    r"\b(?:I'm|I am)(?: now)? \w+ing\b|\b(?:now|next|then),? (?:I|we) (?:can|\w+(?<!ed) the)\b",
)
# Promises that need no tool: to explain, to remember, to stop.
_NEEDS_NO_TOOL = _pattern(
    r"\b(?:let's|let me|let us|'ll|will|should|must|have to|want to)(?: now| just| briefly)? "
    r"(?:explain|summari[sz]e|recap|clarify|break (?:\w+ )?down|walk you|present|note|admit|say"
    r"|mention|point out|remember|leave|stop|be here|stand by|call (?:it|th\w+)|consider|wrap|not"
    r"|never|avoid|wait(?! for .*\b(?:then|and)\b))\b",
    r"\bin mind\b|\b(?:in (?:the )?|for )future\b|\bnext time\b|\bgoing forward\b|\bfrom now on\b",
    r"^(?:if|when|whenever)\b|\bwe'll (?:get|see|have)\b|\b(?:later|follow-up|eventually)\b",
)
_UNDER_WAY = _pattern(
    r"^(?:(?:ok(?:ay)?|now|first|next|then),? )*"
    r"(?!(?:no|every|some|any)thing|during|string|warning|following|existing|missing)"
    r"[a-z]{2,}ing\b(?!.*\b(?:is|are|was|were|will|would|should|can|has|now \w+s"
    r"|(?<!the )(?<!a )\w{3,}ed"
    r"|(?:give|show|print|return|work|fixe|make|produce|yield|confirm|passe|fail|take)s)\b)"
)
_CONCLUDES = _pattern(
    r"\b(?:done|complete[ds]?|finished|fixed|resolved|successfully|as expected|passe[sd])\b",
    r"\b(?:tests? (?:now )?pass|no (?:further|more|other|changes?)|now (?:works|prints|returns))\b",
    r"\b(?:(?:has|have) been|I(?:'ve| have) \w+ed|the answer is|already|all set|I recommend)\b",
)
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)])\s")
_CLOSING_SENTENCES = 3
_LONGEST_ANNOUNCEMENT = 15


def is_stall(text: str) -> bool:
    """Whether a reply with no action leaves the work hanging, as "Let me look." does."""
    said = split_reasoning(text)[0].replace("\u2019", "'").replace("**", "").strip()
    if not said:
        return True
    if parse(text):
        return False
    lines = [line for line in said[-4000:].split("\n") if line.strip()]
    while len(lines) > 1 and _LIST_ITEM.match(lines[-1]):  # a list is what its lead-in says it is
        if _asks(lines.pop()):
            return False
    sentences = _sentences(lines[-1])[-_CLOSING_SENTENCES:]
    if said.endswith((":", "\uff1a")):
        return not _asks(sentences[-1])
    if _asks(sentences[-1]) or any(map(_TURNS_TO_USER.search, sentences[-2:])):
        return False
    for sentence in reversed(sentences):
        concludes = _CONCLUDES.search(sentence)
        if _PROMISES.search(sentence) or (not concludes and _INTENTIONS.search(sentence)):
            return not _NEEDS_NO_TOOL.search(sentence)
        if concludes:
            return False
        if _UNDER_WAY.match(sentence) and len(sentence.split()) <= _LONGEST_ANNOUNCEMENT:
            return True
    return False


def _asks(sentence: str) -> bool:
    return sentence.rstrip().endswith(("?", "\uff1f")) or bool(_TURNS_TO_USER.search(sentence))


def _sentences(line: str) -> list[str]:
    plain = re.sub(r'`[^`]*`|"[^"]*"', "it", line)  # quoted words are not the model's own
    return re.split(r"(?<=[.!?])\s+", plain.strip("*_# \t"))
