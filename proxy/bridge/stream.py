"""An upstream's response, said again in the tool's own wire as it arrives."""

import re
from collections.abc import Iterable, Iterator, Sequence
from http import HTTPStatus

from reheard.common.jsonutil import Object, dumps, loads_or_none
from reheard.proxy import http
from reheard.traces.ingest.capture import Exchange
from reheard.traces.schema.call import Header, Reply
from reheard.traces.translate import UPSTREAM_WIRES, quirks, signatures, streaming_reader
from reheard.traces.translate.base import Answer, Words, Writer
from reheard.traces.wires import Wire
from reheard.traces.wires.events import read_events, server_sent
from reheard.traces.wires.reader import ToolCallDraft

_PASSED_HEADERS = ("retry-after", "retry-after-ms", "x-request-id", "x-should-retry")
_WHOLE_EVENTS = re.compile(rb"(?s).*(?:\n\r?\n|\r\r)")


class Translation:
    """Says one thing at a time, as the tool's wire may demand: words wait while a call is open, and
    a call while the one before it is."""

    def __init__(
        self, upstream_wire: Wire, writer: Writer, *, as_array: bool, says_words: bool = True
    ) -> None:
        """With `as_array`, a stream is written as one JSON array, not as server-sent events.

        Unless it `says_words`, the writer gets the reply only at its end.
        """
        self._wire, self._writer = upstream_wire, writer
        self._as_array, self._says_words = as_array, says_words
        self._reader = streaming_reader(upstream_wire)
        self._events: list[Object] = []
        self._pieces_read = 0
        self._unread = b""
        self._said: dict[Words, list[str]] = {"reasoning": [], "text": []}
        self._call_said: list[str] | None = None
        """The pieces of the open call's arguments."""
        self._signed: list[signatures.Signed] = []
        self._has_head = False

    def advance(self, upstream: Exchange) -> bytes:
        """Returns the tool's bytes for what has come since the last call.

        The head waits for the first word, so that an error before it can still have its status.
        """
        is_plain = upstream.response.header("content-encoding") in ("", "identity")
        streams = self._writer.prompt.stream and self._says_words
        if not (streams and upstream.status == HTTPStatus.OK and is_plain):
            return b""
        self._unread += b"".join(upstream.response.pieces[self._pieces_read :])
        self._pieces_read = len(upstream.response.pieces)
        whole = _WHOLE_EVENTS.match(self._unread)
        if whole is None or self._unread.lstrip().startswith(b"{"):
            return b""
        self._unread = self._unread[whole.end() :]
        events: list[Object] = []
        for _, event in read_events(whole[0]):
            self._events.append(event)
            self._reader.read(event)
            if self._call_said is None:
                events += self._new_words()
            events += self._new_arguments()
        return self._stream(events, upstream) if events else b""

    def finish(self, upstream: Exchange) -> bytes:
        """Returns the rest of the tool's bytes, once the upstream's response is over."""
        body = upstream.response.decoded().body
        reading = self._wire.read_response(body)
        if (upstream.status or 0) >= HTTPStatus.MULTIPLE_CHOICES:
            message = reading.error or body.decode(errors="replace")[:1000]
            return self._error(upstream.status or 0, message, upstream)
        if reading.error or reading.reply is None or not reading.ended or reading.is_too_deep:
            message = reading.error or "the reply was cut short"
            return self._error(HTTPStatus.BAD_GATEWAY.value, message, upstream)
        reply, self._events = reading.reply, [event for _, event in read_events(body)]
        if not self._writer.prompt.stream:
            answer = Answer(reply, reading.usage, reading.model, self._signature(reply.reasoning))
            return http.json_response(HTTPStatus.OK, self._writer.whole(answer), _passed(upstream))
        events = list(self._rest(reply)) if self._says_words else []
        ending = self._writer.ending(Answer(reply, reading.usage, reading.model))
        return self._stream([*events, *ending], upstream, last=True)

    def _new_words(self) -> Iterator[Object]:
        draft = self._reader.so_far()
        for kind, said in self._said.items():
            for piece in getattr(draft, kind)[len(said) :]:
                if piece and kind == "text" and not any(said):
                    yield from self._new_signature("".join(draft.reasoning))
                if piece:
                    yield from self._writer.words(kind, piece)
                said.append(piece)

    def _new_arguments(self) -> Iterator[Object]:
        draft, writer = self._reader.so_far(), self._writer
        while calls := draft.tool_calls[writer.calls_said :]:
            call, has_successor = calls[0], len(calls) > 1
            # A name may come in pieces, and Anthropic opens a call with a placeholder.
            if call.arguments == ["{}"] or not (call.name and any(call.arguments)):
                return
            if self._call_said is None:
                self._call_said = []
                yield from self._new_signature("".join(draft.reasoning))
                yield from writer.call_begins(call.finish())
            fresh = call.arguments[len(self._call_said) :]
            self._call_said += fresh
            if any(fresh):
                yield from writer.call_goes_on("".join(fresh))
            if not (has_successor and _is_whole(call)):
                return
            yield from writer.call_ends(call.finish())
            self._call_said = None

    def _rest(self, reply: Reply) -> Iterator[Object]:
        """Ends the open call, and says the words and signatures that are left."""
        if self._call_said is not None:
            call, sent = reply.tool_calls[self._writer.calls_said], "".join(self._call_said)
            if rest := _after(sent, call.arguments):
                yield from self._writer.call_goes_on(rest)
            yield from self._writer.call_ends(call)
        for kind, said in self._said.items():
            if rest := _after("".join(said), getattr(reply, kind)):
                yield from self._writer.words(kind, rest)
            if kind == "reasoning":
                yield from self._new_signature(reply.reasoning)

    def _new_signature(self, reasoning: str) -> Iterator[Object]:
        if signature := self._signature(reasoning):
            yield from self._writer.signature(signature)

    def _signature(self, reasoning: str) -> str:
        """Packs the signed blocks that the tool does not have yet."""
        signed = UPSTREAM_WIRES[self._wire.name].signed_in(self._events)
        fresh = [block for block in signed if block not in self._signed]
        self._signed += fresh
        return signatures.pack(self._wire.name, fresh, reasoning) if fresh else ""

    def _error(self, status: int, message: str, upstream: Exchange) -> bytes:
        is_overflow = status != HTTPStatus.TOO_MANY_REQUESTS and quirks.is_overflow(message)
        if is_overflow:
            status = HTTPStatus.BAD_REQUEST.value  # or the tool would only try again
        error = self._writer.error(status, message, is_overflow=is_overflow)
        if self._has_head or self._writer.has_begun:
            return self._stream([error], upstream, last=True)
        return http.json_response(status, error, _passed(upstream))

    def _stream(
        self, events: Iterable[Object | str], upstream: Exchange, *, last: bool = False
    ) -> bytes:
        if self._as_array:
            text = ("," if self._has_head else "[") + ",".join(map(dumps, events))
            if last:
                text += "]"
        else:
            text = "".join(map(server_sent, events))
        kind = Header("content-type", "application/json" if self._as_array else "text/event-stream")
        head = (
            b"" if self._has_head else http.chunked_head(HTTPStatus.OK, [kind, *_passed(upstream)])
        )
        self._has_head = True
        end = http.chunk(b"") if last else b""
        return head + http.chunk(text.encode()) + end


def _is_whole(call: ToolCallDraft) -> bool:
    return loads_or_none("".join(call.arguments)) is not None


def _after(sent: str, whole: str) -> str:
    return whole.removeprefix(sent) if whole.startswith(sent) else ""


def _passed(upstream: Exchange) -> Sequence[Header]:
    return [Header(*header) for header in upstream.response.headers if header[0] in _PASSED_HEADERS]
