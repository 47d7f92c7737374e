"""Finds uv, or installs it with pip on first use. At 38 MB it is too large to be a requirement."""

import logging
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from reheard.common.errors import InputError
from reheard.common.files import locked
from reheard.common.text import one_line

log = logging.getLogger(__name__)

_OLDEST = (0, 10)  # has `pip install --excludes` and `venv --clear`
_REQUIREMENT = "uv>={}.{}".format(*_OLDEST)


def find_uv(folder: Path) -> Path:
    """Returns a recent uv: from beside our Python, from PATH, or else installed once in `folder`.

    `folder` must exist. Raises InputError if pip cannot install it.
    """
    for path in sysconfig.get_path("scripts"), None:
        found = shutil.which("uv", path=path)
        if found and _is_recent(Path(found)):
            return Path(found).absolute()
    environment = folder.absolute() / "uv"
    program = program_in(environment, "uv")
    with locked(folder / "uv-install.lock"):
        if not _is_recent(program):
            log.info("installing uv with pip, once, in %s", environment)
            _install(environment)
    return program


def program_in(environment: Path, name: str) -> Path:
    """Returns the path that a program has in a virtual environment."""
    if os.name == "nt":
        return environment / "Scripts" / f"{name}.exe"
    return environment / "bin" / name


def _is_recent(program: Path) -> bool:
    try:
        printed = subprocess.check_output([program, "--version"], stderr=subprocess.DEVNULL)
        return tuple(map(int, printed.split()[1].split(b".")[:2])) >= _OLDEST
    except (OSError, subprocess.CalledProcessError, ValueError, IndexError):
        return False


def _install(environment: Path) -> None:
    python = str(program_in(environment, "python"))
    pip = [python, "-I", "-m", "pip", "--disable-pip-version-check", "--quiet"]
    commands = [
        [sys.executable, "-I", "-m", "venv", "--clear", str(environment)],
        [*pip, "install", "--only-binary=:all:", _REQUIREMENT],
    ]
    for command in commands:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = one_line((done.stderr or done.stdout).strip().rpartition("\n")[2], 200)
            raise InputError(
                f"this needs {_REQUIREMENT}, which pip could not install ({cause}); "
                "check the network, or put uv on PATH"
            )
