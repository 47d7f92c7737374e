"""Finds each call's thread, round and parent.

Claude Code and Codex name their subagents in a header, and calls under different names never share
a thread. All else is told from the conversation. Tools edit, drop and summarise their history; what
survives all of that is the model's own reply, which a later request repeats.
"""

import re
from array import array
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from math import inf

from msgspec import structs

from reheard.common.jsonutil import dumps, loads_or_none
from reheard.traces.schema.call import Call, Follows
from reheard.traces.schema.messages import Message, Prompt, Tool
from reheard.traces.store.history import difference

_NAMING_HEADERS = ("x-claude-code-agent-id", "thread-id")
_TRAILING = ("system", "assistant")
_REMEMBERED_CALLS = 2048  # keeps a standing proxy's memory flat
_CANDIDATES = 256
_QUOTE_LENGTH = 80
_ASKS_FOR_SUMMARY = ("summar", "compact", "condens", "state_snapshot")
_GIVES_SUMMARY = re.compile(
    r"summary of (?:the |our )?(?:\w+ )?(?:conversation|work|history|turns|progress|session)"
    r"|conversation (?:summary|so far)|(?:previous|earlier) conversation|summary so far",
    re.IGNORECASE,
)


@dataclass(slots=True, eq=False)
class _Thread:
    number: int
    name: str | None
    """What the tool calls it."""
    head: "_Seen | None" = None


@dataclass(slots=True, eq=False)
class _Seen:
    """What is remembered of a call."""

    seq: int
    thread: _Thread
    round: int
    parent: int | None
    model: str | None
    system: str
    tools: tuple[Tool, ...]
    hashes: "array[int]"
    reply: Message | None
    trailing: int
    """How many reminders and prefills end the request. The next one may drop or merge these."""
    summarises: bool
    failed: bool
    ended_at: float
    keys: list[object]


@dataclass(frozen=True, slots=True)
class _Place:
    thread: _Thread | None = None
    """None: a new one."""
    parent: _Seen | None = None
    follows: Follows | None = None


class Threader:
    """Places calls in threads. `place` each as it ends, and `remember` it once it is stored."""

    def __init__(self) -> None:
        self._recent: dict[int, _Seen] = {}
        self._index: dict[object, deque[_Seen]] = {}
        self._threads = 0
        self._placed: _Seen | None = None

    def place(self, call: Call, prompt: Prompt, *, apart: bool = False) -> Call:
        """Returns the call with its thread, round, parent, and what it adds to the parent's prompt.

        With `apart`, it opens a thread whatever it looks like.
        """
        inherited = array("q")
        messages = prompt.messages
        if continued := next(self._lookup(("id", prompt.continues or prompt.conversation)), None):
            inherited = continued.hashes
            # Codex gives these as items of its first request, so the provider keeps them too.
            system, tools = prompt.system or continued.system, prompt.tools or continued.tools
            prompt = structs.replace(prompt, system=system, tools=tools)
            messages = (
                (continued.reply, *messages)
                if continued.reply and continued.reply.parts
                else messages
            )
        hashes = inherited + array("q", map(hash, messages))
        started = call.started.timestamp() if call.started else inf
        name = thread_name(call)
        if continued and continued.thread.name != name:
            place = _Place(None, continued)
        elif continued:
            place = self._after(continued, prompt, started, echo_at=len(inherited))
        elif apart:
            place = _Place()
        else:
            place = self._find(prompt, hashes, started, name)

        parent, thread = place.parent, place.thread or _Thread(self._threads + 1, name)
        splices, stored = difference(parent.hashes if parent else array("q"), hashes)
        round = (thread.head.round if thread.head else 0) + (place.follows != "retry")
        same_system = parent is not None and parent.system == prompt.system
        same_tools = parent is not None and parent.tools == prompt.tools
        given = call.repaired or call.reply  # what the tool got, and will send back
        reply = given.as_message() if given else None
        ids = (given.id, prompt.conversation) if given else ()
        self._placed = _Seen(
            seq=call.seq,
            thread=thread,
            round=round,
            parent=parent.seq if parent else None,
            model=prompt.model,
            system=parent.system if parent and same_system else prompt.system,  # share one copy
            tools=parent.tools if parent and same_tools else prompt.tools,
            hashes=hashes,
            reply=reply,
            trailing=len(list(takewhile(lambda m: m.role in _TRAILING, reversed(messages)))),
            summarises=_asks_for_summary(prompt),
            failed=call.error is not None,
            ended_at=started + (call.duration_ms or 0) / 1000 if call.started else 0,
            keys=[
                (len(hashes), *hashes[-1:]),
                *(_marks(reply) if reply else ()),
                *(("id", id) for id in ids if id),
                ("name", name),
            ],
        )
        return structs.replace(
            call,
            thread=thread.number,
            round=round,
            parent=self._placed.parent,
            follows="edit" if splices and place.follows == "append" else place.follows,
            kept=len(hashes) - len(stored),
            splices=splices,
            messages=tuple(messages[index - len(inherited)] for index in stored),
            system=None if same_system else prompt.system,
            tools=None if same_tools else prompt.tools,
        )

    def remember(self) -> None:
        """Lets later calls build on the one placed last."""
        seen = self._placed
        assert seen is not None
        seen.thread.head = self._recent[seen.seq] = seen
        self._threads = max(self._threads, seen.thread.number)
        for key in seen.keys:
            self._index.setdefault(key, deque()).append(seen)
        if len(self._recent) > _REMEMBERED_CALLS:
            for key in self._recent.pop(next(iter(self._recent))).keys:
                self._index[key].popleft()
                if not self._index[key]:
                    del self._index[key]

    def _lookup(self, key: object) -> Iterator[_Seen]:
        return islice(reversed(self._index.get(key, ())), _CANDIDATES)

    def _that_sent(self, hashes: "array[int]", length: int, name: str | None) -> list[_Seen]:
        """Returns the calls whose whole history was the first `length` of these messages."""
        alike = self._lookup((length, *hashes[length - 1 : length]))
        return [s for s in alike if s.thread.name == name and s.hashes == hashes[:length]]

    def _find(
        self, prompt: Prompt, hashes: "array[int]", started: float, name: str | None
    ) -> _Place:
        echo_at, echoed = self._last_echo(prompt, hashes, name)
        if echoed and echoed.thread.name != name:  # a subagent that inherits the conversation
            return self._named(prompt, name) or _Place(None, echoed)

        # Two samples of one prompt may get equal replies, and so send equal requests.
        is_awaited = echoed is not None and echoed is echoed.thread.head
        for twin in self._that_sent(hashes, len(hashes), name):
            if _is_retried(twin, prompt, started) and (twin.failed or not is_awaited):
                return _Place(twin.thread, self._recent.get(twin.parent or 0), "retry")

        # A reply that the tool rewrote or dropped is not recognised, but the request before it is.
        for length in range(len(hashes) - 1, max(echo_at - 1, 0), -1):
            if (length, hashes[length - 1]) not in self._index:
                continue
            senders = self._that_sent(hashes, length, name)
            for earlier in sorted(senders, key=lambda s: (s is not echoed, s is not s.thread.head)):
                if not earlier.failed and _same_agent(earlier, prompt):
                    head = earlier.thread.head or earlier
                    answered = any(m.role == "assistant" for m in prompt.messages[length:])
                    if earlier is head or answered:
                        return self._after(earlier, prompt, started, echo_at=length)
                    if echoed is None and head.ended_at <= started:  # the task, then a summary
                        return self._after(head, prompt, started, echo_at=len(hashes) - 1)
        if echoed:
            return self._after(echoed, prompt, started, echo_at)
        if summarised := self._summarised(prompt, name):
            return _Place(summarised.thread, summarised, "compaction")
        return self._named(prompt, name) or _Place()

    def _named(self, prompt: Prompt, name: str | None) -> _Place | None:
        """Finds the thread of this name. If none of its history is left, it was compacted."""
        if name is None:
            return None
        head = next((s for s in self._lookup(("name", name)) if _same_agent(s, prompt)), None)
        return _Place(head.thread, head, "compaction") if head else None

    def _last_echo(
        self, prompt: Prompt, hashes: "array[int]", name: str | None
    ) -> tuple[int, _Seen | None]:
        """Finds where the request last repeats a known reply, and the call that gave that reply."""
        for index in reversed(range(len(hashes))):
            if prompt.messages[index].role != "assistant":
                continue
            if marks := [mark for mark in _marks(prompt.messages[index]) if mark in self._index]:
                found = {seen: None for mark in marks for seen in self._lookup(mark)}
                own = [seen for seen in found if seen.thread.name == name]
                return index, _closest(own or list(found), prompt, hashes[:index])
        return -1, None

    def _after(self, parent: _Seen, prompt: Prompt, started: float, echo_at: int) -> _Place:
        head = parent.thread.head or parent
        names = {tool.name for tool in prompt.tools}
        other_job = parent.model != prompt.model or (
            bool(parent.tools) and names.isdisjoint(tool.name for tool in parent.tools)
        )
        if other_job and not _similar(parent.system, prompt.system):
            return _Place(None, parent)  # a side call that is shown the conversation
        if head is not parent:
            if head.failed and head.parent == parent.seq:
                return _Place(parent.thread, parent, "retry")
            if head.ended_at > started:
                return _Place(None, parent)  # two branches at once
        shortened = echo_at < len(parent.hashes) - parent.trailing
        return _Place(parent.thread, parent, "compaction" if shortened else "append")

    def _summarised(self, prompt: Prompt, name: str | None) -> _Seen | None:
        """Finds the last call of the thread whose history this request replaces with a summary."""
        recent = list(islice(reversed(self._recent.values()), 32))
        heads = [seen for seen in recent if seen is seen.thread.head and seen.round > 1]
        head = next((s for s in heads if s.thread.name == name and _same_agent(s, prompt)), None)
        if head is None:
            return None
        texts = [message.text for message in prompt.messages]
        for seen in recent:
            summary = seen.reply.text if seen.summarises and seen.reply else ""
            # Tools trim a summary's wrapping, so look for a piece from within it.
            quote = summary[max(len(summary) * 3 // 4 - _QUOTE_LENGTH, 0) :][:_QUOTE_LENGTH].strip()
            if seen.seq >= head.seq and len(quote) >= 20 and any(quote in text for text in texts):
                return head
        return head if any(_GIVES_SUMMARY.search(text, 0, 200) for text in texts) else None


def thread_name(call: Call) -> str | None:
    """Returns the tool's own id for the call's thread, if it sent one."""
    headers = call.request.headers if call.request else ()
    return next((header.value for header in headers if header.name in _NAMING_HEADERS), None)


def _is_retried(twin: _Seen, prompt: Prompt, started: float) -> bool:
    """Tells whether a request that equals `twin`'s is another try at it.

    An opening prompt that had a usable reply, and comes again, is a second sample instead.
    """
    if twin is not twin.thread.head or not _same_agent(twin, prompt):
        return False
    if twin.failed:
        return True
    is_sample = twin.round == 1 and twin.thread.name is None and twin.reply and twin.reply.parts
    if is_sample and started != inf:  # playback gives no times, and sets samples apart by itself
        return False
    return twin.ended_at <= started


def _marks(message: Message) -> list[object]:
    """Returns what a reply is known by when a tool sends it back, perhaps with new ids."""
    marks: list[object] = [("text", hash(text))] if (text := message.text.strip()) else []
    for part in message.parts:
        if part.type == "tool_call":
            marks.append(("call", hash((part.name, dumps(loads_or_none(part.text))))))
            if part.id:
                marks.append(("call id", part.id))
    return list(dict.fromkeys(marks)) if marks[1:] else marks


def _closest(candidates: list[_Seen], prompt: Prompt, before: "array[int]") -> _Seen:
    """Picks, of calls that gave the same reply, the one whose request is most like `before`."""
    if len(candidates) == 1:
        return candidates[0]
    exact = [seen for seen in candidates if seen.hashes == before]
    present = set(before)
    return max(
        exact or candidates,
        key=lambda seen: (
            len(present.intersection(seen.hashes)),
            seen.system == prompt.system,
            seen is seen.thread.head,
            seen.seq,
        ),
    )


def _same_agent(seen: _Seen, prompt: Prompt) -> bool:
    """Says whether two requests come from one agent.

    A title request may share its messages with the main thread, but not its instructions.
    """
    if not (seen.system or prompt.system):
        return seen.tools == prompt.tools and (seen.model == prompt.model or seen.failed)
    return _similar(seen.system, prompt.system) and bool(seen.tools) == bool(prompt.tools)


def _similar(one: str, other: str) -> bool:
    """Says whether two system prompts are alike.

    System prompts carry dates and checksums that change from call to call.
    """
    return likeness(one, other) >= 0.7


def likeness(one: str, other: str) -> float:
    """Returns the share of words that two texts have in common."""
    if one == other:
        return 1
    words, other_words = set(one.split()), set(other.split())
    return len(words & other_words) / (len(words | other_words) or 1)


def _asks_for_summary(prompt: Prompt) -> bool:
    last = prompt.messages[-1].text if prompt.messages else ""
    edges = f"{prompt.system[:500]} {last[:500]} {last[-500:]}".lower()
    return any(word in edges for word in _ASKS_FOR_SUMMARY)
