"""Qwen Code's chat files. Calls of subagents and compactions are only among their telemetry."""

from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path

from reheard.common.jsonutil import Object, as_count, as_object, as_objects, as_text
from reheard.traces.importers.base import as_reply, moment
from reheard.traces.importers.files import LogFile
from reheard.traces.importers.sessions.base import (
    Conversation,
    Member,
    Session,
    SessionFormat,
    counts_of,
)
from reheard.traces.schema.call import Reply, Usage
from reheard.traces.wires import gemini

_IN_A_REPLY = (
    "promptTokenCount",
    "cachedContentTokenCount",
    "candidatesTokenCount",
    "thoughtsTokenCount",
    "totalTokenCount",
)
_IN_AN_EVENT = (
    "input_token_count",
    "cached_content_token_count",
    "output_token_count",
    "thoughts_token_count",
    "total_token_count",
)


def identify(record: Object, path: Path) -> Member | None:
    session = as_text(record.get("sessionId"))
    if not session or "parts" not in as_object(record.get("message")):
        return None
    if record.get("isSidechain") or record.get("agentId"):
        return Member("qwen", str(path), f"{session}/{path.name}", session)
    return Member("qwen", str(path), session)


def read(files: Iterable[LogFile]) -> Session:
    chats = _Chats()
    for file in files:
        conversation = chats.session.conversation()
        for record in file.records():
            chats.take(conversation, record)
    chats.add_side_calls()
    return chats.session


class _Chats:
    """Pairs each reply with its event, by their counts. An event that is left is a side call."""

    def __init__(self) -> None:
        self.session = Session()
        self._unpaired: defaultdict[Usage | None, deque[Object]] = defaultdict(deque)
        self._seen: set[tuple[str, str]] = set()

    def take(self, conversation: Conversation, record: Object) -> None:
        key = as_text(record.get("uuid")), as_text(record.get("timestamp"))
        if key[0] and key in self._seen:  # in another copy of the file
            return
        self._seen.add(key)
        self.session.workspace = self.session.workspace or as_text(record.get("cwd")) or None
        self.session.started = self.session.started or moment(record.get("timestamp"))
        message = gemini.read_message(as_object(record.get("message")))
        payload = as_object(record.get("systemPayload"))
        event = as_object(payload.get("uiEvent"))
        if record.get("type") == "assistant":
            usage = _usage(as_object(record.get("usageMetadata")), _IN_A_REPLY)
            event = self._unpaired[usage].pop() if self._unpaired[usage] else {}
            if usage is None and any(self._unpaired.values()):  # its call is among the events
                conversation.history.append(message)
            else:
                reply = as_reply(message, as_text(event.get("response_id")) or None)
                self._answer(conversation, reply, record, usage)
        elif record.get("type") in ("user", "tool_result"):
            conversation.history.append(message)
        elif as_text(event.get("event.name")).endswith(".api_response"):
            timed = event | {"timestamp": record.get("timestamp")}
            self._unpaired[_usage(event, _IN_AN_EVENT)].append(timed)
        elif history := as_objects(payload.get("compressedHistory")):
            conversation.compact(map(gemini.read_message, history))

    def add_side_calls(self) -> None:
        threads: defaultdict[str, Conversation] = defaultdict(self.session.conversation)
        events = (event for events in self._unpaired.values() for event in events)
        for event in sorted(events, key=lambda event: as_text(event["timestamp"])):
            thread = as_text(event.get("prompt_id")).rpartition("#")[0]  # as SESSION#AGENT#ROUND
            id = as_text(event.get("response_id")) or None
            reply = Reply(text=as_text(event.get("response_text")), id=id)
            self._answer(threads[thread], reply, event, _usage(event, _IN_AN_EVENT))

    def _answer(
        self, conversation: Conversation, reply: Reply, record: Object, usage: Usage | None
    ) -> None:
        """The key holds only what a reply and its event both say: a log may end between them."""
        model, started = as_text(record.get("model")) or None, moment(record.get("timestamp"))
        key = [self.session.started, reply.id, counts_of(usage), reply.text[:200]]
        conversation.answer(reply, key, model=model, started=started, usage=usage)


def _usage(given: Object, names: tuple[str, ...]) -> Usage | None:
    """Reads the counts. Only with Google's models does the output leave thoughts out."""
    prompt, cached, output, thoughts, total = (as_count(given.get(name)) for name in names)
    if not (prompt or output):
        return None
    if total == prompt + output + thoughts:
        output += thoughts
    fresh = max(prompt - cached, 0)
    return Usage(input=fresh, cache_read=cached, output=output, reasoning=min(thoughts, output))


FORMAT = SessionFormat(
    name="Qwen Code",
    tool="qwen",
    identify=identify,
    read=read,
    folders=(".qwen",),
    variables={"QWEN_RUNTIME_DIR": "", "QWEN_HOME": ""},
    patterns=("projects/*/chats/**/*.jsonl", "projects/*/subagents/**/*.jsonl"),
)
