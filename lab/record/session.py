"""A proxy and the run that it writes, started and stopped together."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from msgspec import Struct, json, structs

from reheard.common.errors import InputError, ReheardError
from reheard.common.jsonutil import encode
from reheard.lab.record.budget import Budget
from reheard.proxy.bridge.keys import Keys
from reheard.proxy.bridge.rewrite import Bridge, BridgeSettings
from reheard.proxy.playback.matcher import Playback
from reheard.proxy.recorder import Recorder
from reheard.proxy.routing.router import Router
from reheard.proxy.server import Proxy
from reheard.proxy.state import ProxyState
from reheard.sandbox.dummies import DUMMY
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.traces.ingest.redact_late import scrub_again
from reheard.traces.ingest.writer import RunWriter, check_unused
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.call import Call, Source
from reheard.traces.schema.grade import Grade
from reheard.traces.schema.outcome import Outcome
from reheard.traces.schema.summary import Ended, Summary
from reheard.traces.store.find import list_in_store, new_run_id, private_folder
from reheard.traces.store.run import FINAL_DIFF, Run

log = logging.getLogger(__name__)

__all__ = ["BridgeSettings", "Recorded", "Recording", "Settings"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    out: Path | None = None
    upstream: str | None = None
    hosts: tuple[str, ...] = ()
    port: int = 0
    listen: str = "127.0.0.1"
    bridge: BridgeSettings = field(default_factory=BridgeSettings)
    budget: Budget | None = None
    tool: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    listed: bool = True
    """Whether a run in `out` also counts as one of the store's."""


@dataclass(frozen=True, slots=True)
class Recorded:
    run: Run
    exit_code: int
    passed_by: list[str]
    """Hosts that the tool asked for without being recorded, the busiest first."""
    distrusting: list[str]
    """Model hosts for which the tool refused our certificate."""


@dataclass(slots=True, kw_only=True)
class RunDetails:
    """What the caller knows of a run, for its summary. It is redacted when it is written."""

    source: Source = "live"
    command: Sequence[str] = ()
    workspace: str | None = None
    task: str | None = None
    rerun_of: str | None = None
    ended: Ended = "crash"
    exit_code: int | None = None
    grade: Grade | None = None
    outcome: Outcome | None = None


class Recording:
    """No folder is made until the proxy listens, so bad settings leave nothing behind."""

    def __init__(
        self, settings: Settings, environment: Mapping[str, str], folders: Sequence[Path]
    ) -> None:
        """The secrets in `environment`, and in the `.env` files of `folders`, are redacted."""
        self.id = new_run_id()
        self.settings, self.environment = settings, environment
        self.folder = settings.out or private_folder("runs") / self.id
        check_unused(self.folder)
        self.redactor = Redactor()
        self.dotenv: dict[str, str] = {}
        self.redactor.learn_variables({**environment, "": settings.upstream})
        for variables in _dotenv_files(folders):
            self.redactor.learn_variables(variables)
            self.dotenv = variables | self.dotenv
        self._recorder = Recorder(self.redactor)
        router = Router(settings.upstream, settings.hosts, environment)
        bridge = Bridge(settings.bridge, router.upstream, environment)
        if settings.listen not in ("127.0.0.1", "localhost") and not bridge.token:
            raise InputError("others could reach that address; give them a token with --token-env")
        for secret in bridge.key, bridge.token:
            self.redactor.learn(secret or "")
        self.redactor.learn_headers((k.lower(), v) for k, v in settings.bridge.headers.items())
        self._shared = ProxyState(router, self._recorder, bridge)
        if settings.budget:
            self._shared.over_budget = partial(self._over_budget, settings.budget)
        self.proxy = Proxy(self._shared, environment, settings.port, settings.listen)
        self._writers: dict[str | None, RunWriter] = {}
        self._kept: tuple[RunSetup, str | None, int] | None = None
        self.details = RunDetails()
        """Written as they stand when the recording starts, and again when it ends."""
        self.facts: dict[str, Any] = {}

    def seal(self, keys: Keys, playback: Playback | None = None) -> None:
        """Serve model calls and nothing else."""
        self._shared.sealed, self._shared.keys, self._shared.playback = True, keys, playback

    @contextmanager
    def running(self, on_call: Callable[[Call], None] | None = None) -> Iterator[None]:
        try:
            with self.proxy:
                self._writer_for(None)
                self._recorder.start(self._writer_for, on_call)
                yield
        finally:
            self._recorder.stop()
            try:
                self._scrub_again()
            except (OSError, ReheardError) as error:
                log.warning("a secret that was seen late may still be in the run: %s", error)
            for writer in self._writers.values():
                self._finish(writer)

    def _scrub_again(self) -> None:
        """Some secrets become known only when the tool sends them."""
        if self._kept and self._kept[2] < self.redactor.knowledge:
            self.keep(*self._kept[:2])
        for writer in self._writers.values() if self._recorder.learned_late else ():
            scrub_again(writer, self.redactor)

    def _writer_for(self, name: str | None) -> RunWriter:
        """A run that a base URL names is a folder beside the main one."""
        if name not in self._writers:
            scrub, settings = self.redactor.scrub_text, self.settings
            id = f"{name}-{self.id}" if name else self.id
            labels = settings.labels | ({"name": name} if name else {})
            summary = Summary(
                id=id,
                tool=settings.tool and scrub(settings.tool),
                labels={key: scrub(value) for key, value in labels.items()},
                started=datetime.now(UTC),
            )
            folder = self.folder.absolute().with_name(id) if name else self.folder
            writer = RunWriter(folder, structs.replace(self._described(summary), ended=None))
            self._writers[name] = writer
            if settings.out and settings.listed:
                list_in_store(writer.run)
        return self._writers[name]

    def _over_budget(self, budget: Budget) -> str | None:
        self._recorder.catch_up()
        return budget.overrun(self.folder)

    def keep(self, scene: RunSetup, start: str | None = None) -> None:
        """Store the scene and, once the run has an end, the diff from the tree `start` to it."""
        upstream = self.settings.upstream and self.redactor.scrub_url(self.settings.upstream)
        command = tuple(self.redactor.scrub_command(scene.command))
        self._kept = scene, start, self.redactor.knowledge
        variables = {
            name: value if value.startswith(DUMMY) else self.redactor.scrub_text(value)
            for name, value in scene.variables.items()
        }
        scene = structs.replace(
            scene,
            run_folder=str(self.folder.absolute()),
            command=command,
            variables=variables,
            upstream=upstream,
            hosts=self.settings.hosts,
        )
        if scene.grader:
            script = self.redactor.scrub_text(scene.grader.command)
            scene = structs.replace(scene, grader=structs.replace(scene.grader, command=script))
        scene.save(self.id)
        if start and scene.end:
            diff = self.folder / FINAL_DIFF
            diff.touch(0o600)
            diff.write_bytes(self.redactor.scrub(GitStore().diff(start, scene.end)))

    def note_grade(self, grade: Grade) -> None:
        self.details.grade = grade

    def _described(self, summary: Summary) -> Summary:
        """Returns the summary with the run's details in it, redacted."""
        details = replace(self.details, **self.facts)
        return structs.replace(
            summary,
            source=details.source,
            command=tuple(self.redactor.scrub_command(details.command)),
            workspace=details.workspace,
            task=details.task,
            rerun_of=details.rerun_of,
            ended=details.ended,
            exit_code=details.exit_code,
            result=details.grade and details.grade.result,
            grade=self._scrubbed(details.grade),
            outcome=self._scrubbed(details.outcome),
        )

    def _scrubbed[T: Struct](self, value: T | None) -> T | None:
        return value and json.decode(self.redactor.scrub(encode(value)), type=type(value))

    def recorded(self) -> Recorded:
        passed_by = [host for host, _ in self._shared.passed_by.most_common()]
        distrusting = sorted(self.proxy.addon.distrusting)
        run = self._writers[None].run
        return Recorded(run, run.summary.exit_code or 0, passed_by, distrusting)

    def _finish(self, writer: RunWriter) -> None:
        try:
            writer.run.summary = self._described(writer.run.summary)
            writer.finish(finished=datetime.now(UTC), lost_calls=self._recorder.lost)
        except OSError as error:
            log.warning("cannot write the transcript in %s: %s", self.folder, error.strerror)


def _dotenv_files(folders: Sequence[Path]) -> Iterator[dict[str, str]]:
    for file in sorted({file for folder in folders for file in folder.glob(".env*")}):
        if file.is_file() and file.suffix not in (".example", ".sample", ".template"):
            with (
                suppress(PermissionError),  # then neither can the tool read it
                file.open(encoding="utf-8-sig", errors="replace") as lines,
            ):
                given = dotenv_values(stream=lines, interpolate=False)
                yield {name: value for name, value in given.items() if value}
