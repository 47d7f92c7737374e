"""pi's session files. A fork is a file that begins with a copy of its parent's entries."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from reheard.common.jsonutil import Object, as_count, as_json_text, as_object, as_objects, as_text
from reheard.traces.importers.base import as_reply, moment
from reheard.traces.importers.files import LogFile
from reheard.traces.importers.sessions.base import Conversation, Member, Session, SessionFormat
from reheard.traces.providers import provider_named
from reheard.traces.schema.call import CallError, Reply, Usage
from reheard.traces.schema.messages import Message, Part


def identify(record: Object, path: Path) -> Member | None:
    if record.get("type") == "session" and "cwd" in record and as_text(record.get("id")):
        return Member("pi", str(path), record["id"])
    return None


def read(files: Iterable[LogFile]) -> Session:
    session = Session()
    for file in files:
        conversation, model = session.conversation(), None
        for entry in file.records():
            message = as_object(entry.get("message"))
            match entry.get("type"):
                case "session":
                    session.workspace = as_text(entry.get("cwd")) or None
                    session.started = moment(entry.get("timestamp"))
                case "message" if message.get("role") == "assistant":
                    model = as_text(message.get("model")) or None
                    _answer(conversation, entry, message)
                case "message":
                    conversation.history.append(_message(message))
                case "compaction" | "branch_summary":
                    _summarise(conversation, entry, model)
    return session


def _answer(conversation: Conversation, entry: Object, message: Object) -> None:
    conversation.provider = provider_named(as_text(message.get("provider")))
    started, ended = moment(message.get("timestamp")), moment(entry.get("timestamp"))
    usage, error = _usage(message), None
    if message.get("stopReason") == "aborted":
        error = CallError("cancelled", as_text(message.get("errorMessage")))
    elif message.get("stopReason") == "error":
        error = CallError("provider" if usage else "http", as_text(message.get("errorMessage")))
    conversation.answer(
        as_reply(_message(message), as_text(message.get("responseId")) or None),
        [entry.get("id"), entry.get("timestamp"), message.get("timestamp")],
        model=as_text(message.get("responseModel") or message.get("model")) or None,
        started=started or ended,
        duration_ms=max((ended - started).total_seconds(), 0) * 1000 if started and ended else None,
        usage=usage,
        error=error,
    )


def _summarise(conversation: Conversation, entry: Object, model: str | None) -> None:
    """Adds the call that wrote a summary. Not every version keeps its counts."""
    summary = as_text(entry.get("summary"))
    if entry.get("usage") or not entry.get("fromHook"):
        key, started = [entry.get("id"), entry.get("timestamp")], moment(entry.get("timestamp"))
        reply = Reply(text=summary)
        conversation.answer(reply, key, model=model, started=started, usage=_usage(entry))
    if entry["type"] == "compaction":
        conversation.compact([Message.of("user", summary)])


def _usage(holder: Object) -> Usage | None:
    """Reads the counts. pi writes zeros where the provider sent none."""
    counts = as_object(holder.get("usage"))
    usage = Usage(
        input=as_count(counts.get("input")),
        cache_read=as_count(counts.get("cacheRead")),
        cache_write=as_count(counts.get("cacheWrite")),
        cache_write_1h=as_count(counts.get("cacheWrite1h")),
        output=as_count(counts.get("output")),
    )
    return usage if usage.prompt or usage.output else None


def _message(message: Object) -> Message:
    parts = tuple(_parts(message.get("content", message.get("output"))))
    if message.get("role") != "toolResult":
        return Message("assistant" if message.get("role") == "assistant" else "user", parts)
    id, name = as_text(message.get("toolCallId")), as_text(message.get("toolName"))
    output = "\n".join(part.text for part in parts)
    return Message("tool", (Part("tool_result", output, id or None, name or None),))


def _parts(content: object) -> Iterator[Part]:
    if isinstance(content, str):
        yield Part("text", content)
    for block in as_objects(content):
        match block.get("type"):
            case "text":
                yield Part("text", as_text(block.get("text")))
            case "thinking":
                yield Part("reasoning", as_text(block.get("thinking")))
            case "toolCall":
                id, name = as_text(block.get("id")) or None, as_text(block.get("name"))
                yield Part("tool_call", as_json_text(block.get("arguments")), id, name)
            case "image":
                yield Part("image")


FORMAT = SessionFormat(
    name="pi",
    tool="pi",
    identify=identify,
    read=read,
    folders=(".pi/agent/sessions",),
    variables={"PI_CODING_AGENT_DIR": "sessions", "PI_CODING_AGENT_SESSION_DIR": ""},
    patterns=("**/*.jsonl",),
)
