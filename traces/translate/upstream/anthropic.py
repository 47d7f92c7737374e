"""Anthropic Messages, as an upstream's wire."""

import re
from collections.abc import Sequence
from typing import Any

from reheard.common.jsonutil import (
    Object,
    as_count,
    as_number,
    as_object,
    as_objects,
    as_text,
    loads,
)
from reheard.traces.schema.messages import Message, Part, Prompt, Tool
from reheard.traces.translate import attachments, signatures
from reheard.traces.translate.base import Notes, Options, present
from reheard.traces.translate.names import digest
from reheard.traces.translate.quirks import Quirk, Quirks
from reheard.traces.translate.signatures import Signed

_CACHED = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")
_BUDGETS = {"low": 2048, "medium": 8192}
_LARGEST_BUDGET, _LEAST_BUDGET = 24_000, 1024
_USUAL_CAP, _SMALL_CAP = 32_000, 4096  # this wire needs one


def write_request(prompt: Prompt, options: Options, quirks: Quirks, notes: Notes) -> Object:
    """Writes a request's body, and adds to `notes` what it had to leave out."""
    for name in "seed", "frequency_penalty", "presence_penalty":
        if getattr(options, name) is not None:
            notes.add(f"the field {name} was left out")
    messages = _messages(prompt.messages, notes)
    tools = [_tool(tool, options, notes) for tool in prompt.tools]
    system: list[Object] = [{"type": "text", "text": prompt.system}] if prompt.system else []
    if options.json_schema == {}:
        system.append({"type": "text", "text": "Reply with only a JSON object."})
    _mark_for_caching(system or tools, messages)
    usual = _USUAL_CAP if quirks.most_tokens is None else quirks.most_tokens or _SMALL_CAP
    cap = as_count(options.max_tokens) or usual
    thinking = _thinking(options, messages, cap, quirks, notes)
    output = present(
        effort=_effort(options) if Quirk.THINKING_BUDGET not in quirks else None,
        format={"type": "json_schema", "schema": options.json_schema}
        if options.json_schema
        else None,
    )
    return present(
        model=prompt.model,
        max_tokens=cap,
        system=system or None,
        messages=messages,
        tools=tools or None,
        tool_choice=_tool_choice(options) if tools else None,
        thinking=thinking,
        output_config=output or None,
        stop_sequences=[options.stop] if isinstance(options.stop, str) else options.stop or None,
        **_sampling(options, notes, thinks=thinking is not None),
        stream=True,  # a long reply that is not streamed may time out
    )


def _mark_for_caching(prefix: Sequence[Object], messages: Sequence[Object]) -> None:
    """Marks the end of the instructions, of this request, and of the one before it.

    The last is where the cache was written, and may be further back than the server looks.
    """
    ends = [message["content"] for message in messages if message["role"] == "user"][-2:]
    for blocks in filter(None, (prefix, *ends)):
        blocks[-1].update(_CACHED)


def _effort(options: Options) -> Any:
    return {"none": None, "minimal": "low"}.get(str(options.effort), options.effort)


def _thinking(
    options: Options, messages: Sequence[Object], cap: int, quirks: Quirks, notes: Notes
) -> Object | None:
    if not (effort := _effort(options)):
        return None
    if options.forced_tool or options.tool_choice == "required":
        notes.add("thinking was left off, since a call was required")
        return None
    if not quirks.applies(Quirk.THINKING_BUDGET, notes):
        return {"type": "adaptive"}
    budget = min(_BUDGETS.get(str(effort), _LARGEST_BUDGET), cap * 3 // 4)
    if budget < _LEAST_BUDGET or not _turn_began_with_thinking(messages):
        notes.add("thinking was left off, since the token cap or the turn so far did not allow it")
        return None
    return {"type": "enabled", "budget_tokens": budget}


def _turn_began_with_thinking(messages: Sequence[Object]) -> bool:
    """Tells whether the calls that the model has made since the user spoke had thinking first."""
    began = is_first = True
    for message in messages:
        kinds = [block["type"] for block in message["content"]]
        if message["role"] == "user" and "tool_result" not in kinds:
            began = is_first = True
        elif message["role"] == "assistant" and is_first:
            began, is_first = kinds[0] in _THINKING, False
    return began


def _sampling(options: Options, notes: Notes, *, thinks: bool) -> Object:
    """Returns one of temperature and top_p at most, as recent models demand, and none to think."""
    temperature = as_number(options.temperature)
    asked = present(temperature=temperature and min(temperature, 1), top_p=options.top_p)
    if temperature and temperature > 1:
        notes.add("the temperature was lowered to 1")
    for name in list(asked)[0 if thinks else 1 :]:
        del asked[name]
        notes.add(f"the field {name} was left out")
    return asked


def _tool(tool: Tool, options: Options, notes: Notes) -> Object:
    schema = loads(tool.parameters)
    for keyword in schema.keys() & {"anyOf", "oneOf", "allOf"}:  # refused at the top
        for option in as_objects(schema.pop(keyword)):
            schema["properties"] = as_object(option.get("properties")) | schema["properties"]
        notes.add(f"the {keyword} at the top of the schema of {tool.name} was merged into it")
    strict = tool.name in options.strict_tools or None
    return present(name=tool.name, description=tool.description, input_schema=schema, strict=strict)


def _tool_choice(options: Options) -> Object | None:
    if options.tool_choice == "none":
        return {"type": "none"}
    choice: Object = {"type": "any" if options.tool_choice == "required" else "auto"}
    if options.forced_tool:
        choice = {"type": "tool", "name": options.forced_tool}
    if options.parallel_calls is False:
        choice["disable_parallel_tool_use"] = True
    return None if choice == {"type": "auto"} else choice


def _messages(turns: Sequence[Message], notes: Notes) -> list[Object]:
    messages: list[Object] = []
    for turn in turns:
        role = "assistant" if turn.role == "assistant" else "user"
        blocks = signatures.unpack("anthropic", turn)
        if not blocks and any(part.type == "reasoning" and part.text for part in turn.parts):
            notes.add("earlier reasoning was left out")
        said = [part for part in turn.parts if part.type != "text" or part.text.strip()]
        blocks += (_block(part) for part in said if part.type != "reasoning")
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})
    return messages


def _block(part: Part) -> Object:
    id = part.id or ""
    if not re.fullmatch(r"[\w-]+", id):
        id = digest(id, 24)
    if part.type == "tool_call":
        return {"type": "tool_use", "id": id, "name": part.name, "input": loads(part.text)}
    if part.type == "tool_result":
        return present(type="tool_result", tool_use_id=id, content=part.text or None)
    if part.type == "text":
        return {"type": "text", "text": part.text}
    url = part.opaque or ""
    kind = attachments.media_type_of(url)
    source = {"type": "base64", "media_type": kind, "data": attachments.data_of(url)}
    if url.startswith("http"):
        source = {"type": "url", "url": url}
    return {"type": "document" if kind == attachments.PDF else "image", "source": source}


def signed_in(events: Sequence[Object]) -> list[Signed]:
    """Finds the thinking blocks that have their signatures."""
    blocks: dict[int, Object] = {}
    for event in events:
        index, delta = as_count(event.get("index")), as_object(event.get("delta"))
        blocks |= dict(enumerate(as_objects(event.get("content"))))
        if "content_block" in event:
            blocks[index] = dict(as_object(event["content_block"]))
        for key in delta.keys() & {"thinking", "signature"}:
            block = blocks.setdefault(index, {})
            block[key] = as_text(block.get(key)) + as_text(delta[key])
    return [
        Signed(block, "thinking" if "thinking" in block else None)
        for block in blocks.values()
        if block.get("type") in _THINKING and (block.get("signature") or block.get("data"))
    ]
