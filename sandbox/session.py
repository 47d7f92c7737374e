"""Runs a sequence of actions on a workspace, and branches from any point of it.

A `Session` is only a position: the state after some actions. Forking one costs nothing. All the
sessions of a run share one `Executor`, which has one copy of the workspace and moves it to the
position that is asked for. Where the files are the whole state, it restores a checkpoint. Where an
interpreter or a background process holds more, it runs the actions again from the last position
that had none. An action that has run from the same position before is not run again.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct

from reheard.sandbox.checkpoint import Checkpoint, Entry
from reheard.sandbox.isolation.process import Finished
from reheard.sandbox.isolation.shell import Shell
from reheard.sandbox.replay_cache import ReplayCache, key_of
from reheard.sandbox.workspace import Workspace


class Result(Struct, frozen=True):
    finished: Finished
    doubt: str | None = None
    """Why the tool might have got another result."""
    is_submit: bool = False


class Command(Protocol):
    """One action. Its repr must say all that it does, since that is its key in the cache."""

    def run(self, shell: Shell) -> Result: ...


class _Step(Struct, frozen=True):
    result: Result
    checkpoint: dict[str, Entry | None]
    holds_state: bool


@dataclass(frozen=True, eq=False)
class Position:
    key: str
    checkpoint: Checkpoint = field(default_factory=dict)
    rerun: tuple["Position", Command] | None = None
    """How to get here, if a process holds part of the state."""


class Executor:
    def __init__(
        self, workspace: Workspace, cache: ReplayCache, variables: Mapping[str, str] = {}
    ) -> None:
        """Takes over a fresh `workspace`. Its actions get `variables` too."""
        self._workspace, self.cache, self._variables = workspace, cache, variables
        self.sandbox = workspace.sandbox
        self._shell: Shell | None = None
        self._steps: dict[str, _Step] = {}
        self._at = self._position({}).key
        self.seconds = 0.0
        """Spent in actions."""

    def session(self, checkpoint: Checkpoint | None = None) -> "Session":
        """Returns a session at the start of the run, or with the files of a saved checkpoint."""
        return Session(self, self._position(checkpoint or {}))

    def workspace_at(self, checkpoint: Checkpoint) -> Workspace:
        """Returns the copy in a saved state, for the caller to use until the next action."""
        self.close()
        self._at = ""
        self._workspace.tracker.restore(checkpoint, self.cache.contents)
        return self._workspace

    def close(self) -> None:
        if self._shell:
            self._shell.close()

    def advance(self, position: Position, command: Command) -> tuple[Position, Result]:
        """Runs a command from a position, unless that has been done, and returns the next."""
        key = key_of(position.key, command)
        step = self._steps.get(key) or self.cache.get(key, _Step)
        if is_new := step is None:
            self._go_to(position)
            step = self._execute(command)
            self._workspace.tracker.save(step.checkpoint, self.cache.contents)
            if not step.result.finished.limit:  # it may depend on how busy the machine was
                self.cache.put(key, step)
        assert step is not None
        self._steps[key] = step
        reached = self._position(step.checkpoint)
        if step.holds_state:
            key = key_of(key, reached.key)
            reached = Position(key, step.checkpoint, (position, command))
        if is_new:
            self._at = reached.key
        return reached, step.result

    def _position(self, checkpoint: Checkpoint) -> Position:
        return Position(key_of(self._variables, sorted(checkpoint.items())), checkpoint)

    def _go_to(self, position: Position) -> None:
        target, commands = position.key, []
        while position.key != self._at and position.rerun:
            position, command = position.rerun
            commands.append(command)
        if position.key != self._at:
            self.workspace_at(position.checkpoint)
        for command in reversed(commands):
            self._execute(command)
        self._at = target

    def _execute(self, command: Command) -> _Step:
        if not (self._shell and self._shell.is_running):
            self._shell = self._workspace.shell(self._variables, strict_root=True)
        self._at = ""
        self._workspace.drop_racy_bytecode()
        started = time.perf_counter()
        result = command.run(self._shell)
        self.seconds += time.perf_counter() - started
        checkpoint = dict(self._workspace.tracker.checkpoint())
        has_pipes = any(entry and entry.kind == "special" for entry in checkpoint.values())
        return _Step(result, checkpoint, self._shell.holds_state or has_pipes)


@dataclass
class Session:
    executor: Executor
    position: Position

    def run(self, command: Command) -> Result:
        """Runs one action, and moves on to the state that it leaves."""
        self.position, result = self.executor.advance(self.position, command)
        return result

    def fork(self) -> "Session":
        """Returns a session that goes on from here by itself."""
        return Session(self.executor, self.position)
