"""Picks the kind of sandbox."""

import os
import shutil

from reheard.common.errors import SandboxError
from reheard.sandbox.isolation.base import Isolation
from reheard.sandbox.isolation.bubblewrap import Bubblewrap
from reheard.sandbox.isolation.container import Container
from reheard.sandbox.isolation.engine import connect
from reheard.sandbox.isolation.unisolated import Unisolated

DEFAULT_IMAGE = "docker.io/library/python:3.13"
"""Debian with Python, bash, git, patch and a C compiler. The slim one lacks the last three."""
IMAGE_VARIABLE = "REHEARD_DEFAULT_IMAGE"

_ENGINES = ("podman", "docker")
_LAST_RESORT = "if this is already a throwaway container, pass --sandbox none"


def choose(kind: str, image: str | None) -> Isolation:
    """Returns the isolation that `--sandbox` asks for. Raises SandboxError if there is none.

    `auto` is bubblewrap if that is installed and no image is named, and else the first engine
    that answers.
    """
    if kind == "none":
        return Unisolated()
    wanted, failures = [], []
    if kind == "bwrap" or (kind == "auto" and not image):
        if program := shutil.which("bwrap"):
            return Bubblewrap(program)
        wanted.append("bubblewrap")
    engines = [name for name in _ENGINES if kind in (name, "auto")]
    for program in filter(None, map(shutil.which, engines)):
        try:
            engine = connect(program)
        except SandboxError as error:
            failures.append(str(error))
        else:
            return Container(engine, image or os.environ.get(IMAGE_VARIABLE) or DEFAULT_IMAGE)
    if failures:
        raise SandboxError(f"{'; '.join(failures)}; start it, or, {_LAST_RESORT}")
    names = " or ".join([*wanted, *engines])
    raise SandboxError(
        f"recorded commands run only in a sandbox: install {names}, or, {_LAST_RESORT}"
    )
