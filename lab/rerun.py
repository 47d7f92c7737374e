"""`rerun`: today's build of a tool, on the workspace of then, against the recorded replies."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import structs

from reheard.common.errors import InputError
from reheard.lab.record.sandboxed import keys_for, run_sandboxed
from reheard.lab.record.session import Recorded, Recording, Settings
from reheard.lab.record.tool_command import sandboxed_command, tool_name
from reheard.proxy.playback.divergence import Divergence
from reheard.proxy.playback.matcher import Playback
from reheard.replay.rescore.evidence import Trial, Writes, inconclusive, judge, limit_reached
from reheard.replay.rescore.execute import SetupOverrides
from reheard.replay.stall import is_stall
from reheard.replay.turns import Turn, main_thread, turns_of
from reheard.sandbox.dummies import DUMMY, USUAL_KEYS, with_dummies
from reheard.sandbox.grading.grade import grade
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots import snapshot
from reheard.sandbox.snapshots.git_store import GitStore, changed
from reheard.sandbox.workspace import Workspace
from reheard.traces.redaction.redactor import MARKER, Redactor
from reheard.traces.schema.call import CallReply
from reheard.traces.schema.grade import Grade, Result
from reheard.traces.schema.outcome import Outcome
from reheard.traces.store.find import home
from reheard.traces.store.run import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Rerun:
    staging: SetupOverrides = field(default_factory=SetupOverrides)
    command: Sequence[str] = ()
    """Empty: the recorded one."""
    variables: dict[str, str] = field(default_factory=dict)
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
    turns = main_thread(turns_of(run.read(CallReply)))
    scene, before = _scene(run, job, turns)
    settings = replace(
        settings,
        upstream=settings.upstream or scene.upstream,
        hosts=settings.hosts or scene.hosts,
        tool=settings.tool or (tool_name(job.command) if job.command else run.summary.tool),
        labels=run.summary.labels | settings.labels,
    )
    environment = {**os.environ, **job.variables}
    recording = Recording(settings, environment, [Path.cwd(), Path(scene.origin or ".")])
    added = with_dummies(job.variables, recording.redactor)
    scene = structs.replace(scene, variables=scene.variables | added)
    recording.facts |= {
        "source": "replayed",
        "rerun_of": run.id,
        "task": run.summary.task,
        "workspace": scene.cwd,
        "command": tuple(recording.redactor.scrub_command(scene.command)),
    }
    secret = [run.folder, recording.folder]
    tool = sandboxed_command(scene)
    stage = job.staging.sandbox.open(
        scene, programs=tool.programs, mounts=tool.mounts, secret=secret
    )
    command = tool.words
    with ExitStack() as stack:
        copy = stack.enter_context(stage.fresh())
        watch = _Watch(copy, stack)
        playback = Playback(
            run,
            main_thread=turns[0].call.thread if turns else None,
            strict=job.strict,
            live_from=job.live_from,
            paced=job.paced,
            plain=lambda text: _as_stored(text, copy),
            on_round=watch.on_round,
        )
        # Until the user asks for the real model, the proxy holds no key to reach it with.
        recording.seal(
            keys_for(scene.variables, recording.dotenv | environment if job.live_from else {}),
            playback,
        )
        stack.enter_context(recording.running())
        start = copy.tree() if scene.setup else stage.start.tree
        exit = run_sandboxed(recording, copy, command, job.output)
        playback.finish()
        recording.facts |= {"ended": exit.ended, "exit_code": exit.code}
        recording.keep(structs.replace(scene, end=copy.tree()), start)
        if scene.grader:
            graded = grade(copy, scene.grader)
            recording.note_grade(graded)
            stopped = (job.strict and bool(playback.divergences)) or exit.timed_out
            outcome = watch.outcome(run, turns, playback, scene.grader, graded, before)
            if stopped and outcome.after != "pass":
                outcome = inconclusive(before, "the tool was stopped before its end")
            recording.facts["outcome"] = outcome
    return Reran(recording.recorded(), playback.divergences)


def _scene(
    run: Run, job: Rerun, turns: Sequence[Turn[CallReply]]
) -> tuple[RunSetup, Result | None]:
    scene, before = job.staging.setup_for(run)
    if scene is None:
        raise InputError(f"run {run.id} has no snapshot of its workspace; give one with --task")
    if scene.start is None:
        if not Path(scene.root).is_dir():
            raise InputError(f"run {run.id} has no snapshot, and {scene.root} is gone; use --task")
        log.warning("run %s has no snapshot, so the tool gets %s as it is now", run.id, scene.root)
        start = snapshot.take(GitStore(), Path(scene.root), [home(), run.folder])
        scene, before = structs.replace(scene, start=start, origin=scene.root, grader=None), None
    if not scene.command and turns:  # reached by a standing proxy, or recorded by someone else
        address = urlsplit(turns[0].call.url or "")
        variables = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"} | {
            k: DUMMY + k for k in USUAL_KEYS
        }
        scene = structs.replace(scene, command=run.summary.command, variables=variables)
        # A stranger's URL is never sent the user's key.
        upstream = None if job.live_from else f"{address.scheme}://{address.netloc}"
        scene = structs.replace(scene, upstream=upstream if address.netloc else None)
    if job.command:
        prompt = job.staging.task.prompt if job.staging.task else scene.prompt
        command = tuple(word.replace("{prompt}", prompt or word) for word in job.command)
        scene = structs.replace(scene, command=command, launched_from=str(Path.cwd()))
    if not scene.command:
        raise InputError(f"run {run.id} recorded no command; give one after --")
    return structs.replace(scene, timeout=job.timeout or scene.timeout), before


def _as_stored(text: str, copy: Workspace) -> str:
    """As it would read in the recording: with the workspace's own path, and no secret."""
    text = text.replace(str(copy.folder), copy.stage.scene.root)
    return Redactor().scrub_text(re.sub(rf"{DUMMY}\w+", MARKER, text))


class _Watch:
    """A rerun sees no actions. It reads their effects from the workspace between calls."""

    def __init__(self, copy: Workspace, stack: ExitStack) -> None:
        self._copy, self._stack = copy, stack
        self._is_graded = copy.stage.scene.grader is not None
        self._files = copy.files() if self._is_graded else {}
        self._writes = Writes()
        self._at_first_difference: Workspace | None = None

    def on_round(self, differs: bool) -> None:
        if not self._is_graded:
            return
        earlier, self._files = self._files, self._copy.files()
        self._writes.note(changed(earlier, self._files), recovered=differs)
        if differs and self._at_first_difference is None:
            self._at_first_difference = self._stack.enter_context(self._copy.fork())

    def outcome(
        self,
        run: Run,
        turns: Sequence[Turn[CallReply]],
        playback: Playback,
        grader: Grader,
        graded: Grade,
        before: Result | None,
    ) -> Outcome:
        self.on_round(differs=False)
        if any(
            MARKER in str(action) for turn in turns for action in turn.native or turn.read().actions
        ):
            return inconclusive(before, "an action to run was redacted")
        if playback.is_live and not playback.stale_replies and graded.result:
            return Outcome(before=before, after=graded.result, evidence="exact")
        if not playback.has_served_main:
            return inconclusive(before, "the tool was served no reply of its main thread")
        stage, first = self._copy.stage, self._at_first_difference
        end = stage.scene.end
        would_go_on = None
        if playback.ran_out and not playback.is_live:
            stalled = not turns[-1].native and is_stall(turns[-1].reply.text)
            would_go_on = (
                f"the recording ends {'on a stall' if stalled else 'before the tool does'}"
            )
        elif first and not playback.is_live:
            would_go_on = limit_reached(run.summary)
        return judge(
            Trial(
                before=before,
                grade=graded,
                same_workspace=end is not None and stage.objects.files(end) == self._files,
                passed_at_once=lambda: first is None or grade(first, grader).result == "pass",
                rewritten=self._writes.rewritten,
                would_go_on=would_go_on,
            )
        )
