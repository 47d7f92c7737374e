"""Which runs the live viewer shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reheard.traces.store.find import distinct, find_runs, home, runs_under
from reheard.traces.store.run import Run


@dataclass(frozen=True, slots=True)
class Watched:
    """Some folders, with every run that is in them or comes to be."""

    folders: Sequence[Path]

    @classmethod
    def named(cls, names: Sequence[str]) -> Self:
        """Takes names as `find_runs` does, and also a folder that holds no run yet."""
        folders = []
        for name in names:
            if name.strip() and (folder := Path(name).expanduser()).is_dir():
                folders.append(folder)
            else:
                folders += [run.folder for run in find_runs(name)]
        return cls(folders or [home() / "runs"])

    def runs(self) -> list[Run]:
        """Returns the runs as they stand, each once."""
        return distinct(run for folder in self.folders for run in runs_under(folder))
