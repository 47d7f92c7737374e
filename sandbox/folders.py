"""Makes, copies and deletes the folders of throwaway workspaces."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from reheard.common.errors import SandboxError
from reheard.common.text import one_line


def remove(path: Path) -> None:
    """Deletes a file, a link or a folder, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="reheard-", ignore_cleanup_errors=True) as scratch:
        yield Path(scratch).resolve()


def copy_into(sources: Iterable[Path], folder: Path) -> None:
    # Unlike shutil, cp copies pipes and sockets as such, and never follows a link.
    done = subprocess.run(["cp", "-a", *sources, folder], capture_output=True, check=False)
    if done.returncode:
        raise SandboxError(f"cannot copy the workspace: {one_line(os.fsdecode(done.stderr), 200)}")
