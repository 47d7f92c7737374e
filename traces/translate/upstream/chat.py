"""OpenAI chat, as an upstream's wire."""

from collections.abc import Iterator, Sequence
from typing import Any

from reheard.common.jsonutil import Object, as_object, as_objects, as_text, loads
from reheard.traces.schema.messages import Message, Prompt, Tool
from reheard.traces.translate import signatures
from reheard.traces.translate.base import Notes, Options, present
from reheard.traces.translate.quirks import Quirk, Quirks
from reheard.traces.translate.signatures import Signed


def write_request(prompt: Prompt, options: Options, quirks: Quirks, notes: Notes) -> Object:
    """Writes a request's body, and adds to `notes` what it had to leave out."""
    messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
    for message in prompt.messages:
        messages += _messages(message, quirks, notes)
    tools = [{"type": "function", "function": function_of(it, options)} for it in prompt.tools]
    forced = options.forced_tool and {"type": "function", "function": {"name": options.forced_tool}}
    shape: Object = {"type": "json_object"}
    if options.json_schema:
        schema = {"name": "reply", "schema": options.json_schema}
        shape = {"type": "json_schema", "json_schema": schema}
    cap = "max_completion_tokens" if Quirk.COMPLETION_TOKENS in quirks else "max_tokens"
    return present(
        model=prompt.model,
        messages=messages,
        tools=tools or None,
        tool_choice=(forced or options.tool_choice) if tools else None,
        parallel_tool_calls=options.parallel_calls if tools else None,
        **{cap: options.max_tokens},
        temperature=options.temperature,
        top_p=options.top_p,
        stop=options.stop or None,
        seed=options.seed,
        frequency_penalty=options.frequency_penalty,
        presence_penalty=options.presence_penalty,
        reasoning_effort=options.effort,
        response_format=None if options.json_schema is None else shape,
        stream=prompt.stream or None,
        stream_options={"include_usage": True} if prompt.stream else None,
    )


def function_of(tool: Tool, options: Options) -> Object:
    """Writes a tool's definition, as both of OpenAI's wires take it."""
    return present(
        name=tool.name,
        description=tool.description,
        parameters=loads(tool.parameters),
        strict=tool.name in options.strict_tools or None,
    )


def _messages(message: Message, quirks: Quirks, notes: Notes) -> Iterator[Object]:
    if message.role == "tool":
        for result in message.parts:
            yield {"role": "tool", "tool_call_id": result.id, "content": result.text}
        return
    shown = [part for part in message.parts if part.type in ("text", "image")]
    content: Any = "\n".join(part.text for part in shown)
    if any(part.type == "image" for part in shown):
        content = [
            {"type": "image_url", "image_url": {"url": part.opaque}}
            if part.type == "image"
            else {"type": "text", "text": part.text}
            for part in shown
        ]
    extras = _of_the_models_turn(message, quirks, notes) if message.role == "assistant" else {}
    # Some templates cannot take null for the content, and some refuse a turn with nothing in it.
    yield {
        "role": message.role,
        "content": content or ("" if "tool_calls" in extras else "..."),
    } | extras


def _of_the_models_turn(message: Message, quirks: Quirks, notes: Notes) -> Object:
    calls: list[Object] = [
        {"id": part.id, "type": "function", "function": {"name": part.name, "arguments": part.text}}
        for part in message.parts
        if part.type == "tool_call"
    ]
    details = []
    for block in signatures.unpack("chat", message):
        if "extra_content" not in block:
            details.append(block)
        elif block.get("call") in range(len(calls)):
            calls[block["call"]]["extra_content"] = block["extra_content"]
    reasoning = "".join(part.text for part in message.parts if part.type == "reasoning") or None
    if reasoning and quirks.applies(Quirk.NO_REASONING, notes):
        reasoning = None
    elif not reasoning and quirks.applies(Quirk.NEEDS_REASONING, notes):
        reasoning = " "  # Kimi takes an empty string for none
    return present(
        tool_calls=calls or None, reasoning_content=reasoning, reasoning_details=details or None
    )


def signed_in(events: Sequence[Object]) -> list[Signed]:
    """Finds Gemini's signatures on calls, and the signed `reasoning_details` of gateways."""
    details: dict[str, Object] = {}
    extras, calls = [], -1
    for choice in (choice for event in events for choice in as_objects(event.get("choices"))):
        message = as_object(choice.get("delta") or choice.get("message"))
        for place, piece in enumerate(as_objects(message.get("reasoning_details"))):
            detail = details.setdefault(f"{piece.get('index', place)} {piece.get('type')}", {})
            text = as_text(detail.get("text")) + as_text(piece.get("text"))
            detail |= {key: it for key, it in piece.items() if it or key not in detail}
            if text:
                detail["text"] = text
        for call in as_objects(message.get("tool_calls")):
            if as_object(call.get("function")).get("name"):  # only a call's first piece has one
                calls += 1
            if extra := call.get("extra_content"):
                extras.append(Signed({"call": max(calls, 0), "extra_content": extra}))
    signed = (it for it in details.values() if it.get("signature") or it.get("data"))
    return [*(Signed(it, "text" if it.get("text") else None) for it in signed), *extras]
