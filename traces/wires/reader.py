"""What every wire's reader fills in as it goes through a response's events."""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from reheard.common.jsonutil import Object, as_object, as_text, dumps
from reheard.traces.schema.call import Choice, Reply, ToolCall, Usage


@dataclass(slots=True)
class ToolCallDraft:
    id: str | None = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def finish(self) -> ToolCall:
        return ToolCall(self.id, self.name, "".join(self.arguments))


@dataclass(slots=True)
class ChoiceDraft:
    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    refusal: list[str] = field(default_factory=list)
    tool_calls: list[ToolCallDraft] = field(default_factory=list)
    stop_reason: str | None = None

    def finish(self) -> Choice:
        # Some providers say "stop" after a tool call, and others "tool_calls".
        called = self.tool_calls and self.stop_reason == "stop"
        return Choice(
            text="".join(self.text),
            reasoning="".join(self.reasoning),
            refusal="".join(self.refusal),
            tool_calls=tuple(call.finish() for call in self.tool_calls),
            stop_reason="tool_calls" if called else self.stop_reason,
        )


class Reader(ABC):
    """Joins one response. A body that is not streamed is a stream of one event."""

    def __init__(self) -> None:
        self.choices: defaultdict[int, ChoiceDraft] = defaultdict(ChoiceDraft)
        self.id: str | None = None
        self.model: str | None = None
        self.error: str | None = None
        self.ended = False
        """Whether the provider has said that the reply is over."""

    @abstractmethod
    def read(self, event: Object) -> None: ...

    @abstractmethod
    def usage(self) -> Usage | None: ...

    def so_far(self) -> ChoiceDraft:
        """The first choice's words, in the pieces in which they came."""
        return self.choices[0]

    def has_content(self) -> bool:
        return any(
            any(choice.text) or any(choice.reasoning) or any(choice.refusal) or choice.tool_calls
            for choice in self.choices.values()
        )

    def reply(self) -> Reply | None:
        if not self.choices:
            return None
        first, *further = (draft.finish() for _, draft in sorted(self.choices.items()))
        return Reply(**structs.asdict(first), id=self.id, further_choices=tuple(further))

    def note_identity(self, id: Any, model: Any) -> None:
        self.id = as_text(id) or self.id
        self.model = as_text(model) or self.model


def error_message(error: Any) -> str:
    """The words of an error, which is a string on some hosts and an object on most."""
    return as_text(error) or as_text(as_object(error).get("message")) or dumps(error)
