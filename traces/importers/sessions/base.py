"""What every reader of sessions builds: conversations, and the calls in them."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct, structs

from reheard.common.jsonutil import Object, encode
from reheard.traces.importers.files import LogFile, read_file
from reheard.traces.schema.call import (
    FORMAT_VERSION,
    Call,
    CallError,
    Follows,
    Reply,
    Splice,
    Usage,
)
from reheard.traces.schema.messages import Message, Tool, split_system
from reheard.traces.store.history import without_opaque

EARLIEST = datetime.min.replace(tzinfo=UTC)


class Member(Struct, frozen=True):
    """The log of one session, or of one of its subagents."""

    tool: str
    path: str
    id: str
    parent: str | None = None
    """The id of the session or subagent that started this subagent."""
    version: str = ""
    """Changes with its content, where a file holds many members."""


@dataclass
class Session:
    """A run, as its logs are read."""

    workspace: str | None = None
    started: datetime | None = None
    unlogged_tokens: int = 0
    conversations: list["Conversation"] = field(default_factory=list)
    origins: set[str] = field(default_factory=set)

    def conversation(self) -> "Conversation":
        """Opens a thread."""
        self.conversations.append(Conversation(self))
        return self.conversations[-1]

    def calls(self) -> Iterator[Call]:
        """Yields the calls of all threads by time, each with its number, thread and parent."""
        threads = [one.calls for one in self.conversations if one.calls]
        numbered = [[(n, call) for call in calls] for n, calls in enumerate(threads, 1)]
        by_time = heapq.merge(*numbered, key=lambda pair: pair[1].started or EARLIEST)
        last: dict[int, int] = {}
        for seq, (thread, call) in enumerate(by_time, 1):
            yield structs.replace(call, seq=seq, thread=thread, parent=last.get(thread))
            last[thread] = seq


class Conversation:
    """One thread. A reader adds to its `history`, and makes a call of each reply."""

    def __init__(self, session: Session) -> None:
        self.provider: str | None = None
        self.system = ""
        self.tools: tuple[Tool, ...] = ()
        self.history: list[Message] = []
        self.calls: list[Call] = []
        self._session = session
        self._keys: Counter[bytes] = Counter()
        self._sent = 0
        """How many messages the last call sent."""
        self._is_compacted = False
        self._stored: tuple[str | None, tuple[Tool, ...] | None] = None, None

    def compact(self, history: Iterable[Message] = ()) -> None:
        """Puts a shorter history in place of the one so far."""
        self.history, self._is_compacted = list(history), bool(self.calls)

    def answer(
        self,
        reply: Reply,
        key: Sequence[object],
        *,
        model: str | None,
        started: datetime | None,
        usage: Usage | None,
        duration_ms: float | None = None,
        error: CallError | None = None,
    ) -> None:
        """Makes a call of a reply, unless another file of the session has it already.

        `key` must be the same in a fork's copy of the call, and in every release of reheard.
        """
        self._keys[encoded := encode(key)] += 1
        origin = hashlib.sha256(b"%d%b" % (self._keys[encoded], encoded)).hexdigest()[:24]
        call = Call(
            v=FORMAT_VERSION,
            seq=0,
            source="imported",
            provider=self.provider,
            model=model,
            requested_model=model,
            started=started,
            duration_ms=duration_ms,
            error=error,
            usage=usage,
            origin=origin,
            reply=reply,
        )
        self.add(call)

    def add(self, call: Call) -> None:
        """Appends a call that was sent the history so far, and then its reply to that history."""
        if call.origin and call.origin not in self._session.origins:
            self._session.origins.add(call.origin)
            self.calls.append(self._placed(call))
        if call.reply and (said := call.reply.as_message()).parts:
            self.history.append(said)

    def _placed(self, call: Call) -> Call:
        """Returns the call with its round, and what it adds to the prompt of the one before."""
        follows: Follows | None = "append" if self.calls else None
        splices: tuple[Splice, ...] = ()
        kept = self._sent
        if self._is_compacted or not self.calls:
            leading, rest = split_system(self.history)
            if leading and not self.calls:
                self.system = leading if self.system in leading else f"{self.system}\n{leading}"
            if not self.calls or leading in self.system:
                self.history = list(rest)
        if self._is_compacted:
            follows, kept, splices = "compaction", 0, (Splice(0, self._sent, len(self.history)),)
        system, tools = self._stored
        self._sent, self._is_compacted = len(self.history), False
        self._stored = self.system, self.tools
        return structs.replace(
            call,
            round=len(self.calls) + 1,
            follows=follows,
            kept=kept,
            splices=splices,
            messages=tuple(map(without_opaque, self.history[kept:])),
            system=None if self.system == system else self.system,
            tools=None if self.tools == tools else self.tools,
        )


def read_member(member: Member) -> LogFile:
    """Reads a member that has its file to itself."""
    return read_file(Path(member.path))


@dataclass(frozen=True, kw_only=True)
class SessionFormat:
    """How one tool keeps its sessions."""

    name: str
    tool: str
    """Its command, which names its runs."""
    identify: Callable[[Object, Path], Member | None]
    """Tells from one of a file's first records whose log it is."""
    read: Callable[[Iterable[LogFile]], Session]
    """Reads the logs of one session, those of its subagents last."""
    load: Callable[[Member], LogFile] = read_member
    folders: tuple[str, ...]
    """Its usual folders, from the user's home."""
    variables: Mapping[str, str]
    """Those that move the folder, each with the way from its value to there."""
    patterns: tuple[str, ...]
    """Its logs, from the folder."""


def counts_of(usage: Usage | None) -> tuple[int, int] | None:
    """Returns the tokens in and out, for the key of a call that has no id."""
    return (usage.prompt, usage.output) if usage else None
