"""Gemini CLI's chat files: JSONL in which a message's last line holds, or earlier one document."""

from collections.abc import Iterable
from pathlib import Path

from reheard.common.jsonutil import Object, as_count, as_json_text, as_object, as_objects, as_text
from reheard.common.limits import read_text
from reheard.traces.importers.base import as_reply, moment
from reheard.traces.importers.files import LogFile
from reheard.traces.importers.sessions.base import Conversation, Member, Session, SessionFormat
from reheard.traces.schema.call import Usage
from reheard.traces.schema.messages import Message, Part
from reheard.traces.wires import gemini


def identify(record: Object, path: Path) -> Member | None:
    if "projectHash" not in record or not (id := as_text(record.get("sessionId"))):
        return None
    folder = path.parent.name  # a subagent's is named for its session
    is_subagent = record.get("kind") == "subagent" and folder != "chats"
    return Member("gemini", str(path), id, folder if is_subagent else None)


def read(files: Iterable[LogFile]) -> Session:
    session = Session()
    for file in files:
        session.workspace = session.workspace or _project_root(file.path)
        conversation = session.conversation()
        messages: dict[str, Object] = {}
        for record in file.records():
            session.started = session.started or moment(record.get("startTime"))
            several = (as_object(record.get("$set")) or record).get("messages")
            for message in as_objects(several) or [record]:
                if id := as_text(message.get("id")):  # one that is rewound was still billed
                    given = {name: it for name, it in message.items() if it is not None}
                    messages[id] = messages.get(id, {}) | given
        _converse(conversation, list(messages.values()))
    return session


def _project_root(log: Path) -> str | None:
    markers = (folder / ".project_root" for folder in log.absolute().parents[1:3])
    return next((read_text(marker).strip() for marker in markers if marker.is_file()), None)


def _converse(conversation: Conversation, messages: list[Object]) -> None:
    has_counts = any(message.get("tokens") for message in messages)
    results: tuple[Part, ...] = ()
    for message in messages:
        parts = _parts(message.get("content"))
        if message.get("type") not in ("user", "gemini"):
            continue
        # Earlier versions keep a tool's result only beside its call.
        if results and not any(part.type == "tool_result" for part in parts):
            conversation.history.append(Message("user", results))
        calls = as_objects(message.get("toolCalls"))
        results = tuple(part for call in calls for part in _parts(call.get("result")))
        if message["type"] == "user":
            conversation.history.append(Message("user", parts))
            continue
        thoughts = [as_text(it.get("description")) for it in as_objects(message.get("thoughts"))]
        if calls:
            parts = (*(part for part in parts if part.type != "tool_call"), *map(_call, calls))
        reply = as_reply(Message("assistant", (Part("reasoning", "\n".join(thoughts)), *parts)))
        if has_counts and not message.get("tokens"):  # the tool wrote it in the model's name
            conversation.history.append(reply.as_message())
            continue
        conversation.answer(
            reply,
            [message["id"], message.get("timestamp")],
            model=as_text(message.get("model")) or None,
            started=moment(message.get("timestamp")),
            usage=_usage(as_object(message.get("tokens"))),
        )


def _parts(content: object) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (Part("text", content),)
    return gemini.read_message({"parts": content}).parts


def _call(call: Object) -> Part:
    id, name = as_text(call.get("id")) or None, as_text(call.get("name"))
    return Part("tool_call", as_json_text(call.get("args")), id, name)


def _usage(tokens: Object) -> Usage | None:
    if tokens.get("input") is None:
        return None
    cached, thoughts = as_count(tokens.get("cached")), as_count(tokens.get("thoughts"))
    return Usage(
        input=max(as_count(tokens["input"]) - cached, 0) + as_count(tokens.get("tool")),
        cache_read=cached,
        output=as_count(tokens.get("output")) + thoughts,
        reasoning=thoughts,
    )


FORMAT = SessionFormat(
    name="Gemini CLI",
    tool="gemini",
    identify=identify,
    read=read,
    folders=(".gemini",),
    variables={"GEMINI_CLI_HOME": ".gemini"},
    patterns=("tmp/*/chats/**/*.json*",),
)
