"""How one run looks, round by round."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from reheard.analysis.bill import Bill
from reheard.analysis.prompt_breakdown import SHARES
from reheard.analysis.rounds import analyze
from reheard.cli.views import notices, tables
from reheard.cli.views.cost import spent
from reheard.cli.views.tables import COST, TOKENS, Column, Row, print_rows
from reheard.common.text import counted, markdown_inline, one_line, tokens

_MOST_NOTES = 10
_CURVE_WIDTH = 12
_ACTION_WIDTH = 26


def print_analysis(bill: Bill, format: str) -> None:
    rows = analyze(bill)
    repairs = dict(bill.calls.select("seq", "repairs").iter_rows())
    for row in rows:
        row["repaired"] = [repair["kind"] for repair in repairs[row["seq"]]]
    if format in ("json", "csv"):
        print_rows(rows, [Column("round")], format)
        return
    summary = bill.runs[0].summary
    facts = summary.id, summary.tool, summary.model, summary.ended, (summary.result or "").upper()
    notices.echo(one_line(", ".join(filter(None, facts))))
    notices.echo(f"{counted(len(rows), 'call')}, {spent(bill.total())}\n")
    largest = max((sum(_segments(row)) for row in rows), default=0) or 1
    several_threads = len({row["thread"] for row in rows}) > 1
    shown = [line for row in rows for line in _lines(row, largest, several_threads)]
    columns = [Column("round", is_number=True), Column("curve", "tokens"), *TOKENS, COST]
    print_rows(shown, [*columns, Column("action")], format)
    notices.echo("\n░ cached  ▒ fresh  █ output")
    if repaired := [each for each in repairs.values() if each]:
        kinds = Counter(repair["kind"] for each in repaired for repair in each).most_common()
        replies = counted(len(repaired), "reply", "replies")
        notices.echo(f"\n{replies} repaired: {', '.join(f'{n} {kind}' for kind, n in kinds)}")
    escape = markdown_inline if format == "markdown" else one_line
    for title, notes in _where_it_went(rows):
        if notes:
            notices.echo(f"\n{title}")
            notices.echo("\n".join(f"- {escape(note)}" for note in notes[:_MOST_NOTES]))
        if len(notes) > _MOST_NOTES:
            notices.echo(f"- and {len(notes) - _MOST_NOTES} more")


def _where_it_went(rows: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
    sums = {name: sum(row[f"estimated_{name}"] or 0 for row in rows) for name in SHARES}
    whole = sum(sums.values())
    shares = [
        f"{name.replace('_', ' ')}: {n / whole:.0%}, about {tokens(n)}"
        for name, n in sums.items()
        if n
    ]
    yield "Where the input went, estimated by characters:", shares
    jumps = sorted(
        (row for row in rows if (row["growth"] or 0) > 0), key=lambda row: -row["growth"]
    )
    yield (
        "The largest jumps:",
        [f"round {r['round']}, +{tokens(r['growth'])}, {r['largest_addition']}" for r in jumps[:3]],
    )
    breaks = [f"round {row['round']}, {row['prefix_break']}" for row in rows if row["prefix_break"]]
    yield "Where the cached prefix broke:", breaks


def _segments(row: Row) -> list[int]:
    fresh = (row["input"] or 0) + (row["cache_write"] or 0)
    return [row["cache_read"] or 0, fresh, row["output"] or 0]


def _lines(row: dict[str, Any], largest: int, several_threads: bool) -> list[Row]:
    """Returns a line for the round, then one for each further action and each problem."""
    curve, so_far = "", 0
    for glyph, size in zip("░▒█", _segments(row), strict=True):
        so_far += size
        curve = curve.ljust(round(so_far / largest * _CURVE_WIDTH), glyph)
    error = row["error"]
    width = max(tables.terminal_width() - 80, 0) + _ACTION_WIDTH
    notes = [one_line(str(action), width) for action in row["actions"]]
    if row["follows"] in ("retry", "compaction"):
        notes.append(f"({row['follows']})")
    if error:
        notes.append(f"! {error['kind']}: {one_line(error['message'], 200)}")
    if row["findings"]:
        notes.append(f"! {', '.join(row['findings'])}")
    if row["action_error"]:
        notes.append(f"! {one_line(row['action_error'], width - 2)}")
    place = f"{row['thread']}.{row['round']}" if several_threads and row["round"] else row["round"]
    first = row | {"round": place, "curve": curve, "action": next(iter(notes), "")}
    return [first, *({"action": note} for note in notes[1:])]
