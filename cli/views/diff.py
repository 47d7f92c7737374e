"""Prints two runs side by side."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from reheard.analysis.bill import Bill
from reheard.analysis.prices.own import OwnPrice
from reheard.analysis.prices.pricer import Pricer
from reheard.cli.views.blocks import changed_lines, text_of
from reheard.cli.views.cost import spent
from reheard.cli.views.tables import Column, print_rows, styled
from reheard.common.text import counted, one_line
from reheard.traces.store.run import Run
from reheard.viewer.contents import Block
from reheard.viewer.open_run import read_run
from reheard.viewer.pairing import Fingerprint, Pair, pairs

_COLUMNS = [Column("round", is_number=True), Column("differs"), Column("first"), Column("second")]


class _Side:
    """One of the two runs."""

    def __init__(self, run: Run, prices: Sequence[OwnPrice]) -> None:
        self.opened = read_run(run, Pricer(prices))
        self._rows = {row.seq: row for row in self.opened.outline.rows}
        self._kinds = {finding.seq: finding.kind for finding in self.opened.findings}
        summary, total = run.summary, Bill([run], prices).total()
        result = (summary.result or "").upper()
        facts = run.id, summary.model, result, counted(total.calls, "call"), spent(total)
        self.title = one_line(", ".join(filter(None, facts)))

    def gist(self, round: Fingerprint | None) -> str | None:
        if round is None:
            return None
        kind, gist = self._kinds.get(round.seq), self._rows[round.seq].gist
        return f"({kind}) {gist}" if kind else gist

    def text(self, round: Fingerprint | None) -> str:
        """Returns all that a round says, under the names of those who said it."""
        if round is None:
            return ""
        conversation = self.opened.conversation
        asked, answered = (
            conversation.contents(conversation.by_seq[seq]) for seq in (round.first_seq, round.seq)
        )
        blocks = [Block("system", "text", it.title, it.after) for it in asked.changes]
        blocks += [*asked.request, *answered.reply]
        if answered.error:
            blocks.append(Block("system", "text", "Error", answered.error))
        return "\n".join(f"[{block.title}]\n{text_of(block)}" for block in blocks)


def print_diff(
    first: Run, second: Run, prices: Sequence[OwnPrice], format: str, *, in_full: bool
) -> None:
    """Prints where two runs part, how they differ there, and a row for each round from there."""
    left, right = _Side(first, prices), _Side(second, prices)
    rounds = list(pairs(left.opened.fingerprints, right.opened.fingerprints))
    if format != "table":
        print_rows([_row(pair, left, right) for pair in rounds], _COLUMNS, format)
        return
    click.echo(styled(f"- first:  {left.title}", fg="red"))
    click.echo(styled(f"+ second: {right.title}", fg="green"))
    differing = [pair for pair in rounds if pair.request_differs or pair.reply_differs]
    if not differing:
        same = counted(len(rounds), "round")
        click.echo(f"\nTheir main threads are the same in {same}, but for dates, ids and times.")
        return
    click.echo("\n" + "\n".join(_parting(differing)))
    replied = [pair for pair in differing if pair.reply_differs]
    for pair in differing if in_full else dict.fromkeys([differing[0], *replied[:1]]):
        click.echo(styled(f"\nRound {pair.round}", bold=True))
        click.echo("\n".join(changed_lines(left.text(pair.first), right.text(pair.second))))
    click.echo()
    later = (pair for pair in rounds if pair.round >= differing[0].round)
    print_rows([_row(pair, left, right) for pair in later], _COLUMNS, format)


def _parting(differing: Sequence[Pair]) -> Iterator[str]:
    shared = [pair for pair in differing if pair.first and pair.second]
    alone = [pair for pair in differing if not (pair.first and pair.second)]
    partings = {
        "requests": next((pair.round for pair in shared if pair.request_differs), None),
        "replies": next((pair.round for pair in shared if pair.reply_differs), None),
    }
    for what, round in partings.items():
        if round:
            yield f"The {what} part at round {round}."
        else:
            yield f"The {what} are the same{' while both go on' if alone else ''}."
    if alone:
        yield f"Only one run has round {alone[0].round}."


def _difference(pair: Pair) -> str:
    if not (pair.first and pair.second):
        return "only one"
    if pair.request_differs:
        return "both" if pair.reply_differs else "request"
    return "reply" if pair.reply_differs else "nothing"


def _row(pair: Pair, left: _Side, right: _Side) -> dict[str, Any]:
    return {
        "round": pair.round,
        "differs": _difference(pair),
        "first": left.gist(pair.first),
        "second": right.gist(pair.second),
    }
