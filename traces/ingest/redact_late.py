"""Takes out of a trace the secrets that became known only after their lines were written, as when a
tool prints a key and later signs in with it."""

import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec import structs

from reheard.common.jsonutil import encode
from reheard.traces.ingest.capture import Entry
from reheard.traces.ingest.redact_response import read_redacted
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.call import Bridged, Call, Payload
from reheard.traces.schema.summary import Summary
from reheard.traces.store.find import DRAFT
from reheard.traces.store.run import Run
from reheard.traces.wires import WIRES

_QUICK_BYTES = 64 * 2**20


def scrub_again(writer: RunWriter, redactor: Redactor, *, quickly: bool = False) -> None:
    """Rewrites the trace if it holds a known secret.

    With `quickly`, bodies are searched only up to a total size, since traffic waits meanwhile. The
    lines are always searched, and have every message and reply.
    """
    run = Run(writer.run.folder)
    texts = _texts(run, _QUICK_BYTES if quickly else math.inf)
    if not any(map(redactor.find_known, texts)):
        return
    with TemporaryDirectory(prefix=DRAFT, dir=run.folder) as scratch:
        draft = RunWriter(Path(scratch), Summary(id=DRAFT))
        for call in run.calls():
            draft.store(_scrubbed(run, call, redactor))
        writer.take_trace_of(draft)


def _texts(run: Run, body_bytes: float) -> Iterator[bytes]:
    for call in run.calls():
        yield encode(_without_bodies(call))
        if body_bytes > 0 or call.wire is None or call.error:
            for body in run.request_body(call), run.response_body(call):
                body_bytes -= len(body or b"")
                yield body or b""


def _scrubbed(run: Run, call: Call, redactor: Redactor) -> Entry:
    bodies = run.request_body(call) or b"", run.response_body(call) or b""
    clean = msgspec.json.decode(redactor.scrub_known(encode(_without_bodies(call))), type=Call)
    entry = _entry(clean, *bodies, redactor)
    is_changed = clean != _without_bodies(call) or bodies != (
        entry.request_body,
        entry.response_body,
    )
    upstream = None
    if (bridged := clean.bridged) and (theirs := run.upstream_bodies(call)):
        crossing = structs.replace(clean, **structs.asdict(bridged))
        upstream = _entry(crossing, *theirs, redactor)
    marked = structs.replace(entry.call, redacted=call.redacted or is_changed)
    return Entry(marked, None, entry.request_body, entry.response_body, upstream)


def _entry(call: Call, request: bytes, response: bytes, redactor: Redactor) -> Entry:
    _, body = read_redacted(WIRES.get(call.wire or ""), response, redactor, request)
    if body is None and call.response:
        call = structs.replace(call, response=structs.replace(call.response, whole=False))
    return Entry(call, None, redactor.scrub_known(request), body or b"")


def _without_bodies[Holder: (Call, Bridged)](holder: Holder) -> Holder:
    def emptied(payload: Payload | None) -> Payload | None:
        return payload and structs.replace(payload, zstd=b"")

    changes: dict[str, object] = {
        "request": emptied(holder.request),
        "response": emptied(holder.response),
    }
    if isinstance(holder, Call) and holder.bridged:
        changes["bridged"] = _without_bodies(holder.bridged)
    return structs.replace(holder, **changes)
