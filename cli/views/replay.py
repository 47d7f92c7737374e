"""How a replay looks."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from reheard.analysis.bill import Bill
from reheard.analysis.frames import TOKENS
from reheard.cli.views import notices, tables
from reheard.cli.views import outcome as outcome_view
from reheard.cli.views.cost import spent
from reheard.cli.views.tables import Column, print_json, print_rows, styled
from reheard.common.text import counted, dollars, markdown_inline, one_line, printable
from reheard.replay.actions import Code
from reheard.replay.diff import CHANGES, Comparison, Difference, Replayed
from reheard.replay.parsers.base import Parsed
from reheard.replay.turns import Turn
from reheard.traces.schema.call import CallReply

_SHOWN_IN_FULL = 10
_RUNS_NAMED = 5
_COLOURS = {"lost": "red", "changed": "yellow", "recovered": "green"}
_ROW_FIELDS = ["run", "thread", "round", "change", "cause"]


class ReplayView:
    def __init__(self, comparison: Comparison, results: Sequence[Replayed], bill: Bill) -> None:
        self._comparison, self._results, self._bill = comparison, results, bill
        self._differences = [(i, d) for i, one in enumerate(results) for d in one.differences]
        self._spent = self._bill.total()
        self._wasted = self._bill.of(
            (index, d.turn.call.seq) for index, d in self._differences if d.change == "recovered"
        )
        changes = Counter[str](difference.change for _, difference in self._differences)
        changes.update(d.change for replayed in results for d in replayed.guard_differences)
        self.totals: dict[str, Any] = {
            "runs": len(results),
            "rounds": sum(replayed.rounds for replayed in results),
            **{change: changes[change] for change in ("recovered", "lost", "changed")},
            "stalled_runs": sum(replayed.stalled_on is not None for replayed in results),
            **{change: changes[change] for change in ("caught", "missed")},
            "parser_faults": comparison.parser.faults,
            "baseline_faults": comparison.baseline.faults,
            "cost_usd": self._spent.cost_usd,
            "unpriced_calls": self._spent.unpriced_calls,
            "wasted_cost_usd": self._wasted.cost_usd if self._wasted.calls else 0.0,
            "wasted_tokens": {
                name: getattr(self._wasted, name) if self._wasted.calls else 0 for name in TOKENS
            },
        }
        self._outcomes = [(one.run, one.outcome) for one in results if one.outcome]
        if self._outcomes:
            self.totals |= outcome_view.totals([outcome for _, outcome in self._outcomes])

    def print(self, format: str, *, show_all: bool | None = None) -> None:
        if format == "json":
            specs = {
                "parser": self._comparison.parser.spec,
                "baseline": self._comparison.baseline.spec,
            }
            print_json(
                {**specs, "totals": self.totals, "runs": list(map(_as_object, self._results))}
            )
        elif format == "table":
            if show_all is None:
                show_all = len(self._differences) <= _SHOWN_IN_FULL
            notices.echo(
                "\n".join(
                    [
                        *self._headline(),
                        *self._groups(show_all),
                        *self._stalls(),
                        *outcome_view.lines(self._outcomes),
                    ]
                )
            )
        else:
            if format == "markdown":
                notices.echo("".join(f"- {markdown_inline(line)}\n" for line in self._headline()))
            rows = [{"run": self._results[i].run.id, **d.as_row()} for i, d in self._differences]
            print_rows(rows, list(map(Column, _ROW_FIELDS)), format)

    def _headline(self) -> Iterator[str]:
        totals, comparison = self.totals, self._comparison
        yield printable(f"{comparison.parser.spec} against {comparison.baseline.spec}")
        changes = ", ".join(f"{totals[c]:,} {c}" for c in ("recovered", "lost", "changed"))
        yield f"{counted(totals['runs'], 'run')}, {counted(totals['rounds'], 'round')}: {changes}"
        if self._wasted.calls:
            line = f"Spent on wasted rounds: {spent(self._wasted)}"
            whole = self._spent.cost_usd
            if whole and self._wasted.cost_usd is not None:
                line += f" ({self._wasted.cost_usd / whole:.0%} of {dollars(whole)})"
            yield line
        if self._outcomes:
            yield outcome_view.grid_line([outcome for _, outcome in self._outcomes])
        if comparison.guards:
            new, old = (printable(guard.spec) for guard in comparison.guards)
            verdicts = f"{totals['caught']:,} caught, {totals['missed']:,} missed"
            yield f"Guard {new} against {old}: {verdicts}"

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
    room = max(tables.terminal_width(), 40) - 12
    for number, line in enumerate(lines):
        shown = printable(line[: room + 1]).expandtabs(4)
        cut = shown if len(shown) <= room else shown[: room - 1] + "…"
        yield f"    {styled(f'{label if number == 0 else "":6}', dim=True)}  {cut}".rstrip()


def _telling_lines(text: str) -> list[str]:
    """The lines with fences or tags, with their neighbours, and the reply's end."""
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
    return shown + [f"and {more} more"] * (more > 0)
