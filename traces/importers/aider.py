"""aider's `.aider.chat.history.md`. It lacks the system prompt and the files that were sent."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from reheard.traces.importers.base import Dialogue, Log, LogFile, moment
from reheard.traces.importers.litellm import provider_and_model
from reheard.traces.ingest.capture import Entry
from reheard.traces.schema.call import Reply, Usage
from reheard.traces.schema.messages import Message

log = logging.getLogger(__name__)

_SESSION = re.compile(r"^# aider chat started at (.*)\n", re.MULTILINE)
_MODEL = re.compile(r"(?:Main model|Models?): (\S+?),?(?: |$)")
# Early versions write this before a reply, and later ones write the other after it.
_TOKENS_BEFORE = re.compile(r"(\d{1,9}) prompt tokens, (\d{1,9}) completion tokens")
_TOKENS_AFTER = re.compile(r"(\d{1,9}(?:\.\d)?)(k?) (sent|cache write|cache hit|received)")

type _Speaker = Literal["user", "aider", "model"]


@dataclass
class _Exchange:
    before: list[Message] = field(default_factory=list)
    model: str = ""
    reply: str | None = None
    usage: Usage | None = None


def read(file: LogFile) -> list[Log]:
    before, *sessions = _SESSION.split(file.text)
    if before.strip() or not sessions:
        return []
    task = None if file.name.startswith(".") else file.name.partition(".md")[0]
    return [Log(tool="aider", entries=_entries(sessions), task=task)]


def _entries(sessions: list[str]) -> Iterator[Entry]:
    for started, text in zip(sessions[::2], sessions[1::2], strict=True):
        dialogue = Dialogue()
        for exchange in _exchanges(text):
            dialogue.provider, dialogue.model = provider_and_model(exchange.model)
            dialogue.history += exchange.before
            reply = Reply(text=exchange.reply or "")
            yield dialogue.answer(reply, usage=exchange.usage, started=moment(started.strip()))


def _exchanges(session: str) -> list[_Exchange]:
    exchanges, upcoming = [], _Exchange()
    for speaker, group in groupby(_lines(session), key=lambda line: line[0]):
        lines = [line for _, line in group]
        if speaker == "model":
            if text := "\n".join(lines).strip():
                upcoming.reply = text
                exchanges.append(upcoming)
                upcoming = _Exchange(model=upcoming.model)
            continue
        said = []
        for line in lines:
            if speaker == "user":
                said.append(line)
            elif counts := _TOKENS_BEFORE.match(line):
                if upcoming.usage:  # the reply before was empty
                    exchanges.append(upcoming)
                    upcoming = _Exchange(model=upcoming.model)
                upcoming.usage = Usage(input=int(counts[1]), output=int(counts[2]))
            elif line.startswith("Tokens: ") and exchanges:
                exchanges[-1].usage = exchanges[-1].usage or _rounded_usage(line)
            elif model := _MODEL.match(line):
                upcoming.model = model[1]
            elif exchanges:  # what comes before the first reply is aider's banner
                said.append(line)
        if said:
            upcoming.before.append(Message.of("user", "\n".join(said)))
    return exchanges + [upcoming] * (upcoming.usage is not None)


def _lines(session: str) -> Iterator[tuple[_Speaker, str]]:
    """aider ends its own lines with two spaces, which tells them from a quotation in a reply."""
    marked = "  \n" in session
    speaker: _Speaker = "model"
    continues = False
    for line in session.split("\n"):
        ends = line.endswith("  ") or not marked
        if line.startswith("####") and line[4:5] in (" ", "") and ends:
            speaker, line = "user", line[5:]
        elif line[:2] in ("> ", ">") and (ends or speaker != "model"):
            speaker, line = "aider", line[2:]
        elif not continues:
            speaker = "model"
        continues = speaker == "aider" and not ends  # only a message's first line has the mark
        yield speaker, line if speaker == "model" else line.removesuffix("  ")


def _rounded_usage(line: str) -> Usage:
    found = _TOKENS_AFTER.findall(line)
    if any(thousands for _, thousands, _ in found):
        log.warning("aider logs rounded token counts (such as 2.5k), so its costs are approximate")
    counts = {name: round(float(number) * (1000 if k else 1)) for number, k, name in found}
    read, written = counts.get("cache hit", 0), counts.get("cache write", 0)
    # `sent` includes what was written to the cache, and what was read unless it is the smaller.
    sent = max(counts.get("sent", 0) - written, 0)
    return Usage(
        input=sent - read if sent >= read else sent,
        cache_read=read,
        cache_write=written,
        output=counts.get("received", 0),
    )
