"""Takes out of a trace the secrets that became known only after their lines were written, as when a
tool prints a key and later signs in with it."""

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


def scrub_again(writer: RunWriter, redactor: Redactor) -> None:
    run = Run(writer.run.folder)
    if not any(_holds_a_secret(run, call, redactor) for call in run.calls()):
        return
    with TemporaryDirectory(prefix=DRAFT, dir=run.folder) as scratch:
        draft = RunWriter(Path(scratch), Summary(id=DRAFT))
        for call in run.calls():
            draft.store(_scrubbed(run, call, redactor))
        writer.take_trace_of(draft)


def _holds_a_secret(run: Run, call: Call, redactor: Redactor) -> bool:
    """A line has the text of all that is new in its bodies, if a wire could read them."""
    texts = [encode(_without_bodies(call))]
    if call.wire is None or call.error:
        texts += [run.request_body(call) or b"", run.response_body(call) or b""]
    return any(redactor.scrub(text) != text for text in texts)


def _scrubbed(run: Run, call: Call, redactor: Redactor) -> Entry:
    bodies = run.request_body(call) or b"", run.response_body(call) or b""
    clean = msgspec.json.decode(redactor.scrub(encode(_without_bodies(call))), type=Call)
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
    _, cleared = read_redacted(WIRES.get(call.wire or ""), response, redactor)
    if cleared is None and call.response:
        call = structs.replace(call, response=structs.replace(call.response, whole=False))
    return Entry(call, None, redactor.scrub(request), cleared or b"")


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
