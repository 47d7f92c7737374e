"""A released package, installed once into an environment of its own."""

import logging
import os
import re
import subprocess
import sys
from pathlib import Path

from reheard.common.errors import ParserError
from reheard.common.files import locked
from reheard.common.uv import find_uv, program_in
from reheard.traces.store.find import private_folder

log = logging.getLogger(__name__)

# An old release pins old dependencies, which have wheels only for the Pythons of their day.
_PYTHONS = ("3.12", sys.executable, "3.11", "3.10")


def environment_with(requirement: str) -> Path:
    """Returns a virtual environment that holds the release, and installs it on first use."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*(\[[\w,.-]+])?==[\w.+!-]+", requirement):
        raise ParserError(f"{requirement} names no release; write pypi:NAME==VERSION:module:func")
    folder = private_folder("releases") / re.sub(r"[^\w.]+", "-", requirement.lower())
    with locked(folder.with_name(f"{folder.name}.lock")):
        if not ((folder / "installed").exists() and program_in(folder, "python").exists()):
            uv = find_uv(private_folder("tools"))
            log.info("installing %s, once, in %s", requirement, folder)
            _install(uv, requirement, folder)
            (folder / "installed").touch()
    return folder


def _install(uv: Path, requirement: str, folder: Path) -> None:
    """Tries each Python in turn, and raises ParserError with the first failure if none will do."""
    failures = []
    for python in _PYTHONS:
        if _run(uv, folder, "venv", "--clear", "--no-python-downloads", "--python", python, folder):
            continue  # that Python is not installed
        failure = _install_into(uv, folder, requirement)
        if failure is None:
            return
        failures.append(failure[:300])
    raise ParserError(f"cannot install {requirement}: {next(iter(failures), 'no Python found')}")


def _install_into(uv: Path, folder: Path, requirement: str) -> str | None:
    """Installs a release, and returns what went wrong, if anything.

    Over the years some of a release's pins are yanked or deleted. A parser seldom needs them, and
    pip cannot leave one out, which is why this takes uv.
    """
    wanted, left_out, excludes = [requirement], list[str](), folder / "left-out.txt"
    options: list[str | Path] = ["--python", folder, "--excludes", excludes, "--compile-bytecode"]
    while True:
        excludes.write_text("\n".join(left_out))
        failure = _run(uv, folder, "pip", "install", *options, *wanted)
        if failure is None:
            return None
        yanked = re.search(r"([\w.-]+==[\w.]+) was yanked", failure)
        gone = re.search(r"no version of ([\w.-]+)==\S+ and \S+ depends on", failure)
        if yanked and yanked[1] not in wanted:
            wanted.append(yanked[1])  # it is installed if asked for by name
        elif gone and gone[1] not in left_out:
            log.info("%s pins a release of %s that is gone; it is left out", requirement, gone[1])
            left_out.append(gone[1])
        else:
            return failure


def _run(uv: Path, folder: Path, *arguments: str | Path) -> str | None:
    """Runs uv, and returns what went wrong on one line, if anything."""
    # uv cannot see through pyenv's shims to the versions that are not selected.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    path = os.pathsep.join([*os.get_exec_path(), *map(str, pyenv.glob("versions/*/bin"))])
    done = subprocess.run(
        [uv, "--quiet", *arguments],
        env={**os.environ, "PATH": path},
        cwd=folder.parent,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode == 0:
        return None
    return " ".join(done.stderr.split()) or "uv failed"
