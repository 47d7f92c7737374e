"""How a grade looks."""

from collections.abc import Sequence

import click

from reheard.common.text import counted, one_line, printable
from reheard.traces.schema.grade import Grade

_TESTS_SHOWN = 5
_LINE_WIDTH = 200


def grade_lines(grade: Grade, output_lines: int = 12) -> list[str]:
    """Returns the lines that explain a grade, to go under `str(grade)`. A PASS has none."""
    if grade.result == "pass":
        return []
    lines = [one_line(grade.reason)] if grade.reason else []
    lines += _tests("failed", grade.failed)
    lines += _tests("did not run", grade.missing)
    if grade.tried_network:
        lines.append("the grader tried to reach the network, which the sandbox does not have")
    printed = printable(click.unstyle(grade.output or ""))
    output = [line for line in printed.split("\n") if line.strip()]
    ended = "the grader" if grade.exit_code is None else f"exit code {grade.exit_code}; the grader"
    if output and output_lines:
        lines.append(f"{ended} printed{', in the end' if len(output) > output_lines else ''}:")
        lines += (f"  {line[:_LINE_WIDTH]}" for line in output[-output_lines:])
    elif not output and grade.exit_code is not None:
        lines.append(f"{ended} printed nothing")
    return lines


def _tests(verb: str, tests: Sequence[str]) -> list[str]:
    if not tests:
        return []
    lines = [f"{counted(len(tests), 'test')} {verb}:"]
    lines += (f"  {one_line(test, _LINE_WIDTH)}" for test in tests[:_TESTS_SHOWN])
    if len(tests) > _TESTS_SHOWN:
        lines.append(f"  and {len(tests) - _TESTS_SHOWN:,} more")
    return lines
