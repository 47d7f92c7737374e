"""Puts a conversation into the form that strict upstreams and chat templates take.

Afterwards it has only user, assistant and tool turns, and begins with the user's. No role comes
twice in a row. Each call has a valid name, a unique id, and one result in the turn right after it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from reheard.common.jsonutil import as_count, dumps
from reheard.traces.schema.messages import Message, Part, Prompt, Role, Tool
from reheard.traces.translate import attachments, signatures
from reheard.traces.translate.base import Notes, Options, arguments_object, function_schema
from reheard.traces.translate.names import by_upstream_name, digest, valid_name
from reheard.traces.translate.quirks import Quirk, Quirks

_VALID_ID = re.compile(r"[\w.:-]{1,40}", re.ASCII)
_CALL_FORMAT = '<tool_call>\n{"name": "NAME", "arguments": {...}}\n</tool_call>'


def fit(
    prompt: Prompt, options: Options, quirks: Quirks, notes: Notes, *, takes_pdfs: bool
) -> tuple[Prompt, Options]:
    """Returns the request as an upstream with these quirks takes it."""
    options = _fit_options(options, quirks, notes)
    tools, options, system = _fit_tools(prompt, options, notes)
    takes_pdfs = takes_pdfs and Quirk.NO_PDFS not in quirks
    custom = {
        name for name, tool in by_upstream_name(prompt.tools).items() if tool.kind == "custom"
    }
    messages: list[Message] = []
    for message in prompt.messages:
        parts = (_fit_part(part, custom, quirks, notes, takes_pdfs) for part in message.parts)
        messages += _split(message.role, [part for part in parts if part], notes)
    messages = _paired(_merged(messages), quirks, notes)
    if options.json_schema is not None and quirks.applies(Quirk.NO_JSON_SCHEMA, notes):
        system.append(f"Reply with only a JSON object. Its schema: {dumps(options.json_schema)}")
        options = replace(options, json_schema=None)
    if quirks.applies(Quirk.NO_TOOLS, notes):
        if tools and options.tool_choice != "none":
            system.append(_described(tools))
        tools, messages = [], list(map(_as_text, messages))
    instructions = "\n\n".join(filter(None, system))
    if instructions and quirks.applies(Quirk.NO_SYSTEM_ROLE, notes):
        messages, instructions = [Message.of("user", instructions), *messages], ""
    turns = tuple(_in_turn(_merged(messages), quirks, notes))
    return structs.replace(prompt, system=instructions, tools=tuple(tools), messages=turns), options


def _fit_options(options: Options, quirks: Quirks, notes: Notes) -> Options:
    if options.effort in ("xhigh", "max") and quirks.applies(Quirk.PLAIN_EFFORTS, notes):
        options = replace(options, effort="high")
    most = quirks.most_tokens
    if most is not None and as_count(options.max_tokens) > most:
        notes.add(
            f"the token cap was lowered to {most:,}" if most else "the token cap was left out"
        )
        options = replace(options, max_tokens=most or None)
    return options


def _fit_tools(
    prompt: Prompt, options: Options, notes: Notes
) -> tuple[list[Tool], Options, list[str]]:
    """Returns the tools as functions, the options in their names, and the system prompt's parts."""
    tools, system, names, missing = [], [prompt.system], {}, []
    for name, tool in by_upstream_name(prompt.tools).items():
        if tool.kind == "built-in" and not tool.parameters:
            notes.add(f"the built-in tool {tool.name} was left out")
            missing.append(tool.name)
        elif options.allowed_tools is None or tool.name in options.allowed_tools:
            names[tool.name] = name
            tools.append(Tool(name, tool.description, dumps(function_schema(tool))))
            if name != tool.name:
                notes.add(f"the tool {tool.name} was named {name}")
    if missing:
        system.append(
            f"These tools are not available here: {', '.join(missing)}. "
            "If you are asked to use one, say so, and do not make up its result."
        )
    strict = [names[name] for name in options.strict_tools if name in names]
    forced = names.get(str(options.forced_tool))
    return tools, replace(options, forced_tool=forced, strict_tools=strict), system


def _fit_part(
    part: Part, custom: set[str], quirks: Quirks, notes: Notes, takes_pdfs: bool
) -> Part | None:
    if part.type == "image":
        takes_images = Quirk.NO_IMAGES not in quirks
        return attachments.nearest(part, notes, takes_images=takes_images, takes_pdfs=takes_pdfs)
    if part.type == "other":
        if part.text:
            return Part("text", part.text)
        return attachments.left_out(f"a part of the type {(part.name or '')[:60]}", notes)
    id, signature = signatures.out_of_id(part.id or "")
    signature = signature or part.opaque
    if signature and not signatures.is_ours(signature):
        if part.type == "reasoning":
            notes.add("reasoning that another provider signed or encrypted went without that")
        signature = None
    if signature and quirks.applies(Quirk.NO_SIGNATURES, notes):
        signature = None
    if part.type == "tool_call":
        name = valid_name(part.name or "unnamed")
        arguments = {"input": part.text} if name in custom else arguments_object(part.text)
        return Part("tool_call", dumps(arguments), id or None, name, signature)
    if part.type == "tool_result":
        return Part("tool_result", part.text, id or None, part.name and valid_name(part.name))
    return Part(part.type, part.text, opaque=signature) if part.text.strip() or signature else None


def _split(role: Role, parts: Sequence[Part], notes: Notes) -> Iterator[Message]:
    """Yields a message's results as a turn of their own, and then the rest."""
    if results := tuple(part for part in parts if part.type == "tool_result"):
        yield Message("tool", results)
    rest = tuple(part for part in parts if part.type != "tool_result")
    if rest and role == "system":
        notes.add("a system message in mid-conversation was sent as the user's")
    if rest:
        yield Message("assistant" if role == "assistant" else "user", rest)


def _merged(messages: Sequence[Message]) -> list[Message]:
    turns: list[tuple[Role, list[Part]]] = []
    for message in messages:
        if not turns or turns[-1][0] != message.role:
            turns.append((message.role, []))
        turns[-1][1].extend(message.parts)
    return [Message(role, tuple(parts)) for role, parts in turns]


def _paired(messages: Sequence[Message], quirks: Quirks, notes: Notes) -> list[Message]:
    """Puts each call's result right after it. Gemini may pair them by name and order alone."""
    exchanges: list[tuple[Message | None, list[Part]]] = [(None, [])]
    for message in messages:
        if message.role == "assistant":
            exchanges.append((message, []))
        else:
            exchanges[-1][1].extend(message.parts)
    paired: list[Message] = []
    used: set[str] = set()
    for reply, answer in exchanges:
        said, results = [], []
        for part in reply.parts if reply else ():
            if part.type == "tool_call":
                id = _usable_id(part.id, used, quirks, notes)
                results.append(
                    Part("tool_result", _take_result(part, answer, notes), id, part.name)
                )
                part = structs.replace(part, id=id)
            said.append(part)
        rest = [_without_call(part, notes) for part in answer]
        turns: dict[Role, list[Part]] = {"assistant": said, "tool": results, "user": rest}
        paired += (Message(role, tuple(parts)) for role, parts in turns.items() if parts)
    return paired


def _usable_id(given: str | None, used: set[str], quirks: Quirks, notes: Notes) -> str:
    id = given or ""
    is_short = len(id) == 9 and id.isalnum()
    must_be_short = not is_short and quirks.applies(Quirk.SHORT_IDS, notes)
    if must_be_short or id in used or not _VALID_ID.fullmatch(id):
        id = digest(f"{id} {len(used)}", 9)
    used.add(id)
    return id


def _take_result(call: Part, answer: list[Part], notes: Notes) -> str:
    for index, part in enumerate(answer):
        is_its = part.id == call.id if part.id and call.id else part.name in (call.name, None)
        if part.type == "tool_result" and is_its:
            return answer.pop(index).text
    notes.add("a call without a result was given a note as one")
    return "[This call has no result.]"


def _without_call(part: Part, notes: Notes) -> Part:
    if part.type != "tool_result":
        return part
    notes.add("a result without its call was sent as text")
    return Part("text", f"[The result of an earlier call:]\n{part.text}")


def _described(tools: Sequence[Tool]) -> str:
    entries = (f"## {t.name}\n{t.description}\nArguments: {t.parameters}" for t in tools)
    return "\n\n".join([f"# Tools\nTo call one, write:\n{_CALL_FORMAT}", *entries])


def _as_text(message: Message) -> Message:
    parts = []
    for part in message.parts:
        if part.type == "tool_call":
            call = f'{{"name": "{part.name}", "arguments": {part.text}}}'
            part = Part("text", f"<tool_call>\n{call}\n</tool_call>")
        elif part.type == "tool_result":
            part = Part("text", f"<tool_response>\n{part.text}\n</tool_response>")
        parts.append(part)
    return Message("user" if message.role == "tool" else message.role, tuple(parts))


def _in_turn(messages: Sequence[Message], quirks: Quirks, notes: Notes) -> Iterator[Message]:
    last = None
    for message in messages:
        if last is None and message.role != "user":
            notes.add("a turn of the user's was put before the model's first")
            yield Message.of("user", "Go on.")
        is_after_a_result = (last, message.role) == ("tool", "user")
        if is_after_a_result and quirks.applies(Quirk.ALTERNATING_ROLES, notes):
            yield Message.of("assistant", "I have the result.")
        last = message.role
        yield message
