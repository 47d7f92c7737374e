"""How an audit looks."""

from collections.abc import Sequence

from reheard.analysis.frames import TOKENS
from reheard.analysis.rounds import causes, findings_frame
from reheard.cli.views import notices, tables
from reheard.cli.views.cost import bill_of, spent
from reheard.cli.views.tables import COST, Column, print_rows
from reheard.common.text import counted, one_line, tokens
from reheard.replay.audit import audit
from reheard.traces.store.run import Run

_FIELDS = ["run", "thread", "round", "kind", "dialect", "detail", "model", *TOKENS, "cost_usd"]


def print_audit(runs: Sequence[Run], format: str) -> None:
    found = notices.spreading(audit, runs, "Auditing")
    bill = bill_of(runs)
    findings = findings_frame(bill, found)
    if format in ("json", "csv"):
        return print_rows(findings.select(_FIELDS).to_dicts(), list(map(Column, _FIELDS)), format)
    rounds = set(findings.select("run_index", "seq").iter_rows())
    looked_at = f"{counted(bill.total().calls, 'call')} of {counted(len(runs), 'run')}"
    if not rounds:
        return notices.echo(f"Nothing found in {looked_at}.")
    notices.echo(
        f"{counted(len(rounds), 'wasted round')} in {looked_at}: {spent(bill.of(rounds))}\n"
    )
    rows = causes(findings).to_dicts()
    columns = [
        Column("kind"),
        Column("detail", "cause"),
        Column("model"),
        Column("calls", "rounds", tables.count, is_number=True),
        Column("tokens", show=tokens, is_number=True),
        COST,
    ]
    print_rows(rows, columns, format)
    return notices.echo(f"\nFor the first of these, see run {one_line(rows[0]['first_seen'])}.")
