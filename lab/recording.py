"""A proxy and the run that it writes, started and stopped together."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from reheard.proxy.recorder import Recorder
from reheard.proxy.routing import Router
from reheard.proxy.server import Proxy
from reheard.traces.call import Call
from reheard.traces.redaction import Redactor
from reheard.traces.run import Run
from reheard.traces.store import list_in_store, new_run_id, private_folder
from reheard.traces.summary import Summary
from reheard.traces.writer import RunWriter, check_unused

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Settings:
    out: Path | None = None
    upstream: str | None = None
    hosts: tuple[str, ...] = ()
    port: int = 0
    tool: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    listed: bool = True
    """Whether a run in `out` also counts as one of the store's."""


@dataclass
class Recording:
    proxy: Proxy
    run: Run
    facts: dict[str, Any] = field(default_factory=lambda: {"ended": "crash"})
    """Fields for the summary, as they will stand when the recording ends."""


@contextmanager
def recording(
    settings: Settings,
    environment: Mapping[str, str],
    workspace: Path,
    command: tuple[str, ...] = (),
    on_call: Callable[[Call], None] | None = None,
) -> Iterator[Recording]:
    """No folder is made until the proxy listens, so bad settings leave nothing behind."""
    id = new_run_id()
    folder = settings.out or private_folder("runs") / id
    check_unused(folder)
    redactor = _redactor(environment, workspace, settings.upstream)
    summary = Summary(
        id=id,
        command=tuple(redactor.scrub_command(command)),
        tool=settings.tool and redactor.scrub_text(settings.tool),
        labels={name: redactor.scrub_text(value) for name, value in settings.labels.items()},
        workspace=str(workspace),
        started=datetime.now(UTC),
    )
    recorder = Recorder(redactor)
    router = Router(settings.upstream, settings.hosts, environment)
    writer = None
    try:
        with Proxy(router, recorder, environment, settings.port) as proxy:
            writer = RunWriter(folder, summary)
            active = Recording(proxy, writer.run)
            if settings.out and settings.listed:
                list_in_store(writer.run)
            recorder.start(writer, on_call)
            yield active
    finally:
        recorder.stop()
        if writer:
            try:
                writer.finish(finished=datetime.now(UTC), lost_calls=recorder.lost, **active.facts)
            except OSError as error:
                log.warning("cannot write the summary in %s: %s", folder, error.strerror)


def _redactor(environment: Mapping[str, str], workspace: Path, upstream: str | None) -> Redactor:
    redactor = Redactor()
    redactor.learn_variables({**environment, "": upstream})
    for file in sorted(workspace.glob(".env*")):
        if file.is_file() and file.suffix not in (".example", ".sample", ".template"):
            try:
                with file.open(encoding="utf-8-sig", errors="replace") as lines:
                    redactor.learn_variables(dotenv_values(stream=lines, interpolate=False))
            except PermissionError:  # then neither can the tool read it
                continue
    return redactor
