"""What an importer makes of another tool's log."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from reheard.traces.call import FORMAT_VERSION, Call
from reheard.traces.capture import Entry
from reheard.traces.jsontext import Object, as_number, as_objects, as_text, loads_or_none
from reheard.traces.messages import Prompt
from reheard.traces.summary import Ended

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
        """The objects of a JSONL file."""
        if self.document is not None:
            return as_objects([self.document])
        return as_objects([loads_or_none(line) for line in self.text.split("\n") if "{" in line])


@dataclass(frozen=True, kw_only=True)
class Log:
    """One run. What the log does not say stays None."""

    tool: str | None
    entries: Iterable[Entry]
    model: str | None = None
    task: str | None = None
    workspace: str | None = None
    ended: Ended | None = None
    labels: dict[str, str] = field(default_factory=dict)


def entry(prompt: Prompt, **fields: Any) -> Entry:
    """A call that a log tells of, with `fields` of `Call`."""
    fields["model"] = fields.get("model") or prompt.model
    call = Call(v=FORMAT_VERSION, seq=0, source="imported", requested_model=prompt.model, **fields)
    return Entry(call, prompt)


def moment(value: Any) -> datetime | None:
    """Seconds since the epoch, or ISO 8601, which without a zone is taken as UTC."""
    if (seconds := as_number(value)) and seconds < _YEAR_3000:
        return datetime.fromtimestamp(seconds, UTC)
    try:
        parsed = datetime.fromisoformat(as_text(value))
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
