"""Counts the calls that a finished run lost, and that `--repair` would have saved."""

import logging

from reheard.common.errors import ReheardError
from reheard.replay.turns import Turn, turns_of
from reheard.traces.schema.call import CallReply
from reheard.traces.schema.messages import Prompt
from reheard.traces.store.run import Run

log = logging.getLogger(__name__)

_LOST = ("text-call", "bad-call", "dropped", "parser-error")
_ANY_FENCES = "Act in fenced blocks."
_LARGEST_TRACE = 64 * 2**20  # the user is waiting for their terminal


def count_repairable(run: Run) -> int:
    """Returns the number of rounds that a repair would have changed, and `audit` finds wasted."""
    try:
        if run.trace.stat().st_size > _LARGEST_TRACE:
            return 0
        # Most runs need no repair, which is told much sooner than `audit` is done.
        if not any(_is_repairable(turn, _ANY_FENCES) for turn in turns_of(run.read(CallReply))):
            return 0
        from reheard.replay.audit import findings_in, rounds_of

        rounds = rounds_of(list(run.calls()))
        wasted = {finding.seq for finding in findings_in(rounds) if finding.kind in _LOST}
        turns = (round.turn for round in rounds if round.turn.call.seq in wasted)
        return sum(_is_repairable(turn, run.prompt(turn.call).system) for turn in turns)
    except (OSError, ReheardError):
        log.debug("the run could not be searched for lost calls", exc_info=True)
        return 0


def _is_repairable[View: CallReply](turn: Turn[View], system: str) -> bool:
    reply = turn.reply
    if not (reply.tool_calls or any(sign in reply.text + reply.reasoning for sign in "<[{`~")):
        return False
    from reheard.replay.repair import ReplyRepairer

    repairer = ReplyRepairer(Prompt(system=system, tools=tuple(turn.tools)))
    return repairer.edit(reply, turn.call.model) is not None
