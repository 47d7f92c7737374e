"""An upstream's response, said again in the tool's own wire as it arrives."""

import re
from collections.abc import Iterable
from http import HTTPStatus

from reheard.common.jsonutil import Object, dumps
from reheard.proxy import http
from reheard.traces.ingest.capture import Exchange
from reheard.traces.schema.call import Header
from reheard.traces.translate.base import Answer, Words, Writer
from reheard.traces.wires import Wire
from reheard.traces.wires.events import read_events, server_sent

_PASSED_HEADERS = ("retry-after", "retry-after-ms", "x-request-id", "x-should-retry")
_WHOLE_EVENTS = re.compile(rb"(?s).*(?:\n\r?\n|\r\r)")


class Translation:
    def __init__(self, upstream_wire: Wire, writer: Writer, *, as_array: bool) -> None:
        """With `as_array`, a stream is written as one JSON array, not as server-sent events."""
        self._wire, self._writer, self._as_array = upstream_wire, writer, as_array
        self._reader = upstream_wire.reader()
        self._pieces_read = 0
        self._unread = b""
        self._said: dict[Words, list[str]] = {"reasoning": [], "text": []}
        self._has_head = False

    def advance(self, upstream: Exchange) -> bytes:
        """Returns the tool's bytes for what has come since the last call.

        The head waits for the first word, so that an error before it can still have its status.
        """
        is_plain = upstream.response.header("content-encoding") in ("", "identity")
        if not (self._writer.prompt.stream and upstream.status == HTTPStatus.OK and is_plain):
            return b""
        self._unread += b"".join(upstream.response.pieces[self._pieces_read :])
        self._pieces_read = len(upstream.response.pieces)
        whole = _WHOLE_EVENTS.match(self._unread)
        if whole is None or self._unread.lstrip().startswith(b"{"):
            return b""
        self._unread = self._unread[whole.end() :]
        events: list[Object] = []
        for _, event in read_events(whole[0]):
            self._reader.read(event)
            draft = self._reader.so_far()
            for kind, said in self._said.items():
                fresh = getattr(draft, kind)[len(said) :]
                said += fresh
                events += (e for piece in fresh if piece for e in self._writer.words(kind, piece))
        return self._stream(events, upstream) if events else b""

    def finish(self, upstream: Exchange) -> bytes:
        """Returns the rest of the tool's bytes, once the upstream's response is over."""
        body = upstream.response.decoded().body
        reading = self._wire.read_response(body)
        failed = (upstream.status or 0) >= HTTPStatus.MULTIPLE_CHOICES
        if (
            failed
            or reading.error
            or reading.reply is None
            or not reading.ended
            or reading.is_too_deep
        ):
            status = upstream.status if failed and upstream.status else HTTPStatus.BAD_GATEWAY.value
            said = body.decode(errors="replace")[:1000] if failed else None
            error = self._writer.error(status, reading.error or said or "the reply was cut short")
            if self._has_head:
                return self._stream([error], upstream, last=True)
            return http.json_response(status, error, _passed(upstream))
        answer = Answer(reading.reply, reading.usage, reading.model, reading.signature)
        if not self._writer.prompt.stream:
            return http.json_response(HTTPStatus.OK, self._writer.whole(answer), _passed(upstream))
        events: list[Object | str] = []
        for kind, pieces in self._said.items():
            text, sent = getattr(reading.reply, kind), "".join(pieces)
            if text != sent and text.startswith(sent):
                events += self._writer.words(kind, text.removeprefix(sent))
        return self._stream([*events, *self._writer.ending(answer)], upstream, last=True)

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


def _passed(upstream: Exchange) -> list[Header]:
    return [Header(*header) for header in upstream.response.headers if header[0] in _PASSED_HEADERS]
