"""Tells a reply that announces work and stops from one that ends the work or asks something.

The first rule that fits decides:

1. A reply with an action is no stall, and one with no words is.
2. A reply that ends by turning to the user is no stall.
3. If the run has done nothing yet, a short reply is a stall unless it says that the work is over.
4. A reply that ends on a colon is a stall.
5. Of its last three sentences, the latest that promises or concludes decides. A promise that needs
   no tool, such as to explain, does not count.
"""

import re

from reheard.replay.builtin import parse, split_reasoning
from reheard.replay.phrases import says

# English also announces work without a future. These count in a sentence that reports no result.
_INTENDS = re.compile(
    r"(?i)\b(?:I|we)(?:(?: \w+)? (?:need|have|want|plan) to| should| must| can now)\b"
    r"|\b(?:I'm|I am)(?: now)? \w+ing\b|\b(?:now|next|then),? (?:I|we) (?:can|\w+(?<!ed) the)\b"
)
# A headline, as in "Checking the lock file.": a verb of work, and no verb that reports on it.
_HEADLINE = re.compile(
    r"(?i)(?:(?:ok(?:ay)?|now|first|next|then),? )*(?:re-?)?(?:check|runn|read|look|search|open"
    r"|inspect|examin|explor|investigat|fix|patch|edit|updat|writ|add|creat|apply|test|verify|build"
    r"|install|start|try|proceed|continu|mov|fetch|list|grepp|execut|implement|remov|work)ing\b"
)
_REPORTS = re.compile(
    r"(?i)\b(?:is|are|was|were|will|would|should|can|has|now \w+s|(?<!the )(?<!a )\w{3,}ed"
    r"|(?:give|show|print|return|work|fixe|make|produce|yield|confirm|passe|fail|take)s)\b"
)
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)])\s")
_END_OF_SENTENCE = re.compile(r"(?<=[.!?\u0964\u061f])\s+|(?<=[\u3002\uff01\uff1f])(?=.)")
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")
_CLOSING_SENTENCES = 3
_LONGEST_HEADLINE = 15  # words
_SHORT_REPLY = range(12, 400)  # characters: more than a bare answer, less than an explanation


def is_stall(text: str, *, nothing_done: bool = False) -> bool:
    """Tells whether a reply with no action leaves the work hanging, as "Let me look." does.

    `nothing_done` says that an agent was asked for work, and has not acted yet.
    """
    if parse(text):
        return False
    said = _said(text)
    if not said:
        return True
    lines = [line for line in said[-4000:].split("\n") if line.strip()]
    while len(lines) > 1 and _LIST_ITEM.match(lines[-1]):  # a list is what its lead-in says it is
        if _turns_to_user(lines.pop()):
            return False
    sentences = _sentences(lines[-1])[-_CLOSING_SENTENCES:]
    if _turns_to_user(sentences[-1]):
        return False
    ends_on_a_colon = said.endswith((":", "\uff1a"))
    if not ends_on_a_colon and any(says("handover", sentence) for sentence in sentences[-2:]):
        return False
    if nothing_done and len(said) in _SHORT_REPLY and not _is_an_answer(said):
        return True
    return ends_on_a_colon or _ends_on_a_promise(sentences)


def asks_for_work(request: str) -> bool:
    """Tells whether a user's message asks for a change, and not for an answer."""
    closing = request.strip()[-2000:]
    return not closing.endswith(_QUESTION_MARKS) and says("work", closing)


def claims_a_change(text: str) -> bool:
    """Tells whether a reply says that it has changed something."""
    lines = _said(text)[-4000:].split("\n")
    sentences = (sentence for line in lines for sentence in _sentences(line))
    return any(says("change", one) and not says("negation", one) for one in sentences)


def _ends_on_a_promise(sentences: list[str]) -> bool:
    for sentence in reversed(sentences):
        concludes = says("ending", sentence)
        if says("promise", sentence) or (not concludes and _INTENDS.search(sentence)):
            return not says("speech", sentence)
        if concludes:
            return False
        headline = _HEADLINE.match(sentence)
        is_short = len(sentence.split()) <= _LONGEST_HEADLINE
        if headline and is_short and not _REPORTS.search(sentence, headline.end()):
            return True
    return False


def _is_an_answer(said: str) -> bool:
    has_question = any(mark in said for mark in _QUESTION_MARKS)
    return has_question or "```" in said or says("ending", said) or says("change", said)


def _turns_to_user(sentence: str) -> bool:
    return sentence.rstrip().endswith(_QUESTION_MARKS) or says("handover", sentence)


def _said(text: str) -> str:
    return split_reasoning(text)[0].replace("\u2019", "'").replace("**", "").strip()


def _sentences(line: str) -> list[str]:
    plain = re.sub(r'`[^`]*`|"[^"]*"', "it", line)  # quoted words are not the model's own
    return _END_OF_SENTENCE.split(plain.strip("*_# \t\r"))
