"""Reads aider's `.aider.chat.history.md`, which lacks the system prompt and the files sent."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from reheard.traces.importers.base import Dialogue, Log, moment
from reheard.traces.importers.files import LogFile
from reheard.traces.importers.litellm import provider_and_model
from reheard.traces.ingest.capture import Entry
from reheard.traces.schema.call import Reply, Usage
from reheard.traces.schema.messages import Message

log = logging.getLogger(__name__)

_SESSION = re.compile(r"^# aider chat started at (.*)\n", re.MULTILINE)
_MODEL = re.compile(r"(?:Main model|Models?): (\S+?),?(?: |$)")
_EDITOR_MODEL = re.compile(r"Editor model: (\S+)")
_VERSION = re.compile(r"Aider v(\d{1,9})\.(\d{1,9})\.(\d{1,9})")
_ADDS_FILES = re.compile(r"Add .*to the chat\?.* y(?:es)?$")
# From here on, the LiteLLM that aider pins counts cache writes in the prompt, and aider adds them.
_COUNTS_WRITES_TWICE = (0, 86, 2)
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
    last_answer: str | None = None


class _Session:
    """Follows one chat line by line, and gathers its exchanges."""

    def __init__(self, text: str) -> None:
        self.exchanges: list[_Exchange] = []
        self._upcoming = _Exchange()
        self._version: tuple[int, ...] = ()
        self._main_model = self._editor_model = ""
        self._editor_is_next = False
        for speaker, group in groupby(_lines(text), key=lambda line: line[0]):
            lines = [line for _, line in group]
            if speaker == "model":
                self._take_reply("\n".join(lines).strip())
                continue
            if speaker == "user":
                said, self._editor_is_next = lines, False
            else:
                # What comes before the first reply is aider's banner.
                said = [line for line in lines if not self._take_fact(line) and self.exchanges]
            if said:
                self._upcoming.before.append(Message.of("user", "\n".join(said)))
        if self._upcoming.usage:
            self._end_exchange()
        elif self.exchanges and self._upcoming.before:
            self.exchanges[-1].last_answer = "\n".join(m.text for m in self._upcoming.before)

    def _take_reply(self, text: str) -> None:
        if text:
            self._upcoming.reply = text
            self._end_exchange()

    def _end_exchange(self) -> None:
        """In architect mode, the editor model writes every reply that follows the architect's."""
        self._upcoming.model = self._editor_model if self._editor_is_next else self._main_model
        self.exchanges.append(self._upcoming)
        self._upcoming, self._editor_is_next = _Exchange(), bool(self._editor_model)

    def _take_fact(self, line: str) -> bool:
        """Notes what one of aider's lines says of the calls. False: it is part of the chat."""
        if counts := _TOKENS_BEFORE.match(line):
            if self._upcoming.usage:  # the reply before was empty
                self._end_exchange()
            self._upcoming.usage = Usage(input=int(counts[1]), output=int(counts[2]))
        elif line.startswith("Tokens: ") and self.exchanges:
            last = self.exchanges[-1]
            last.usage = last.usage or _rounded_usage(line, self._version)
        elif model := _MODEL.match(line):
            self._main_model, self._editor_model, self._editor_is_next = model[1], "", False
        elif model := _EDITOR_MODEL.match(line):
            self._editor_model = model[1]
        elif version := _VERSION.match(line):
            self._version = tuple(map(int, version.groups()))
        else:
            if _ADDS_FILES.match(line) and self.exchanges:  # the same model is then asked again
                self._editor_is_next &= self.exchanges[-1].model != self._main_model
            return False
        return True


def read(file: LogFile) -> list[Log]:
    before, *sessions = _SESSION.split(file.text)
    if before.strip() or not sessions:
        return []
    task = None if file.name.startswith(".") else file.name.partition(".md")[0]
    return [Log(tool="aider", entries=_entries(sessions), task=task)]


def _entries(sessions: list[str]) -> Iterator[Entry]:
    for started, text in zip(sessions[::2], sessions[1::2], strict=True):
        dialogue = Dialogue()
        for exchange in _Session(text).exchanges:
            dialogue.provider, dialogue.model = provider_and_model(exchange.model)
            dialogue.history += exchange.before
            reply = Reply(text=exchange.reply or "")
            yield dialogue.answer(
                reply,
                usage=exchange.usage,
                started=moment(started.strip()),
                last_answer=exchange.last_answer,
            )


def _lines(session: str) -> Iterator[tuple[_Speaker, str]]:
    """Yields each line and its speaker. aider ends its own with two spaces, unlike a quotation."""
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


def _rounded_usage(line: str, version: tuple[int, ...]) -> Usage:
    found = _TOKENS_AFTER.findall(line)
    if any(thousands for _, thousands, _ in found):
        log.warning("aider logs rounded token counts (such as 2.5k), so its costs are approximate")
    counts = {name: round(float(number) * (1000 if k else 1)) for number, k, name in found}
    read, written = counts.get("cache hit", 0), counts.get("cache write", 0)
    # `sent` includes what was written to the cache, and what was read unless it is the smaller.
    times = 2 if version >= _COUNTS_WRITES_TWICE else 1
    sent = max(counts.get("sent", 0) - times * written, 0)
    return Usage(
        input=max(sent - read, 0) if sent >= read or times == 2 else sent,
        cache_read=read,
        cache_write=written,
        output=counts.get("received", 0),
    )
