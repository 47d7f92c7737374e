"""A run at a glance: its threads, and the figures of each call."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from reheard.analysis.prices.pricer import PricedBy, Pricer
from reheard.common.limits import read_text
from reheard.common.text import one_line
from reheard.replay.turns import main_thread, turns_of
from reheard.traces.schema.call import Call, Follows
from reheard.traces.schema.summary import Summary
from reheard.traces.store.run import FINAL_DIFF, Run
from reheard.viewer.contents import Conversation, arguments_of, changes_its_request

_GIST_WIDTH = 70
_LARGEST_DIFF = 2**20
_CALLS_BEFORE_A_SUBAGENT = 50


class Row(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A call without its text. A figure that is left out is unknown."""

    seq: int
    thread: int
    """0 holds the calls that belong to no conversation."""
    round: int
    gist: str
    follows: Follows | None = None
    model: str | None = None
    started: datetime | None = None
    first_token_ms: float | None = None
    duration_ms: float | None = None
    input: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    output: int | None = None
    cost_usd: float | None = None
    priced_by: PricedBy | None = None
    stop_reason: str | None = None
    has_failed: bool = False
    is_repaired: bool = False
    cache_break: str | None = None


class Thread(Struct, frozen=True):
    thread: int
    prompt: str
    started_by: int | None
    """The `seq` of the call that it branched from, or whose tool call held its prompt."""


class Outline(Struct, frozen=True, kw_only=True):
    summary: Summary
    is_recording: bool
    revision: str
    """It changes when calls that were stored are written anew, as to take out a secret."""
    main_thread: int | None
    threads: list[Thread]
    rows: list[Row]
    diff: str | None
    notices: list[str]


def outline(conversation: Conversation, pricer: Pricer, *, is_recording: bool) -> Outline:
    """Returns the outline of a run."""
    run = conversation.run
    return Outline(
        summary=run.summary,
        is_recording=is_recording,
        revision=conversation.revision,
        main_thread=main_thread_of(conversation),
        threads=list(_threads(conversation)),
        rows=list(_rows(conversation, pricer)),
        diff=_final_diff(run),
        notices=run.notices,
    )


def main_thread_of(conversation: Conversation) -> int | None:
    """Returns the number of the thread that did the run's work, if there is any thread."""
    threads = list(dict.fromkeys(filter(None, (call.thread for call in conversation.calls))))
    if len(threads) > 1 and (turns := main_thread(turns_of(conversation.calls))):
        return turns[0].call.thread
    return next(iter(threads), None)


def _rows(conversation: Conversation, pricer: Pricer) -> Iterator[Row]:
    for thread, round, call in conversation.placed_calls():
        usage = call.usage
        cost, priced_by = pricer.price(call)
        yield Row(
            seq=call.seq,
            thread=thread,
            round=round,
            gist=one_line(_gist(call), _GIST_WIDTH),
            follows=None if call.follows == "append" else call.follows,
            model=call.model,
            started=call.started,
            first_token_ms=call.first_token_ms,
            duration_ms=call.duration_ms,
            input=usage.input if usage else None,
            cache_read=usage.cache_read if usage else None,
            cache_write=usage.cache_write if usage else None,
            output=usage.output if usage else None,
            cost_usd=cost,
            priced_by=priced_by,
            stop_reason=call.reply.stop_reason if call.reply else None,
            has_failed=call.error is not None,
            is_repaired=bool(call.repairs),
            cache_break=_cache_break(call, conversation.parent_of(call)),
        )


def _gist(call: Call) -> str:
    """Returns what a call did, in its own words. An action says more than the talk before it."""
    reply = call.reply
    if call.error or reply is None:
        return call.error.message if call.error else call.url or ""
    if reply.tool_calls:
        first = reply.tool_calls[0]
        values = (value[:_GIST_WIDTH] for _, value in arguments_of(first.arguments))
        return f"{first.name} {' '.join(values) or first.arguments}"
    code = reply.text.partition("```")[2].partition("\n")[2].partition("```")[0]
    return code.strip() or reply.text.strip() or reply.refusal or reply.reasoning


def _cache_break(call: Call, parent: Call | None) -> str | None:
    """Says why less of the prompt came from the cache than the call before had left there."""
    if not (parent and parent.usage and call.usage):
        return None
    cached, read = parent.usage.cache_read + parent.usage.cache_write, call.usage.cache_read
    if read >= cached:
        return None
    if changes_its_request(call):
        cause = "The request changed before its end."
    elif call.model != parent.model:
        cause = "The model changed."
    else:
        cause = "The run shows no change in the request. A cache can also expire."
    return f"{read:,} tokens came from the cache, which had held {cached:,}. {cause}"


def _threads(conversation: Conversation) -> Iterator[Thread]:
    seen = set()
    for index, call in enumerate(conversation.calls):
        if call.thread is None or call.thread in seen:
            continue
        seen.add(call.thread)
        parts = (part for it in call.messages if it.role == "user" for part in it.parts)
        asked = [part.text for part in parts if part.text]
        earlier = conversation.calls[max(index - _CALLS_BEFORE_A_SUBAGENT, 0) : index]
        starter = _delegating(earlier, asked) or conversation.parent_of(call)
        prompt = one_line(asked[-1], _GIST_WIDTH) if asked else ""
        yield Thread(call.thread, prompt, starter.seq if starter else None)


def _delegating(calls: Sequence[Call], asked: Sequence[str]) -> Call | None:
    """Returns the last call with a tool call whose argument makes up most of a new prompt."""
    for call in reversed(calls):
        for tool_call in call.reply.tool_calls if call.reply else ():
            for _, value in arguments_of(tool_call.arguments):
                if any(2 * len(value) > len(text) and value in text for text in asked):
                    return call
    return None


def _final_diff(run: Run) -> str | None:
    file = run.folder / FINAL_DIFF
    if file.is_symlink() or not file.is_file():  # a stranger's link could lead anywhere
        return None
    if file.stat().st_size > _LARGEST_DIFF:
        return f"The diff is over 1 MB, and is left out here. The run's folder has {FINAL_DIFF}."
    return read_text(file)
