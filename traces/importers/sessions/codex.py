"""Codex's rollout files: one for each session, fork and subagent."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from msgspec import structs

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text
from reheard.traces.importers.base import as_reply, moment
from reheard.traces.importers.files import LogFile
from reheard.traces.importers.sessions.base import Member, Session, SessionFormat
from reheard.traces.schema.call import Usage
from reheard.traces.schema.messages import Message, Part
from reheard.traces.wires import responses

_COUNTS = (
    "input_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "output_tokens",
    "reasoning_output_tokens",
    "total_tokens",
)

type _Totals = tuple[int, ...]


def identify(record: Object, path: Path) -> Member | None:
    meta = as_object(record.get("payload"))
    if record.get("type") != "session_meta" or not meta:
        return None
    return Member("codex", str(path), as_text(meta.get("id")) or path.name, _parent_of(meta))


def _parent_of(meta: Object) -> str | None:
    spawn = as_object(as_object(as_object(meta.get("source")).get("subagent")).get("thread_spawn"))
    parent = as_text(meta.get("parent_thread_id") or spawn.get("parent_thread_id"))
    session = as_text(meta.get("session_id"))
    if parent and session and session != meta.get("id"):
        return session
    return parent or None


def read(files: Iterable[LogFile]) -> Session:
    session, totals = Session(), set[_Totals]()
    for file in files:
        rollout = _Rollout(session, frozenset(totals))
        for line in file.records():
            rollout.take(line)
        rollout.close_reply()
        totals |= rollout.totals
    return session


@dataclass
class _OpenReply:
    """One reply, which the log holds as several items, and its counts as yet another."""

    model: str | None
    started: datetime | None
    parts: list[Part] = field(default_factory=list)
    answers: list[Message] = field(default_factory=list)
    """A tool's output may be written before the counts of the reply that asked for it."""
    usage: Usage | None = None
    id: str | None = None
    totals: _Totals = ()
    is_inherited: bool = False


class _Rollout:
    """Follows one file, line by line.

    Newer versions write a `token_usage_record` for each billed call. Older ones have only the
    running totals of `token_count`, which they repeat, and which a fork copies.
    """

    def __init__(self, session: Session, totals_elsewhere: frozenset[_Totals]) -> None:
        self.totals: set[_Totals] = set()
        self._session, self._conversation = session, session.conversation()
        self._totals_elsewhere = totals_elsewhere
        self._meta: Object = {}
        self._ancestor = ""
        """The earliest session that this one is known to be a fork of, or else itself."""
        self._model: str | None = None
        self._tier: str | None = None
        self._reply: _OpenReply | None = None
        self._last_totals: _Totals = (0,) * len(_COUNTS)
        self._has_records = self._has_replied = self._counts_come_first = False

    def take(self, line: Object) -> None:
        payload = as_object(line.get("payload"))
        match line.get("type"), payload.get("type"):
            case "response_item", "additional_tools":
                self._conversation.tools = responses.read_request({"input": [payload]}, "").tools
            case "response_item", kind if kind != "configuration_update":
                self._take_item(line, responses.read_item(payload))
            case "event_msg", _ if payload.get("info") and not self._has_records:
                self._take_totals(line, as_object(payload["info"]))
            case "token_usage_record", _:
                self._has_records, self._counts_come_first = True, False
                reply = self._count(line, _counts(payload.get("usage")))
                reply.id = as_text(payload.get("response_id")) or None
                reply.model = as_text(payload.get("model")) or reply.model
            case "turn_context", _:
                self._take_settings(payload)
            case "event_msg", "thread_settings_applied":
                self._tier = None
                self._take_settings(as_object(payload.get("thread_settings")))
            case "compacted", _:
                self._take_compaction(payload)
            case "session_meta", _:
                self._take_meta(line, payload)

    def close_reply(self) -> None:
        reply, self._reply = self._reply, None
        if reply is None:
            return
        conversation = self._conversation
        said = as_reply(Message("assistant", tuple(reply.parts)), reply.id)
        is_copy = reply.is_inherited or (self._is_fork and not (reply.usage or conversation.calls))
        if is_copy or not (reply.usage or any(part.type != "reasoning" for part in reply.parts)):
            if said.text or said.tool_calls:
                conversation.history.append(said.as_message())
        elif reply.parts or not self._counts_come_first:
            asked = conversation.history[-1].text[:200] if conversation.history else ""
            words = said.text[:200], [call.id for call in said.tool_calls]
            key = [self._ancestor, reply.id or [reply.totals, asked], words]
            conversation.answer(
                said, key, model=reply.model, started=reply.started, usage=reply.usage
            )
        conversation.history += reply.answers

    @property
    def _is_fork(self) -> bool:
        """Whether the file begins with a copy of another's history."""
        return bool(self._meta.get("forked_from_id")) and not self._meta.get("history_base")

    def _take_meta(self, line: Object, meta: Object) -> None:
        if not self._conversation.calls:  # a fork holds its parent's after its own
            self._ancestor = as_text(meta.get("forked_from_id") or meta.get("id"))
        if self._meta:
            return
        self._meta = meta
        session, conversation = self._session, self._conversation
        session.workspace = session.workspace or as_text(meta.get("cwd")) or None
        session.started = session.started or moment(line.get("timestamp"))
        given = as_object(meta.get("base_instructions")).get("text") or meta.get("instructions")
        conversation.system = as_text(given)
        conversation.provider = as_text(meta.get("model_provider")) or None

    def _take_settings(self, settings: Object) -> None:
        self._model = as_text(settings.get("model")) or self._model
        if "service_tier" in settings:
            self._tier = as_text(settings["service_tier"]).replace("fast", "priority") or None

    def _take_compaction(self, compaction: Object) -> None:
        self.close_reply()
        items = compaction.get("replacement_history")
        if not as_objects(items):
            items = as_text(compaction.get("message"))
        self._conversation.compact(responses.read_request({"input": items}, "").messages)

    def _take_item(self, line: Object, message: Message) -> None:
        reply = self._reply
        if message.role != "assistant":
            messages = reply.answers if reply else self._conversation.history
            messages.append(message)
            return
        if reply is None or self._is_over(reply):
            reply = self._open(line)
        if not reply.parts:  # its counts may have come first
            reply.started = moment(line.get("timestamp"))
        reply.parts += message.parts
        self._has_replied = True

    def _is_over(self, reply: _OpenReply) -> bool:
        """Whether the model's next item belongs to another reply."""
        if self._counts_come_first:
            return bool(reply.parts and reply.answers)
        return bool(reply.usage or reply.answers)

    def _open(self, line: Object) -> _OpenReply:
        self.close_reply()
        own_from = as_count(self._meta.get("subagent_history_start_ordinal"))
        is_inherited = "ordinal" in line and as_count(line["ordinal"]) < own_from
        self._reply = _OpenReply(self._model, moment(line.get("timestamp")))
        self._reply.is_inherited = is_inherited
        return self._reply

    def _take_totals(self, line: Object, info: Object) -> None:
        totals, before = _counts(info.get("total_token_usage")), self._last_totals
        self._last_totals = totals
        counts = _counts(info.get("last_token_usage"))
        if not info.get("last_token_usage"):
            counts = tuple(max(now - then, 0) for now, then in zip(totals, before, strict=True))
        is_repeat = totals == before and any(totals)
        # After a compaction, it gives only an estimate of the total.
        if is_repeat or not any(counts[:-1]):
            return
        if not self._has_replied and self._meta.get("history_base"):
            return  # where the parent left off
        if not self._has_replied and not self._is_fork:
            self._counts_come_first = True
        self.totals.add(totals)
        reply = self._count(line, counts)
        reply.totals = totals
        if self._is_fork and _parent_of(self._meta) and totals in self._totals_elsewhere:
            reply.is_inherited |= not self._conversation.calls

    def _count(self, line: Object, counts: _Totals) -> _OpenReply:
        """Gives counts to the open reply. With none, they are those of a compaction."""
        reply = self._reply
        if reply is None or reply.usage or self._counts_come_first:
            reply = self._open(line)
        if any(counts):  # all zero: the log does not say
            reply.usage = structs.replace(_usage(counts), service_tier=self._tier)
        return reply


def _counts(value: object) -> _Totals:
    given = as_object(value)
    return tuple(as_count(given.get(name)) for name in _COUNTS)


def _usage(counts: _Totals) -> Usage:
    prompt, cached, written, output, reasoning, _ = counts
    fresh = max(prompt - cached - written, 0)
    return Usage(
        input=fresh, cache_read=cached, cache_write=written, output=output, reasoning=reasoning
    )


FORMAT = SessionFormat(
    name="Codex",
    tool="codex",
    identify=identify,
    read=read,
    folders=(".codex",),
    variables={"CODEX_HOME": ""},
    patterns=("sessions/**/*.jsonl*", "archived_sessions/**/*.jsonl*"),
)
