"""Finds wasted rounds from the trace alone, with no parser given. A round has at most one kind."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from reheard.common.errors import TraceError
from reheard.common.jsonutil import as_object
from reheard.replay.actions import ToolUse
from reheard.replay.audit import edits
from reheard.replay.audit.feedback import FeedbackProfile, parser_error
from reheard.replay.audit.loops import looping
from reheard.replay.audit.native_calls import bad_call
from reheard.replay.audit.rounds import Round, rounds_of
from reheard.replay.audit.text_calls import text_call
from reheard.replay.builtin import split_reasoning
from reheard.replay.stall import asks_for_work, claims_a_change, is_stall
from reheard.replay.turns import main_thread
from reheard.traces.schema.call import Call
from reheard.traces.store.run import FINAL_DIFF, Run

__all__ = ["Finding", "Kind", "Round", "RunAudit", "audit", "audit_run", "findings_in", "rounds_of"]

type Kind = Literal[
    "dropped",
    "parser-error",
    "text-call",
    "bad-call",
    "failed-edit",
    "empty",
    "truncated",
    "loop",
    "stall",
    "no-change",
]

_ASKS_FOR_SUMMARY = re.compile(r"[Ss]ummar(?:y of|i[sz]e) (?:the|this|our) conversation|COMPACTION")
_FINISHING_TOOLS = ("final_answer", "attempt_completion", "submit_and_exit", "finish", "submit")


@dataclass(frozen=True, slots=True)
class Finding:
    """A wasted round."""

    seq: int
    """The number of its call in the run."""
    kind: Kind
    dialect: str | None
    detail: str


@dataclass(frozen=True, slots=True)
class RunAudit:
    """What was looked at in one run, and what was found."""

    rounds: list[int]
    """The numbers of the calls that had a reply."""
    findings: list[Finding]


def audit(run: Run) -> list[Finding]:
    """Returns the run's wasted rounds, in the order of its calls."""
    return audit_run(run).findings


def audit_run(run: Run) -> RunAudit:
    """As `audit`, and also says which calls were looked at."""
    rounds = rounds_of(list(run.calls()))
    return RunAudit([round.turn.call.seq for round in rounds], findings_in(rounds, run))


def kinds_or_none(run: Run) -> dict[int, Kind] | None:
    """Returns each wasted round's kind by the number of its call, or None for an unreadable run."""
    try:
        return {finding.seq: finding.kind for finding in audit(run)}
    except (OSError, TraceError):
        return None


def findings_in(rounds: Sequence[Round], run: Run | None = None) -> list[Finding]:
    """Returns the wasted ones of a run's rounds. `run` may hold a diff that shows what changed."""
    threads = defaultdict(list)
    for round in rounds:
        threads[round.turn.call.thread].append(round)
    last = next(reversed(main_thread([round.turn for round in rounds])), None)
    findings: dict[int, Finding] = {}
    for thread in threads.values():
        is_main = thread[-1].turn is last
        if not (is_main or len(thread) > 1 or thread[0].turn.tools):
            continue  # a title or a summary is not meant to act
        for finding in _in_thread(thread):
            findings.setdefault(finding.seq, finding)
        if is_main and (ending := _bad_ending(thread, rounds, run)):
            findings.setdefault(ending.seq, ending)
    return sorted(findings.values(), key=lambda finding: finding.seq)


def _in_thread(rounds: Sequence[Round]) -> Iterator[Finding]:
    """Yields the findings of a thread, those with a cause of their own before those of loops."""
    profile = FeedbackProfile(rounds)
    for round in rounds:
        if finding := _fault(round, profile):
            yield finding
    for round, detail in looping(rounds):
        yield _finding(round, "loop", detail)


def _fault(round: Round, profile: FeedbackProfile) -> Finding | None:
    call, reply = round.turn.call, round.turn.reply
    if reply.stop_reason == "length":
        return _finding(round, "truncated", "cut off by the token limit")
    if call.cut_off or reply.refusal:
        return None
    if detail := bad_call(round):
        return _finding(round, "bad-call", detail)
    # Where native tools are offered, fences are for the user to read.
    is_only_text = bool(round.turn.tools) and not reply.tool_calls
    if is_only_text and (written := text_call(round)) and not profile.ran_text_call(round):
        return Finding(call.seq, "text-call", *written)
    if detail := _emptiness(round):
        return _finding(round, "empty", detail)
    if is_only_text:
        return None
    if detail := edits.failed_edit(round):
        return _finding(round, "failed-edit", detail)
    if not reply.tool_calls and (detail := parser_error(round)):
        return _finding(round, "parser-error", detail)
    if detail := profile.dropped(round):
        return _finding(round, "dropped", detail)
    return None


def _emptiness(round: Round) -> str | None:
    call, reply = round.turn.call, round.turn.reply
    if round.actions or round.results or _is_housekeeping(call):
        return None
    said, reasoning = split_reasoning(reply.text)
    if said.strip():
        return None
    return "reasoning and nothing else" if (reasoning or reply.reasoning) else "no text and no call"


def _is_housekeeping(call: Call) -> bool:
    """Tells whether a call asks for no reply: Codex's warm-up, or compaction by the provider."""
    is_warm_up = call.parent is None and all(m.role == "system" for m in call.messages)
    names = (part.name for message in call.messages[-1:] for part in message.parts)
    return (is_warm_up and call.source != "imported") or "compaction_trigger" in names


def _bad_ending(
    thread: Sequence[Round], everything: Sequence[Round], run: Run | None
) -> Finding | None:
    """Judges the last round of the main thread by what the run had done before it."""
    last, first = thread[-1], thread[0].turn.call
    turn = last.turn
    if last.answer is not None or turn.reply.refusal or turn.call.cut_off:
        return None
    is_agent = bool(turn.tools) or "```" in (first.system or "")
    is_resumed = any(part.type == "tool_call" for m in first.messages for part in m.parts)
    has_acted = is_resumed or any(round.actions for round in everything)
    request = next((m.text for m in reversed(turn.call.messages) if m.role == "user"), "")
    if len(thread) > 1 and not last.actions and _ASKS_FOR_SUMMARY.search(request, 0, 2000):
        return None  # it tells of past work, and of what should come next
    if not last.actions:
        is_idle = is_agent and not has_acted and asks_for_work(request)
        if is_stall(turn.reply.text, nothing_done=is_idle):
            detail = (
                "the run ended on a promise" if has_acted else "the run ended before any action"
            )
            return Finding(turn.call.seq, "stall", None, detail)
    claims = (is_agent or has_acted) and not is_resumed and claims_a_change(_last_words(last))
    if claims and _changed_nothing(everything, run):
        return Finding(turn.call.seq, "no-change", None, "it claims a change, and made none")
    return None


def _last_words(round: Round) -> str:
    finishing = [a for a in round.actions if isinstance(a, ToolUse) and a.name in _FINISHING_TOOLS]
    if not finishing:
        return "" if round.turn.reply.tool_calls else round.turn.reply.text
    values = as_object(finishing[-1].arguments).values()
    return "\n".join(value for value in values if isinstance(value, str))


def _changed_nothing(rounds: Sequence[Round], run: Run | None) -> bool:
    if run and (diff := run.folder / FINAL_DIFF).is_file():
        return diff.stat().st_size == 0 and not edits.has_edited(rounds)
    return edits.only_reads(rounds)


def _finding(round: Round, kind: Kind, detail: str) -> Finding:
    dialect = None if round.turn.reply.tool_calls else round.reading.dialect
    return Finding(round.turn.call.seq, kind, dialect, detail)
