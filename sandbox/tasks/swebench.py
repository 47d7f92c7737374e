"""Turns SWE-bench instances into tasks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from reheard.common.errors import InputError
from reheard.common.jsonutil import dumps
from reheard.sandbox.tasks import harness
from reheard.sandbox.tasks.environments import Environment, environment_for
from reheard.sandbox.tasks.harness import Spec
from reheard.sandbox.tasks.instances import Instance, read_instances
from reheard.sandbox.tasks.sources import commit_id
from reheard.sandbox.tasks.task import Task

_PLACE = "/testbed"
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CONDA_PATH = "/opt/miniconda3/envs/testbed/bin:/opt/miniconda3/bin"
_SCRIPT = ".reheard-eval.sh"
# pip takes the second to mean no isolation. Either spares it a search for the network.
_OFFLINE_PIP = "export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0"
# The environment is shared and read-only, so the project goes into the sandbox's home folder.
_INSTALL = (
    "python -m pip install -q --prefix ~/.local --no-index --no-deps --no-build-isolation -e ."
)
# tox runs the tests through a link to Python, by which a virtual environment is not found.
_LINK_PACKAGES = (
    "python -c 'import site; print(site.getsitepackages()[0])'"
    ' > "$(python -m site --user-site)/environment.pth"'
)
# SWE-bench's images commit what their set-up changed, so that no diff shows it.
_COMMIT = (
    "git config --global user.email setup@swebench.config",
    "git config --global user.name SWE-bench",
    "GIT_COMMITTER_DATE=$(git log -1 --format=%cI) && export GIT_COMMITTER_DATE",
    'git commit --quiet --allow-empty --date="$GIT_COMMITTER_DATE" -am SWE-bench',
)
_NEEDS_ROOT = re.compile(r"\bapt(-get)? |locale-gen|/etc/")
# The tests of these take seconds. The others get the harness's own 30 minutes.
_QUICK_REPOS = ("django/django", "sphinx-doc/sphinx")
_QUICK_SECONDS = 180


@dataclass(frozen=True, slots=True)
class _Draft:
    task: Task
    files: dict[str, str]


def write_tasks(file: Path, out: Path, *, image: bool, repos: Mapping[str, Path]) -> int:
    """Writes a task folder for each instance in `file`, and returns their number.

    Without `image`, the environments are built now, and `repos` stand in for GitHub.
    """
    instances = read_instances(file)
    for instance in instances:
        if (out / instance.instance_id).exists():
            raise InputError(f"{out / instance.instance_id} exists; name a new folder with --out")
    sources = _sources(instances, repos)
    pairs = list(zip(instances, harness.specs_of(instances), strict=True))
    parsers = harness.parser_names()
    for instance, spec in pairs:
        _check(instance, spec, parsers, image)
    drafts: list[_Draft] = []
    commits: dict[tuple[str, str], str] = {}
    for instance, spec in pairs:
        if image:
            drafts.append(_in_image(instance, spec))
            continue
        assert spec and spec.python
        source, version = sources[instance.repo], (instance.repo, instance.version)
        commit = commits.setdefault(version, _environment_commit(instance, source))
        environment = environment_for(" ".join(version), spec.python, str(source), commit)
        drafts.append(_on_host(instance, spec, environment, source))
    for draft in drafts:
        _write(out / draft.task.name, draft)
    return len(drafts)


def _sources(instances: list[Instance], repos: Mapping[str, Path]) -> dict[str, str | Path]:
    given = {name.lower(): path.resolve() for name, path in repos.items()}
    sources: dict[str, str | Path] = {}
    for instance in instances:
        path = given.get(instance.repo.lower())
        if path and not commit_id(path, instance.base_commit):
            raise InputError(
                f"{path} lacks {instance.base_commit}, the commit of {instance.instance_id}; "
                f"give --repo a full git clone of {instance.repo}"
            )
        sources[instance.repo] = path or f"https://github.com/{instance.repo}.git"
    if unused := given.keys() - {name.lower() for name in sources}:
        raise InputError(
            f"--repo names {min(unused)}, but the instances are of {', '.join(sources)}"
        )
    return sources


def _check(instance: Instance, spec: Spec | None, parsers: list[str], image: bool) -> None:
    """Refuses an instance whose image, tests or grade would have to be guessed."""
    name = f"{instance.instance_id} ({instance.repo} {instance.version or 'with no version'})"
    if not image and not (spec and spec.python):
        raise InputError(f"{name}: {harness.RELEASE} has no Python environment for it")
    if not spec and not (instance.image and instance.eval_script and instance.log_parser):
        raise InputError(
            f"{name} is not in the tables of {harness.RELEASE}; "
            "give it an image, an eval_script and a log_parser of its own"
        )
    if _parser(instance, spec) not in parsers:
        raise InputError(f"{name}: {harness.RELEASE} cannot read {_parser(instance, spec)} logs")
    if instance.eval_type != "pass_and_fail":
        raise InputError(f"{name} has the eval_type {instance.eval_type}, which is not supported")


def _parser(instance: Instance, spec: Spec | None) -> str:
    return instance.log_parser or (spec.log_parser if spec else "")


def _common(instance: Instance, spec: Spec | None) -> _Draft:
    tests = len(instance.fail_to_pass) + len(instance.pass_to_pass)
    task = Task(
        folder=instance.instance_id,
        prompt=instance.problem_statement,
        place=_PLACE,
        fail_to_pass=instance.fail_to_pass,
        pass_to_pass=instance.pass_to_pass,
        solution="solution.patch" if instance.patch else None,
        grade_timeout=f"{_QUICK_SECONDS + tests}s" if instance.repo in _QUICK_REPOS else None,
        log_parser=_parser(instance, spec),
    )
    return _Draft(task, {"solution.patch": instance.patch} if instance.patch else {})


def _in_image(instance: Instance, spec: Spec | None) -> _Draft:
    """Drafts a task that runs in SWE-bench's image.

    The grader is the harness's own script, which also applies the hidden tests.
    """
    script = instance.eval_script
    if spec and not script:
        # Where all the test files are new, this line would undo the image's own commit.
        bare_checkout = f"git checkout {instance.base_commit} "
        lines = [line for line in spec.eval_lines if line != bare_checkout]
        script = "\n".join(["#!/bin/bash", "set -uxo pipefail", *lines, ""])
    name = instance.instance_id.replace("__", "_1776_").lower()
    is_conda = "/opt/miniconda3" in script
    draft = _common(instance, spec)
    task = structs.replace(
        draft.task,
        image=_with_registry(instance.image or f"swebench/sweb.eval.x86_64.{name}:latest"),
        env={"HOME": "/root"} | ({"PATH": f"{_CONDA_PATH}:{_SYSTEM_PATH}"} if is_conda else {}),
        hidden="hidden",
        grade=f"{_OFFLINE_PIP}; bash {_SCRIPT}",
    )
    return _Draft(task, draft.files | {f"hidden/{_SCRIPT}": script})


def _with_registry(image: str) -> str:
    """Names an image's registry.

    Podman refuses a name that Docker would look for on its own registry.
    """
    first, slash, _ = image.partition("/")
    is_host = slash and (first == "localhost" or "." in first or ":" in first)
    return image if is_host else f"docker.io/{image}"


def _environment_commit(instance: Instance, source: str | Path) -> str:
    commit = instance.environment_setup_commit
    if not commit or (isinstance(source, Path) and not commit_id(source, commit)):
        return instance.base_commit
    return commit


def _on_host(
    instance: Instance, spec: Spec, environment: Environment, source: str | Path
) -> _Draft:
    """Drafts a task that runs in an environment built here.

    The set-up and the grader are the harness's commands, without those that need root.
    """
    python = spec.python
    assert python
    pre_install = [line for line in python.pre_install if not _NEEDS_ROOT.search(line)]
    # The host may lack the image's locale, and every machine has C.UTF-8.
    exports = [
        line.replace("en_US.UTF-8", "C.UTF-8")
        for line in python.eval_commands
        if not _NEEDS_ROOT.search(line)
    ]
    # With --sandbox none the copy is elsewhere, and the install does not lead to it.
    exports.append('[ "${PWD##*/}" = testbed ] || export PYTHONPATH="$PWD:$PWD/src:$PWD/lib"')
    install = [_INSTALL, _LINK_PACKAGES] if environment.is_virtual else [_INSTALL]
    rebuild = [_INSTALL] if environment.is_compiled else []
    draft = _common(instance, spec)
    task = structs.replace(
        draft.task,
        workspace=str(source),
        commit=instance.base_commit,
        mount=tuple(map(str, environment.mounts)),
        env={"HOME": "/root", "PATH": f"{environment.folder}/bin:/root/.local/bin:{_SYSTEM_PATH}"},
        setup="\n".join(["set -e", *pre_install, *install, *_COMMIT]),
        hidden="tests.patch",
        grade="\n".join([*exports, *rebuild, python.test_command]),
    )
    return _Draft(task, draft.files | {"tests.patch": instance.test_patch})


def _write(folder: Path, draft: _Draft) -> None:
    fields = structs.asdict(draft.task) | {"folder": None}
    order = sorted(fields, key=lambda key: key in ("prompt", "fail_to_pass", "pass_to_pass"))
    toml = "".join(f"{key} = {_toml(fields[key])}\n" for key in order if fields[key])
    for name, text in (draft.files | {"task.toml": toml}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", errors="replace", newline="")


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(it)}" for key, it in value.items()) + " }"
    if isinstance(value, tuple):
        return "[\n" + "".join(f"  {_toml(it)},\n" for it in value) + "]"
    is_script = isinstance(value, str) and "\n" in value and "'''" not in value
    if is_script and str(value).replace("\n", "").isprintable():
        return f"'''\n{value}'''"
    # A JSON string is valid TOML too, but for a raw DEL.
    return dumps(value).replace("\x7f", r"\u007f")
