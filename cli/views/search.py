"""Prints the rounds that hold a text."""

from collections.abc import Sequence
from functools import partial

from reheard.cli.views import notices
from reheard.cli.views.tables import Column, print_rows
from reheard.common.text import counted, one_line
from reheard.traces.store.run import Run
from reheard.viewer.search import Hit, candidates, hits_in

_LEAD = 12
_COLUMNS = [
    Column("run"),
    Column("thread", is_number=True),
    Column("round", is_number=True),
    Column("where"),
    Column("text"),
]


def print_hits(runs: Sequence[Run], text: str, format: str) -> None:
    likely = list(candidates(runs, text))
    found = notices.map_with_progress(partial(hits_in, text=text), likely, "Searching")
    rows = [
        {"run": run.id, "thread": hit.thread, "round": hit.round, "where": hit.where}
        | {"text": _excerpt(hit, format)}
        for run, hits in zip(likely, found, strict=True)
        for hit in hits
    ]
    if rows or format != "table":
        print_rows(rows, _COLUMNS, format)
    if not runs:
        notices.notice("no run is recorded yet; try: reheard record -- YOUR-TOOL")
    elif not rows:
        notices.notice(f"no round of {counted(len(runs), 'run')} holds {one_line(text, 60)}")


def _excerpt(hit: Hit, format: str) -> str:
    """Returns the match in its line. A table may cut the end, so there it comes early."""
    before = hit.before.rpartition("\n")[2]
    if format == "table" and len(before) > _LEAD:
        before = f"…{before[-_LEAD:]}"
    return before + hit.match + hit.after.partition("\n")[0]
