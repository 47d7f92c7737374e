"""Makes Python import a repository's modules from an old checkout of it, never from the live tree.

An editable install, PYTHONPATH or a line of the user's own can each lead to the live tree. This
file is copied as `sitecustomize` for the user's interpreter, so it uses only the standard library
and syntax that Python 3.8 reads.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any


class OldTreeFinder:
    def __init__(self, live: Path, old: Path) -> None:
        self._live, self._old = live, old

    def counterpart(self, location: str) -> Path | None:
        """Returns the old tree's path for one of the project's own, and None for any other."""
        path = Path(location).resolve()
        is_installed = "site-packages" in path.parts or Path(sys.base_prefix) in path.parents
        if self._live != path and self._live not in path.parents:
            return None
        if self._old in (path, *path.parents) or (is_installed and not self._holds(path)):
            return None
        return self._old / path.relative_to(self._live)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        finders = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
        spec = next(filter(None, (it.find_spec(name, path, target) for it in finders)), None)
        is_source = spec and (spec.origin or "").endswith(".py")
        old = self.counterpart(spec.origin or "") if spec and is_source else None
        if old is None:
            return spec
        if not old.exists():
            raise ModuleNotFoundError(f"the revision has no module {name!r}", name=name)
        return importlib.util.spec_from_file_location(name, old)

    def _holds(self, path: Path) -> bool:
        """Whether the revision itself has this path, and not through a link to the live tree."""
        old = self._old / path.relative_to(self._live)
        return old.exists() and old.resolve() != path


if __name__ == "sitecustomize":
    finder = OldTreeFinder(
        Path(os.environ["REHEARD_LIVE_TREE"]), Path(os.environ["REHEARD_OLD_TREE"])
    )
    for index, entry in enumerate(sys.path):
        folder = finder.counterpart(entry) if entry else None
        if folder and folder.is_dir():
            sys.path[index] = str(folder)
    sys.meta_path.insert(0, finder)
