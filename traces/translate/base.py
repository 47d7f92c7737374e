"""The neutral form through which one wire is translated into another."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from reheard.common.jsonutil import Object, as_object, dumps, loads_or_none
from reheard.traces.schema.call import Reply, Usage
from reheard.traces.schema.messages import Prompt, Tool

type Words = Literal["text", "reasoning"]

OUR_SIGNATURE = "reheard:"
"""Marks a signature as holding what the upstream needs back, which may be nothing."""


class UntranslatableError(Exception):
    """The message names what cannot be carried."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """What a request asks for besides its prompt."""

    max_tokens: Any = None
    temperature: Any = None
    top_p: Any = None
    stop: Any = None
    effort: Any = None
    tool_choice: Any = None
    """`auto`, `none` or `required`."""
    forced_tool: Any = None
    parallel_calls: Any = None
    json_schema: Object | None = None
    """Empty: any JSON object."""


@dataclass(frozen=True, slots=True)
class Answer:
    reply: Reply
    usage: Usage | None
    model: str | None
    signature: str = ""


class Writer(ABC):
    """Says a reply in a tool's own wire, whole or as it comes."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self.id = secrets.token_hex(12)
        self.has_begun = False

    @abstractmethod
    def whole(self, answer: Answer) -> Object: ...

    @abstractmethod
    def words(self, kind: Words, piece: str) -> Iterator[Object]: ...

    @abstractmethod
    def ending(self, answer: Answer) -> Iterator[Object | str]:
        """The tool calls, the stop reason and the counts."""

    def error(self, status: int, message: str) -> Object:
        """As a body, or as the event that ends a stream."""
        return {"error": {"message": message, "type": "upstream_error", "code": status}}

    def call_id(self, given: str | None, index: int) -> str:
        return given or f"call_{self.id}_{index}"


def refuse_unknown(holder: Object, known: Collection[str], where: str = "") -> None:
    for name, value in holder.items():
        if name not in known and value not in (None, False, [], {}, ""):
            raise UntranslatableError(f"the field {where}{name}")


def present(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value is not None}


def arguments_object(arguments: str) -> Object:
    """For wires that cannot hold arguments which are not JSON, such as those cut off."""
    parsed = loads_or_none(arguments or "null")
    if isinstance(parsed, dict) or arguments.strip() in ("", "null"):
        return as_object(parsed)
    return {"unparsed_arguments": arguments}


def as_function(tool: Tool) -> Object:
    """A tool that takes free text becomes a function of one string."""
    if tool.kind == "built-in":
        raise UntranslatableError(f"the built-in tool {tool.name}")
    text = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
    schema = text if tool.kind == "custom" else plain_schema(loads_or_none(tool.parameters))
    parameters = schema or {"type": "object", "properties": {}}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def function_arguments(name: str | None, arguments: str, prompt: Prompt) -> str:
    is_custom = any(tool.name == name and tool.kind == "custom" for tool in prompt.tools)
    return dumps({"input": arguments}) if is_custom else arguments or "{}"


def plain_schema(node: Any) -> Any:
    """Gemini writes types in capitals."""
    if isinstance(node, list):
        return list(map(plain_schema, node))
    if not isinstance(node, dict):
        return node
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else plain_schema(value)
        for key, value in node.items()
    }
