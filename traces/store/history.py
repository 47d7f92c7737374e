"""A conversation stored as its difference from the parent's, and put together again."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from msgspec import structs

from reheard.traces.schema.call import Call, Splice
from reheard.traces.schema.messages import Message, Prompt


def difference(old: Sequence[int], new: Sequence[int]) -> tuple[tuple[Splice, ...], list[int]]:
    """Compares messages by hash. Returns the splices, and the indexes in `new` to store."""
    if new[: len(old)] == old:
        return (), list(range(len(old), len(new)))
    splices: list[Splice] = []
    stored: list[int] = []
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            stored += range(new_start, new_end)
            if start < len(old):
                splices.append(Splice(start, end - start, new_end - new_start))
    return tuple(splices), stored


def prompts_of(calls: Sequence[Call]) -> Iterator[tuple[Call, Prompt | None, Prompt]]:
    """Yields each call with its parent's prompt and its own, unless its parent is lost."""
    prompts: dict[int | None, Prompt] = {}
    last_child = {call.parent: call.seq for call in calls}
    for call in calls:
        before = prompts.get(call.parent)
        if last_child[call.parent] == call.seq:  # no later call needs it
            prompts.pop(call.parent, None)
        if call.thread is not None and (before or call.parent is None):
            prompts[call.seq] = extended(before or Prompt(), call)
            yield call, before, prompts[call.seq]


def extended(parent: Prompt, call: Call) -> Prompt:
    return Prompt(
        model=call.requested_model,
        system=parent.system if call.system is None else call.system,
        tools=parent.tools if call.tools is None else call.tools,
        messages=_messages(parent.messages, call),
    )


def _messages(parent: Sequence[Message], call: Call) -> tuple[Message, ...]:
    messages: list[Message] = []
    position = used = 0
    for splice in call.splices:
        messages += parent[position : splice.at]
        messages += call.messages[used : used + splice.added]
        position, used = splice.at + splice.removed, used + splice.added
    return (*messages, *parent[position:], *call.messages[used:])


def without_opaque(message: Message) -> Message:
    """Returns a message without its signatures and images, which only a request's body keeps."""
    if not any(part.opaque for part in message.parts):
        return message
    return Message(message.role, tuple(structs.replace(p, opaque=None) for p in message.parts))
