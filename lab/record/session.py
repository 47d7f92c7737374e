"""A proxy and the run that it writes, started and stopped together."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from reheard.common.errors import InputError, ReheardError
from reheard.common.files import write_atomic
from reheard.lab.record.stored_setup import setup_with_dummies
from reheard.proxy.bridge.keys import Keys
from reheard.proxy.bridge.rewrite import Bridge, BridgeSettings
from reheard.proxy.playback.matcher import Playback
from reheard.proxy.recorder import Recorder
from reheard.proxy.repair import RepairSettings
from reheard.proxy.routing.router import Router
from reheard.proxy.server import Proxy
from reheard.proxy.state import ProxyState
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.traces.ingest.redact_late import scrub_again
from reheard.traces.ingest.writer import RunWriter, check_unused
from reheard.traces.redaction.files import learn_folders, scrub_diff
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.call import Call, Source
from reheard.traces.schema.grade import Grade
from reheard.traces.schema.outcome import Outcome
from reheard.traces.schema.summary import Ended, Summary
from reheard.traces.store.find import list_in_store, new_run_id, private_folder
from reheard.traces.store.run import FINAL_DIFF, Run

if TYPE_CHECKING:
    from reheard.lab.record.budget import Budget
    from reheard.lab.record.repeats import RepeatLimit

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
    budget: "Budget | None" = None
    max_repeats: int | None = None
    """How often the run may repeat a step, or a cycle of steps, with the same result."""
    repair: bool = False
    nudge: bool = False
    """Whether an empty reply or a stall may cost one more call. It implies `repair`."""
    tool: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    listed: bool = True
    """Whether a run in `out` also counts as one of the store's."""
    on_start: Callable[[Run], None] | None = None
    """Is given the run once its folder exists, before its first call."""


@dataclass(frozen=True, slots=True)
class Recorded:
    run: Run
    exit_code: int
    passed_by: list[str]
    """Hosts that the tool asked for without being recorded, the busiest first."""
    distrusting: list[str]
    """Model hosts for which the tool refused our certificate."""
    repairs: bool = False
    """Whether replies were to be repaired."""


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
        names = (part for folder in folders for part in folder.absolute().parts)
        self.redactor.learn_ordinary([settings.bridge.model or "", *names])
        self.redactor.learn_variables({**environment, "": settings.upstream})
        self.dotenv = learn_folders(self.redactor, folders)
        """The variables in the `.env` files of `folders`."""
        self._recorder = Recorder(self.redactor, self._writer_for, self._on_new_secret)
        router = Router(settings.upstream, settings.hosts, environment)
        bridge = Bridge(settings.bridge, router.upstream, environment)
        if settings.listen not in ("127.0.0.1", "localhost") and not bridge.token:
            raise InputError("others could reach that address; give them a token with --token-env")
        for secret in bridge.key, bridge.token:
            self.redactor.learn(secret or "")
        self.redactor.learn_headers((k.lower(), v) for k, v in settings.bridge.headers.items())
        self._shared = ProxyState(router, self._recorder, bridge)
        self._repeats: RepeatLimit | None = None
        if settings.max_repeats:
            from reheard.lab.record import repeats

            self._repeats = repeats.RepeatLimit(settings.max_repeats)
        if settings.budget or self._repeats:
            self._shared.over_budget = self._over_a_limit
        if settings.repair or settings.nudge:
            from reheard.replay import repair

            repair.prepare()
            self._shared.repair = RepairSettings(repair.ReplyRepairer, settings.nudge)
        self.proxy = Proxy(self._shared, environment, settings.port, settings.listen)
        self._writers: dict[str | None, RunWriter] = {}
        self._kept: tuple[RunSetup, str | None] | None = None
        self._has_learned_late = False
        self.details = RunDetails()
        """Written as they stand when the recording starts, and again when it ends."""

    def seal(self, keys: Keys, playback: Playback | None = None) -> None:
        """Serves model calls and nothing else."""
        self._shared.serve_model_calls_only(keys, playback)

    @contextmanager
    def running(self, on_call: Callable[[Call], None] | None = None) -> Iterator[None]:
        try:
            with self.proxy:
                run = self._writer_for(None).run
                self._recorder.start(on_call)
                if self.settings.on_start:
                    self.settings.on_start(run)
                yield
        finally:
            self._recorder.stop()
            self._finish()

    def _on_new_secret(self) -> None:
        """Takes a secret out of all that was stored before the tool showed it to be one."""
        for writer in self._writers.values():
            if writer.has_calls:
                self._has_learned_late = True
                scrub_again(writer, self.redactor, quickly=True)
        if self._kept:
            self._store(*self._kept)
        for writer in self._writers.values():
            summary = structs.replace(self._described(writer.run.summary), ended=None)
            if summary != writer.run.summary:
                writer.run.save(summary)

    def _writer_for(self, name: str | None) -> RunWriter:
        """A run that a base URL names is a folder beside the main one."""
        if name not in self._writers:
            settings = self.settings
            id = f"{name}-{self.id}" if name else self.id
            labels = settings.labels | ({"name": name} if name else {})
            summary = Summary(id=id, tool=settings.tool, labels=labels, started=datetime.now(UTC))
            folder = self.folder.absolute().with_name(id) if name else self.folder
            writer = RunWriter(folder, structs.replace(self._described(summary), ended=None))
            self._writers[name] = writer
            if settings.out and settings.listed:
                list_in_store(writer.run)
        return self._writers[name]

    def _over_a_limit(self) -> str | None:
        self._recorder.catch_up()
        budget, runs = self.settings.budget, [it.run for it in list(self._writers.values())]
        if budget and (why := budget.overrun(runs)):
            return why
        return self._repeats.overrun(self.folder) if self._repeats else None

    def keep(self, setup: RunSetup, start: str | None = None) -> None:
        """Stores the setup and, once the run has an end, the diff from the tree `start` to it."""
        with self._recorder.lock:
            self._kept = setup, start
            known = self.redactor.knowledge
            self._store(setup, start)
            self._has_learned_late |= self.redactor.knowledge > known

    def _store(self, setup: RunSetup, start: str | None) -> None:
        upstream = self.settings.upstream
        structs.replace(
            setup_with_dummies(setup, self.redactor, {**self.dotenv, **self.environment}),
            run_folder=str(self.folder.absolute()),
            upstream=upstream and self.redactor.scrub_url(upstream),
            hosts=self.settings.hosts,
        ).save(self.id)
        if start and setup.end:
            diff = GitStore().diff(start, setup.end)
            write_atomic(self.folder / FINAL_DIFF, scrub_diff(diff, self.redactor))

    def _described(self, summary: Summary) -> Summary:
        """Returns the summary with the run's details in it, redacted."""
        details, redactor = self.details, self.redactor
        return structs.replace(
            summary,
            tool=summary.tool and redactor.scrub_text(summary.tool),
            labels={key: redactor.scrub_text(value) for key, value in summary.labels.items()},
            source=details.source,
            command=tuple(redactor.scrub_command(details.command)),
            workspace=details.workspace,
            task=details.task,
            rerun_of=details.rerun_of,
            ended=details.ended,
            exit_code=details.exit_code,
            result=details.grade and details.grade.result,
            grade=details.grade and redactor.scrub_struct(details.grade),
            outcome=details.outcome and redactor.scrub_struct(details.outcome),
        )

    def recorded(self) -> Recorded:
        passed_by = [host for host, _ in self._shared.passed_by.most_common()]
        distrusting = sorted(self._shared.distrusting)
        run = self._writers[None].run
        repairs = self._shared.repair is not None
        return Recorded(run, run.summary.exit_code or 0, passed_by, distrusting, repairs)

    def _finish(self) -> None:
        known = self.redactor.knowledge
        for writer in self._writers.values():  # a grader's output may show a secret, too
            writer.run.summary = self._described(writer.run.summary)
        try:
            if self._kept and self.redactor.knowledge > known:
                self._store(*self._kept)
            if self._has_learned_late or self.redactor.knowledge > known:
                for writer in self._writers.values():
                    scrub_again(writer, self.redactor)
        except (OSError, ReheardError) as error:
            log.warning("a secret that was seen late may still be in the run: %s", error)
        for writer in self._writers.values():
            try:
                writer.finish(finished=datetime.now(UTC), lost_calls=self._recorder.lost)
            except OSError as error:
                log.warning("cannot write the transcript in %s: %s", self.folder, error.strerror)
