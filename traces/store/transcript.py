"""`transcript.md`: a run as a person reads it, each round with only what is new in it."""

import shlex
from collections.abc import Iterable, Iterator
from functools import lru_cache

from reheard.common.text import counted, markdown_block, markdown_inline
from reheard.traces.schema.call import Call, Reply
from reheard.traces.schema.messages import Message
from reheard.traces.schema.summary import Summary


def transcript(summary: Summary, calls: Iterable[Call]) -> Iterator[str]:
    """Yields the paragraphs of the page."""
    yield f"# Run {markdown_inline(summary.id)}"
    facts = {
        "Tool": summary.tool,
        "Model": summary.model,
        "Task": summary.task,
        "Command": shlex.join(summary.command),
        "Ended": "cut short: the recorder was killed" if summary.cut_short else summary.ended,
        "Result": str(summary.grade or (summary.result or "").upper()),
        "Rerun of": summary.rerun_of,
        "Calls": f"{summary.calls:,}",
    }
    yield "\n".join(f"- {name}: {markdown_inline(fact)}" for name, fact in facts.items() if fact)
    replies: dict[int, int] = {}
    for call in calls:
        if call.thread is not None:
            yield from _round(call, replies.get(call.parent or 0))
            replies[call.seq] = hash(gist(call.reply.as_message())) if call.reply else 0


def gist(message: Message) -> tuple[object, ...]:
    """Returns what stays the same in a reply when a tool sends it back."""
    return message.text.strip(), *(part.name for part in message.parts if part.type == "tool_call")


def _round(call: Call, parents_reply: int | None) -> Iterator[str]:
    thread = "" if call.thread == 1 else f" of thread {call.thread}"
    how = "" if call.follows in (None, "append") else f" ({call.follows})"
    yield f"## Round {call.round}{thread}{how}"
    if call.system:
        yield from _section("System", call.system)
    if call.tools:
        yield f"**Tools:** {markdown_inline(', '.join(tool.name for tool in call.tools))}"
    for message in call.messages:
        if message.role != "assistant" or hash(gist(message)) != parents_reply:
            yield from _message(message)
    if call.reply:
        yield from _reply(call.reply)
    if call.error:
        yield f"**Error ({call.error.kind}):** {markdown_inline(call.error.message)}"
    if usage := call.usage:
        yield (
            f"{counted(usage.input, 'fresh token')}, {usage.cache_read:,} read from the cache, "
            f"{usage.cache_write:,} written to it, {usage.output:,} of output."
        )


def _message(message: Message) -> Iterator[str]:
    for part in message.parts:
        match part.type:
            case "text":
                yield from _section(message.role.title(), part.text)
            case "tool_call":
                yield from _section(f"Call to {part.name}", part.text)
            case "tool_result":
                yield from _section("Tool result", part.text)
            case "image" | "other":
                yield f"*{markdown_inline(part.name or part.type)}*"


def _reply(reply: Reply) -> Iterator[str]:
    for title, text in ("Reasoning", reply.reasoning), ("Reply", reply.text):
        if text:
            yield from _section(title, text)
    if reply.refusal:
        yield from _section("Refusal", reply.refusal)
    for call in reply.tool_calls:
        yield from _section(f"Call to {call.name}", call.arguments)


def _section(title: str, text: str) -> tuple[str, str]:
    return _heading(title), markdown_block(text)


@lru_cache(maxsize=256)
def _heading(title: str) -> str:
    return f"**{markdown_inline(title)}**"
