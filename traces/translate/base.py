"""The neutral form through which one wire is translated into another."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from reheard.common.jsonutil import Object, as_json_text, as_object, dumps, loads_or_none
from reheard.traces.schema.call import Reply, ToolCall, Usage
from reheard.traces.schema.messages import Prompt, Tool
from reheard.traces.translate.names import by_upstream_name

type Words = Literal["text", "reasoning"]
type Notes = set[str]
"""What was changed or left out in a request, for the user and the trace. None quotes a message."""

UNPARSED = "unparsed_arguments"
"""Holds arguments that are no JSON object, on a wire that can carry nothing else."""


class UntranslatableError(Exception):
    """The message names what cannot be carried."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """What a request asks for besides its prompt."""

    max_tokens: Any = None
    temperature: Any = None
    top_p: Any = None
    stop: Any = None
    seed: Any = None
    frequency_penalty: Any = None
    presence_penalty: Any = None
    effort: Any = None
    """`none` turns reasoning off."""
    tool_choice: Any = None
    """`auto`, `none` or `required`."""
    forced_tool: Any = None
    allowed_tools: Collection[str] | None = None
    strict_tools: Collection[str] = ()
    parallel_calls: Any = None
    json_schema: Object | None = None
    """Empty: any JSON object."""
    compacts: bool = False
    """The reply is to be a summary that stands for the conversation from now on."""
    essential: str | None = None
    """What the request depends on, and no other wire has."""


@dataclass(frozen=True, slots=True)
class Answer:
    """What the upstream answered, in no wire's terms."""

    reply: Reply
    usage: Usage | None
    model: str | None
    signature: str = ""
    """What the upstream needs back with this reply, as `signatures.py` packs it."""


class Writer(ABC):
    """Says a reply in a tool's own wire, whole or as it comes.

    A call comes as `call_begins`, any number of `call_goes_on`, and `call_ends`, with nothing else
    between them. It has the name by which the upstream knows the tool.
    """

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self.id = secrets.token_hex(12)
        self.has_begun = False
        self.calls_said = 0

    @abstractmethod
    def whole(self, answer: Answer) -> Object: ...

    @abstractmethod
    def words(self, kind: Words, piece: str) -> Iterator[Object]: ...

    @abstractmethod
    def signature(self, signature: str) -> Iterator[Object]:
        """Says a signature, in a place from which the tool will send it back."""

    @abstractmethod
    def call_begins(self, call: ToolCall) -> Iterator[Object]: ...

    @abstractmethod
    def call_goes_on(self, piece: str) -> Iterator[Object]: ...

    @abstractmethod
    def call_ends(self, call: ToolCall) -> Iterator[Object]:
        """Says the end of a call, and counts it in `calls_said`."""

    @abstractmethod
    def last_events(self, answer: Answer) -> Iterator[Object | str]:
        """Says the stop reason and the counts."""

    def ending(self, answer: Answer) -> Iterator[Object | str]:
        """Says all that follows the words: the calls not yet said, and the last events."""
        if answer.signature:
            yield from self.signature(answer.signature)
        for call in answer.reply.tool_calls[self.calls_said :]:
            yield from self.call_begins(call)
            yield from self.call_goes_on(self.whole_arguments(call))
            yield from self.call_ends(call)
        yield from self.last_events(answer)

    def error(self, status: int, message: str, *, is_overflow: bool = False) -> Object:
        """Says an error, as a body or as the event that ends a stream.

        An overflow of the context is said in the words on which the tool compacts.
        """
        code = "context_length_exceeded" if is_overflow else status
        return {"error": {"message": message, "type": "upstream_error", "code": code}}

    def whole_arguments(self, call: ToolCall) -> str:
        return call.arguments or "{}"

    def call_id(self, given: str | None, index: int) -> str:
        return given or f"call_{self.id}_{index}"

    def tool_of(self, call: ToolCall) -> Tool:
        return self._tools.get(call.name) or Tool(call.name)

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        return by_upstream_name(self.prompt.tools)


def note_unknown(holder: Object, known: Collection[str], notes: Notes, where: str = "") -> None:
    """Adds a note for each field that has a value and is not `known`."""
    for name, value in holder.items():
        if name not in known and value is not False and value not in (None, [], {}, ""):
            notes.add(f"the field {where}{name[:60]} was left out")


def present(**fields: Any) -> Object:
    """Returns an object of the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def arguments_object(arguments: str) -> Object:
    """Reads arguments for a wire that cannot hold any but an object, though they be cut off."""
    parsed = loads_or_none(arguments or "null")
    if isinstance(parsed, dict) or arguments.strip() in ("", "null"):
        return as_object(parsed)
    return {UNPARSED: arguments}


def function_schema(tool: Tool) -> Object:
    """Returns the schema of a tool's arguments. Free text becomes one string, `input`."""
    if tool.kind == "custom":
        return {
            "type": "object",
            "properties": {"input": {"type": "string"}},
            "required": ["input"],
        }
    schema = as_object(plain_schema(loads_or_none(tool.parameters)))
    return {"type": "object", "properties": {}} | schema


def free_text(arguments: Object) -> str:
    """Returns a custom tool's input, from the arguments of the function that stood for it."""
    if "input" in arguments:
        return as_json_text(arguments["input"])
    return as_json_text(*arguments.values()) if len(arguments) == 1 else dumps(arguments)


def with_grammar(tool: Object) -> None:
    """Adds a custom tool's grammar to its description, where a model without it can read it."""
    shape = as_object(tool.get("format"))
    grammar = as_object(shape.get("grammar")) or shape
    if definition := grammar.get("definition"):
        about = f"The input must fit this {grammar.get('syntax')} grammar:\n{definition}"
        tool["description"] = f"{tool.get('description') or ''}\n\n{about}".strip()


def plain_schema(node: Any) -> Any:
    """Returns a schema with its types in lower case. Gemini writes them in capitals."""
    if isinstance(node, list):
        return list(map(plain_schema, node))
    if not isinstance(node, dict):
        return node
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else plain_schema(value)
        for key, value in node.items()
    }
