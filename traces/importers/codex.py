"""Codex's rollout files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from reheard.common.jsonutil import Object, as_count, as_object, as_text
from reheard.traces.importers.base import Dialogue, Log, LogFile, as_reply, moment
from reheard.traces.ingest.capture import Entry
from reheard.traces.schema.call import Usage
from reheard.traces.schema.messages import Message, Part
from reheard.traces.wires import responses


@dataclass
class _Response:
    """One reply, which the log holds as several items."""

    model: str | None
    started: datetime | None
    usage: Usage | None
    parts: list[Part] = field(default_factory=list)


def read(file: LogFile) -> list[Log]:
    metas = (line for line in file.lines if line.get("type") == "session_meta")
    meta = as_object(next(metas, {}).get("payload"))
    if not meta:
        return []
    given = as_object(meta.get("base_instructions")).get("text") or meta.get("instructions")
    dialogue = Dialogue(as_text(meta.get("model_provider")) or None, system=as_text(given))
    entries = _entries(_items(file.lines), dialogue)
    return [Log(tool="codex", entries=entries, workspace=as_text(meta.get("cwd")) or None)]


def _entries(items: list[Message | _Response], dialogue: Dialogue) -> Iterator[Entry]:
    for item in items:
        if isinstance(item, Message):
            dialogue.history.append(item)
        elif item.usage or any(part.type != "reasoning" for part in item.parts):
            dialogue.model = item.model
            reply = as_reply(Message("assistant", tuple(item.parts)))
            yield dialogue.answer(reply, started=item.started, usage=item.usage)


def _items(lines: list[Object]) -> list[Message | _Response]:
    """Groups the lines into messages and replies, and gives each reply its token counts."""
    items: list[Message | _Response] = []
    model = last = totals = early = None
    counts_come_first = False  # some versions count before a reply, and others after it
    for line in lines:
        payload = as_object(line.get("payload"))
        info = as_object(payload.get("info"))
        if line.get("type") == "turn_context":
            model = as_text(payload.get("model")) or model
        elif line.get("type") == "response_item":
            message = responses.read_item(payload)
            if message.role != "assistant":
                items.append(message)
                continue
            if (
                last is None
                or items[-1] is not last
                or early
                or (last.usage and not counts_come_first)
            ):
                last, early = _Response(model, moment(line.get("timestamp")), early), None
                items.append(last)
            last.parts += message.parts
        elif info and info.get("total_token_usage") != totals:  # the same counts are often repeated
            usage, totals = _usage(info, as_object(totals)), info.get("total_token_usage")
            counts_come_first = counts_come_first or last is None
            if last is None or counts_come_first:
                early = usage
            else:
                last.usage = last.usage or usage
    return items


def _usage(info: Object, totals_before: Object) -> Usage:
    totals = as_object(info.get("total_token_usage"))
    counts = as_object(info.get("last_token_usage")) or {
        name: as_count(total) - as_count(totals_before.get(name)) for name, total in totals.items()
    }
    cached = as_count(counts.get("cached_input_tokens"))
    written = as_count(counts.get("cache_write_input_tokens"))
    return Usage(
        input=max(as_count(counts.get("input_tokens")) - cached - written, 0),
        cache_read=cached,
        cache_write=written,
        output=as_count(counts.get("output_tokens")),
        reasoning=as_count(counts.get("reasoning_output_tokens")),
    )
