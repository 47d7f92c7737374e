"""Reads a run's folder. Reading executes nothing, whoever the run came from."""

import codecs
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial, reduce
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from reheard.common.errors import ReheardError, TraceError
from reheard.common.files import lock, write_atomic
from reheard.common.jsonutil import Object, as_count, as_object, encode, loads_or_none
from reheard.common.limits import MAX_LINE_BYTES, MAX_SETTINGS_BYTES, check_size
from reheard.common.text import printable
from reheard.traces.schema.call import FORMAT_VERSION, Call, CallStats
from reheard.traces.schema.messages import Prompt
from reheard.traces.schema.summary import Summary, with_totals
from reheard.traces.store.history import extended
from reheard.traces.store.transcript import transcript

TRACE, SUMMARY, TRANSCRIPT = "trace.jsonl", "summary.json", "transcript.md"
FINAL_DIFF = "final.diff"

log = logging.getLogger(__name__)
_decoder = cache(msgspec.json.Decoder)


class Run:
    """One recorded execution of a tool."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.location = os.fspath(folder)
        self.notices: list[str] = []
        """The warnings that reading it has logged."""
        self._last_request: tuple[int, bytes] | None = None

    def __repr__(self) -> str:
        return f"Run({self.location!r})"

    @cached_property
    def folder(self) -> Path:
        return Path(self.location)

    @cached_property
    def trace(self) -> Path:
        return self.folder / TRACE

    @property
    def id(self) -> str:
        return self.summary.id

    @cached_property
    def summary(self) -> Summary:
        """Rebuilt from the trace where the recorder did not live to finish it."""
        stored = self._stored_summary()
        if stored and (stored.ended or stored.source == "imported"):
            return stored
        known = stored or Summary(id=self.folder.resolve().name)
        summary = with_totals(known, self.read(CallStats))
        if stored and self._was_abandoned():
            summary = msgspec.structs.replace(summary, ended="crash", cut_short=True)
            self._warn(f"run {summary.id} was cut short: its recorder was killed")
        return summary

    def calls(self) -> Iterator[Call]:
        """Yields every call, in the order in which they ended."""
        return self.read(Call)

    def read[View: CallStats](self, view: type[View]) -> Iterator[View]:
        """Yields every call as `view`, which is faster where less than a whole `Call` is needed.

        A damaged line is named in a logged warning, and costs that line alone.
        """
        decode = _decoder(view).decode
        damaged, whole, cause = [], 0, ""
        with open(f"{self.location}/{TRACE}", "rb", buffering=2**18) as lines:
            for number, line in enumerate(iter(partial(lines.readline, MAX_LINE_BYTES), b""), 1):
                if len(line) == MAX_LINE_BYTES:
                    raise TraceError(
                        f"{self.trace}: line {number} is past the limit of 1 GB, so reheard did "
                        "not write it; restore the file from a copy"
                    )
                try:
                    call: View = decode(line.removeprefix(codecs.BOM_UTF8))
                except (ValueError, RecursionError) as error:
                    if not line.endswith(b"\n") and self.is_being_recorded():
                        break  # the rest of it is on its way
                    self._check_version(as_count(as_object(loads_or_none(line)).get("v")))
                    if line.removeprefix(codecs.BOM_UTF8).strip():
                        damaged.append(number)
                        cause = cause or str(error)
                    continue
                if call.v != FORMAT_VERSION:
                    self._check_version(call.v)
                whole += 1
                yield call
        if len(damaged) > 1 and not whole:
            raise TraceError(
                f"{self.trace} is not a reheard trace in UTF-8 ({cause}); restore it from a copy"
            )
        if damaged:
            numbers = ", ".join(map(str, damaged[:10])) + (", …" if damaged[10:] else "")
            self._warn(f"{self.trace}: line {numbers} is damaged and was left out")

    def prompt(self, call: Call) -> Prompt:
        """Returns the system prompt, tools and all messages that `call` sent."""
        chain = [call]
        try:
            while (parent := chain[-1].parent) is not None:
                chain.append(self._earlier(parent, than=chain[-1]))
        except TraceError:  # its body may yet be whole
            if sent := self.sent_prompt(call):
                return sent
            raise
        return reduce(extended, reversed(chain), Prompt())

    def sent_prompt(self, call: Call) -> Prompt | None:
        """Reads the request's own body, images included. Returns None if there is none to read."""
        from reheard.traces.wires import WIRES

        if call.wire not in WIRES or (body := self.request_body(call)) is None:
            return None
        path = unquote(urlsplit(call.url or "").path)
        return WIRES[call.wire].read_request(as_object(loads_or_none(body)), path)

    def request_body(self, call: Call) -> bytes | None:
        """Returns the decoded body, exact except for redactions, or None if a log lacks it."""
        chain, body = [call], None
        while (request := chain[-1].request) and request.base is not None:
            if self._last_request and self._last_request[0] == request.base:
                body = self._last_request[1]
                break
            chain.append(self._earlier(request.base, than=chain[-1]))
        for link in reversed(chain):
            body = self._unpack(link, link.request.zstd, body) if link.request else None
        self._last_request = None if body is None else (call.seq, body)
        return body

    def response_body(self, call: Call) -> bytes | None:
        return self._unpack(call, call.response.zstd) if call.response else None

    def upstream_bodies(self, call: Call) -> tuple[bytes, bytes] | None:
        """Returns a bridged call's request as the upstream got it, and its response."""
        if call.bridged is None:
            return None
        request = self._unpack(call, call.bridged.request.zstd, self.request_body(call))
        return request, self._unpack(call, call.bridged.response.zstd, self.response_body(call))

    def save(self, summary: Summary, calls: Iterable[Call] | None = None) -> None:
        """Writes the summary, and the transcript to go with it. `calls` spares reading them."""
        parts = transcript(summary, calls or self.calls())
        paragraphs = (f"{part}\n\n".encode() for part in parts)
        write_atomic(self.folder / TRANSCRIPT, b"".join(paragraphs))
        write_atomic(self.folder / SUMMARY, msgspec.json.format(encode(summary)) + b"\n")
        self.summary = summary

    def delete_files(self) -> None:
        """Deletes the run's own files, and its folder if that leaves it empty."""
        for name in TRACE, TRANSCRIPT, FINAL_DIFF, SUMMARY:
            (self.folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    def recover(self) -> None:
        """Writes the summary and transcript that a killed recorder left unfinished."""
        # A read-only copy still opens, and a damaged one says so when it is read.
        with suppress(OSError, ReheardError):
            fields = self._summary_fields()
            is_unfinished = (
                fields and not fields.get("ended") and fields.get("source") != "imported"
            )
            if is_unfinished and self.is_ours() and self._was_abandoned():
                self.save(self.summary)

    def _summary_fields(self) -> Object:
        """Returns whatever `summary.json` holds, unchecked."""
        if not (file := self.folder / SUMMARY).is_file():
            return {}
        with file.open("rb") as summary:
            return as_object(
                loads_or_none(summary.read(min(file.stat().st_size, MAX_SETTINGS_BYTES)))
            )

    def _warn(self, notice: str) -> None:
        notice = printable(notice)  # a folder's name may be no Unicode
        if notice not in self.notices:
            self.notices.append(notice)
            log.warning("%s", notice)

    def _stored_summary(self) -> Summary | None:
        if not os.path.isfile(file := f"{self.location}/{SUMMARY}"):  # a stranger's may be a pipe
            return None
        with open(file, "rb", buffering=0) as stored:
            check_size(file, os.fstat(stored.fileno()).st_size, MAX_SETTINGS_BYTES)
            text = stored.readall().removeprefix(codecs.BOM_UTF8)
        try:
            summary: Summary = _decoder(Summary).decode(text)
        except (ValueError, RecursionError) as error:
            self._check_version(as_count(as_object(loads_or_none(text)).get("v")))
            self._warn(f"{file} is damaged ({error}); using the trace alone")
            return None
        self._check_version(summary.v)
        return summary

    def _was_abandoned(self) -> bool:
        if self.is_being_recorded():
            return False
        stored = self._stored_summary()  # it may have finished since the first look
        return stored is None or stored.ended is None

    def is_ours(self) -> bool:
        """Whether reheard wrote this folder. Other programs name a file `trace.jsonl` too."""
        with self.trace.open("rb") as trace:
            for line in islice(iter(partial(trace.readline, MAX_LINE_BYTES), b""), 100):
                with suppress(ValueError, RecursionError):
                    _decoder(CallStats).decode(line.removeprefix(codecs.BOM_UTF8))
                    return True
        return self._summary_fields().keys() >= {"v", "id", "source", "cut_short", "lost_calls"}

    def is_being_recorded(self) -> bool:
        with self.trace.open("rb") as trace:
            return not lock(trace.fileno(), shared=True, wait=False)

    def _check_version(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise TraceError(
                f"{self.folder} is in format {version}, newer than this release reads "
                f"({FORMAT_VERSION}); upgrade reheard"
            )

    @cached_property
    def _by_seq(self) -> dict[int, Call]:
        return {call.seq: call for call in self.calls()}

    def _earlier(self, seq: int, than: Call) -> Call:
        if than.seq not in self._by_seq:
            del self._by_seq  # the run may have grown
        if seq >= than.seq or seq not in self._by_seq:
            raise TraceError(
                f"{self.trace}: call {than.seq} builds on call {seq}, whose line is damaged or gone"
            )
        return self._by_seq[seq]

    def _unpack(self, call: Call, frame: bytes, base: bytes | None = None) -> bytes:
        from reheard.traces.store.bodies import unpack  # tables never need zstd

        try:
            return unpack(frame, base)
        except ValueError as error:
            raise TraceError(f"{self.trace}: a body of call {call.seq} is damaged") from error
