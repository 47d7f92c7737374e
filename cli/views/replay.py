"""Prints a replay."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from reheard.analysis.frames import TOKENS
from reheard.cli.views import notices, tables
from reheard.cli.views import outcome as outcome_view
from reheard.cli.views.cost import spent
from reheard.cli.views.tables import Column, print_json, print_rows, styled
from reheard.common.text import counted, dollars, markdown_inline, one_line, printable
from reheard.lab.replay import GradeTotals, Replay
from reheard.replay.actions import Code
from reheard.replay.diff import CHANGES, Difference, Replayed
from reheard.replay.parsers.base import Parsed
from reheard.replay.turns import Turn
from reheard.traces.schema.call import CallReply

_SHOWN_IN_FULL = 10
_RUNS_NAMED = 5
_COLOURS = {"lost": "red", "changed": "yellow", "recovered": "green"}
_ROW_FIELDS = ["run", "thread", "round", "change", "cause"]


class ReplayView:
    def __init__(self, replay: Replay) -> None:
        self._replay, self._results, self._bill = replay, replay.results, replay.bill
        self._differences = [(i, d) for i, one in enumerate(self._results) for d in one.differences]
        self._outcomes = [(one.run, one.outcome) for one in self._results if one.outcome]

    def print(self, format: str, *, show_all: bool | None = None) -> None:
        replay = self._replay
        if format == "json":
            runs = list(map(_as_object, self._results))
            specs = {"parser": replay.parser, "baseline": replay.baseline}
            print_json({**specs, "totals": self._totals(), "runs": runs})
        elif format == "table":
            in_full = len(self._differences) <= _SHOWN_IN_FULL if show_all is None else show_all
            lines = [*self._headline(), *self._groups(in_full), *self._stalls()]
            notices.echo("\n".join([*lines, *outcome_view.lines(self._outcomes, show_all)]))
        else:
            if format == "markdown":
                notices.echo("".join(f"- {markdown_inline(line)}\n" for line in self._headline()))
            rows = [{"run": self._results[i].run.id, **d.as_row()} for i, d in self._differences]
            print_rows(rows, list(map(Column, _ROW_FIELDS)), format)

    def _totals(self) -> dict[str, Any]:
        replay, spend, wasted = self._replay, self._bill.total(), self._replay.wasted
        return {
            **asdict(replay.totals),
            "cost_usd": spend.cost_usd,
            "unpriced_calls": spend.unpriced_calls,
            "wasted_cost_usd": wasted.cost_usd if wasted.calls else 0.0,
            "wasted_tokens": {
                name: getattr(wasted, name) if wasted.calls else 0 for name in TOKENS
            },
            **(asdict(replay.grades) if replay.grades else {}),
        }

    def _headline(self) -> Iterator[str]:
        replay, totals, wasted = self._replay, self._replay.totals, self._replay.wasted
        yield printable(f"{replay.parser} against {replay.baseline}")
        changes = (
            f"{totals.recovered:,} recovered, {totals.lost:,} lost, {totals.changed:,} changed"
        )
        yield f"{counted(totals.runs, 'run')}, {counted(totals.rounds, 'round')}: {changes}"
        if wasted.calls:
            line = f"Spent on wasted rounds: {spent(wasted)}"
            whole = self._bill.total().cost_usd
            if whole and wasted.cost_usd is not None:
                line += f" ({wasted.cost_usd / whole:.0%} of {dollars(whole)})"
            yield line
        if replay.grades:
            yield _grade_line(replay.grades)
        if replay.guards:
            new, old = map(printable, replay.guards)
            yield f"Guard {new} against {old}: {totals.caught:,} caught, {totals.missed:,} missed"

    def _groups(self, show_all: bool) -> Iterator[str]:
        groups = defaultdict(list)
        for index, difference in self._differences:
            groups[difference.change, difference.cause].append((index, difference))
        for change, cause in sorted(groups, key=lambda k: (CHANGES.index(k[0]), -len(groups[k]))):
            members = groups[change, cause]
            shortest = min(members, key=lambda one: len(one[1].turn.reply.text))
            members.sort(key=lambda one: one is not shortest)
            spend = self._bill.of((index, d.turn.call.seq) for index, d in members)
            title = f"{change}: {cause} ({counted(len(members), 'round')}, {spent(spend)})"
            yield "\n" + styled(title, fg=_COLOURS[change], bold=True)
            for index, difference in members if show_all else members[:1]:
                yield from self._in_full(index, difference)
            if not show_all and len(members) > 1:
                yield "\n  Also (--all shows each):"
                yield from self._named((index, d.turn) for index, d in members[1:])

    def _in_full(self, index: int, difference: Difference) -> Iterator[str]:
        yield f"\n  {printable(self._results[index].run.id)}, round {_place(difference.turn)}"
        yield from _labelled("reply", _telling_lines(difference.turn.reply.text))
        yield from _labelled("before", _actions(difference.before))
        yield from _labelled("after", _actions(difference.after))

    def _named(self, turns: Iterable[tuple[int, Turn[CallReply]]]) -> Iterator[str]:
        by_run = defaultdict(list)
        for index, turn in sorted(turns, key=lambda one: (one[0], one[1].call.seq)):
            by_run[index].append(_place(turn))
        for index, places in list(by_run.items())[:_RUNS_NAMED]:
            line = f"{printable(self._results[index].run.id)}: round {', '.join(places)}"
            yield textwrap.fill(line, 80, initial_indent=" " * 4, subsequent_indent=" " * 6)
        if len(by_run) > _RUNS_NAMED:
            yield f"    and in {counted(len(by_run) - _RUNS_NAMED, 'more run')}"

    def _stalls(self) -> Iterator[str]:
        found = defaultdict(list)
        for replayed in self._results:
            for difference in replayed.guard_differences:
                found[f"{difference.change} by the guard"].append((replayed.run, difference.turn))
            if replayed.stalled_on:
                found["ended on a stall"].append((replayed.run, replayed.stalled_on))
        for title, members in sorted(found.items(), reverse=True):
            yield "\n" + styled(f"{title} ({len(members):,})", bold=True)
            for run, turn in members[:_SHOWN_IN_FULL]:
                yield f"  {printable(run.id)}, round {_place(turn)}"
                yield from _labelled("reply", turn.reply.text.strip().split("\n")[-1:])


def _grade_line(grades: GradeTotals) -> str:
    """Counts the settled runs alone, so that both sides have the same ones."""
    before = grades.passed_before - grades.inconclusive_passed_before
    parts = []
    if grades.settled:
        parts.append(f"PASS {before}/{grades.settled} -> {grades.passed_after}/{grades.settled}")
    if grades.inconclusive:
        parts.append(f"{grades.inconclusive} inconclusive")
    had_passed = grades.inconclusive_passed_before
    return ", ".join(parts) + (f" ({had_passed} had passed)" if had_passed else "")


def _as_object(replayed: Replayed) -> dict[str, Any]:
    return {
        "run": replayed.run.id,
        "rounds": [difference.as_row() for difference in replayed.differences],
        **({"outcome": replayed.outcome} if replayed.outcome else {}),
        "ended_on_stall": replayed.stalled_on is not None,
        "guard": [
            {"thread": d.turn.call.thread, "round": d.turn.call.round, "change": d.change}
            for d in replayed.guard_differences
        ],
    }


def _place(turn: Turn[CallReply]) -> str:
    thread = "" if turn.call.thread == 1 else f" (thread {turn.call.thread})"
    return f"{turn.call.round}{thread}"


def _labelled(label: str, lines: Sequence[str]) -> Iterator[str]:
    width = max(tables.terminal_width(), 40) - 12
    for number, line in enumerate(lines):
        shown = printable(line[: width + 1]).expandtabs(4)
        cut = shown if len(shown) <= width else shown[: width - 1] + "…"
        yield f"    {styled(f'{label if number == 0 else "":6}', dim=True)}  {cut}".rstrip()


def _telling_lines(text: str) -> list[str]:
    """Picks the lines with fences or tags, with their neighbours, and the reply's end."""
    lines = text.strip().split("\n")
    marked = [i for i, line in enumerate(lines) if _is_marked(line)] or [0]
    wanted = {i + step for i in marked[:3] + marked[-2:] for step in (-1, 0, 1)} | {len(lines) - 1}
    return _excerpt(lines, {i for i in wanted if i >= marked[0]})


def _is_marked(line: str) -> bool:
    return any(mark in line for mark in ("```", "~~~", "<tool", "<|", "<function", "<invoke"))


def _excerpt(lines: Sequence[str], wanted: set[int]) -> list[str]:
    shown: list[str] = []
    for number, line in enumerate(lines):
        if number in wanted or {number - 1, number + 1} <= wanted:
            shown.append(line)
        elif shown[-1:] != ["…"] and shown:
            shown.append("…")
    return shown


def _actions(parsed: Parsed) -> list[str]:
    if not parsed.actions:
        return [f"error: {one_line(parsed.error)}" if parsed.error else "no action"]
    shown = []
    for action in parsed.actions[:4]:
        lines = str(action).strip().split("\n")
        fences = [i for i, line in enumerate(lines) if "```" in line][:2]
        first, *rest = _excerpt(lines, {0, *fences, len(lines) - 1})
        label = f"{action.language or 'code'}: " if isinstance(action, Code) else "call: "
        shown += [label + first, *(" " * len(label) + line for line in rest)]
    more = len(parsed.actions) - 4
    return [*shown, f"and {more} more"] if more > 0 else shown
