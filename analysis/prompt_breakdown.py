"""Where a run's input tokens went. Providers count only whole prompts, so every share here is an
estimate, by characters."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from os.path import commonprefix

from reheard.common.text import one_line
from reheard.traces.schema.call import Call
from reheard.traces.schema.messages import Message, Prompt
from reheard.traces.store.history import prompts_of

SHARES = ("system", "tools", "history", "tool_output")

_EXCERPT = 60


@dataclass(frozen=True, slots=True)
class PromptBreakdown:
    call: Call
    characters: dict[str, int]
    old_output: int
    largest_addition: str | None
    prefix_break: str | None
    """What changed before the end of the last prompt, so that a cache could not be used."""

    def tokens(self, characters: int) -> int | None:
        usage, total = self.call.usage, sum(self.characters.values())
        return round(usage.prompt * characters / total) if usage and total else None


@dataclass(slots=True)
class _Tally:
    """The characters in a prompt's messages."""

    history: int = 0
    tool_output: int = 0
    latest_outputs: tuple[int, ...] = ()
    has_replied: bool = False

    def add(self, messages: Iterable[Message], *, has_tools: bool, latest: int) -> None:
        for message in messages:
            self.has_replied |= message.role == "assistant"
            # A tool with no native calls reports its output as the user.
            reports = self.has_replied and message.role == "user" and not has_tools
            for part in message.parts:
                if reports or part.type == "tool_result":
                    self.tool_output += len(part.text)
                    self.latest_outputs = (len(part.text), *self.latest_outputs)[:latest]
                else:
                    self.history += len(part.text)


def break_down(calls: Sequence[Call], latest: int = 0) -> Iterator[PromptBreakdown]:
    """Splits each call's prompt by source. All but the `latest` tool outputs count as old."""
    tallies: dict[int | None, _Tally] = {}
    for call, before, prompt in prompts_of(calls):
        only_grew = before is not None and not call.splices and before.tools == prompt.tools
        tally = tallies[call.seq] = copy(tallies[call.parent]) if only_grew else _Tally()
        new = call.messages if only_grew else prompt.messages
        tally.add(new, has_tools=bool(prompt.tools), latest=latest)
        tools = sum(len(t.name + t.description + t.parameters) for t in prompt.tools)
        sizes = len(prompt.system), tools, tally.history, tally.tool_output
        old = tally.tool_output - sum(tally.latest_outputs)
        broke = _break(call, before, prompt) if before else None
        yield PromptBreakdown(
            call, dict(zip(SHARES, sizes, strict=True)), old, _largest(call), broke
        )


def _words(message: Message) -> str:
    return "\n".join(part.text for part in message.parts)


def _largest(call: Call) -> str | None:
    message = max(call.messages, key=lambda one: len(_words(one)), default=None)
    if message is None:
        return None
    whose = "the model's reply" if message.role == "assistant" else "tool output"
    return f"{whose}: {one_line(_words(message), _EXCERPT)}"


def _break(call: Call, before: Prompt, now: Prompt) -> str | None:
    if before.tools != now.tools:
        old, new = (
            "\n".join(f"{t.name} {t.description} {t.parameters}" for t in p.tools)
            for p in (before, now)
        )
        return f"the tools: {_change(old, new)}"
    if before.system != now.system:
        return f"the system prompt: {_change(before.system, now.system)}"
    if call.splices:
        at = call.splices[0].at
        old, new = ("".join(map(_words, p.messages[at : at + 1])) for p in (before, now))
        return f"message {at + 1}: {_change(old, new)}"
    return None


def _change(old: str, new: str) -> str:
    start = max(len(commonprefix([old, new])) - _EXCERPT // 4, 0)  # noqa: RUF071 (text, not paths)
    return " -> ".join(f'"{one_line(text[start:], _EXCERPT)}"' for text in (old, new))
