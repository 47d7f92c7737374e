"""The replies of a run that its tool had to act on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from reheard.common.jsonutil import loads_or_none
from reheard.replay import builtin
from reheard.replay.actions import Action, ToolUse
from reheard.traces.schema.call import CallReply, Reply
from reheard.traces.schema.messages import Tool


@dataclass(frozen=True, slots=True)
class Turn[View: CallReply]:
    call: View
    reply: Reply
    tools: Sequence[Tool] = ()
    """Those that the request offered."""

    @property
    def native(self) -> list[Action]:
        """The calls that came as the wire's own tool calls, not as text."""
        pairs = ((call, loads_or_none(call.arguments)) for call in self.reply.tool_calls)
        return [ToolUse(c.name, c.arguments if parsed is None else parsed) for c, parsed in pairs]

    def read(self) -> builtin.Reading:
        call = self.call
        model = call.model or call.requested_model
        return builtin.read(self.reply.text, model, cut_off=call.cut_off, tools=self.tools)


def turns_of[View: CallReply](calls: Iterable[View]) -> list[Turn[View]]:
    """Returns a turn for each reply that the tool got.

    A failed attempt counts only if the tool made no other in that round.
    """
    offered: dict[int | None, Sequence[Tool]] = {}
    latest: dict[int | None, Sequence[Tool]] = {}
    last_attempt: dict[tuple[int | None, int | None], int] = {}
    turns = []
    for call in calls:
        inherited = offered.get(call.parent, latest.get(call.thread, ()))  # if its line is damaged
        tools = inherited if call.tools is None else call.tools
        offered[call.seq] = latest[call.thread] = tools
        last_attempt[call.thread, call.round] = call.seq
        if call.reply and call.thread is not None:
            turns.append(Turn(call, call.reply, tools))
    return [
        turn
        for turn in turns
        if turn.call.error is None
        or last_attempt[turn.call.thread, turn.call.round] == turn.call.seq
    ]


def main_thread[View: CallReply](turns: Sequence[Turn[View]]) -> list[Turn[View]]:
    """Returns the first conversation that went past one round and acted, as a planner does not.

    Failing that, it is the first that went past one round, or the one that was shown the most.
    """
    lengths = Counter(turn.call.thread for turn in turns)
    longer = [thread for thread, length in lengths.items() if length > 1]
    thread = next(iter(longer), None)
    if len(longer) > 1:
        later_turns = (turn for turn in turns if lengths[turn.call.thread] > 1)
        acting = (it.call.thread for it in later_turns if it.reply.tool_calls or it.read().actions)
        thread = next(acting, thread)
    if thread is None and turns:
        largest = max(
            turns, key=lambda t: (len(t.tools), t.call.usage.prompt if t.call.usage else 0)
        )
        thread = largest.call.thread
    return [turn for turn in turns if turn.call.thread == thread]
