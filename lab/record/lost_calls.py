"""Counts the calls that a finished run lost, and that `--repair` would have saved."""

import logging

from reheard.common.errors import ReheardError
from reheard.traces.schema.call import CallReply
from reheard.traces.schema.messages import Prompt
from reheard.traces.store.run import Run

log = logging.getLogger(__name__)

_LOST = ("text-call", "bad-call", "dropped", "parser-error")
_LARGEST_TRACE = 64 * 2**20  # the user is waiting for their terminal


def count_repairable(run: Run) -> int:
    """Returns the number of rounds that `audit` finds wasted and a repair would have changed."""
    from reheard.replay.audit import findings_in, rounds_of
    from reheard.replay.repair import ReplyRepairer

    try:
        if run.trace.stat().st_size > _LARGEST_TRACE or not any(
            map(_has_markup, run.read(CallReply))
        ):
            return 0
        rounds = rounds_of(list(run.calls()))
        wasted = {finding.seq for finding in findings_in(rounds) if finding.kind in _LOST}
        count = 0
        for turn in (round.turn for round in rounds if round.turn.call.seq in wasted):
            system = "" if turn.tools else run.prompt(turn.call).system
            repairer = ReplyRepairer(Prompt(system=system, tools=tuple(turn.tools)))
            count += repairer.edit(turn.reply, turn.call.model) is not None
    except (OSError, ReheardError):
        log.debug("the run could not be searched for lost calls", exc_info=True)
        return 0
    return count


def _has_markup(call: CallReply) -> bool:
    reply = call.reply
    return reply is not None and (
        bool(reply.tool_calls) or any(sign in reply.text + reply.reasoning for sign in "<[{`~")
    )
