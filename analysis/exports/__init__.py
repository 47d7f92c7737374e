"""A run in other tools' formats. An exporter is one module here and one entry in `_DOCUMENTS`."""

from collections.abc import Sequence
from io import BytesIO

import msgspec

from reheard.analysis.exports import atif, har, otlp
from reheard.analysis.frames import calls_frame, runs_frame
from reheard.analysis.price_file import OwnPrice
from reheard.traces.errors import InputError
from reheard.traces.jsontext import dumps
from reheard.traces.run import Run

_DOCUMENTS = {"atif": atif.document, "har": har.document, "otlp": otlp.document}


def export(runs: Sequence[Run], format: str, prices: Sequence[OwnPrice] = ()) -> bytes:
    """Parquet takes any number of runs, and the others one. No snapshot is ever part of it."""
    if format == "parquet":
        facts = runs_frame(runs).select("run_index", "run", "tool", "task", "result")
        calls = facts.join(calls_frame(runs, prices), on="run_index", maintain_order="right")
        calls.drop("run_index").write_parquet(buffer := BytesIO())
        return buffer.getvalue()
    if len(runs) != 1:
        raise InputError(f"{format} holds one run, and that names {len(runs):,}; name one")
    costs = dict(calls_frame(runs, prices).select("seq", "cost_usd").iter_rows())
    return f"{msgspec.json.format(dumps(_DOCUMENTS[format](runs[0], costs)))}\n".encode()
