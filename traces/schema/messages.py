"""What a request says, in the one form that every wire and importer is read into."""

from collections.abc import Iterable
from typing import Literal, Self

from msgspec import Struct

type PartType = Literal["text", "reasoning", "image", "tool_call", "tool_result", "other"]
type Role = Literal["system", "user", "assistant", "tool"]


class Part(Struct, frozen=True, gc=False):
    type: PartType
    text: str = ""
    """The words; a tool call's arguments as JSON text; a tool's output."""
    id: str | None = None
    """Pairs a tool call with its result."""
    name: str | None = None
    """The tool; for `other`, the provider's own name for the part."""
    opaque: str | None = None
    """A reasoning signature or an image's URL. A trace keeps it in the request body alone."""


class Message(Struct, frozen=True, cache_hash=True):
    role: Role
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, role: Role, text: str) -> Self:
        return cls(role, (Part("text", text),))

    @property
    def text(self) -> str:
        """The words that the message says, tool output included."""
        return "\n".join(part.text for part in self.parts if part.type in ("text", "tool_result"))


class Tool(Struct, frozen=True, gc=False):
    name: str
    description: str = ""
    parameters: str = ""
    """The JSON Schema of its arguments, as text."""
    kind: Literal["function", "custom", "built-in"] = "function"
    """A custom tool takes free text, and a built-in one is run by the provider."""
    namespace: str | None = None


class Prompt(Struct, frozen=True, kw_only=True):
    """Everything that one request shows the model."""

    model: str | None = None
    system: str = ""
    tools: tuple[Tool, ...] = ()
    messages: tuple[Message, ...] = ()
    stream: bool = False
    continues: str | None = None
    """The id of an earlier reply, whose conversation the provider puts before `messages`."""
    conversation: str | None = None
    """The id of a conversation that the provider holds, puts before `messages`, and adds to."""


def split_system(messages: Iterable[Message], given: str = "") -> tuple[str, tuple[Message, ...]]:
    """Joins the leading system messages to the system prompt; later ones keep their place."""
    rest = tuple(messages)
    leading = next((i for i, message in enumerate(rest) if message.role != "system"), len(rest))
    texts = [given, *(message.text for message in rest[:leading])]
    return "\n".join(filter(None, texts)), rest[leading:]


def role_named(name: object) -> Role:
    match name:
        case "system" | "developer":
            return "system"
        case "assistant" | "model":
            return "assistant"
        case "tool" | "function":
            return "tool"
    return "user"
