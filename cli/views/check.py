"""How the result of `check` looks."""

from collections.abc import Sequence

from reheard.cli.views import notices
from reheard.cli.views.grade import grade_lines
from reheard.cli.views.tables import Column, Row, print_rows
from reheard.common.text import counted, one_line
from reheard.lab.check import Checked
from reheard.traces.schema.grade import Grade


def print_checks(checks: Sequence[Checked], format: str) -> None:
    checks = sorted(checks, key=lambda one: one.task)
    columns = [Column("task"), Column("workspace"), Column("solution")]
    columns.append(Column("sound", show=lambda is_sound: "yes" if is_sound else "NO"))
    print_rows([_row(one, format) for one in checks], columns, format)
    if format != "table":
        return
    for one in checks:
        if one.problem:
            notices.echo(f"\n{one_line(one.task)}: {one_line(one.problem)}")
            if one.evidence:
                for line in grade_lines(one.evidence):
                    notices.echo(f"  {line}")
    if unsolved := sum(not (one.problem or one.solution) for one in checks):
        notices.notice(
            f"for {counted(unsolved, 'task')} with no solution, no PASS was shown to be possible"
        )


def _row(one: Checked, format: str) -> Row:
    def shown(grade: Grade | None) -> str | None:
        if grade is None:
            return None
        if grade.result is None:
            return "error"
        return str(grade) if format == "table" else grade.result

    evidence = one.evidence if one.problem else None
    return {
        "task": one.task,
        "workspace": shown(one.start),
        "solution": shown(one.solution),
        "sound": one.problem is None,
        "problem": one.problem,
        "failed": list(evidence.failed) if evidence else [],
        "missing": list(evidence.missing) if evidence else [],
    }
