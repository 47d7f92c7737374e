"""The demo's runs: a real agent and the real proxy, before a scripted model."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from reheard.common.errors import SandboxError
from reheard.common.jsonutil import dumps
from reheard.lab.demo import stories
from reheard.lab.demo.model import scripted_model
from reheard.lab.record.run import Job, record
from reheard.lab.record.session import Settings
from reheard.sandbox.options import SandboxOptions
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.tasks.task import load_task
from reheard.sandbox.workspace import Sandbox
from reheard.traces.store.find import new_run_id, private_folder
from reheard.traces.store.run import Run

_AGENT = [sys.executable, "-m", "reheard.cli", "agent"]
_VARIABLES = {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
    "OPENAI_API_KEY": "none",
}


class Demo:
    """The folder with the demo's task and runs."""

    def __init__(self, out: Path | None = None) -> None:
        # Apart from the store, so that no made-up dollar reaches the user's own bill.
        self.folder = out or private_folder("demo") / new_run_id()
        self.task = load_task(stories.write_task(self.folder / "half"))

    @cached_property
    def sandbox(self) -> str:
        """Bubblewrap if it works here, and else none: the commands are our own."""
        try:
            with Sandbox(setup_for(self.task), "bwrap").fresh() as workspace, workspace.shell():
                return "bwrap"
        except SandboxError:
            return "none"

    @contextmanager
    def suite(self) -> Iterator[str]:
        """Writes a suite of three builds of the agent. Yields its name while the model is up."""
        builds = {
            "no-guard": ["--guard", "none"],
            "plain-fences": ["--parser", "commonmark"],
            "builtin": [],
        }
        with scripted_model({"gpt-5-nano": stories.FAIR_FIGHT}) as upstream:
            shared = {
                "tasks": ["half"],
                "models": ["gpt-5-nano"],
                "upstream": upstream,
                "sandbox": self.sandbox,
            }
            lines = [f"{key} = {dumps(value)}" for key, value in shared.items()]
            lines += ['label = { story = "fair-fight" }', "[env]"]
            lines += (f"{name} = {dumps(value)}" for name, value in _VARIABLES.items())
            for name, options in builds.items():
                lines += [f"[tools.{name}]", f"command = {dumps([*_AGENT, *options, '{prompt}'])}"]
            (self.folder / "suite.toml").write_text("\n".join(lines), encoding="utf-8")
            yield "suite.toml"

    def record(
        self, name: str, model: str, script: Sequence[str], *options: str, repair: bool = False
    ) -> Run:
        """Records the agent, with these options, on a model that says `script`."""
        job = Job(
            command=[*_AGENT, "--model", model, *options, "--max-rounds", "8", "{prompt}"],
            variables=_VARIABLES,
            task=self.task,
            sandbox=SandboxOptions(kind=self.sandbox),
            output=subprocess.DEVNULL,
        )
        with scripted_model({model: script}) as upstream:
            labels = {"story": name, "scripted": "yes"}
            out = self.folder / name
            settings = Settings(
                out=out,
                upstream=upstream,
                tool="reheard",
                labels=labels,
                listed=False,
                repair=repair,
            )
            return record(job, settings).run
