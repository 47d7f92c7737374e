"""The run that the addon writes."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from reheard.proxy.recorder import Recorder
from reheard.traces.ingest.capture import Exchange
from reheard.traces.ingest.redact_late import scrub_again
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.files import learn_folders
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.schema.summary import Summary
from reheard.traces.store.find import list_in_store, new_run_id, private_folder
from reheard.traces.store.run import Run


class OpenRun:
    def __init__(self, out: Path | None, environment: Mapping[str, str]) -> None:
        """Starts a run in `out`, or in the store. Raises InputError.

        The secrets in `environment`, and in the files of the current folder, are redacted.
        """
        self._redactor = Redactor()
        self._redactor.learn_ordinary(Path.cwd().parts)
        self._redactor.learn_variables(environment)
        learn_folders(self._redactor, [Path.cwd()])
        self._has_learned_late = False

        summary = Summary(id=new_run_id(), started=datetime.now(UTC))
        self.folder = out or private_folder("runs") / summary.id
        self._writer = RunWriter(self.folder, summary)
        if out:
            list_in_store(self._writer.run)
        self._recorder = Recorder(self._redactor, lambda name: self._writer, self._on_new_secret)
        self._recorder.start()

    def record(self, exchange: Exchange) -> None:
        self._recorder.submit(exchange)

    def finish(self) -> Run:
        self._recorder.stop()
        if self._has_learned_late:
            scrub_again(self._writer, self._redactor)
        return self._writer.finish(
            finished=datetime.now(UTC), ended="finished", lost_calls=self._recorder.lost
        )

    def _on_new_secret(self) -> None:
        self._has_learned_late = True
        scrub_again(self._writer, self._redactor, quickly=True)
