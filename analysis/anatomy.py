"""Where a run's input tokens went. Providers count only whole prompts, so every share here is an
estimate, by characters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os.path import commonprefix

from reheard.traces.call import Call
from reheard.traces.history import prompts_of
from reheard.traces.messages import Message, Prompt
from reheard.traces.text import one_line

SHARES = ("system", "tools", "history", "tool_output")

_EXCERPT = 60


@dataclass(frozen=True, slots=True)
class Anatomy:
    call: Call
    characters: dict[str, int]
    outputs: list[int]
    """The size of each tool output in the prompt, the oldest first."""
    largest_addition: str | None
    prefix_break: str | None
    """What changed before the end of the last prompt, so that a cache could not be used."""

    def tokens(self, characters: int) -> int | None:
        usage, total = self.call.usage, sum(self.characters.values())
        return round(usage.prompt * characters / total) if usage and total else None


def dissect(calls: Iterable[Call]) -> Iterator[Anatomy]:
    for call, before, prompt in prompts_of(calls):
        sizes, outputs, has_replied = dict.fromkeys(SHARES, 0), [], False
        sizes["system"] = len(prompt.system)
        sizes["tools"] = sum(len(t.name + t.description + t.parameters) for t in prompt.tools)
        for message in prompt.messages:
            has_replied |= message.role == "assistant"
            # A tool with no native calls reports its output as the user.
            reports = has_replied and message.role == "user" and not prompt.tools
            for part in message.parts:
                if reports or part.type == "tool_result":
                    outputs.append(len(part.text))
                else:
                    sizes["history"] += len(part.text)
        sizes["tool_output"] = sum(outputs)
        broke = _break(call, before, prompt) if before else None
        yield Anatomy(call, sizes, outputs, _largest(call), broke)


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
