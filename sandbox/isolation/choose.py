"""Picks the kind of sandbox."""

import shutil

from reheard.common.errors import SandboxError
from reheard.sandbox.isolation.base import Isolation
from reheard.sandbox.isolation.bubblewrap import Bubblewrap
from reheard.sandbox.isolation.container import Container
from reheard.sandbox.isolation.unisolated import Unisolated


def choose(kind: str, image: str | None) -> Isolation:
    """Returns the isolation that `--sandbox` asks for. Raises SandboxError if there is none."""
    if kind == "none":
        return Unisolated()
    if not image and kind in ("podman", "docker"):
        raise SandboxError(f"--sandbox {kind} needs an image; name one with --image")
    names = [kind]
    if kind == "auto":
        names = ["podman", "docker"] if image else ["bwrap"]
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        wanted = " or ".join(names).replace("bwrap", "bubblewrap")
        raise SandboxError(
            f"recorded commands run only in a sandbox: install {wanted}, or, if this is already a "
            "throwaway container, pass --sandbox none"
        )
    return Container(program, image) if image and kind != "bwrap" else Bubblewrap(program)
