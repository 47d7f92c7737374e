"""The rounds of a run's main thread: what each parser would do, and what the tool reported."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from reheard.replay.actions import Action, Code
from reheard.replay.diff import Change, ParsedTurn
from reheard.replay.turns import Turn
from reheard.traces.schema.call import Call, CallReply

_OPENING_FENCE = re.compile(r"(?:```|~~~)[`~ ]*([\w+-]+)[^\n]*\s*\Z")


@dataclass(frozen=True, slots=True)
class Round:
    number: int
    change: Change | None
    before: Sequence[Action]
    after: Sequence[Action]
    recorded: str | None
    """What the tool told the model next. None: there was no next request."""
    seconds: float | None = None
    """How long the tool took before that request."""
    offered: Sequence[str] = ()
    """The names of the tools that the request offered."""


def rounds_of(
    turns: Sequence[ParsedTurn], calls: Sequence[Call], language: str | None
) -> list[Round]:
    """Pairs each parsed reply with the next request. `language` is the tool's, if it has one."""
    next_calls: dict[tuple[int | None, int | None], Call] = {}
    for call in calls:
        next_calls.setdefault((call.thread, (call.round or 0) - 1), call)
    usual = language or _usual_language([parsed.turn for parsed in turns])
    rounds = []
    for parsed in turns:
        turn, change = parsed.turn, parsed.change
        before, after = (
            [_with_language(action, turn, language, usual) for action in side.actions]
            for side in (parsed.before, parsed.after)
        )
        # A tool that was sent native calls acts on those, and shows the text to its user.
        if turn.native or (turn.tools and not change):
            before, after, change = turn.native, turn.native, None
        following = next_calls.get((turn.call.thread, turn.call.round))
        rounds.append(
            Round(
                number=turn.call.round or 0,
                change=change,
                before=before,
                after=after if change else before,
                recorded=_report_in(following) if following else None,
                seconds=_gap(turn.call, following),
                offered=[tool.name for tool in turn.tools],
            )
        )
    return rounds


def _report_in(call: Call) -> str:
    return "\n".join(message.text for message in call.latest_messages())


def _gap(call: CallReply, following: Call | None) -> float | None:
    if not (following and following.started and call.started and call.duration_ms is not None):
        return None
    return (following.started - call.started).total_seconds() - call.duration_ms / 1000


def _usual_language(turns: Sequence[Turn[CallReply]]) -> str:
    actions = (action for turn in turns for action in turn.read().actions)
    languages = Counter(it.language for it in actions if isinstance(it, Code) and it.language)
    return max(languages, key=languages.__getitem__, default="bash")


def _with_language(action: Action, turn: Turn[CallReply], only: str | None, usual: str) -> Action:
    """Gives a bare string the language in which the reply wrote it."""
    if not isinstance(action, Code) or action.language:
        return action
    if only or action.language == "":
        return Code(only or "bash", action.code)
    code, text = action.code.strip(), turn.reply.text
    first_line = code.partition("\n")[0].strip()
    for written in turn.read().actions:
        if isinstance(written, Code) and first_line in map(str.strip, written.code.split("\n")):
            return Code(written.language or "bash", action.code)
    start = text.find(first_line)
    fence = _OPENING_FENCE.search(text, max(start - 200, 0), start) if start > 0 else None
    return Code(fence[1] if fence else usual, action.code)
