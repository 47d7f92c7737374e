"""A released package, installed once into an environment of its own."""

import fcntl
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

from reheard.common.errors import ParserError
from reheard.traces.store.find import private_folder

log = logging.getLogger(__name__)

# An old release pins old dependencies, which have wheels only for the Pythons of their day.
_PYTHONS = ("3.12", sys.executable, "3.11", "3.10")


def environment_with(requirement: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*(\[[\w,.-]+])?==[\w.+!-]+", requirement):
        raise ParserError(f"{requirement} names no release; write pypi:NAME==VERSION:module:func")
    folder = private_folder("releases") / re.sub(r"[^\w.]+", "-", requirement.lower())
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ((folder / "installed").exists() and (folder / "bin/python").exists()):
            log.info("installing %s, once, in %s", requirement, folder)
            _install(requirement, folder)
            (folder / "installed").touch()
    return folder


def _install(requirement: str, folder: Path) -> None:
    failures = []
    for python in _PYTHONS:
        if (
            _uv(folder, "venv", "--clear", "--no-python-downloads", "--python", python, folder)
            is None
        ):
            if (failure := _install_into(folder, requirement)) is None:
                return
            failures.append(" ".join(failure.split())[:300])
    raise ParserError(f"cannot install {requirement}: {next(iter(failures), 'no Python found')}")


def _install_into(folder: Path, requirement: str) -> str | None:
    """Over the years some of a release's pins are yanked or deleted. A parser seldom needs them."""
    wanted, left_out, excludes = [requirement], list[str](), folder / "left-out.txt"
    while True:
        excludes.write_text("\n".join(left_out))
        failure = _uv(
            folder,
            "pip",
            "install",
            "--python",
            folder,
            "--excludes",
            excludes,
            "--compile-bytecode",
            *wanted,
        )
        words = " ".join((failure or "").split())
        yanked = re.search(r"([\w.-]+==[\w.]+) was yanked", words)
        gone = re.search(r"no version of ([\w.-]+)==\S+ and \S+ depends on", words)
        if yanked and yanked[1] not in wanted:
            wanted.append(yanked[1])  # it is installed if asked for by name
        elif gone and gone[1] not in left_out:
            log.info("%s pins a release of %s that is gone; it is left out", requirement, gone[1])
            left_out.append(gone[1])
        else:
            return failure


def _uv(folder: Path, *arguments: str | Path) -> str | None:
    """What went wrong, if anything."""
    from uv import find_uv_bin

    # uv cannot see through pyenv's shims to the versions that are not selected.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    path = os.pathsep.join([*os.get_exec_path(), *map(str, pyenv.glob("versions/*/bin"))])
    done = subprocess.run(
        [find_uv_bin(), "--quiet", *arguments],
        env={**os.environ, "PATH": path},
        cwd=folder.parent,
        capture_output=True,
        text=True,
        check=False,
    )
    return (done.stderr or "uv failed") if done.returncode else None
