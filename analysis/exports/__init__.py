"""A run in other tools' formats. An exporter is one module here and one entry in `_DOCUMENTS`."""

from io import BytesIO

import msgspec

from reheard.analysis.costs import Bill
from reheard.analysis.exports import atif, har, otlp
from reheard.analysis.frames import runs_frame
from reheard.traces.errors import InputError
from reheard.traces.jsontext import dumps

_DOCUMENTS = {"atif": atif.document, "har": har.document, "otlp": otlp.document}


def export(bill: Bill, format: str) -> bytes:
    """Parquet takes any number of runs, and the others one. No snapshot is ever part of it."""
    if format == "parquet":
        runs = runs_frame(bill.runs).select("run_index", "run", "tool", "task", "result")
        calls = runs.join(bill.calls, on="run_index", maintain_order="right")
        calls.drop("run_index").write_parquet(buffer := BytesIO())
        return buffer.getvalue()
    if len(bill.runs) != 1:
        raise InputError(f"{format} holds one run, and that names {len(bill.runs):,}; name one")
    costs = dict(bill.calls.select("seq", "cost_usd").iter_rows())
    return f"{msgspec.json.format(dumps(_DOCUMENTS[format](bill.runs[0], costs)))}\n".encode()
