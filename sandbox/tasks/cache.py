"""Folders that take long to make, and so are made once."""

import hashlib
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs

from reheard.common.errors import SandboxError
from reheard.common.files import locked
from reheard.common.text import one_line
from reheard.common.uv import find_uv
from reheard.traces.store.find import private_folder


def cache_path(kind: str, name: str, recipe: object) -> Path:
    """Names a folder after its recipe. It lies outside the store, which the sandbox hides."""
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    parent = platformdirs.user_cache_path("reheard").resolve() / kind
    parent.mkdir(parents=True, exist_ok=True)
    return parent / f"{name}-{digest}"


def built_once(folder: Path, build: Callable[[Path], None]) -> Path:
    """Has `build` make the folder, unless an earlier call finished it."""
    done = folder / ".reheard-built"
    if not done.exists():
        with locked(folder.with_name(f"{folder.name}.lock")):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                build(folder)
                done.touch()
    return folder


def uv() -> Path:
    return find_uv(private_folder("tools"))


def run_installer(command: Sequence[str | Path], folder: Path) -> str:
    """Returns what the command printed. Raises SandboxError with its last words if it fails."""
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    output = done.stdout.decode(errors="replace")
    if done.returncode:
        said = " ".join((done.stderr.decode(errors="replace") or output).split())[-500:]
        name = " ".join([Path(command[0]).name, *map(str, command[1:3])])
        raise SandboxError(f"`{one_line(name, 60)}` failed: {said}")
    return output
