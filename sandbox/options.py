"""The user's choices about the sandbox."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from reheard.sandbox.isolation.base import Isolation
from reheard.sandbox.isolation.choose import choose
from reheard.sandbox.isolation.limits import Limits
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.workspace import Sandbox


@dataclass(frozen=True, kw_only=True)
class SandboxOptions:
    kind: str = "auto"
    """auto, bwrap, podman, docker or none."""
    image: str | None = None
    """Takes the place of the task's."""
    mounts: Sequence[Path] = ()
    limits: Limits = field(default_factory=Limits)

    def words(self) -> list[str]:
        """Returns the kind, image and mounts as a command's options."""
        words = [] if self.kind == "auto" else ["--sandbox", self.kind]
        if self.image:
            words += ["--image", self.image]
        return words + [word for mount in self.mounts for word in ("--mount", str(mount))]

    def isolation(self, setup: RunSetup) -> Isolation:
        """Returns the isolation that `open` will use. Raises SandboxError if there is none."""
        return choose(self.kind, self.image or setup.image)

    def open(
        self,
        setup: RunSetup,
        *,
        programs: Iterable[str] = (),
        mounts: Iterable[Path] = (),
        secret: Iterable[Path] = (),
        hide_added: bool = True,
    ) -> Sandbox:
        """Returns a sandbox for a run's setup. The keywords are those of `Sandbox`."""
        return Sandbox(
            structs.replace(setup, image=self.image or setup.image),
            self.kind,
            programs=programs,
            mounts=[*self.mounts, *mounts],
            secret=secret,
            limits=self.limits,
            hide_added=hide_added,
        )
