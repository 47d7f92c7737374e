"""What each call of a run says: the new part of its request, and its reply."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from operator import attrgetter
from typing import Literal

import msgspec
from msgspec import Struct

from reheard.common.errors import TraceError
from reheard.common.text import counted
from reheard.traces.schema.call import Call, Choice, Reply
from reheard.traces.schema.messages import Message, Part, Prompt, Role, Tool
from reheard.traces.store.history import prompts_of, without_opaque
from reheard.traces.store.run import Run
from reheard.traces.store.transcript import gist

type Speaker = Literal["system", "user", "tool", "model"]

_decode_arguments = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Block(Struct, frozen=True, omit_defaults=True):
    """One thing that was said."""

    speaker: Speaker
    kind: Literal["text", "reasoning", "refusal", "call", "tools", "image", "other"]
    title: str
    text: str = ""
    fields: tuple[tuple[str, str], ...] = ()
    """A call's arguments, or the tools that were offered, each with its name."""
    url: str | None = None
    """An image's address or data, if it was asked for and the run holds it."""

    def texts(self) -> Iterator[str]:
        """Yields all that was recorded in it."""
        if self.kind == "call":
            yield self.title
        yield self.text
        for field in self.fields:
            yield from field


class Change(Struct, frozen=True, omit_defaults=True):
    """Something that a request does not send as the one before it did."""

    title: str
    before: str = ""
    after: str = ""


class Contents(Struct, frozen=True, omit_defaults=True, kw_only=True):
    seq: int
    changes: Sequence[Change] = ()
    request: Sequence[Block] = ()
    """Only what is new in it."""
    reply: Sequence[Block] = ()
    error: str | None = None
    notes: Sequence[str] = ()
    """What the bridge or a repair did."""
    repaired: Sequence[Block] = ()
    """What the tool got in place of the reply."""
    answer: Sequence[Block] = ()
    """What the tool said to the reply, where no further call holds that."""


class Conversation:
    """A run's calls, read for a person."""

    def __init__(self, run: Run, calls: Sequence[Call] | None = None) -> None:
        self.run = run
        self.revision = str(run.trace.stat().st_ino)
        self.calls = list(run.calls()) if calls is None else calls
        self.by_seq = {call.seq: call for call in self.calls}
        self._first_tries = {(call.thread, call.round): call for call in reversed(self.calls)}

    def placed_calls(self) -> Iterator[tuple[int, int, Call]]:
        """Yields each model call after its thread and round. Those in no thread get thread 0."""
        loose = count(1)
        for call in self.calls:
            if call.is_model_call:
                yield call.thread or 0, call.round or next(loose), call

    def parent_of(self, call: Call) -> Call | None:
        return None if call.parent is None else self.by_seq.get(call.parent)

    def contents(self, call: Call, *, with_images: bool = False) -> Contents:
        """Returns what a call says. Images cost unpacking its request's body."""
        is_resent = self._is_resent(call)
        has_changes = changes_its_request(call) and not is_resent
        notes = [f"Repaired ({repair.kind}): {repair.detail}" for repair in call.repairs]
        notes += [f"Bridge: {adaptation}" for adaptation in call.adaptations]
        return Contents(
            seq=call.seq,
            changes=self._changes.get(call.seq, ()) if has_changes else (),
            request=() if is_resent else self._request(call, with_images=with_images),
            reply=list(_reply(call.reply)) if call.reply else (),
            error=_error(call),
            notes=notes,
            repaired=list(_choice(call.repaired)) if call.repaired else (),
            answer=[Block("tool", "text", "Answer", call.last_answer)] if call.last_answer else (),
        )

    def _is_resent(self, call: Call) -> bool:
        """Tells whether a call is a retry of just what its round's first try sent."""
        first = self._first_tries[call.thread, call.round]
        sent = attrgetter("parent", "system", "tools", "splices", "messages")
        return call.follows == "retry" and call is not first and sent(call) == sent(first)

    def _request(self, call: Call, *, with_images: bool) -> list[Block]:
        parent = self.parent_of(call)
        messages = self._with_images(call) if with_images else call.messages
        if parent:
            edited = _edited_in_place(call)
            added = [one for index, one in enumerate(messages) if index not in edited]
            messages = _without_echo(added, parent)
        names = {it.id: it.name for it in _tool_calls(parent)}
        # An agent with no native tools reports its output as the user.
        is_an_answer = parent is not None and not self._has_native_tools
        return [*_preamble(call, parent), *_blocks(messages, names, is_an_answer=is_an_answer)]

    @cached_property
    def _has_native_tools(self) -> bool:
        return any(call.tools or (call.reply and call.reply.tool_calls) for call in self.calls)

    @cached_property
    def _changes(self) -> dict[int, list[Change]]:
        return {
            call.seq: list(_changes(call, before, now))
            for call, before, now in prompts_of(self.calls)
            if before and changes_its_request(call)
        }

    def _with_images(self, call: Call) -> Sequence[Message]:
        """Returns the call's new messages with their images, which only its body keeps."""
        if not any(map(_has_an_image, call.messages)):
            return call.messages
        sent: list[Message] = []
        with suppress(TraceError):
            if prompt := self.run.sent_prompt(call):
                sent = list(filter(_has_an_image, prompt.messages))
        messages = list(call.messages)
        for index, stored in reversed(list(enumerate(messages))):  # the new ones were sent last
            while sent and _has_an_image(stored):
                if without_opaque(whole := sent.pop()) == stored:
                    messages[index] = whole
                    break
        return messages


def changes_its_request(call: Call) -> bool:
    """Tells whether a call did more than add to the request before it."""
    is_new = call.system is not None or call.tools is not None or bool(call.splices)
    return call.parent is not None and is_new


def arguments_of(text: str) -> tuple[tuple[str, str], ...]:
    """Returns a call's arguments by name, or none if they are no JSON object.

    A string loses its quotes and escapes. Any other value stays as the model wrote it.
    """
    try:
        values = {name: bytes(raw).decode() for name, raw in _decode_arguments(text).items()}
        return tuple(
            (name, msgspec.json.decode(value) if value[0] == '"' else value)
            for name, value in values.items()
        )
    except (ValueError, RecursionError):
        return ()


def _has_an_image(message: Message) -> bool:
    return any(part.type == "image" for part in message.parts)


def _tool_calls(call: Call | None) -> Sequence[Part]:
    given = call and (call.repaired or call.reply)
    return [part for part in given.as_message().parts if part.name] if given else []


def _without_echo(messages: Sequence[Message], parent: Call) -> list[Message]:
    """Leaves out the parent's reply, which the tool sends back."""
    given = parent.repaired or parent.reply
    echo = gist(given.as_message()) if given else None
    return [one for one in messages if one.role != "assistant" or gist(one) != echo]


def _edited_in_place(call: Call) -> set[int]:
    """Returns the indexes of the call's messages that each stand in for one older message."""
    indexes: set[int] = set()
    start = 0
    for splice in call.splices:
        if splice.added == splice.removed:
            indexes.update(range(start, start + splice.added))
        start += splice.added
    return indexes


def _preamble(call: Call, parent: Call | None) -> Iterator[Block]:
    if parent is None and call.system:
        yield Block("system", "text", "System prompt", call.system)
    if parent is None and call.tools:
        tools = tuple((tool.name, _described(tool)) for tool in call.tools)
        yield Block("system", "tools", f"{counted(len(tools), 'tool')} offered", fields=tools)


def _described(tool: Tool) -> str:
    return f"{tool.description}\n{tool.parameters}".strip()


def _blocks(
    messages: Iterable[Message], names: dict[str | None, str | None], *, is_an_answer: bool
) -> Iterator[Block]:
    """`names` has the tool of each call that a result may answer, by its id."""
    speakers: dict[Role, tuple[Speaker, str]] = {
        "system": ("system", "System"),
        "user": ("tool", "Answer, sent as the user") if is_an_answer else ("user", "User"),
        "assistant": ("model", "Model, as the tool sent it"),
        "tool": ("tool", "Result"),
    }
    for message in messages:
        speaker, title = speakers[message.role]
        for part in message.parts:
            match part.type:
                case "text":
                    yield Block(speaker, "text", title, part.text)
                case "reasoning" if part.text:
                    yield Block(speaker, "reasoning", "Earlier reasoning", part.text)
                case "tool_call":
                    names[part.id] = part.name
                    yield _call(part.name, part.text)
                case "tool_result":
                    name = part.name or names.get(part.id)
                    yield Block("tool", "text", f"Result of {name or 'a call'}", part.text)
                case "image":
                    yield Block(speaker, "image", "Image", url=part.opaque)
                case "other":
                    yield Block(speaker, "other", part.name or "Other content", part.text)


def _reply(reply: Reply) -> Iterator[Block]:
    yield from _choice(reply)
    for number, choice in enumerate(reply.further_choices, 2):
        for block in _choice(choice):
            yield msgspec.structs.replace(block, title=f"{block.title}, in choice {number}")


def _choice(choice: Choice) -> Iterator[Block]:
    if choice.reasoning:
        yield Block("model", "reasoning", "Reasoning", choice.reasoning)
    if choice.text:
        yield Block("model", "text", "Model", choice.text)
    if choice.refusal:
        yield Block("model", "refusal", "Refusal", choice.refusal)
    for call in choice.tool_calls:
        yield _call(call.name, call.arguments)


def _call(name: str | None, arguments: str) -> Block:
    fields = arguments_of(arguments)
    return Block("model", "call", f"Call to {name}", "" if fields else arguments, fields)


def _error(call: Call) -> str | None:
    if call.error is None:
        return None
    is_http = call.error.kind == "http" and call.status
    return f"{f'HTTP {call.status}' if is_http else call.error.kind}: {call.error.message}"


def _changes(call: Call, before: Prompt, now: Prompt) -> Iterator[Change]:
    """Yields the changes in the order of a prompt, so that the first is where a cache breaks."""
    if before.tools != now.tools:
        old, new = ("\n".join(f"{t.name}\n{_described(t)}" for t in p.tools) for p in (before, now))
        yield Change("The tools changed", old, new)
    if before.system != now.system:
        yield Change("The system prompt changed", before.system, now.system)
    added = iter(call.messages)
    for splice in call.splices:
        first, last = splice.at + 1, splice.at + splice.removed
        removed = before.messages[splice.at : last]
        put_in = [next(added, Message("user", ())) for _ in range(splice.added)]
        if splice.added == splice.removed:
            for number, pair in enumerate(zip(removed, put_in, strict=False), first):
                yield Change(f"Message {number} changed", *map(_words, pair))
        elif splice.removed:
            which = f"Message {first} was" if first == last else f"Messages {first} to {last} were"
            how = f"replaced by {counted(splice.added, 'new one')}" if splice.added else "taken out"
            yield Change(f"{which} {how}")
        else:
            yield Change(f"{counted(splice.added, 'new message')} came before message {first}")


def _words(message: Message) -> str:
    return "\n".join(part.text or f"[{part.name or part.type}]" for part in message.parts)
