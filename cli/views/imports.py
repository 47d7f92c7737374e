"""What `import` says that it did."""

from pathlib import Path

from reheard.cli.views import notices
from reheard.common.errors import InputError
from reheard.common.text import counted
from reheard.traces.importers.batch import ImportReport, format_names

_NAMED_FILES = 3


def print_report(report: ImportReport, out: Path, *, discovered: bool) -> None:
    """Prints what was found, imported and left out. Raises InputError if there was nothing."""
    has_runs = report.imported or report.unchanged
    if not (has_runs or report.failures):
        raise InputError(_why_nothing(report, discovered=discovered))
    if discovered:
        for (tool, folder), sessions in report.found.items():
            notices.echo(f"Found {counted(sessions, 'session')} of {tool} in {folder}.")
    for error in report.failures:
        notices.notice(str(error))
    if has_runs:
        new = [one.run.summary for one in report.imported if one.is_new]
        calls, graded = sum(run.calls for run in new), sum(run.result is not None for run in new)
        old = report.unchanged + len(report.imported) - len(new)
        known = f"; {old:,} already there" if old else ""
        what = f"{counted(len(new), 'run')} ({counted(calls, 'call')}, {graded:,} graded)"
        notices.echo(f"Imported {what} into {out}{known}.")
    if report.without_calls:
        notices.echo(f"Left out, with no model call: {counted(report.without_calls, 'log')}.")
    if report.unknown:
        named = ", ".join(Path(path).name for path in report.unknown[:_NAMED_FILES])
        files = counted(len(report.unknown), "file")
        notices.echo(f"Left out, with no model call in a known format: {files}, such as {named}.")


def _why_nothing(report: ImportReport, *, discovered: bool) -> str:
    if report.without_calls:
        return f"found {counted(report.without_calls, 'log')}, but no model call to import"
    if discovered:
        return "found no log in the tools' usual folders; name one, as in: reheard import PATH"
    return f"found no log to import; reheard reads those of {', '.join(format_names())}"
