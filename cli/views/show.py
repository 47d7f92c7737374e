"""Prints a run's rounds in full."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import click

from reheard.analysis.bill import Bill
from reheard.analysis.prices.own import OwnPrice
from reheard.analysis.prices.pricer import Pricer
from reheard.cli.views.blocks import block_lines, changed_lines, labelled
from reheard.cli.views.cost import spent
from reheard.cli.views.tables import styled
from reheard.common.errors import InputError
from reheard.common.text import counted, dollars, one_line, tokens
from reheard.replay.audit import Finding
from reheard.traces.store.run import Run
from reheard.viewer.contents import Contents
from reheard.viewer.open_run import FollowedRun, OpenRun, read_run
from reheard.viewer.outline import Row

_PAUSE_SECONDS = 0.1


def print_run(run: Run, prices: Sequence[OwnPrice], thread: int | None, *, follow: bool) -> None:
    """Prints each call, then the totals. With `follow`, it waits for the calls still to come."""
    followed = FollowedRun(run.location, Pricer(prices))
    _, opened = followed.now()
    if not follow:
        _rows_of(opened, thread)
    click.echo(styled(_title(run), bold=True))
    printer = _Printer(thread)
    printer.print_news(opened)
    with suppress(KeyboardInterrupt):
        while follow and opened.outline.is_recording:
            time.sleep(_PAUSE_SECONDS)
            _, latest = followed.now()
            if latest is not opened:
                opened = latest
                printer.print_news(opened)
    summary, total = opened.outline.summary, Bill([run], prices).total()
    ending = "recording" if opened.outline.is_recording else summary.ended
    facts = ending, str(summary.grade or (summary.result or "").upper())
    words = [counted(total.calls, "call"), spent(total), *filter(None, facts)]
    click.echo(f"\n{styled(one_line(', '.join(words)), bold=True)}")


def print_round(run: Run, prices: Sequence[OwnPrice], round: int, thread: int | None) -> None:
    """Prints each try of a round, and what the tool said to it."""
    opened = read_run(run, Pricer(prices))
    rows = _rows_of(opened, opened.outline.main_thread if thread is None else thread)
    tries = [row for row in rows if row.round == round]
    if not tries:
        last = max((row.round for row in rows), default=0)
        raise InputError(f"there is no round {round:,}; that thread has {counted(last, 'round')}")
    click.echo(styled(_title(run), bold=True))
    conversation, findings = opened.conversation, {one.seq: one for one in opened.findings}
    for row in tries:
        contents = conversation.contents(conversation.by_seq[row.seq])
        click.echo("\n".join(_round_lines(row, contents, findings.get(row.seq))))
    later = (conversation.by_seq[row.seq] for row in rows if row.round > round)
    if child := next((call for call in later if call.parent == tries[-1].seq), None):
        title = styled(f"\nWhat came back, in round {child.round}", bold=True)
        click.echo("\n".join([title, *block_lines(conversation.contents(child).request)]))


class _Printer:
    """Prints each call once. A finding may come later than its call, with the tool's answer."""

    def __init__(self, thread: int | None) -> None:
        self._thread = thread
        self._printed: set[int] = set()
        self._flagged: set[int] = set()

    def print_news(self, opened: OpenRun) -> None:
        conversation, findings = opened.conversation, {one.seq: one for one in opened.findings}
        for row in opened.outline.rows:
            if self._thread not in (None, row.thread):
                continue
            finding = findings.get(row.seq)
            if row.seq not in self._printed:
                contents = conversation.contents(conversation.by_seq[row.seq])
                click.echo("\n".join(_round_lines(row, contents, finding)))
            elif finding and row.seq not in self._flagged:
                click.echo(f"\n{_wasted(row, finding)}")
            self._printed.add(row.seq)
            if finding:
                self._flagged.add(row.seq)


def _rows_of(opened: OpenRun, thread: int | None) -> list[Row]:
    """Returns the rows of a thread, or all. Raises InputError if the run has no such thread."""
    rows = [row for row in opened.outline.rows if thread in (None, row.thread)]
    if thread is not None and not rows:
        threads = counted(len(opened.outline.threads), "thread")
        raise InputError(f"there is no thread {thread:,}; the run has {threads}")
    return rows


def _title(run: Run) -> str:
    summary = run.summary
    return one_line(", ".join(filter(None, (run.id, summary.tool, summary.model, summary.task))))


def _place(row: Row) -> str:
    if row.thread == 0:
        return f"Call {row.round} outside any thread"
    return f"Round {row.round}" + ("" if row.thread == 1 else f" of thread {row.thread}")


def _round_lines(row: Row, contents: Contents, finding: Finding | None) -> Iterator[str]:
    title = _place(row) + (f" ({row.follows})" if row.follows else "")
    yield f"\n{styled(title, bold=True, underline=True)}  {styled(_figures(row), dim=True)}"
    for change in contents.changes:
        yield styled(change.title, fg="magenta")
        yield from changed_lines(change.before, change.after)
    if row.cache_break:
        yield styled(f"The cache broke: {row.cache_break}", fg="magenta")
    yield from block_lines([*contents.request, *contents.reply])
    if row.stop_reason not in (None, "stop", "tool_calls"):
        yield styled(one_line(f"The reply stopped on {row.stop_reason}"), fg="red")
    if contents.error:
        yield from labelled("Error", "red", contents.error)
    yield from (styled(one_line(note), fg="magenta") for note in contents.notes)
    if contents.repaired:
        yield styled("What the tool got instead:", fg="magenta")
    yield from block_lines([*contents.repaired, *contents.answer])
    if finding:
        yield _wasted(row, finding)


def _wasted(row: Row, finding: Finding) -> str:
    line = one_line(f"{_place(row)} was wasted, {finding.kind}: {finding.detail}")
    return styled(line, fg="yellow", bold=True)


def _figures(row: Row) -> str:
    counts = (
        *((row.input, "fresh"), (row.cache_read or None, "cached")),
        *((row.cache_write or None, "written"), (row.output, "output")),
    )
    used = [f"{tokens(count)} {name}" for count, name in counts if count is not None]
    cost = "cost unknown" if row.cost_usd is None else dollars(row.cost_usd)
    if row.priced_by == "in part":
        cost = f"over {cost}"
    elif row.priced_by == "not billed":
        cost = row.priced_by
    return one_line(", ".join(filter(None, [row.model, *(used or ["tokens unknown"]), cost])))
