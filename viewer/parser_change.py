"""The document behind the page of a parser change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reheard.analysis.prices.own import OwnPrice
from reheard.analysis.prices.pricer import PricedBy, Pricer
from reheard.replay.actions import Code
from reheard.replay.diff import Change, Replayed
from reheard.replay.parsers.base import Parsed
from reheard.traces.schema.outcome import Outcome
from reheard.viewer.catalog import keys_of


@dataclass(frozen=True, slots=True, kw_only=True)
class DifferingRound:
    run: str
    thread: int | None
    round: int | None
    change: Change
    cause: str
    cost_usd: float | None
    priced_by: PricedBy | None
    reply: str
    before: str
    after: str


@dataclass(frozen=True, kw_only=True)
class ParserChange:
    parser: str
    baseline: str
    runs: int
    rounds: int
    differences: list[DifferingRound]
    outcomes: list[tuple[str, Outcome]]
    """Each re-graded run's key, with what the change does to its grade."""


def parser_change(
    parser: str, baseline: str, results: Sequence[Replayed], prices: Sequence[OwnPrice]
) -> ParserChange:
    """Returns what two parsers, named by their specs, made of the same runs."""
    keys = keys_of(one.run.id for one in results)
    return ParserChange(
        parser=parser,
        baseline=baseline,
        runs=len(results),
        rounds=sum(one.rounds for one in results),
        differences=list(_differences(keys, results, Pricer(prices))),
        outcomes=[(k, one.outcome) for k, one in zip(keys, results, strict=True) if one.outcome],
    )


def _differences(
    keys: Sequence[str], results: Sequence[Replayed], pricer: Pricer
) -> Iterator[DifferingRound]:
    for key, replayed in zip(keys, results, strict=True):
        for difference in replayed.differences:
            call = difference.turn.call
            cost, priced_by = pricer.price(call)
            yield DifferingRound(
                run=key,
                thread=call.thread,
                round=call.round,
                change=difference.change,
                cause=difference.cause,
                cost_usd=cost,
                priced_by=priced_by,
                reply=difference.turn.reply.text,
                before=_described(difference.before),
                after=_described(difference.after),
            )


def _described(parsed: Parsed) -> str:
    """Returns the actions as one text with their languages, so that any difference shows in it."""
    if not parsed.actions:
        return f"No action: {parsed.error}" if parsed.error else "No action"
    return "\n\n".join(
        f"▸ {(action.language or 'code') if isinstance(action, Code) else 'call'}\n{action}"
        for action in parsed.actions
    )
