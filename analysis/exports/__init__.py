"""A run in other tools' formats. An exporter is one module here and one entry in `_EXPORTERS`."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec

from reheard.analysis.cache import Progress, no_progress
from reheard.analysis.exports import atif, har, otlp, parquet
from reheard.analysis.frames import calls_frame
from reheard.analysis.prices.own import OwnPrice, usual_prices
from reheard.common.errors import InputError
from reheard.common.jsonutil import Object, encode
from reheard.traces.store.run import Run

type _Costs = Mapping[int, float | None]
"""Of each model call, by its `seq`."""


def _whole(document: Callable[[Run, _Costs], Object]) -> Callable[[Run, _Costs], Iterator[bytes]]:
    return lambda run, costs: iter([msgspec.json.format(encode(document(run, costs))), b"\n"])


_EXPORTERS = {"atif": _whole(atif.document), "har": har.pieces, "otlp": _whole(otlp.document)}


def export(
    runs: Sequence[Run],
    format: str,
    prices: Sequence[OwnPrice] | None = None,
    progress: Progress = no_progress,
) -> Iterator[bytes]:
    """Yields the export in pieces. Parquet takes any number of runs, and the other formats one."""
    prices = usual_prices() if prices is None else prices
    if format == "parquet":
        return parquet.pieces(progress(runs, len(runs)), prices)
    if len(runs) != 1:
        raise InputError(f"{format} holds one run, and that names {len(runs):,}; name one")
    costs = dict(calls_frame(runs, prices).select("seq", "cost_usd").iter_rows())
    return _EXPORTERS[format](runs[0], costs)
