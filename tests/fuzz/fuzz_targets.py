"""What must hold for any bytes at all. `make fuzz` searches for bytes for which it does not."""

import json
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from support import exchange

from reheard.common.errors import InputError
from reheard.common.jsonutil import encode
from reheard.replay import is_stall, parse
from reheard.replay.audit import audit
from reheard.replay.builtin import parse_commonmark
from reheard.replay.dialects import dialects as all_dialects
from reheard.traces import Call, Summary
from reheard.traces.importers.batch import import_logs
from reheard.traces.importers.files import find_logs
from reheard.traces.ingest.capture import capture
from reheard.traces.ingest.threads import Threader
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.store.transcript import transcript

PATHS = [
    "/chat/completions",
    "/responses",
    "/messages",
    "/models/m:generateContent",
    "/model/m/converse",
    "/api/chat",
    "/other",
]
MODELS = [None, *(pattern.strip("*") for dialect in all_dialects() for pattern in dialect.models)]


def wires(data):
    """The first byte picks the wire, and the rest is both request and response."""
    body, path = data[1:], PATHS[sum(data[:1]) % len(PATHS)]
    entry = capture(exchange(body, body, f"https://host{path}"), Redactor())
    call = Threader().place(entry.call, entry.prompt) if entry.prompt else entry.call
    stored = msgspec.json.decode(encode(call), type=Call)
    "".join(transcript(Summary(id="run"), [stored])).encode()
    assert stored.usage is None or min(stored.usage.input, stored.usage.output) >= 0


def dialects(data):
    text, model = data[1:].decode(errors="replace"), MODELS[sum(data[:1]) % len(MODELS)]
    actions = parse(text, model)
    json.loads(encode([actions, parse(text, model, cut_off=True), parse_commonmark(text)]))
    "".join(map(str, actions))
    is_stall(text)


def importers(data):
    with TemporaryDirectory() as scratch, suppress(InputError):
        (log := Path(scratch, "log.json")).write_bytes(data)
        for imported in import_logs(find_logs([log]), Path(scratch, "runs")).imported:
            audit(imported.run)
            assert imported.run.summary.calls == len(list(imported.run.calls()))
            assert imported.run.notices == []
