"""`record`: a tool behind the proxy."""

import logging
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from reheard.common.errors import InputError, SandboxError
from reheard.lab.record.process import RUN_VARIABLE, run_tool, with_proxy_env
from reheard.lab.record.sandboxed import keys_for, run_sandboxed, stage_for
from reheard.lab.record.session import Recorded, Recording, Settings
from reheard.proxy.bridge.rewrite import BridgeSettings
from reheard.sandbox.dummies import DUMMY, USUAL_KEYS, with_dummies
from reheard.sandbox.grading.grade import grade, grade_in_place
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots import snapshot
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.sandbox.tasks.task import Task
from reheard.traces.store.find import home

log = logging.getLogger(__name__)

_LAUNCHER = re.compile(
    r"python[\d.]*|node|bun|deno|npx|uvx?|pipx|env|run|(ba|z)?sh|-\w*|--.*|.*=.*"
)


@dataclass(frozen=True, kw_only=True)
class Job:
    """A tool, and what it is to do."""

    command: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    grade: str | None = None
    task: Task | None = None
    """With one, the tool works on a copy in the sandbox. Without, where the user stands."""
    sandbox: str = "auto"
    mounts: Sequence[Path] = ()
    snapshot: bool = True
    output: int | None = None
    """Where the tool's standard output and error go, if not to ours."""


def record(job: Job, settings: Settings) -> Recorded:
    environment, here = {**os.environ, **job.variables}, Path.cwd()
    said = " ".join([*job.command, *job.variables.values()])
    if "{base_url}" in said and not settings.upstream:
        raise InputError("{base_url} needs --upstream, to say where those calls should go")
    if "{model}" in said and not settings.bridge.model:
        raise InputError("{model} needs --model, to say which")
    model = settings.bridge.model or ""
    job = replace(job, command=[word.replace("{model}", model) for word in job.command])
    environment |= {name: value.replace("{model}", model) for name, value in job.variables.items()}
    if job.task:
        job = replace(
            job, command=[word.replace("{prompt}", job.task.prompt) for word in job.command]
        )
    elif "{prompt}" in job.command:
        raise InputError("{prompt} needs --task, to say what the prompt is")
    elif shutil.which(job.command[0], path=environment.get("PATH")) is None:
        raise InputError(f"cannot run {job.command[0]}: no such program, or it is not executable")
    settings = replace(settings, tool=settings.tool or tool_name(job.command))
    workspace = job.task.path(job.task.workspace) if job.task else snapshot.work_tree_of(here)
    recording = Recording(settings, environment, [here, workspace or here])
    environment = recording.environment = _holding_dummies(environment, settings.bridge)
    recording.facts["command"] = tuple(recording.redactor.scrub_command(job.command))
    scene = (
        setup_for(job.task, [recording.folder])
        if job.task
        else _scene_here(job, recording, workspace)
    )
    loaded = {} if job.task else _keys_in(recording.dotenv)
    grader = scene.grader
    if job.grade:
        grader = structs.replace(grader or Grader(command=""), command=job.grade)
    scene = structs.replace(
        scene,
        grader=grader,
        command=tuple(job.command),
        launched_from=str(here),
        variables=with_dummies(loaded | environment, recording.redactor),
        mounts=tuple(map(str, job.mounts)),
        timeout=job.timeout or scene.timeout,
    )
    recording.facts |= {"workspace": scene.cwd, "task": job.task and job.task.name}
    (_on_a_copy if job.task else _in_place)(job, recording, scene)
    return recording.recorded()


def _keys_in(dotenv: Mapping[str, str]) -> dict[str, str]:
    """A snapshot leaves out an ignored `.env`, but a tool that loads it needs a key to start."""
    return {name: value for name, value in dotenv.items() if name.endswith("_API_KEY")}


def _holding_dummies(environment: dict[str, str], bridge: BridgeSettings) -> dict[str, str]:
    """Where the proxy holds the key, the tool needs only something to start with."""
    if not (bridge.key_env or bridge.key_command):
        return environment
    key = environment.get(bridge.key_env or "")
    holders = [name for name, value in environment.items() if value == key]
    return environment | {name: DUMMY + name for name in (*USUAL_KEYS, *holders)}


def _scene_here(job: Job, recording: Recording, root: Path | None) -> RunSetup:
    here = Path.cwd()
    if root and job.snapshot:
        try:
            start = snapshot.take(GitStore(), root, [home(), recording.folder])
            return RunSetup(root=str(root), cwd=str(here), start=start, origin=str(root))
        except (SandboxError, OSError) as error:  # the recording matters more
            log.warning("no snapshot was kept: %s", error)
    return RunSetup(root=str(here), cwd=str(here))


def _in_place(job: Job, recording: Recording, scene: RunSetup) -> None:
    with recording.running():
        recording.keep(scene)
        command, variables = with_proxy_env(recording.proxy, job.command, recording.environment)
        variables[RUN_VARIABLE] = recording.id
        exit = run_tool(
            command, variables, Path(scene.cwd), timeout=scene.timeout, output=job.output
        )
        recording.facts |= {"ended": exit.ended, "exit_code": exit.code}
        if scene.start:
            try:
                end = snapshot.take_again(GitStore(), scene.start, Path(scene.root))
                recording.keep(structs.replace(scene, end=end), scene.start.tree)
            except (SandboxError, OSError) as error:
                log.warning("the final diff was not kept: %s", error)
        if job.grade:
            recording.note_grade(grade_in_place(job.grade, Path(scene.cwd), recording.environment))


def _on_a_copy(job: Job, recording: Recording, scene: RunSetup) -> None:
    stage, command = stage_for(scene, job.sandbox, job.mounts, [recording.folder])
    recording.seal(keys_for(scene.variables, recording.environment))
    with stage.fresh() as copy, recording.running():
        recording.keep(scene)
        start = copy.tree() if scene.setup else stage.start.tree
        exit = run_sandboxed(recording, copy, command, job.output)
        recording.facts |= {"ended": exit.ended, "exit_code": exit.code}
        recording.keep(structs.replace(scene, end=copy.tree()), start)
        if scene.grader:
            recording.note_grade(grade(copy, scene.grader))


def tool_name(command: Sequence[str]) -> str:
    """`aider` for `python -m aider`, and `agent` for `node ./agent.js`."""
    names = [Path(word).name for word in command]
    for word, name in zip(command, names, strict=True):
        if word in ("-c", "-e"):
            break
        if not _LAUNCHER.fullmatch(name):
            return re.sub(r"\.(py|[cm]?js|ts|sh)$", "", name)
    return names[0]
