"""Repairs a response on its way to the tool, in the tool's own wire.

A stream passes event by event, in its own bytes. An event waits if it holds text from where a
marker may begin, or a native call, or if it adds no words and so may be the start of the reply's
end. The next event with harmless words releases all before it. At the end, what still waits goes
out as it came, or edited.
"""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus
from typing import NamedTuple, Self
from urllib.parse import unquote

from reheard.common.jsonutil import Object, as_object, dumps
from reheard.proxy import http
from reheard.proxy.routing.url import Url
from reheard.traces.ingest.capture import Exchange
from reheard.traces.schema.call import Header, Repair
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate import read_without_history, streaming_reader
from reheard.traces.translate.edit import EDITORS
from reheard.traces.translate.edit.base import Repairer
from reheard.traces.wires import Reading, Wire
from reheard.traces.wires.events import DONE, read_events, server_sent

log = logging.getLogger(__name__)

NUDGE = (
    "You stopped without acting. If the work is not done, take the next step now. "
    "If it is done, give your final answer."
)

_END_OF_EVENT = re.compile(rb"\r?\n\r?\n|\r\r")
_FRAMING = ("content-length", "transfer-encoding")
_KEEP_ALIVE_SECONDS = 15


@dataclass(frozen=True, slots=True)
class RepairSettings:
    repairer_for: Callable[[Prompt], Repairer]
    nudges: bool = False


class _Held(NamedTuple):
    raw: bytes
    text_end: int
    """How much text the reply had after this event."""
    may_lead: bool
    """Whether it may be the last that the tool has while we wait for more."""


class RepairFilter:
    """Takes the bytes of one HTTP response, and returns those that the tool is to get."""

    def __init__(
        self, repairer: Repairer, wire: Wire, request: http.Request, url: Url, *, streams: bool
    ) -> None:
        """Unless it `streams`, nothing is returned before the response has ended."""
        self._repairer, self._wire, self._streams = repairer, wire, streams
        self.tap = http.ResponseTap(request, url, keep_body=True)
        """Follows the response as it was before the repair."""
        self.repairs: list[Repair] = []
        self._raw: list[bytes] = []
        """The response as it came, while none of it has been returned."""
        self._has_head = False
        self._reader = streaming_reader(wire)
        self._pieces_read = self._texts_read = self._reasonings_read = 0
        self._unread = bytearray()
        self._text = ""
        self._harmless = 0
        """How much of the text no edit can touch."""
        self._held: list[_Held] = []
        self._sent: list[_Held] = []
        self._last_output = time.monotonic()

    @classmethod
    def for_request(
        cls, settings: RepairSettings, wire: Wire, request: http.Request, url: Url
    ) -> Self | None:
        """Returns None if the reply is to be left alone, whatever it says."""
        if wire.name not in EDITORS:
            log.warning("replies on the %s wire are recorded, but not repaired", wire.name)
            return None
        try:
            prompt, options = read_without_history(
                wire, as_object(request.content()[1]), unquote(url.path)
            )
            repairer = settings.repairer_for(prompt)
        except Exception as error:
            _log_fault(error)
            return None
        if options.tool_choice == "none" or options.json_schema is not None:
            return None
        return cls(repairer, wire, request, url, streams=prompt.stream and not settings.nudges)

    def feed(self, data: bytes) -> bytes:
        self.tap.feed(data)
        if not self._has_head:
            self._raw.append(data)
        if not (self._has_head or self._is_a_stream()):
            return self._whole() if self.tap.complete else b""
        released = self._release()
        if self.tap.complete:
            return self._chunks(released + self._rest()) + http.chunk(b"")
        return self._chunks(released or self._keep_alive())

    def at_close(self) -> bytes:
        """Returns what was held back, once the server has closed the connection."""
        if not self._has_head:
            return self._whole() if self.tap.ends_at_close else b"".join(self._raw)
        ending = http.chunk(b"") if self.tap.ends_at_close else b""
        return self._chunks(self._rest()) + ending

    def note_in(self, exchange: Exchange) -> None:
        """Tells the tool's exchange of the repairs, and of the reply that the model wrote."""
        if self.repairs:
            exchange.repairs += tuple(self.repairs)
            exchange.upstream = exchange.upstream or self.tap.exchange

    def has_reply(self) -> bool:
        """Tells whether the finished response holds a reply that came to its end."""
        return self._reading.reply is not None

    def acts(self) -> bool:
        """Tells whether the finished reply holds something for the tool to run."""
        reply, model = self._reading.reply, self._reading.model
        return reply is not None and self._repairer.acts(reply, model)

    def idleness(self) -> str | None:
        """Says how the finished reply leaves the work hanging, if it does."""
        reply, model = self._reading.reply, self._reading.model
        return None if reply is None else self._repairer.idleness(reply, model)

    def nudged(self, request: http.Request) -> http.Request:
        """Returns the request again, with the reply and a word to go on added to it."""
        reply = self._reading.reply
        body = as_object(request.content()[1])
        EDITORS[self._wire.name].add_turns(body, (reply and reply.text.strip()) or "...", NUDGE)
        return replace(request.without("content-encoding"), body=[dumps(body).encode()])

    def _is_a_stream(self) -> bool:
        response = self.tap.exchange.response
        return (
            self._streams
            and self.tap.exchange.status == HTTPStatus.OK
            and response.header("content-encoding") in ("", "identity")
            and "json" not in response.header("content-type")
        )

    def _release(self) -> bytes:
        """Reads the events that have come, and returns those that the tool may have now."""
        pieces, start = self.tap.exchange.response.pieces, 0
        searched = max(len(self._unread) - 3, 0)
        self._unread += b"".join(pieces[self._pieces_read :])
        self._pieces_read = len(pieces)
        waiting = len(self._held)
        for end in [found.end() for found in _END_OF_EVENT.finditer(self._unread, searched)]:
            self._held.append(self._read(bytes(self._unread[start:end])))
            start = end
        del self._unread[:start]
        if not any(event.may_lead for event in self._held[waiting:]):
            return b""
        self._harmless = self._repairer.hold_from(self._text, self._harmless)
        count = 0
        for number, event in enumerate(self._held, 1):
            if event.text_end > self._harmless:
                break
            if event.may_lead:
                count = number
        released, self._held[:count] = self._held[:count], []
        self._sent += released
        return b"".join(event.raw for event in released)

    def _read(self, raw: bytes) -> _Held:
        reader, is_event = self._reader, False
        for _, event in read_events(raw):
            reader.read(event)
            is_event = True
        draft = reader.so_far()
        words = "".join(draft.text[self._texts_read :])
        has_words = bool(words) or any(draft.reasoning[self._reasonings_read :])
        self._texts_read, self._reasonings_read = len(draft.text), len(draft.reasoning)
        self._text += words
        is_first = not (self._held or self._sent)
        is_comment = not (is_event or self._held) and raw.lstrip().startswith(b":")
        is_open = not (draft.tool_calls or reader.ended)
        return _Held(raw, len(self._text), is_open and (has_words or is_first or is_comment))

    def _keep_alive(self) -> bytes:
        """Returns a comment now and then, lest the tool give up while a long call is held back."""
        is_due = time.monotonic() > self._last_output + _KEEP_ALIVE_SECONDS
        takes_comments = self._wire.sse_query is None  # Google's SDKs do not
        return b": repairing\n\n" if is_due and takes_comments else b""

    def _chunks(self, body: bytes) -> bytes:
        head = b""
        if not self._has_head:
            self._has_head, self._raw = True, []
            head = http.chunked_head(HTTPStatus.OK, self._headers())
        if not body:
            return head
        self._last_output = time.monotonic()
        return head + http.chunk(body)

    def _headers(self) -> list[Header]:
        headers = self.tap.exchange.response.headers
        return [Header(*pair) for pair in headers if pair[0] not in (*_FRAMING, "content-encoding")]

    def _rest(self) -> bytes:
        held = b"".join([*(event.raw for event in self._held), self._unread])
        return self._edited(held) or held

    def _whole(self) -> bytes:
        if edited := self._edited(self.tap.exchange.response.decoded().body):
            return http.whole_response(HTTPStatus.OK, self._headers(), edited)
        return b"".join(self._raw)

    def _edited(self, held: bytes) -> bytes | None:
        """Returns the repaired form of the body's end, or None if it is to pass as it came."""
        try:
            reply, model = self._reading.reply, self._reading.model
            edit = None if reply is None else self._repairer.edit(reply, model)
            if edit is None:
                return None
            sent = _events(b"".join(event.raw for event in self._sent))
            edit = edit.after(self._sent[-1].text_end if self._sent else 0)
            edited = _written(EDITORS[self._wire.name].apply(edit, sent, _events(held)), like=held)
        except Exception as error:
            _log_fault(error)
            return None
        self.repairs += edit.repairs
        return edited

    @cached_property
    def _reading(self) -> Reading:
        """What the finished response says. It has no reply if that failed or was cut short."""
        if self.tap.exchange.status != HTTPStatus.OK:
            return Reading()
        reading = self._wire.read_response(self.tap.exchange.response.decoded().body)
        return (
            reading if reading.ended and not (reading.error or reading.is_too_deep) else Reading()
        )


def _events(body: bytes) -> list[Object]:
    return [event for _, event in read_events(body)]


def _written(events: list[Object], *, like: bytes) -> bytes:
    """Writes events in the form of the body that they came from."""
    match like.removeprefix(b"\xef\xbb\xbf").lstrip()[:1]:
        case b"[":
            return dumps(events).encode()
        case b"{":
            return "\n".join(map(dumps, events)).encode()
    return "".join(server_sent("[DONE]" if event is DONE else event) for event in events).encode()


def _log_fault(error: Exception) -> None:
    name = type(error).__name__
    log.warning("a reply could not be repaired (%s), and passed as it came", name, exc_info=True)
