"""Plain chat messages: one on each line, a list of them, or a `messages` list on each line."""

from collections.abc import Iterator

from reheard.common.jsonutil import Object, as_object, as_objects, as_text
from reheard.traces.importers.base import Dialogue, Log, as_reply, check_no_counts, moment
from reheard.traces.importers.files import LogFile
from reheard.traces.ingest.capture import Entry
from reheard.traces.schema.call import Usage
from reheard.traces.schema.messages import Message
from reheard.traces.wires import anthropic, chat
from reheard.traces.wires.openai_usage import read_usage

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "image")


def read(file: LogFile) -> list[Log]:
    records = file.lines
    conversations = [record for record in records if _is_chat(record.get("messages"))]
    if not conversations and _is_chat(records):
        conversations = [{"messages": records}]
    messages = (it for conversation in conversations for it in as_objects(conversation["messages"]))
    if conversations and not any(map(_usage, messages)):
        check_no_counts(file)
    return [Log(tool=None, entries=_entries(conversation)) for conversation in conversations]


def _is_chat(messages: object) -> bool:
    return any(_role(message) == "assistant" for message in as_objects(messages))


def _role(message: Object) -> str:
    return as_text(message.get("role")).lower()


def _entries(conversation: Object) -> Iterator[Entry]:
    dialogue = Dialogue(
        model=as_text(conversation.get("model")) or None,
        system=as_text(conversation.get("system")),
        tools=tuple(map(chat.read_tool, as_objects(conversation.get("tools")))),
    )
    for record in filter(_role, as_objects(conversation["messages"])):
        message = _message(record | {"role": _role(record)})
        if message.role != "assistant":
            dialogue.history.append(message)
            continue
        yield dialogue.answer(
            as_reply(message),
            model=as_text(record.get("model")) or None,
            started=moment(record.get("timestamp")),
            usage=_usage(record),
        )


def _usage(record: Object) -> Usage | None:
    counts = as_object(record.get("usage"))
    is_anthropic = "cache_read_input_tokens" in counts and "prompt_tokens" not in counts
    return anthropic.read_usage(counts) if is_anthropic else read_usage(counts, None)


def _message(record: Object) -> Message:
    blocks = (block.get("type") for block in as_objects(record.get("content")))
    is_anthropic = any(kind in _ANTHROPIC_BLOCKS for kind in blocks)
    return anthropic.read_message(record) if is_anthropic else chat.read_message(record)
