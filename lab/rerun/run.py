"""`rerun`: today's tool, on the workspace of then, against the recorded replies."""

import logging
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import structs

from reheard.common.errors import InputError
from reheard.lab.record.sandboxed import keys_for, run_sandboxed
from reheard.lab.record.session import Recorded, Recording, Settings
from reheard.lab.record.tool_command import sandboxed_command, tool_name
from reheard.lab.rerun.todays_files import todays_files
from reheard.proxy.playback.divergence import Divergence
from reheard.proxy.playback.matcher import Playback
from reheard.replay.rescore.setups import SetupOverrides
from reheard.replay.turns import Turn, main_thread, turns_of
from reheard.sandbox.dummies import DUMMY, with_dummies
from reheard.sandbox.options import SandboxOptions
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots import snapshot
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.sandbox.workspace import Sandbox, Workspace
from reheard.traces.providers import USUAL_KEYS
from reheard.traces.redaction.redactor import MARKER, Redactor
from reheard.traces.schema.call import CallReply
from reheard.traces.schema.grade import Result
from reheard.traces.store.find import home
from reheard.traces.store.run import Run

log = logging.getLogger(__name__)

_ANY_UPSTREAM = "https://api.openai.com"
"""Gives the tool of an imported run its base URLs. Nothing is sent there."""


@dataclass(frozen=True, kw_only=True)
class Rerun:
    overrides: SetupOverrides = field(default_factory=SetupOverrides)
    sandbox: SandboxOptions = field(default_factory=SandboxOptions)
    command: Sequence[str] = ()
    """Empty: the recorded one."""
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    strict: bool = False
    live_from: int | Literal["auto"] | None = None
    paced: bool = False
    output: int | None = None


@dataclass(frozen=True, slots=True)
class Reran:
    recorded: Recorded
    divergences: Sequence[Divergence]


def rerun(run: Run, job: Rerun, settings: Settings) -> Reran:
    """Runs the tool in the sandbox, and records that as a new run with an outcome."""
    every_turn = turns_of(run.read(CallReply))
    turns = main_thread(every_turn)
    if not turns:
        raise InputError(f"run {run.id} holds no reply to serve")
    thread = turns[0].call.thread
    setup, recorded = _setup(run, job, turns)
    recording = _recording(run, job, setup, settings)
    added = with_dummies(job.variables, recording.redactor)
    setup = structs.replace(setup, variables=setup.variables | added)
    actions = cache(partial(_actions_in, every_turn))
    secret = [run.folder, recording.folder]
    with ExitStack() as stack:
        with ThreadPoolExecutor(1) as pool:  # both mostly wait for git
            sorting = pool.submit(todays_files, setup, actions, secret)
            sandbox, words, shows_added = _sandbox(setup, job, secret)
            workspace = stack.enter_context(sandbox.fresh())
        todays = sorting.result()
        watch = None
        if setup.grader:  # what judges a run takes a tenth of a second to import
            from reheard.lab.rerun.watch import Watch
            from reheard.sandbox.grading.grade import check_grader

            check_grader(workspace, setup.grader)
            watch = Watch.start(
                stack, workspace, list(run.calls()), thread, recording.proxy.refusals
            )
        start = workspace.tree() if setup.setup_command else sandbox.start.tree

        def on_round(report: str, differs: bool) -> None:
            todays.take_out_early(workspace)
            if watch:
                watch.on_round(report, differs=differs)

        playback = Playback(
            run,
            main_thread=thread,
            strict=job.strict,
            live_from=job.live_from,
            paced=job.paced,
            plain=lambda text: _as_stored(text, workspace),
            on_round=on_round,
            on_stale_reply=watch.on_stale_reply if watch else lambda: None,
        )
        # Until the user asks for the real model, the proxy holds no key to reach it with.
        real = {**recording.dotenv, **recording.environment} if job.live_from else {}
        dummies = with_dummies(recording.dotenv, recording.redactor) | setup.variables
        recording.seal(keys_for(dummies, real), playback)
        todays.put_in(workspace)
        stack.enter_context(recording.running())
        hooks = (watch.attach, watch.use_counters) if watch else ()
        exit = run_sandboxed(recording, workspace, words, job.output, *hooks)
        playback.finish()
        recording.details.ended, recording.details.exit_code = exit.ended, exit.code
        on_round("", playback.stopped_early)
        todays.take_out(workspace)
        is_isolated = sandbox.isolation.is_isolated
        kept = structs.replace(sandbox.setup, end=workspace.tree(), was_isolated=is_isolated)
        recording.keep(kept, start)
        if watch:
            from reheard.lab.rerun.verdict import Aftermath

            aftermath = Aftermath(
                run=run,
                recorded=recorded,
                turns=turns,
                actions=actions(),
                playback=playback,
                watch=watch,
                todays_files=todays,
                shows_added_files=shows_added,
                exit=exit,
                advice=_live_line(run, job, setup),
            )
            outcome = aftermath.outcome()
            recording.details.grade = outcome.grade
            recording.details.outcome = structs.replace(outcome, grade=None)
    return Reran(recording.recorded(), playback.divergences)


def _actions_in(turns: Sequence[Turn[CallReply]]) -> str:
    return "\n".join(str(it) for turn in turns for it in turn.native or turn.read().actions)


def _setup(
    run: Run, job: Rerun, turns: Sequence[Turn[CallReply]]
) -> tuple[RunSetup, Result | None]:
    setup, recorded = job.overrides.setup_for(run)
    if setup is None:
        raise InputError(f"run {run.id} has no snapshot of its workspace; give one with --task")
    if setup.start is None:
        if setup.is_foreign or not Path(setup.root).is_dir():
            raise InputError(f"run {run.id} has no snapshot, and {setup.root} is gone; use --task")
        log.warning("run %s has no snapshot, so the tool gets %s as it is now", run.id, setup.root)
        start = snapshot.take(GitStore(), Path(setup.root), [home(), run.folder])
        setup, recorded = structs.replace(setup, start=start, origin=setup.root, grader=None), None
    if not setup.command:  # imported, reached by a standing proxy, or recorded by someone else
        from reheard.replay.rescore.execute import logged_variables

        address = urlsplit(turns[0].call.url or "")
        variables = {"PATH": os.environ["PATH"], **{name: DUMMY + name for name in USUAL_KEYS}}
        # A stranger's URL is never sent the user's key.
        upstream = f"{address.scheme}://{address.netloc}" if address.netloc else _ANY_UPSTREAM
        setup = structs.replace(
            setup,
            command=run.summary.command,
            variables=variables,
            task_variables=setup.task_variables | logged_variables(run),
            upstream=None if job.live_from else upstream,
        )
    if job.command:
        task = job.overrides.task_for(run)
        prompt = task.prompt if task else setup.prompt
        command = tuple(word.replace("{prompt}", prompt or word) for word in job.command)
        setup = structs.replace(setup, command=command, launched_from=str(Path.cwd()))
    if not setup.command:
        raise InputError(f"run {run.id} recorded no command; give one after --")
    return structs.replace(setup, timeout=job.timeout or setup.timeout), recorded


def _recording(run: Run, job: Rerun, setup: RunSetup, settings: Settings) -> Recording:
    settings = replace(
        settings,
        upstream=settings.upstream or setup.upstream,
        hosts=settings.hosts or setup.hosts,
        tool=settings.tool or (tool_name(job.command) if job.command else run.summary.tool),
        labels=run.summary.labels | settings.labels,
    )
    environment = {**os.environ, **job.variables}
    recording = Recording(settings, environment, [Path.cwd(), Path(setup.origin or ".")])
    details = recording.details
    details.source, details.rerun_of, details.task = "replayed", run.id, run.summary.task
    details.workspace, details.command = setup.cwd, setup.command
    return recording


def _sandbox(
    setup: RunSetup, job: Rerun, secret: Sequence[Path]
) -> tuple[Sandbox, list[str], bool]:
    """Returns the sandbox, the command to run there, and whether new dependencies are shown."""
    assert setup.start is not None
    tool = sandboxed_command(setup, job.sandbox.isolation(setup))
    # A tool that runs from the workspace's own environment may need what was installed since.
    searched = " ".join([*tool.words, setup.variables.get("PATH", "")])
    shows_added = any(f"{name}/" in searched for name in setup.start.dependencies)
    shows_added |= tool.words[0] in ("node", "npm", "npx", "uv", "poetry")
    sandbox = job.sandbox.open(
        setup, programs=tool.programs, mounts=tool.mounts, secret=secret, hide_added=not shows_added
    )
    return sandbox, tool.words, shows_added


def _live_line(run: Run, job: Rerun, setup: RunSetup) -> str | None:
    """Returns this same rerun as a command that goes on with the real model."""
    if not setup.launched_from or job.variables or run.summary.source == "imported":
        return None
    words = ["reheard", "rerun", str(run.folder), *job.overrides.words_for(run)]
    words += [*job.sandbox.words(), "--live-from", "auto"]
    return shlex.join([*words, "--", *job.command] if job.command else words)


def _as_stored(text: str, workspace: Workspace) -> str:
    """Returns a text as it would read in the recording: with the original path, and no secret."""
    text = text.replace(str(workspace.folder), workspace.sandbox.setup.root)
    return Redactor().scrub_text(re.sub(rf"{DUMMY}\w+", MARKER, text))
