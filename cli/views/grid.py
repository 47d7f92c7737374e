"""How a grid looks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

from reheard.analysis.bill import Bill, Spend
from reheard.cli.views import notices, tables
from reheard.cli.views.cost import print_caveats
from reheard.cli.views.grade import grade_lines
from reheard.cli.views.tables import COST, Column, Row, print_rows
from reheard.common.text import counted, one_line, tokens
from reheard.lab.grid.runner import CellResult

_CELLS_EXPLAINED = 8
_OUTPUT_LINES = 4
_COLUMNS = [
    Column("task"),
    Column("tool"),
    Column("model"),
    Column("result", show=str.upper),
    Column("calls", "requests", tables.count, is_number=True),
    Column("tokens", show=tokens, is_number=True),
    COST,
    Column("edited_tests", "", lambda edited: "edited the tests" if edited else "", optional=True),
]


def print_grid(results: Sequence[CellResult], format: str) -> None:
    """Prints a row for each cell, then why some did not pass, and each tool's score."""
    results = sorted(results, key=lambda result: (result.cell.task.name, result.run is None))
    bill = Bill([result.run for result in results if result.run])
    spends = iter(bill.each_run())
    rows = [_row(result, next(spends) if result.run else bill.of([])) for result in results]
    print_rows(rows, _COLUMNS, format)
    if format == "table":
        notices.echo("\n".join([*_explanations(results), "", *_scores(rows)]))
    for error in dict.fromkeys(f"{row['tool']}: {row['error']}" for row in rows if row["error"]):
        notices.notice(error)
    print_caveats(bill)


def _row(result: CellResult, spend: Spend) -> Row:
    cell, run = result.cell, result.run
    grade = run.summary.grade if run else None
    return {
        "tool": cell.tool.name,
        "model": cell.model,
        "task": cell.task.name,
        "repeat": cell.repeat,
        "result": "error" if result.error or not run else run.summary.result,
        "error": result.error,
        "edited_tests": result.edited_tests,
        "run": run.id if run else None,
        "runs": 1 if run else 0,
        **asdict(spend),
        "tokens": spend.tokens,
        "reason": grade.reason if grade else None,
        "failed": list(grade.failed) if grade else [],
        "missing": list(grade.missing) if grade else [],
    }


def _explanations(results: Sequence[CellResult]) -> list[str]:
    """Says what the grader found in the first few cells that did not pass."""
    paragraphs = []
    for result in results:
        cell, run = result.cell, result.run
        grade = run.summary.grade if run else None
        is_graders_doing = grade and (grade.result is None or not result.error)
        if run and grade and is_graders_doing and (lines := grade_lines(grade, _OUTPUT_LINES)):
            title = one_line(f"{cell.task.name}, {cell.tool.name}, run {run.id}: {grade}")
            paragraphs.append("\n  ".join([f"\n{title}", *lines]))
    if (more := len(paragraphs) - _CELLS_EXPLAINED) > 0:
        paragraphs[_CELLS_EXPLAINED:] = [f"\nand {more:,} more: see each run's summary.json"]
    return paragraphs


def _scores(rows: Sequence[Row]) -> list[str]:
    """Counts each tool's passes. An error is no FAIL, so it is left out."""
    results = defaultdict(list)
    several_models = len({row["model"] for row in rows}) > 1
    for row in rows:
        name = f"{row['tool']} on {row['model']}" if several_models else row["tool"]
        results[name].append(row["result"])
    lines = []
    for name, found in results.items():
        errors = found.count("error")
        line = f"{one_line(name)}: PASS {found.count('pass')}/{len(found) - errors}"
        lines.append(f"{line}, {counted(errors, 'error')}" if errors else line)
    return lines
