"""Claude Code's session logs. They lack the system prompt, the tools and its side calls."""

from collections import defaultdict
from collections.abc import Iterator

from reheard.common.jsonutil import Object, as_object, as_objects, as_text, dumps
from reheard.traces.importers.base import Dialogue, Log, LogFile, moment
from reheard.traces.ingest.capture import Entry
from reheard.traces.schema.call import Reply
from reheard.traces.wires import WIRES, anthropic


def read(file: LogFile) -> list[Log]:
    turns = [line for line in file.lines if line.get("type") in ("user", "assistant")]
    if not any("sessionId" in line and as_object(line.get("message")) for line in turns):
        return []
    workspace = as_text(turns[0].get("cwd")) or None
    return [Log(tool="claude", entries=_entries(_joined(file.lines)), workspace=workspace)]


def _joined(lines: list[Object]) -> list[Object]:
    """Joins the lines of each reply. It has one for each block, and the last has its counts."""
    joined: list[Object] = []
    replies: dict[str, Object] = {}
    for line in {as_text(line.get("uuid")) or i: line for i, line in enumerate(lines)}.values():
        message = as_object(line.get("message"))
        id = as_text(message.get("id")) if line.get("type") == "assistant" else ""
        if id in replies:
            blocks = as_objects(replies[id].get("content")) + as_objects(message.get("content"))
            replies[id] |= {k: v for k, v in message.items() if v is not None} | {"content": blocks}
        else:
            joined.append(line | {"message": dict(message)})
            if id:
                replies[id] = joined[-1]["message"]
    return joined


def _entries(lines: list[Object]) -> Iterator[Entry]:
    agents: defaultdict[object, Dialogue] = defaultdict(Dialogue)
    for line in lines:
        message = line["message"]
        dialogue = agents[as_text(line.get("agentId")) or bool(line.get("isSidechain"))]
        starts_subagent = line.get("isSidechain") and line.get("parentUuid", "") is None
        if starts_subagent or line.get("subtype") == "compact_boundary":
            dialogue.history.clear()
        if line.get("type") == "user":
            dialogue.history.append(anthropic.read_message(message))
        elif line.get("type") == "assistant" and message.get("model") != "<synthetic>":
            content = message.get("content")
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            reading = WIRES["anthropic"].read_response(
                dumps(message | {"content": blocks}).encode()
            )
            yield dialogue.answer(
                reading.reply or Reply(),
                model=reading.model,
                started=moment(line.get("timestamp")),
                usage=reading.usage,
            )
