"""The demo's runs: a real agent and the real proxy, before a scripted model."""

import os
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from reheard.lab import stories
from reheard.lab.record import Job, record
from reheard.lab.recording import Settings
from reheard.lab.scripted import scripted_model
from reheard.sandbox.scene import scene_for
from reheard.sandbox.stage import Stage
from reheard.sandbox.task import load_task
from reheard.traces.errors import SandboxError
from reheard.traces.run import Run
from reheard.traces.store import new_run_id, private_folder


class Demo:
    def __init__(self, out: Path | None = None) -> None:
        # Apart from the store, so that no made-up dollar reaches the user's own bill.
        self.folder = out or private_folder("demo") / new_run_id()
        self.task = load_task(stories.write_task(self.folder / "half"))

    @cached_property
    def sandbox(self) -> str:
        """These commands are our own, so they may run where no sandbox can."""
        try:
            with Stage(scene_for(self.task)).fresh():
                return "auto"
        except SandboxError:
            return "none"

    def record(self, name: str, model: str, script: Sequence[str], *options: str) -> Run:
        agent = [sys.executable, "-m", "reheard.cli", "agent", "--model", model, *options]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        job = Job(
            command=[*agent, "--max-rounds", "8", "{prompt}"],
            variables={"PATH": path, "OPENAI_API_KEY": "none"},
            task=self.task,
            sandbox=self.sandbox,
            output=subprocess.DEVNULL,
        )
        with scripted_model({model: script}) as upstream:
            labels = {"story": name, "scripted": "yes"}
            out = self.folder / name
            settings = Settings(
                out=out, upstream=upstream, tool="reheard", labels=labels, listed=False
            )
            return record(job, settings).run
