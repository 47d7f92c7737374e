"""Writes a run's folder, one call at a time."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from msgspec import structs

from reheard.common.errors import InputError
from reheard.common.files import lock
from reheard.common.jsonutil import encode
from reheard.traces.ingest.capture import Entry
from reheard.traces.ingest.threads import Threader
from reheard.traces.redaction.redactor import MARKER
from reheard.traces.schema.call import Bridged, Call, CallStats, Payload
from reheard.traces.schema.summary import Summary, with_totals
from reheard.traces.store.bodies import RequestPacker, pack
from reheard.traces.store.history import without_opaque
from reheard.traces.store.run import SUMMARY, TRACE, TRANSCRIPT, Run


def check_unused(folder: Path) -> None:
    if any(os.path.lexists(folder / name) for name in (TRACE, SUMMARY, TRANSCRIPT)):
        raise InputError(f"{folder} already holds a run; name a new folder with --out")


class RunWriter:
    """Its lock on the trace tells readers that the run is alive, and goes when the process does."""

    def __init__(self, folder: Path, summary: Summary) -> None:
        check_unused(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not any(folder.iterdir()):
                folder.chmod(0o700)
            (folder / TRACE).touch(0o600, exist_ok=False)
            self._trace = (folder / TRACE).open("ab", buffering=0)
        except OSError as error:
            raise InputError(
                f"cannot start a run in {folder}: {error.strerror}; name another folder with --out"
            ) from error
        lock(self._trace.fileno())
        self.run = Run(folder)
        self.run.save(summary)
        self._threader = Threader()
        self._packer = RequestPacker()
        self._written = 0
        self._size = 0

    @property
    def has_calls(self) -> bool:
        return self._size > 0

    def add(self, entry: Entry) -> Call:
        """Appends a call. If that fails, the trace and later calls are as if it had never come."""
        call = structs.replace(entry.call, seq=self._written + 1)
        if entry.prompt:
            call = self._threader.place(call, entry.prompt)
        call = self.store(replace(entry, call=call))
        self._written += 1
        if entry.prompt:
            self._threader.remember()
        return call

    def store(self, entry: Entry) -> Call:
        """Appends a call that already has its number and its place in a thread."""
        call = entry.call
        request, response = call.request, call.response
        if request:
            base, frame = self._packer.pack(entry.request_body, call.parent)
            request = structs.replace(request, size=len(entry.request_body), base=base, zstd=frame)
        if response:
            body = entry.response_body
            response = structs.replace(response, size=len(body), zstd=pack(body))
        if entry.upstream:
            call = structs.replace(call, bridged=_bridged(entry, entry.upstream))
        messages = call.messages
        if any(part.opaque for message in messages for part in message.parts):
            messages = tuple(map(without_opaque, messages))
        call = structs.replace(call, messages=messages, request=request, response=response)
        call, line = _line_of(call)
        self._append(line)
        if request and call.thread is not None:
            self._packer.keep(call.seq, entry.request_body, request.base, request.zstd)
        return call

    def take_trace_of(self, other: Self) -> None:
        """Puts its trace in place of ours. The lock comes with it."""
        other.run.trace.replace(self.run.trace)
        self._trace.close()
        self._trace, self._size, self._packer = other._trace, other._size, other._packer

    def finish(self, **facts: Any) -> Run:
        """Closes the run, with `facts` as fields of its summary."""
        with self._trace:
            summary = structs.replace(self.run.summary, **facts)
            self.run.summary = with_totals(summary, self.run.read(CallStats))
            try:
                self.run.save(self.run.summary)
            except OSError:  # a full disk still has the space that the first summary took
                with (self.run.folder / SUMMARY).open("r+b") as file:
                    file.write(encode(self.run.summary))
                    file.truncate()
                raise
        return self.run

    def _append(self, line: bytes) -> None:
        rest = memoryview(line)
        try:
            while rest:
                rest = rest[self._trace.write(rest) :]
        except OSError:
            self._trace.truncate(self._size)  # half a line would spoil the next one too
            raise
        self._size += len(line)


def _bridged(entry: Entry, upstream: Entry) -> Bridged:
    def packed(payload: Payload | None, body: bytes, base: bytes) -> Payload:
        return structs.replace(payload or Payload(), size=len(body), zstd=pack(body, base))

    call = upstream.call
    return Bridged(
        wire=call.wire,
        url=call.url or "",
        request=packed(call.request, upstream.request_body, entry.request_body),
        response=packed(call.response, upstream.response_body, entry.response_body),
    )


def write_run(folder: Path, summary: Summary, calls: Sequence[Call]) -> Summary:
    """Writes a whole run of calls that have their places and no bodies. Returns its summary."""
    (folder / TRACE).touch(0o600)
    with (folder / TRACE).open("wb") as trace:
        for call in calls:
            trace.write(_line_of(call)[1])
    summary = with_totals(summary, calls)
    Run(folder).save(summary, calls)
    return summary


def _line_of(call: Call) -> tuple[Call, bytes]:
    """Returns a call as it is stored, and its line."""
    line = encode(call)
    if call.source == "imported" and MARKER.encode() in line:  # a log is scrubbed as a whole
        call = structs.replace(call, redacted=True)
        line = encode(call)
    return call, line + b"\n"
