"""Rows in each output format. Recorded text stays text in all of them."""

import csv
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import click
import msgspec
from rich.cells import cell_len, set_cell_size

from reheard.common.jsonutil import dumps, encode
from reheard.common.text import dollars, markdown_inline, one_line, printable, tokens

type Row = Mapping[str, Any]

_UNKNOWN = "-"
_NARROWEST = 10
_GAP = "  "


@dataclass(frozen=True, slots=True)
class Column:
    """How a table shows one key of its rows."""

    key: str
    title: str | None = None
    show: Callable[[Any], str] = str
    is_number: bool = False
    optional: bool = False
    """Left out of a table in which it would be all zero or empty."""


def count(number: int) -> str:
    return f"{number:,}"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


RUNS = Column("runs", show=count, is_number=True)
CALLS = Column("calls", show=count, is_number=True)
TOKENS = [
    Column("input", "fresh", tokens, is_number=True),
    Column("cache_read", "cached", tokens, is_number=True),
    Column("cache_write", "written", tokens, is_number=True, optional=True),
    Column("output", show=tokens, is_number=True),
]
COST = Column("cost_usd", "cost", dollars, is_number=True)
UNPRICED = Column("unpriced_calls", "unpriced", count, is_number=True, optional=True)


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(encode(value)), nl=False)
    click.echo()


def print_rows(rows: Sequence[Row], columns: Sequence[Column], format: str) -> None:
    """Prints rows. JSON and CSV carry every field exactly; the other formats show `columns`."""
    if format == "json":
        print_json(rows)
    elif format == "csv":
        keys = list(rows[0]) if rows else [column.key for column in columns]
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([map(_csv_cell, keys), *([_csv_cell(r[k]) for k in keys] for r in rows)])
    else:
        shown = [c for c in columns if not c.optional or any(row.get(c.key) for row in rows)]
        titles = [column.key if column.title is None else column.title for column in shown]
        cells = [titles, *([_cell(row, column) for column in shown] for row in rows)]
        lay_out = _markdown if format == "markdown" else _aligned
        click.echo("\n".join(lay_out(cells, shown)))


def _cell(row: Row, column: Column) -> str:
    value = row.get(column.key, "")
    if value is None:
        return _UNKNOWN
    if value == "":
        return ""
    return one_line(column.show(value))


def _csv_cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    plain = msgspec.to_builtins(value)
    text = printable(plain if isinstance(plain, str) else dumps(plain))
    # A spreadsheet would run these as formulas.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown(cells: list[list[str]], columns: Sequence[Column]) -> list[str]:
    titles, *rows = ([markdown_inline(cell) for cell in row] for row in cells)
    rule = ["--:" if column.is_number else "---" for column in columns]
    return [f"| {' | '.join(row)} |" for row in (titles, rule, *rows)]


def _aligned(cells: list[list[str]], columns: Sequence[Column]) -> list[str]:
    """Lays out a table. To fit a terminal, text is cut, and numbers move to a second table.

    rich's own tables cut numbers too, and take 0.7 s for 1,000 rows, which is twice all of `runs`.
    """
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    texts = [index for index, column in enumerate(columns) if not column.is_number]
    numbers = [index for index, column in enumerate(columns) if column.is_number]
    limit = terminal_width() if sys.stdout.isatty() else sys.maxsize  # in a pipe nothing is cut

    def is_too_wide() -> bool:
        return sum(widths[index] + len(_GAP) for index in texts + numbers) - len(_GAP) > limit

    while is_too_wide() and any(widths[index] > _NARROWEST for index in texts):
        widths[max(texts, key=widths.__getitem__)] -= 1
    moved = []
    while is_too_wide() and len(numbers) > 1:
        moved.append(numbers.pop())
    shown = sorted(texts + numbers)
    lines = (_GAP.join(_fitted(row[i], widths[i], columns[i]) for i in shown) for row in cells)
    title, *rows = map(str.rstrip, lines)
    if moved:
        rest = sorted(texts + moved)
        below = _aligned([[row[i] for i in rest] for row in cells], [columns[i] for i in rest])
        rows += ["", *below]
    return [styled(title, bold=True), *rows]


def _fitted(cell: str, width: int, column: Column) -> str:
    if cell_len(cell) > width:
        return set_cell_size(cell, width - 1) + "…"
    return cell.rjust(width) if column.is_number else set_cell_size(cell, width)


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def styled(text: str, **style: Any) -> str:
    """Styles text, unless NO_COLOR is set. click.echo takes the style off again in a pipe."""
    return text if os.environ.get("NO_COLOR") else click.style(text, **style)
