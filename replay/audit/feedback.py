"""Tells a tool's rejection of a reply from the result of an action.

No harness's error message is known in advance. A rejection shows instead in how the tool's answer
differs from its answers to well-formed actions in the same thread.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache

from reheard.replay.audit.rounds import Round
from reheard.replay.dialects import dialects
from reheard.replay.dialects.fence_scanner import GLUED_TO_CODE, GLUED_TO_OPENER

_ONE_BLOCK = "one well-formed block"
_ABOUT_THE_REPLY = re.compile(
    r"(?i)\b(?:backticks?|fence[sd]?|code ?(?:blocks?|snippets?|blobs?)|actions?|tool[ _-]?calls?"
    r"|(?:your|the last) (?:\w+ )?(?:reply|response|message|output)"
    r"|(?:bash|shell|edit) (?:block|format))"
)
# Programs use these words of their own input too, so they count only after an odd reply.
_ABOUT_FORM = re.compile(r"(?i)\b(?:blocks?|format(?:ted|ting)?|pars(?:e|ed|ing))\b")
_COMPLAINS = re.compile(
    r"(?i)(?:\b(?:no|not|never|0|zero|nothing|exactly|must|invalid|malformed|missing|unable|cannot"
    r"|failed|expected|error|again|retry|unrecogni[sz]ed|incorrect)|n['\u2019]t)\b"
)
_FROM_A_PROGRAM = re.compile(
    r"(?im)^\W*(?:return|exit) ?(?:code|status)|Traceback \(most|command not found|No such file"
    r"|^[\w./-]+:\d+[:-]|^\s*\d+\t|^diff --git|\b\d+ (?:passed|failed)\b"
)
# The tool asked its user something, as in "Add these files to the chat? yes".
_CONFIRMS = re.compile(r"(?m)\? (?:\(Y\)es.*: )?(?:yes|no|y|n)$")
# aider quotes a reply up to the fault in its edit block, and then says what that is.
_BAD_EDIT_BLOCK = re.compile(r"(?m)^\^\^\^ (Expected|Bad/missing|Incomplete|Error parsing)")
_EDIT_BLOCK_FAULTS = {
    "Bad/missing": "edit block with no file name",
    "Incomplete": "edit block never closed",
}
_SYNTAX_ERROR = re.compile(
    r"(?m)^(?:<\w+>)?[ \t]*+(?:SyntaxError: |Code parsing failed|[\w./-]*sh: .*(?i:syntax error"
    r"|unexpected EOF while looking for matching ``'))"
)
_SYNTAX_CLUES = ("SyntaxError: ", "Code parsing failed", "sh: ")  # far quicker to look for
_OPENING = re.compile(r"\W{0,3}[^\W\d]*[>:\]]?")
_MARKUP_LINE = re.compile(r"```.*|</?[A-Za-z_][\w:-]*>$")


class FeedbackProfile:
    """How one harness answers, as far as one thread shows."""

    def __init__(self, rounds: Sequence[Round]) -> None:
        first = rounds[0].turn.call
        prompt = "\n".join([first.system or "", *(message.text for message in first.messages)])
        used = {round.reading.dialect for round in rounds} - {"fence", None}
        self._taught = {d.name for d in dialects() if d.name in used and d.marker.search(prompt)}
        self._taught.add("search-replace")  # aider's log lacks its prompt
        self._sends_results = any(round.results for round in rounds)

        answered = [round for round in rounds if round.feedback and not round.turn.reply.tool_calls]
        regular = [round for round in answered if self._is_regular(round)]
        # What it says to a reply with no action at all is what it says when it finds none.
        idle = (round for round in answered if not round.reading.actions)
        self._nudges = {r.wording for r in idle if not _FROM_A_PROGRAM.search(r.feedback)}
        self._after_regular = {round.wording for round in regular}
        self._attempts: defaultdict[str, set[str]] = defaultdict(set)
        for round in answered:
            self._attempts[round.wording].add(round.attempt)
        results = [round.feedback for round in regular if not self._is_complaint(round)]
        openings = Counter(map(_opening, results))
        # Most harnesses wrap each result in one template. Some send the output bare.
        wrapped = {opening for opening, n in openings.items() if n >= 2 or _is_label(opening)}
        is_wrapping = sum(openings[opening] for opening in wrapped) >= 0.9 * len(results)
        self._templates = wrapped if is_wrapping else set()
        self._answered = answered

    def dropped(self, round: Round) -> str | None:
        """Says how the round's action was written, if the tool rejected it or never ran it."""
        if round.turn.reply.tool_calls:
            return "a native call got no result" if self._ignores_native_call(round) else None
        if "^^^ " in round.feedback and (bad_block := _BAD_EDIT_BLOCK.search(round.feedback)):
            return _EDIT_BLOCK_FAULTS.get(bad_block[1], "malformed edit block")
        if round.feedback.startswith("The LLM did not conform to the edit format"):
            return "edit block rejected"
        if not round.reading.actions or round.reading.dialect == "search-replace":
            return None
        if round.answer is not None:
            return _form(round) if self._rejects(round) else None
        # A last action is often the one that submits, so only an odd one is taken as never run.
        is_odd = round.reading.flaw or round.reading.dialect not in ("fence", *self._taught)
        return _form(round) if is_odd and _form(round) not in self._accepted else None

    @cached_property
    def _accepted(self) -> set[str]:
        return {_form(it) for it in self._answered if it.reading.actions and not self._rejects(it)}

    def ran_text_call(self, round: Round) -> bool:
        """Tells whether a tool that offers native tools also reads calls in text, and ran one."""
        if round.answer is None:
            return round.reading.dialect in self._taught and not self._sends_results
        is_result = _opening(round.feedback).lower().startswith(("observation", "<tool_res"))
        return bool(round.results) or is_result

    def _ignores_native_call(self, round: Round) -> bool:
        if round.results or not round.feedback:
            return False
        # Some harnesses give every result as the user's words, and a summary may replace one.
        return self._is_complaint(round)

    def _is_regular(self, round: Round) -> bool:
        """Tells whether it is written as any harness of fences accepts, or as this one taught."""
        reading = round.reading
        return _form(round) == _ONE_BLOCK or (reading.dialect in self._taught and not reading.flaw)

    def _rejects(self, round: Round) -> bool:
        feedback, wording = round.feedback, round.wording
        if not feedback or _CONFIRMS.search(feedback, 0, 1000):
            return False
        if wording in self._nudges:
            return True
        is_regular = self._is_regular(round)
        if _opening(feedback) in self._templates:
            # Some harnesses put their complaints in the template of a result.
            is_unusual = not is_regular and wording not in self._after_regular
            return is_unusual and _finds_fault(feedback, with_odd_reply=True)
        if _finds_fault(feedback, with_odd_reply=not is_regular):
            return True
        if is_regular or wording in self._after_regular or _FROM_A_PROGRAM.search(feedback):
            return False
        is_canned = len(self._attempts[wording]) > 1 and _is_prose(feedback)
        return bool(self._templates) or is_canned

    def _is_complaint(self, round: Round) -> bool:
        return round.wording in self._nudges or _finds_fault(round.feedback, with_odd_reply=False)


def parser_error(round: Round) -> str | None:
    """Says what markup the tool's parser left in the code, if a syntax error shows that it did."""
    feedback = round.feedback[-4000:]
    error = _SYNTAX_ERROR.search(feedback) if any(it in feedback for it in _SYNTAX_CLUES) else None
    if error is None:
        return None
    flaw, text = round.reading.flaw, round.turn.reply.text
    code = round.attempt if round.actions else ""
    if "`" not in code and (flaw in (GLUED_TO_OPENER, GLUED_TO_CODE) or "``'" in error[0]):
        return flaw or "the code held a fence"
    before, after = feedback[: error.start()], feedback[error.start() :]
    for line in [*before.split("\n")[-5:], *after.split("\n")[:3]]:
        markup = _MARKUP_LINE.search(line.strip())
        if markup is None:
            continue
        quoted = "```" if markup[0].startswith("`") else markup[0]
        if quoted in text and quoted not in code and (quoted == "```" or quoted == line.strip()):
            return flaw or f"the code held {'a fence' if quoted == '```' else quoted}"
    return None


def _form(round: Round) -> str:
    reading = round.reading
    if reading.flaw or reading.dialect != "fence":
        return reading.flaw or f"{reading.dialect} call"
    return "several blocks" if len(reading.actions) > 1 else _ONE_BLOCK


def _opening(feedback: str) -> str:
    """Returns the first word, with its brackets or colon: `<returncode>`, `Output:`, `[exit`."""
    word = _OPENING.match(feedback)
    return word[0] if word else ""


def _is_label(opening: str) -> bool:
    return opening.startswith(("<", "[", "{")) or opening.lower().startswith(("exit", "obs", "out"))


def _is_prose(text: str) -> bool:
    return len(text.split()) >= 4 or (not text.isascii() and len(text) >= 8)


def _finds_fault(feedback: str, *, with_odd_reply: bool) -> bool:
    """Tells whether feedback opens by faulting how a reply was written, and is no program's."""
    if _FROM_A_PROGRAM.match(feedback, 0, 3000) or not _complains(feedback[:400], with_odd_reply):
        return False
    return not _FROM_A_PROGRAM.search(feedback, 0, 3000)  # the slowest test, so the last


@lru_cache(maxsize=256)  # a tool rejects in the same words each time
def _complains(start: str, with_odd_reply: bool) -> bool:
    sentences = (s for s in re.split(r"\n|(?<=[.!?])\s", start)[:4] if len(s.split()) >= 3)
    plain = " ".join(s for s in sentences if not re.search(r"[=(){};]{2}|\w\(|^\s{2}|^#|\w = ", s))
    is_on_topic = _ABOUT_THE_REPLY.search(plain) or (with_odd_reply and _ABOUT_FORM.search(plain))
    return bool(is_on_topic and _COMPLAINS.search(plain))
