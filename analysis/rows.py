"""A run and its priced calls as plain rows. Workers make them, so nothing here imports Polars."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
from msgspec import Struct

from reheard.analysis.prices.own import OwnPrice
from reheard.analysis.prices.pricer import PricedBy, Pricer
from reheard.analysis.what_if import WhatIf
from reheard.traces.schema.call import CallError, CallStats, Follows, Repair, Source
from reheard.traces.store.run import Run


class Label(Struct, frozen=True, gc=False):
    name: str
    value: str


class RunRow(Struct, frozen=True, gc=False, array_like=True):
    """What a bill knows of a run."""

    run: str
    tool: str | None
    model: str | None
    task: str | None
    started: datetime | None
    ended: str | None
    result: str | None
    is_rerun: bool
    lost_calls: int
    project: str | None
    unlogged_tokens: int
    labels: tuple[Label, ...]


class CallRow(Struct, frozen=True, gc=False, array_like=True):
    """What a bill knows of a call."""

    seq: int
    thread: int | None
    round: int | None
    follows: Follows | None
    provider: str | None
    model: str | None
    started: datetime | None
    error: CallError | None
    first_token_ms: float | None
    duration_ms: float | None
    input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None
    growth: int | None
    """How much longer the prompt is than that of the parent call."""
    sent_before: int | None
    """The tokens that the parent call had sent. Where history was edited, an upper bound."""
    cost_usd: float | None
    priced_by: PricedBy | None
    flat_rate: bool
    source: Source
    origin: str | None
    reply_id: str | None
    repairs: tuple[Repair, ...]


class Rows(Struct, frozen=True):
    run: RunRow
    calls: list[CallRow]
    notices: list[str]

    def __reduce__(self) -> tuple[object, ...]:
        return _unpacked, (msgspec.msgpack.encode(self),)  # many times as fast as pickling each row


def _unpacked(packed: bytes) -> Rows:
    return msgspec.msgpack.decode(packed, type=Rows)


class _ReplyId(Struct, frozen=True, gc=False):
    id: str | None = None


class _CallAndReplyId(CallStats, frozen=True, kw_only=True, gc=False):
    reply: _ReplyId | None = None


def as_unicode(text: str) -> str:
    """Spells out the bytes of a file's name that are not UTF-8, which no table can hold."""
    return text.encode(errors="backslashreplace").decode()


def run_row(run: Run) -> RunRow:
    summary = run.summary
    ended: str | None = "cut short" if summary.cut_short else summary.ended
    if ended is None and summary.source != "imported" and summary.started:
        ended = "recording"
    return RunRow(
        as_unicode(summary.id),
        summary.tool,
        summary.model,
        summary.task,
        summary.started,
        ended,
        summary.result,
        bool(summary.rerun_of),
        summary.lost_calls,
        summary.workspace,
        summary.unlogged_tokens,
        tuple(Label(*label) for label in summary.labels.items()),
    )


class RowReader:
    """Reads runs, and prices their calls on some terms."""

    def __init__(self, prices: Sequence[OwnPrice], what_if: WhatIf) -> None:
        self._pricer, self._what_if = Pricer(prices), what_if

    def rows(self, run: Run) -> Rows:
        """Returns the rows of a run and of its calls."""
        facts, calls = run_row(run), [row for _, row in self.calls(run)]
        return Rows(facts, calls, run.notices)

    def calls(self, run: Run) -> Iterator[tuple[CallStats, CallRow]]:
        """Yields each model call as it was priced, and its row."""
        calls = [call for call in run.read(_CallAndReplyId) if call.is_model_call]
        prompts = {call.seq: call.usage.prompt for call in calls if call.usage}
        change, price = self._what_if.for_run(run), self._pricer.price
        for real in calls:
            prompt = real.usage.prompt if real.usage else None
            before = None if real.parent is None else prompts.get(real.parent)
            sent_before = _sent_before(real.follows, prompt, before or 0)
            call = change(real, sent_before or 0) if change else real
            usage, (cost_usd, priced_by) = call.usage, price(call)
            yield (
                call,
                CallRow(
                    call.seq,
                    call.thread,
                    call.round,
                    call.follows,
                    call.provider,
                    call.model,
                    call.started,
                    call.error,
                    call.first_token_ms,
                    call.duration_ms,
                    usage.input if usage else None,
                    usage.cache_read if usage else None,
                    usage.cache_write if usage else None,
                    usage.output if usage else None,
                    None if prompt is None or before is None else prompt - before,
                    sent_before,
                    cost_usd,
                    priced_by,
                    call.flat_rate,
                    call.source,
                    call.origin,
                    real.reply.id if real.reply else None,
                    call.repairs,
                ),
            )


def _sent_before(follows: Follows | None, prompt: int | None, before: int) -> int | None:
    if follows == "retry":
        return prompt
    if follows in ("append", "edit"):
        return before if prompt is None else min(prompt, before)
    return 0
