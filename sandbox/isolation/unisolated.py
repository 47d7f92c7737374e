"""No sandbox, for those who are already in a throwaway container."""

from collections.abc import Sequence
from contextlib import suppress

from reheard.sandbox.isolation.base import Invocation, Isolation, Layout


class Unisolated(Isolation):
    """Runs commands in the copy's own folder, which is not at the workspace's original path."""

    is_isolated = False

    def invocation(self, layout: Layout, command: Sequence[str]) -> Invocation:
        root = max(filter(layout.cwd.is_relative_to, layout.writable), key=lambda path: path.parts)
        copy = layout.writable[root]
        for inside, host in layout.read_only.items():
            if inside.is_relative_to(root):
                with suppress(FileExistsError, FileNotFoundError):
                    (copy / inside.relative_to(root)).symlink_to(host)
        return Invocation(command, layout.variables, copy / layout.cwd.relative_to(root))
