"""Packs all the documents of one run for a report."""

import gzip
from dataclasses import dataclass

from reheard.analysis.prices.pricer import Pricer
from reheard.common.jsonutil import encode
from reheard.traces.store.run import Run
from reheard.viewer.open_run import read_run


@dataclass(frozen=True, slots=True)
class PackedRun:
    content: bytes
    wasted: list[tuple[int, str]]


def pack_run(run: Run, pricer: Pricer) -> PackedRun:
    """Returns a run's documents as gzipped JSON, with the `seq` and kind of its wasted rounds."""
    opened = read_run(run, pricer)
    conversation = opened.conversation
    calls = (call for _, _, call in conversation.placed_calls())
    documents = {
        "outline": opened.outline,
        "findings": opened.findings,
        "fingerprints": opened.fingerprints,
        "contents": [conversation.contents(call, with_images=True) for call in calls],
    }
    content = gzip.compress(encode(documents), compresslevel=6)
    return PackedRun(content, [(finding.seq, finding.kind) for finding in opened.findings])
