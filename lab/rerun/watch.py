"""Follows a rerun from outside. It sees no actions, only their effects between requests."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from reheard.replay.rescore.evidence import Writes
from reheard.replay.rescore.execute import open_cache
from reheard.replay.rescore.interference import Interference
from reheard.replay.rescore.tool_profile import opening_of
from reheard.sandbox.checkpoint import Checkpoint
from reheard.sandbox.isolation.shell import failed_attempts
from reheard.sandbox.replay_cache import ReplayCache
from reheard.sandbox.workspace import Workspace
from reheard.traces.schema.call import Call


@dataclass
class Watch:
    workspace: Workspace
    prompt: str
    cache: ReplayCache
    interference: Interference
    stack: ExitStack
    refusals: Callable[[], int]
    """How many requests the proxy has turned away, as not being model calls."""
    writes: Writes[Checkpoint] = field(default_factory=Writes)
    before_stale_reply: Checkpoint | None = None
    doubt: str | None = None
    """Why the first differing round may not have gone as it would outside the sandbox."""
    later_doubt: str | None = None
    tried_network: bool = False
    """At any time after the tool's first request."""
    _counters: Callable[[], str] = str
    _attempts: int | None = None
    _changes: dict[str, str | None] | None = None
    _has_differed: bool = False

    @classmethod
    def start(
        cls,
        stack: ExitStack,
        workspace: Workspace,
        calls: Sequence[Call],
        main_thread: int | None,
        refusals: Callable[[], int],
    ) -> Self:
        """Begins to watch a rerun of the recorded `calls`, for as long as `stack` is open."""
        sandbox, prompt = workspace.sandbox, opening_of(calls, main_thread)
        reports = "\n".join(message.text for call in calls for message in call.latest_messages())
        interference = Interference(sandbox, prompt, reports, sandbox.setup.variables)
        cache = open_cache(stack, sandbox, is_shared=False)
        return cls(workspace, prompt, cache, interference, stack, refusals)

    def attach(self, pid: int) -> None:
        """Opens the counters of the sandbox's network, which then outlast its processes."""
        with suppress(OSError):
            path = Path(f"/proc/{pid}/net/snmp")
            file = self.stack.enter_context(path.open("rb"))
            self.use_counters(lambda: os.pread(file.fileno(), 2**16, 0).decode())

    def use_counters(self, read: Callable[[], str]) -> None:
        self._counters = read

    def on_round(self, report: str, *, differs: bool) -> None:
        """Looks at the workspace after a round, before the next is answered."""
        earlier, self._changes = self._changes, self.workspace.changes()
        self.workspace.drop_racy_bytecode()
        tried_network = self._has_tried_network()
        self.tried_network |= tried_network
        if earlier is None:
            return
        written = {name for name, _ in earlier.items() ^ self._changes.items()}
        if written and (differs or self._has_differed):
            self.writes.note(written, self.checkpoint(), recovered=differs)
        doubt = self.interference.in_output(report) if differs else None
        if tried_network and (differs or self._has_differed):
            doubt = "the tool or an action tried to reach the network"
        if self._has_differed:
            self.later_doubt = self.later_doubt or doubt
        else:
            self.doubt = doubt
        self._has_differed |= differs

    def on_stale_reply(self) -> None:
        if self.before_stale_reply is None:
            self.before_stale_reply = self.checkpoint()

    def checkpoint(self) -> Checkpoint:
        checkpoint = self.workspace.tracker.checkpoint()
        self.workspace.tracker.save(checkpoint, self.cache.contents)
        return checkpoint

    def _has_tried_network(self) -> bool:
        if self.workspace.sandbox.setup.was_isolated:
            return False
        earlier, self._attempts = (
            self._attempts,
            self.refusals() + failed_attempts(self._counters()),
        )
        return earlier is not None and self._attempts > earlier
