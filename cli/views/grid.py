"""How a grid looks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

from reheard.analysis.bill import Bill
from reheard.cli.views import notices, tables
from reheard.cli.views.cost import say_caveats
from reheard.cli.views.tables import COST, Column, Row, print_rows
from reheard.common.text import counted, one_line, tokens
from reheard.lab.grid.runner import CellResult


def print_grid(cells: Sequence[CellResult], format: str) -> None:
    bill = Bill([played.run for played in cells if played.run])
    spends = iter(bill.each_run())
    rows: list[Row] = []
    for played in sorted(cells, key=lambda one: one.run is None):
        cell, run = played.cell, played.run
        spend = next(spends) if run else bill.of([])
        row: dict[str, object] = {
            "tool": cell.tool,
            "model": cell.model,
            "task": cell.task.name,
            "repeat": cell.repeat,
        }
        row |= {
            "result": "error" if played.error or not run else run.summary.result,
            "error": played.error,
        }
        row |= {
            "edited_tests": played.edited_tests,
            "run": run.id if run else None,
            "runs": int(bool(run)),
        }
        rows.append(row | asdict(spend) | {"tokens": spend.tokens})
    rows.sort(key=lambda row: row["task"])
    columns = [
        Column("task"),
        Column("tool"),
        Column("model"),
        Column("result", show=str.upper),
        Column("calls", "requests", tables.count, is_number=True),
        Column("tokens", show=tokens, is_number=True),
        COST,
        Column("edited_tests", "", lambda edited: "edited the tests" * edited, optional=True),
    ]
    print_rows(rows, columns, format)
    if format == "table":
        notices.echo("\n" + "\n".join(_scores(rows)))
    for error in dict.fromkeys(f"{row['tool']}: {row['error']}" for row in rows if row["error"]):
        notices.notice(error)
    say_caveats(bill)


def _scores(rows: Sequence[Row]) -> list[str]:
    """An error is no FAIL, so it is left out of the count."""
    results = defaultdict(list)
    several_models = len({row["model"] for row in rows}) > 1
    for row in rows:
        results[row["tool"] + f" on {row['model']}" * several_models].append(row["result"])
    lines = []
    for name, found in results.items():
        errors = found.count("error")
        score = f"PASS {found.count('pass')}/{len(found) - errors}"
        lines.append(f"{one_line(name)}: {score}" + f", {counted(errors, 'error')}" * bool(errors))
    return lines
