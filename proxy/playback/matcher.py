"""Answers a tool from a recording. Requests are matched by thread and round, since real tools vary
their bytes and their order from one execution to the next."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote, urlsplit

from msgspec import structs

from reheard.common.errors import InputError, TraceError
from reheard.common.jsonutil import as_object, loads_or_none
from reheard.proxy.playback.divergence import Divergence, Request, differences, report_in
from reheard.proxy.playback.imported import response_for
from reheard.traces.ingest.capture import WEBSOCKET, Exchange
from reheard.traces.ingest.threads import Threader, likeness, thread_name
from reheard.traces.schema.call import FORMAT_VERSION, Call, Header, Payload
from reheard.traces.schema.messages import Prompt
from reheard.traces.store.run import Run
from reheard.traces.volatile import mask_volatile
from reheard.traces.wires import Wire, wire_for
from reheard.traces.wires.settings import settings_in

_SIDE_JOB = re.compile(r"(?i)\btitle|summar|classif|\brout(?:e|ing)")


class NoReplyError(Exception):
    """The recording cannot answer. The message is for the tool's user."""


@dataclass(frozen=True, slots=True)
class RecordedResponse:
    status: int
    headers: Sequence[Header]
    pieces: Sequence[tuple[float, bytes]]
    """Each with the seconds after the request at which it is due."""


class Playback:
    def __init__(
        self,
        run: Run,
        *,
        main_thread: int | None,
        strict: bool = False,
        live_from: int | Literal["auto"] | None = None,
        paced: bool = False,
        plain: Callable[[str], str] = str,
        on_round: Callable[[str, bool], None] = lambda report, differs: None,
        on_stale_reply: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_round` hears of each request of the main thread before it is answered: what the tool
        reports, and whether that differs from the recording. `on_stale_reply` is called before a
        reply is served that was written for another request."""
        self._run, self._main = run, main_thread
        self._strict, self._live_from, self._paced = strict, live_from, paced
        self._plain, self._on_round, self._on_stale_reply = plain, on_round, on_stale_reply
        self._replies: defaultdict[tuple[int, int], list[Call]] = defaultdict(list)
        attempts = [call for call in run.calls() if call.reply and call.thread is not None]
        for call in sorted(attempts, key=lambda call: call.error is not None):
            place = call.thread or 0, call.round or 0
            if call.error is None or place not in self._replies:
                self._replies[place].append(call)
        if not self._replies:
            raise InputError(f"run {run.id} holds no response to serve; try `replay --execute`")
        self.used_websockets = any(call.method == WEBSOCKET for call in attempts)
        # A recording without threads' names was threaded without them, and must be matched so.
        self._has_names = any(map(thread_name, attempts))
        self._threader = Threader()
        self._threads: dict[int, int] = {}
        """For each of the tool's threads, the recorded one."""
        self._served: defaultdict[tuple[int, int], int] = defaultdict(int)
        self._asked = 0
        self.divergences: list[Divergence] = []
        self.stale_replies = 0
        """Those served after the tool had begun to ask something else."""
        self._has_diverged = False
        self.stopped_early = False
        self.ran_out = False
        self.is_live = False

    @property
    def has_served_main(self) -> bool:
        return self._main in self._threads.values()

    @property
    def was_stopped(self) -> bool:
        """Whether --strict has refused the tool a reply."""
        return self._strict and any(one.what != "course" for one in self.divergences)

    def answer(self, exchange: Exchange) -> RecordedResponse | None:
        """None: the user has asked for the real model to go on from here."""
        path = unquote(urlsplit(exchange.url).path)
        wire = wire_for(path)
        if self.is_live or wire is None:
            return None
        if self._strict and self.divergences:
            raise NoReplyError("the run has left its recording, and --strict stops it there")
        try:
            return self._match(wire, exchange, path)
        except NoReplyError:
            if self.is_live:
                return None
            raise

    def finish(self) -> None:
        """Note it if the tool stopped short of the recording."""
        rounds = [round for thread, round in self._replies if thread == self._main]
        served = max((round for thread, round in self._served if thread == self._main), default=0)
        stopped_by_us = self.is_live or (self._strict and self.divergences)
        if served < max(rounds, default=0) and not stopped_by_us:
            self.stopped_early = True
            detail = f"the tool stopped after round {served} of {max(rounds)}"
            self.divergences.append(Divergence(self._main, served + 1, "course", detail))

    def _match(self, wire: Wire, exchange: Exchange, path: str) -> RecordedResponse | None:
        body = exchange.request.decoded().body
        now = _request(wire, body, path)
        prompt = now.prompt
        self._asked += 1
        headers = tuple(Header(*pair) for pair in exchange.request.headers if self._has_names)
        request = Payload(headers=headers)
        asked = Call(v=FORMAT_VERSION, seq=self._asked, source="replayed", request=request)
        placed, thread, is_new = self._place(asked, wire, prompt)
        round = placed.round or 0
        if thread is None:
            why = f"no thread of the recording opens like this request to {prompt.model}"
            raise self._no_reply(None, round, why)
        attempts = self._replies.get((thread, round))
        if not attempts:
            self.ran_out |= thread == self._main
            self._heard(thread, round, prompt, differs=True)
            raise self._no_reply(
                thread, round, f"the recording has no round {round} of this thread"
            )
        call = attempts[min(self._served.get((thread, round), 0), len(attempts) - 1)]
        then = self._asked_then(call, wire, (body, path)) or now
        form = call.wire, then.prompt.model, then.prompt.stream
        if call.response and form != (wire.name, prompt.model, prompt.stream):
            self._heard(thread, round, prompt, differs=False)
            how = f"{then.prompt.model}, {'' if then.prompt.stream else 'not '}streamed"
            raise self._no_reply(thread, round, f"round {round} was recorded from {how}")

        found = differences(then, now, thread, round, self._plain)
        known = {(one.thread, one.what) for one in self.divergences if one.what != "messages"}
        self.divergences += (one for one in found if (one.thread, one.what) not in known)
        differs = round > 1 and any(one.what == "messages" for one in found)
        self._heard(thread, round, prompt, differs=differs)
        if self.is_live:
            return None
        if self._strict and found:
            raise NoReplyError(
                f"round {round} differs from the recording, and --strict stops there"
            )
        self._threader.place(structs.replace(asked, reply=call.reply), prompt, apart=is_new)
        self._threader.remember()
        self._threads[placed.thread or 0] = thread
        self._served[thread, round] += 1
        is_other_model = not call.response and not _is_same_model(call, prompt)
        if thread == self._main or not _SIDE_JOB.search(prompt.system[:500]):
            self._has_diverged |= bool(found) or is_other_model
            if self._has_diverged:
                self._on_stale_reply()
                self.stale_replies += 1
        return self._recorded(call) if call.response else self._written(call, wire, prompt)

    def _asked_then(self, call: Call, wire: Wire, now: tuple[bytes, str]) -> Request | None:
        """Returns None if it is the same as now, or not known since a line before it is damaged."""
        try:
            if call.request is None:
                return Request(self._run.prompt(call), None)
            body, path = self._run.request_body(call) or b"", unquote(urlsplit(call.url or "").path)
        except TraceError:
            return None
        return None if (body, path) == now else _request(wire, body, path)

    def _place(self, asked: Call, wire: Wire, prompt: Prompt) -> tuple[Call, int | None, bool]:
        """The request's place among the tool's own, its recorded thread, and whether it was set
        apart from an identical one."""
        placed = self._threader.place(asked, prompt)
        thread = self._threads.get(placed.thread or 0)
        if thread is None:
            return placed, self._opening_like(wire, prompt), False
        used_up = self._served.get((thread, 1), 0) >= len(self._replies[thread, 1])
        if placed.round == 1 and used_up and (twin := self._opening_like(wire, prompt, least=2.99)):
            return self._threader.place(asked, prompt, apart=True), twin, True
        return placed, thread, False

    def _opening_like(self, wire: Wire, prompt: Prompt, least: float = 0) -> int | None:
        """The unclaimed thread whose first request is most like this one."""
        scores = {}
        for (thread, round), (call, *_) in self._replies.items():
            is_free = round == 1 and thread not in self._threads.values()
            if is_free and not call.response:
                scores[thread] = _resemblance_to_log(
                    self._run.prompt(call), prompt, thread == self._main
                )
            elif is_free and (call.wire, call.requested_model) == (wire.name, prompt.model):
                scores[thread] = _resemblance(self._run.prompt(call), prompt, thread == self._main)
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best is not None and scores[best] > least else None

    def _heard(self, thread: int, round: int, prompt: Prompt, *, differs: bool) -> None:
        if thread == self._main:
            self._on_round(report_in(prompt), differs)
            wanted = self._live_from
            self.is_live = differs if wanted == "auto" else wanted is not None and round >= wanted

    def _no_reply(self, thread: int | None, round: int, why: str) -> NoReplyError:
        self.divergences.append(Divergence(thread, round, "course", why))
        # From the first round on, nothing at all need match.
        self.is_live |= self._live_from == 1
        return NoReplyError(f"{why}; `rerun --live-from auto` goes on with the real model")

    def _written(self, call: Call, wire: Wire, prompt: Prompt) -> RecordedResponse:
        response = response_for(call, wire.name, prompt)
        if response is None:
            raise NoReplyError(f"an imported reply cannot be served on the {wire.name} wire")
        return RecordedResponse(200, [Header("content-type", response[0])], [(0, response[1])])

    def _recorded(self, call: Call) -> RecordedResponse:
        body = self._run.response_body(call) or b""
        ends = [
            *(call.pace if self._paced else ()),
            (call.duration_ms if self._paced else 0, len(body)),
        ]
        starts = [0, *(end for _, end in ends)]
        pieces = [
            ((ms or 0) / 1000, body[start:end])
            for (ms, end), start in zip(ends, starts, strict=False)
        ]
        headers = call.response.headers if call.response else ()
        kept = [
            header
            for header in headers
            if header.name in ("content-type", "x-request-id", "request-id")
        ]
        return RecordedResponse(call.status or 200, kept, pieces)


def _request(wire: Wire, body: bytes, path: str) -> Request:
    fields = as_object(loads_or_none(body))
    return Request(wire.read_request(fields, path), settings_in(fields))


def _is_same_model(call: Call, prompt: Prompt) -> bool:
    """A log may write a model with its vendor in front, or not at all."""
    names = {name.rpartition("/")[2] for name in (call.model, call.requested_model) if name}
    return not names or (prompt.model or "").rpartition("/")[2] in names


def _resemblance_to_log(then: Prompt, now: Prompt, is_main: bool) -> float:
    """As `_resemblance`, for a log that may lack the system prompt and the tools."""
    is_side_job = not now.tools and _SIDE_JOB.search(now.system[:500])
    if is_side_job and not _SIDE_JOB.search(then.system[:500]):
        return 0
    then = structs.replace(then, system=then.system or now.system, tools=now.tools)
    return _resemblance(then, now, is_main) or (0.1 if is_main else 0)


def _resemblance(then: Prompt, now: Prompt, is_main: bool) -> float:
    """Up to 3, and 0 where serving one's reply to the other could be wrong."""
    system = likeness(mask_volatile(then.system), mask_volatile(now.system))
    tools = likeness(*(" ".join(tool.name for tool in one.tools) for one in (then, now)))
    messages = likeness(
        *(mask_volatile(" ".join(m.text for m in one.messages)) for one in (then, now))
    )
    other_job = system < 0.5 and (
        bool(_SIDE_JOB.search(then.system[:500])) != bool(_SIDE_JOB.search(now.system[:500]))
    )
    if other_job or bool(then.tools) != bool(now.tools):
        return 0
    return system + tools + messages if messages >= 0.5 or (is_main and system >= 0.7) else 0
