"""What an importer makes of another tool's log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from reheard.common.errors import InputError
from reheard.common.jsonutil import as_number, as_text
from reheard.traces.importers.files import LogFile as LogFile
from reheard.traces.ingest.capture import Entry
from reheard.traces.schema.call import FORMAT_VERSION, Call, Reply, ToolCall
from reheard.traces.schema.grade import Result
from reheard.traces.schema.messages import Message, PartType, Prompt, Tool, split_system
from reheard.traces.schema.summary import Ended, LoggedEnvironment

_YEAR_3000 = 32_503_680_000
_TOKEN_COUNT = re.compile(
    rb'"(?:(?:input|prompt)_?tokens?(?:_?count)?|tokens_?in|(?:tokens|usage)"\s*:\s*\{\s*"\w+)"'
    rb"\s*:\s*[1-9]",
    re.IGNORECASE,
)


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
    result: Result | None = None


def check_no_counts(file: LogFile) -> None:
    """Refuses a log in which an importer found no token counts, if it does hold some."""
    if _TOKEN_COUNT.search(file.data):
        raise InputError(
            f"{file.path} holds token counts in a form that reheard does not read, so it was "
            "left out; upgrade reheard, or use `reheard record` with that tool"
        )


def moment(value: Any) -> datetime | None:
    """Reads seconds or milliseconds since the epoch, or ISO 8601, which with no zone is UTC."""
    if type(value) is int and _YEAR_3000 <= value < _YEAR_3000 * 1000:
        return datetime.fromtimestamp(value / 1000, UTC)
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
        """Makes a call of a reply to the history so far. `fields` are those of `Call`."""
        system, messages = split_system(self.history, self.system)
        fields["model"] = fields.get("model") or self.model
        fields["provider"] = fields.get("provider") or self.provider
        call = Call(
            v=FORMAT_VERSION,
            seq=0,
            source="imported",
            requested_model=self.model,
            reply=reply,
            **fields,
        )
        self.history.append(reply.as_message())
        prompt = Prompt(model=self.model, system=system, tools=self.tools, messages=messages)
        return Entry(call, prompt)


def as_reply(message: Message, id: str | None = None) -> Reply:
    """Returns the reply that an assistant's message holds."""

    def joined(kind: PartType) -> str:
        return "".join(part.text for part in message.parts if part.type == kind)

    calls = (part for part in message.parts if part.type == "tool_call")
    tool_calls = tuple(ToolCall(part.id, part.name or "", part.text) for part in calls)
    return Reply(text=joined("text"), reasoning=joined("reasoning"), tool_calls=tool_calls, id=id)
