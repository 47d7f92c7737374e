"""One line of `trace.jsonl`. docs/trace-format.md describes it for readers in other languages."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from reheard.traces.schema.messages import Message, Part, Tool

FORMAT_VERSION = 1

type Count = Annotated[int, Meta(gt=-(2**53), lt=2**53)]
"""A line with a larger one is damaged, since it would not fit a table."""
type Source = Literal["live", "bridged", "replayed", "imported"]
type Follows = Literal["append", "edit", "compaction", "retry"]
type ErrorKind = Literal["http", "provider", "unreachable", "broken", "cancelled", "unreadable"]
type RepairKind = Literal["text-call", "reasoning-call", "arguments", "fence", "dialect", "nudge"]


class Repair(Struct, frozen=True, gc=False):
    """One thing that `--repair` or `--nudge` did to a reply."""

    kind: RepairKind
    detail: str


class CallError(Struct, frozen=True, gc=False):
    kind: ErrorKind
    message: str


class ToolCall(Struct, frozen=True, gc=False):
    id: str | None
    name: str
    arguments: str
    """JSON text as the model wrote it, valid or not."""


class Choice(Struct, frozen=True, kw_only=True):
    text: str = ""
    reasoning: str = ""
    refusal: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    stop_reason: str | None = None
    """`stop`, `tool_calls`, `length`, `content_filter`, or else the provider's own word."""

    def as_message(self) -> Message:
        text = [Part("text", self.text)] if self.text else []
        calls = [Part("tool_call", call.arguments, call.id, call.name) for call in self.tool_calls]
        return Message("assistant", (*text, *calls))


class Reply(Choice, frozen=True, kw_only=True):
    """The first choice, which is the one that a tool acts on."""

    id: str | None = None
    further_choices: tuple[Choice, ...] = ()


class Tokens(Struct, frozen=True, kw_only=True, gc=False):
    input: Count = 0
    """Fresh input: neither read from the cache nor written to it."""
    cache_read: Count = 0
    cache_write: Count = 0
    output: Count = 0
    """Reasoning included."""
    cache_write_1h: Count = 0
    """The part of `cache_write` that is kept for an hour."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


class Pass(Tokens, frozen=True, kw_only=True):
    """A separately billed pass of a model over a call."""

    model: str | None = None
    """None: the call's own model."""
    waived: bool = False
    """Counted but not charged for, as some refusals are."""


class Usage(Tokens, frozen=True, kw_only=True):
    """Totals over every billed pass, and the details that prices depend on."""

    reasoning: Count = 0
    cache_write_12h: Count = 0
    input_audio: Count = 0
    output_audio: Count = 0
    output_image: Count = 0
    web_searches: Count = 0
    file_searches: Count = 0
    unmetered: tuple[str, ...] = ()
    """What was billed by an amount that the reply does not give: a provider's tool, or the
    `output` of a stream that was cut."""
    service_tier: str | None = None
    """The tier that was served, which may not be the one asked for."""
    speed: str | None = None
    region: str | None = None
    cost_usd: float | None = None
    """The provider's own figure. Never an estimate, ours or a tool's."""
    passes: tuple[Pass, ...] = ()
    """Empty for the usual single pass."""


class Splice(Struct, frozen=True, gc=False):
    """From index `at` of the parent's messages, `removed` gave way to the next `added` new ones."""

    at: int
    removed: int
    added: int


class Header(Struct, frozen=True, gc=False):
    name: str
    value: str


class Payload(Struct, frozen=True, kw_only=True):
    """One side of the HTTP exchange. `Run.request_body` and `Run.response_body` unpack it."""

    headers: tuple[Header, ...] = ()
    size: int = 0
    whole: bool = True
    """False: the body was cut short, passed the size limit or did not fully decode."""
    base: int | None = None
    """The `seq` of the call whose request body is the zstd dictionary."""
    zstd: bytes = b""


class Bridged(Struct, frozen=True, kw_only=True):
    """What passed between the proxy and the upstream, where the bridge or a repair changed it.

    Each body is compressed against the tool's own, in the same line.
    """

    wire: str | None
    url: str
    request: Payload
    response: Payload


class CallStats(Struct, frozen=True, kw_only=True, gc=False):
    """What a table needs of a call. Reading a trace as this type skips all of its text."""

    v: int
    seq: Count
    """The call's place in the trace, from 1. Calls are written as they end."""
    source: Source
    thread: Count | None = None
    """None, like `round`, for traffic that no wire understands."""
    round: Count | None = None
    parent: int | None = None
    """The `seq` of the call that this one goes on from."""
    follows: Follows | None = None
    """None: the call opens a thread."""
    wire: str | None = None
    provider: str | None = None
    model: str | None = None
    """The model that served the call, or the requested one if the reply names none."""
    requested_model: str | None = None
    method: str | None = None
    url: str | None = None
    status: int | None = None
    started: datetime | None = None
    queue_ms: float | None = None
    first_token_ms: float | None = None
    duration_ms: float | None = None
    error: CallError | None = None
    usage: Usage | None = None
    """None: the provider sent no counts."""
    flat_rate: bool = False
    """A subscription paid for it, so its dollars are a list-price equivalent."""
    redacted: bool = False
    repairs: tuple[Repair, ...] = ()
    origin: str | None = None
    """Of an imported call: the same in every log that repeats it, as a fork does its parent's."""

    @property
    def is_model_call(self) -> bool:
        """False for a tool's side traffic, such as listing models or counting tokens."""
        return self.wire is not None or self.model is not None or self.thread is not None

    @property
    def was_refused(self) -> bool:
        """Whether the request was refused or never arrived, and so was not billed."""
        if self.usage or self.error is None:
            return False
        return self.error.kind in ("http", "unreachable")


class CallReply(CallStats, frozen=True, kw_only=True):
    """What a parser needs of a call."""

    reply: Reply | None = None
    tools: tuple[Tool, ...] | None = None
    """None: as in the parent."""

    @property
    def cut_off(self) -> bool:
        """Whether the reply stops short of what the model meant to write."""
        stop_reason = self.reply.stop_reason if self.reply else None
        return self.error is not None or stop_reason in ("length", "content_filter")


class Call(CallReply, frozen=True, kw_only=True):
    """One request and its reply. `Run.prompt` rebuilds the whole conversation that was sent."""

    kept: int = 0
    """How many of the parent's messages were sent again."""
    splices: tuple[Splice, ...] = ()
    messages: tuple[Message, ...] = ()
    """Only the new ones: first those that `splices` put in, then those appended."""
    system: str | None = None
    """None: as in the parent."""
    pace: tuple[tuple[int, int], ...] = ()
    """Milliseconds from the start, and the bytes of the response body that had come by then."""
    request: Payload | None = None
    """None, like `response`, where an imported log did not hold it."""
    response: Payload | None = None
    bridged: Bridged | None = None
    last_answer: str | None = None
    """What the tool said to this reply, where an imported log has that but no further call."""
    repaired: Reply | None = None
    """What the tool got in place of `reply`, if there are `repairs`."""
    adaptations: tuple[str, ...] = ()
    """What the bridge changed or left out, so that the upstream would take the request."""

    def latest_messages(self) -> tuple[Message, ...]:
        """Returns what the tool has added since the model last spoke."""
        spoke = [index for index, one in enumerate(self.messages) if one.role == "assistant"]
        return self.messages[spoke[-1] + 1 if spoke else sum(s.added for s in self.splices) :]
