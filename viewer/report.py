"""Writes the viewer and all its documents as one file, which needs no server."""

import gzip
import shutil
from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from reheard.analysis.bill import Bill
from reheard.analysis.prices.pricer import Pricer
from reheard.common.jsonutil import encode
from reheard.common.parallel import parallel_map
from reheard.viewer.catalog import Wasted, catalog
from reheard.viewer.packing import PackedRun, pack_run
from reheard.viewer.page import page
from reheard.viewer.parser_change import ParserChange

MOST_BYTES = 100 * 2**20
"""Of the runs' rounds, as they stand in the file. The most expensive runs come first."""

type Progress = Callable[[Iterable[PackedRun], str, int], Iterable[PackedRun]]


def write_report(
    file: Path,
    bill: Bill,
    change: ParserChange | None = None,
    timezone: str = "UTC",
    progress: Progress = lambda packed, label, count: packed,
) -> int:
    """Writes a report of the bill's runs, and returns how many are in it without their rounds."""
    spends = bill.each_run()
    order = sorted(range(len(bill.runs)), key=lambda index: -(spends[index].cost_usd or 0))
    runs, pack = (
        [bill.runs[index] for index in order],
        partial(pack_run, pricer=Pricer(bill.prices)),
    )
    wasted: list[Wasted | None] = [None] * len(order)
    room, left_out = MOST_BYTES, 0
    with TemporaryDirectory() as scratch:  # a failure must not spoil an earlier report
        draft = Path(scratch, "report.html")
        with draft.open("wb") as html, parallel_map(pack, runs) as packing:
            html.write(page().encode())
            for index, packed in zip(order, progress(packing, "Packing", len(runs)), strict=True):
                wasted[index] = packed.wasted
                element = _element(f"run-{index}", packed.content)
                if len(element) > room:
                    left_out += 1
                    continue
                room -= len(element)
                html.write(element)
            html.write(_element("runs", gzip.compress(encode(catalog(bill, wasted, timezone)))))
            if change:
                html.write(_element("parser", gzip.compress(encode(change))))
        shutil.copyfile(draft, file)
    return left_out


def _element(name: str, content: bytes) -> bytes:
    """Returns data as an element that a browser does not run. Base64 cannot close it."""
    return b'<script type="text/plain" id="data-%b">%b</script>\n' % (
        name.encode(),
        b64encode(content),
    )
