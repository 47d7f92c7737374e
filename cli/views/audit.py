"""Prints an audit."""

from collections.abc import Sequence
from dataclasses import asdict, fields

from reheard.analysis.audit import Audit, WastedRound
from reheard.cli.views import notices, tables
from reheard.cli.views.cost import spent
from reheard.cli.views.tables import COST, UNPRICED, Column, print_rows
from reheard.common.text import counted, one_line, tokens

_CAUSES = [
    Column("kind"),
    Column("detail", "cause"),
    Column("model"),
    Column("calls", "rounds", tables.count, is_number=True),
    Column("tokens", show=tokens, is_number=True),
    COST,
    UNPRICED,
]
_RATES = [
    Column("kind"),
    Column("wasted", show=tables.count, is_number=True),
    Column("rounds", "of rounds", tables.count, is_number=True),
    Column("rate", show="{:.1%}".format, is_number=True),
    COST,
    UNPRICED,
]


def print_audit(audit: Audit, keys: Sequence[str], format: str) -> None:
    """Prints rates if there are `keys`, and otherwise causes, or for JSON and CSV each round."""
    if keys:
        columns = [*map(Column, dict.fromkeys(keys)), *_RATES]
        print_rows(audit.by(keys).to_dicts(), columns, format)
    elif format in ("json", "csv"):
        columns = [Column(field.name) for field in fields(WastedRound)]
        print_rows(list(map(asdict, audit.findings)), columns, format)
    else:
        _print_causes(audit, format)
    if audit.unread:
        notices.notice(
            f"left out: {counted(len(audit.unread), 'run')} with no reply that can be read, "
            f"such as {one_line(audit.unread[0].id)}"
        )
    for caveat in audit.caveats():
        notices.notice(caveat)


def _print_causes(audit: Audit, format: str) -> None:
    runs = len(audit.bill.runs) - len(audit.unread)
    looked_at = f"{counted(audit.rounds, 'round')} of {counted(runs, 'run')}"
    wasted = audit.wasted
    if not audit.rounds:
        notices.echo("There is no call to audit; record some with: reheard record -- YOUR-TOOL")
        return
    if not wasted.calls:
        notices.echo(f"Nothing found in {looked_at}.")
        return
    notices.echo(f"{counted(wasted.calls, 'wasted round')} in {looked_at}: {spent(wasted)}\n")
    rows = audit.causes().to_dicts()
    print_rows(rows, _CAUSES, format)
    notices.echo(f"\nFor the first of these, see run {one_line(rows[0]['first_seen'])}.")
