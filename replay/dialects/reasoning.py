"""Finds a model's reasoning, in which nothing is an action."""

import re

from reheard.replay.dialects.base import Dialect, Found

_TAG = (
    r"(?:\w{2,8}[:|])?(?:think(?:ing|_fast|_faster)?|thought|reasoning|scratch_?pad)(?::\w{4,32})?>"
)
_OPENERS = (
    rf"<{_TAG}",
    r"<\|channel\|>analysis\s?<\|message\|>",
    r"<\|channel>",
    r"<\|(?:START_THINKING|content_thinking|inner_prefix|think|plamo:begin_think:plamo)\|>",
    r"<\|open\|>think<\|sep\|>",
    r"<\|message\|>(?<=to=self<\|message\|>)",
    r"<ctrl1>",
)
# These also stand alone, when the chat template had opened the reasoning for the model.
_CLOSERS = (
    rf"</{_TAG}",
    r"<channel\|>",
    r"<\|(?:END_THINKING|inner_suffix|plamo:end_think:plamo)\|>",
    r"<\|close\|>think<\|sep\|>",
    r"<ctrl2>",
)
_END = re.compile("|".join([*_CLOSERS, r"<\|(?:end|start|eom|end_message)\|>|\[/THINK]|◁/think▷"]))
_CALL = re.compile(r"<[^<>\s/]{0,12}(?:tool|function)[_\u2581]calls?[^<>\s]{0,20}>|\[TOOL_CALLS]")


def is_stray_close(marker: re.Match[str]) -> bool:
    """Tells whether the marker ends reasoning that began with the reply."""
    return _END.match(marker[0]) is not None


def without_close(reasoning: str) -> str:
    return _END.sub("", reasoning)


def _skip(text: str, marker: re.Match[str]) -> Found:
    if is_stray_close(marker):
        return Found([], marker.end())
    if closing := _END.search(text, marker.end()):
        return Found([], closing.start() if closing[0] == "<|start|>" else closing.end())
    # Several families go from reasoning straight to a call, and the reply ends with that.
    call = _CALL.search(text, marker.end())
    if call and text.rstrip().endswith((">", "}")) and not marker.re.search(text, call.end()):
        return Found([], call.start())
    return Found([], len(text))


def _dialect(marker: str, clue: str) -> Dialect:
    return Dialect(name="reasoning", marker=re.compile(marker), read=_skip, hint="", clue=clue)


REASONING = (
    _dialect("|".join([*_OPENERS, *_CLOSERS]), "<"),
    _dialect(r"\[/?THINK]", "THINK]"),
    _dialect("◁/?think▷", "think▷"),
)
