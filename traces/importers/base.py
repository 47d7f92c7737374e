"""What an importer makes of another tool's log."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from reheard.common.jsonutil import Object, as_number, as_objects, as_text, loads_or_none
from reheard.traces.ingest.capture import Entry
from reheard.traces.schema.call import FORMAT_VERSION, Call, Reply, ToolCall
from reheard.traces.schema.messages import Message, PartType, Prompt, Tool, split_system
from reheard.traces.schema.summary import Ended, LoggedEnvironment

_YEAR_3000 = 32_503_680_000


@dataclass(frozen=True)
class LogFile:
    """A file's text, parsed on demand and at most once in each way."""

    name: str
    text: str

    @cached_property
    def document(self) -> Any:
        return loads_or_none(self.text)

    @cached_property
    def lines(self) -> list[Object]:
        """The objects of a JSONL file, or of the same as one list."""
        if self.document is not None:
            return as_objects(self.document) or as_objects([self.document])
        return as_objects(list(self._parsed_lines.values()))

    @property
    def damaged_lines(self) -> list[int]:
        is_jsonl = self.document is None and self.text.lstrip().startswith("{")
        return [n for n, value in self._parsed_lines.items() if value is None] if is_jsonl else []

    @cached_property
    def _parsed_lines(self) -> dict[int, Any]:
        numbered = enumerate(self.text.split("\n"), 1)
        return {number: loads_or_none(line) for number, line in numbered if line.strip()}


@dataclass(frozen=True, kw_only=True)
class Log:
    """One run. What the log does not say stays None."""

    tool: str | None
    entries: Iterable[Entry]
    model: str | None = None
    task: str | None = None
    workspace: str | None = None
    ended: Ended | None = None
    environment: LoggedEnvironment | None = None
    submission: str | None = None
    """The diff that the tool handed in."""


def moment(value: Any) -> datetime | None:
    """Seconds since the epoch, or ISO 8601, which without a zone is taken as UTC."""
    if (seconds := as_number(value)) and seconds < _YEAR_3000:
        return datetime.fromtimestamp(seconds, UTC)
    try:
        parsed = datetime.fromisoformat(as_text(value))
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


@dataclass
class Dialogue:
    """Follows a log that tells a conversation once, and makes a call of each reply in it."""

    provider: str | None = None
    model: str | None = None
    system: str = ""
    tools: tuple[Tool, ...] = ()
    history: list[Message] = field(default_factory=list)

    def answer(self, reply: Reply, **fields: Any) -> Entry:
        """`fields` are those of `Call`."""
        system, messages = split_system(self.history, self.system)
        fields["model"] = fields.get("model") or self.model
        call = Call(
            v=FORMAT_VERSION,
            seq=0,
            source="imported",
            provider=self.provider,
            requested_model=self.model,
            reply=reply,
            **fields,
        )
        self.history.append(reply.as_message())
        prompt = Prompt(model=self.model, system=system, tools=self.tools, messages=messages)
        return Entry(call, prompt)


def as_reply(message: Message) -> Reply:
    def joined(kind: PartType) -> str:
        return "".join(part.text for part in message.parts if part.type == kind)

    calls = (part for part in message.parts if part.type == "tool_call")
    tool_calls = tuple(ToolCall(part.id, part.name or "", part.text) for part in calls)
    return Reply(text=joined("text"), reasoning=joined("reasoning"), tool_calls=tool_calls)
