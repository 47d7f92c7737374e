"""Builds the Python environment of a SWE-bench task that has no image.

As in SWE-bench, it has two layers. The interpreter and the dependencies are built here, once for
each version of a project. The project itself is installed by each task's `setup`, in the sandbox.
"""

import logging
import re
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from reheard.common.errors import SandboxError
from reheard.common.jsonutil import loads
from reheard.sandbox.tasks.cache import built_once, cache_path, run_installer, uv
from reheard.sandbox.tasks.harness import PythonSpec
from reheard.sandbox.tasks.sources import check_out

log = logging.getLogger(__name__)

# SWE-bench leaves these open. They are held to the time when its images were built, September 2024.
_FURTHER_PINS = (
    "docutils<0.22",
    "pygments<2.19",
    "pytest<=8.3.3",
    "setuptools<=75.1.0",
    "snowballstemmer<3",
)
_UV_NEEDS_PYTHON = (3, 8)
_CONDA_FORGE = ("--yes", "--quiet", "--override-channels", "--channel=conda-forge")
_COMPILED = ".reheard-compiled"


@dataclass(frozen=True, slots=True)
class Environment:
    folder: Path

    @property
    def mounts(self) -> list[Path]:
        """The environment, and the interpreter if that lies outside it."""
        installation = (self.folder / "bin/python").resolve().parents[1]
        return list(dict.fromkeys([self.folder, installation]))

    @property
    def is_virtual(self) -> bool:
        return (self.folder / "pyvenv.cfg").exists()

    @property
    def is_compiled(self) -> bool:
        """Whether the project has extension modules, which an edit makes stale."""
        return (self.folder / _COMPILED).exists()


def environment_for(name: str, spec: PythonSpec, source: str, commit: str) -> Environment:
    """Builds the environment unless it is cached. Dependencies are read from `commit`."""
    recipe = structs.replace(spec, test_command=""), commit, _FURTHER_PINS

    def build(folder: Path) -> None:
        log.info("building the environment of %s, once, in %s", name, folder)
        with TemporaryDirectory(prefix="reheard-") as scratch:
            project = Path(scratch).resolve() / "project"
            project.mkdir()
            check_out(source, commit, project)
            try:
                _create(folder, spec, project)
                _install_dependencies(folder, spec, project)
            except SandboxError as error:
                advice = "or leave out --no-image to use SWE-bench's image"
                raise SandboxError(f"cannot build {name}: {error}; {advice}") from error

    return Environment(built_once(cache_path("environments", _plain(name), recipe), build))


def _create(folder: Path, spec: PythonSpec, project: Path) -> None:
    """Makes the interpreter, with the packages that SWE-bench takes from conda."""
    files = _first(project, spec.environment_files) if spec.packages == "environment.yml" else []
    packages = [] if spec.packages.endswith((".txt", ".yml")) else _words(spec.packages)
    if micromamba := shutil.which("micromamba"):
        wanted = [f"python={spec.python}", "pip", *packages, *(f"--file={it}" for it in files)]
        run_installer([micromamba, "create", *_CONDA_FORGE, f"--prefix={folder}", *wanted], project)
    elif files or _version(spec) < _UV_NEEDS_PYTHON:
        needed = "conda packages" if files else f"Python {spec.python}"
        raise SandboxError(f"uv cannot supply {needed}, so install micromamba and try again")
    else:
        # Without the system's packages, Python also ignores the user's, where the project goes.
        options = "--seed", "--system-site-packages", f"--python={spec.python}"
        run_installer([uv(), "venv", "--no-project", *options, folder], project)
        _pip_install(folder, spec, project, [re.sub(r"(?<=\w)=(?=\d)", "==", p) for p in packages])


def _install_dependencies(folder: Path, spec: PythonSpec, project: Path) -> None:
    """Installs the project to get what it needs, and then takes the project out again."""
    python = folder / "bin/python"
    for command in spec.pre_install:
        if command.startswith(("sed ", "grep ")):  # these put pins into setup.py
            run_installer(["/bin/sh", "-c", command], project)
    if spec.packages == "requirements.txt":
        files = _first(project, spec.requirements_files)
        _pip_install(folder, spec, project, [f"--requirement={file}" for file in files])
    _pip_install(folder, spec, project, [*_build_tools(project), *spec.pip_packages])
    extras = re.search(r"\.(\[[\w,-]+\])", spec.install)
    editable = "--no-build-isolation", "--editable", f".{extras[1] if extras else ''}"
    _pip_install(folder, spec, project, list(editable))
    listing = run_installer([python, "-m", "pip", "list", "--editable", "--format=json"], folder)
    names = [package["name"] for package in loads(listing)]
    run_installer([python, "-m", "pip", "uninstall", "--yes", *names], folder)
    if any(project.rglob("*.so")):
        (folder / _COMPILED).touch()


def _pip_install(folder: Path, spec: PythonSpec, project: Path, arguments: list[str]) -> None:
    if not arguments:
        return
    pins, python = project.parent / "pins.txt", folder / "bin/python"
    own = {re.split(r"[^\w.-]", pin)[0].lower() for pin in spec.pip_packages if "=" in pin}
    pins.write_text("\n".join(pin for pin in _FURTHER_PINS if pin.partition("<")[0] not in own))
    command: list[str | Path] = [python, "-m", "pip", "install"]
    if _version(spec) >= _UV_NEEDS_PYTHON:
        command = [uv(), "pip", "install", "--no-config", f"--python={python}"]
        command.append("--compile-bytecode")  # the sandbox mounts it read-only
    run_installer([*command, f"--constraint={pins}", *arguments], project)


def _build_tools(project: Path) -> list[str]:
    """Lists what builds the project.

    A task's setup needs these, and downloads nothing.
    """
    file = project / "pyproject.toml"
    settings = tomllib.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    return ["setuptools", "wheel", *settings.get("build-system", {}).get("requires", [])]


def _first(project: Path, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if (project / name).is_file()][:1]


def _version(spec: PythonSpec) -> tuple[int, ...]:
    return tuple(map(int, spec.python.split(".")))


def _words(packages: str) -> list[str]:
    return [word.strip("'\"") for word in packages.split()]


def _plain(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name)
