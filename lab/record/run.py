"""`record`: a tool behind the proxy."""

import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from reheard.common.errors import InputError, SandboxError
from reheard.lab.record.daemons import leave_working
from reheard.lab.record.process import RUN_VARIABLE, run_tool, with_proxy_env
from reheard.lab.record.sandboxed import keys_for, run_sandboxed
from reheard.lab.record.session import Recorded, Recording, Settings
from reheard.lab.record.tool_command import sandboxed_command, tool_name
from reheard.proxy.bridge.rewrite import BridgeSettings
from reheard.sandbox.dummies import DUMMY, with_dummies
from reheard.sandbox.grading.grade import check_grader, grade
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.grading.in_place import InPlaceGrader
from reheard.sandbox.options import SandboxOptions
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots import snapshot
from reheard.sandbox.snapshots.git_store import GitStore, work_tree_of
from reheard.sandbox.tasks.task import Task
from reheard.traces.providers import USUAL_KEYS
from reheard.traces.store.find import home

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    """A tool, and what it is to do."""

    command: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    grade: str | None = None
    task: Task | None = None
    """With one, the tool works on a copy in the sandbox. Without, where the user stands."""
    sandbox: SandboxOptions = field(default_factory=SandboxOptions)
    snapshot: bool = True
    output: int | None = None
    """Where the tool's standard output and error go, if not to ours."""


def record(job: Job, settings: Settings) -> Recorded:
    """Runs a tool, records its calls, and grades its work if there is a grader."""
    job, here = _filled_in(job, settings), Path.cwd()
    environment = {**os.environ, **job.variables}
    if not job.task and shutil.which(job.command[0], path=environment.get("PATH")) is None:
        raise InputError(f"cannot run {job.command[0]}: no such program, or it is not executable")
    if job.sandbox.image and not job.task:
        raise InputError("--image needs --task; without one the tool runs where you stand")
    settings = replace(settings, tool=settings.tool or tool_name(job.command))
    root = job.task.path(job.task.workspace) if job.task else _work_tree(here)
    recording = Recording(settings, environment, [here, root or here])
    environment = recording.environment = _holding_dummies(environment, settings.bridge)
    recording.details.command = job.command
    recording.redactor.learn_command(job.command)
    if job.task:
        task = structs.replace(job.task, grade=job.grade or job.task.grade)
        setup = setup_for(task, [recording.folder])
    else:
        setup = _setup_here(root if job.snapshot else None, recording)
        setup = structs.replace(setup, grader=Grader(command=job.grade) if job.grade else None)
    setup = structs.replace(
        setup,
        command=tuple(job.command),
        launched_from=str(here),
        variables=with_dummies(environment, recording.redactor),
        mounts=(*setup.mounts, *map(str, job.sandbox.mounts)),
        image=job.sandbox.image or setup.image,
        timeout=job.timeout or setup.timeout,
    )
    recording.details.workspace = setup.cwd
    if job.task:
        recording.details.task = job.task.name
        _on_a_copy(job, recording, setup)
    else:
        _in_place(job, recording, setup)
    return recording.recorded()


def _filled_in(job: Job, settings: Settings) -> Job:
    """Puts the model and the prompt in place of {model} and {prompt}."""
    said = " ".join([*job.command, *job.variables.values()])
    if "{base_url}" in said and not settings.upstream:
        raise InputError("{base_url} needs --upstream, to say where those calls should go")
    if "{model}" in said and not settings.bridge.model:
        raise InputError("{model} needs --model, to say which")
    if "{prompt}" in job.command and not job.task:
        raise InputError("{prompt} needs --task, to say what the prompt is")
    model = settings.bridge.model or ""
    command = [word.replace("{model}", model) for word in job.command]
    if job.task:
        command = [word.replace("{prompt}", job.task.prompt) for word in command]
    variables = {name: value.replace("{model}", model) for name, value in job.variables.items()}
    return replace(job, command=command, variables=variables)


def _holding_dummies(environment: dict[str, str], bridge: BridgeSettings) -> dict[str, str]:
    """Takes the key out of the tool's variables, where the proxy holds it."""
    if not (bridge.key_env or bridge.key_command):
        return environment
    key = environment.get(bridge.key_env or "")
    holders = [name for name, value in environment.items() if value == key]
    return environment | {name: DUMMY + name for name in (*USUAL_KEYS, *holders)}


def _work_tree(here: Path) -> Path | None:
    try:
        return work_tree_of(here)
    except SandboxError as error:  # the recording matters more
        log.warning("no snapshot was kept: %s", error, exc_info=True)
        return None


def _setup_here(root: Path | None, recording: Recording) -> RunSetup:
    here = Path.cwd()
    if root:
        try:
            start = snapshot.take(GitStore(), root, [home(), recording.folder])
            return RunSetup(root=str(root), cwd=str(here), start=start, origin=str(root))
        except (SandboxError, OSError) as error:
            log.warning("no snapshot was kept: %s", error, exc_info=True)
    return RunSetup(root=str(here), cwd=str(here))


def _in_place(job: Job, recording: Recording, setup: RunSetup) -> None:
    details = recording.details
    grader = setup.grader and InPlaceGrader(setup, setup.grader, recording.environment)
    with recording.running():
        recording.keep(setup)
        command, variables = with_proxy_env(recording.proxy, job.command, recording.environment)
        variables[RUN_VARIABLE] = recording.id
        exit = run_tool(
            command, variables, Path(setup.cwd), timeout=setup.timeout, output=job.output
        )
        details.ended, details.exit_code = exit.ended, exit.code
        leave_working(recording.proxy, variables)
        if setup.start:
            try:
                end = snapshot.take_again(GitStore(), setup.start, Path(setup.root))
                recording.keep(structs.replace(setup, end=end), setup.start.tree)
            except (SandboxError, OSError) as error:
                log.warning("the final diff was not kept: %s", error, exc_info=True)
        if grader:
            details.grade = grader.grade()


def _on_a_copy(job: Job, recording: Recording, setup: RunSetup) -> None:
    tool = sandboxed_command(setup, job.sandbox.isolation(setup))
    sandbox = job.sandbox.open(
        setup, programs=tool.programs, mounts=tool.mounts, secret=[recording.folder]
    )
    setup = structs.replace(sandbox.setup, was_isolated=sandbox.isolation.is_isolated)
    recording.seal(keys_for(setup.variables, recording.environment))
    with ExitStack() as stack:
        workspace = stack.enter_context(sandbox.fresh())
        if setup.grader:
            check_grader(workspace, setup.grader)
        stack.enter_context(recording.running())
        recording.keep(setup)
        start = workspace.tree()
        exit = run_sandboxed(recording, workspace, tool.words, job.output)
        recording.details.ended, recording.details.exit_code = exit.ended, exit.code
        recording.keep(structs.replace(setup, end=workspace.tree()), start)
        if setup.grader:
            recording.details.grade = grade(workspace, setup.grader)
