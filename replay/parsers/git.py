"""A user's repository as it was at some revision. Nothing is written into the repository."""

import os
import subprocess
from pathlib import Path

from reheard.common.errors import ParserError

_DEPENDENCY_FOLDERS = ("node_modules", ".venv", "venv", "vendor")


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str | None:
    variables = {**os.environ, **({"GIT_INDEX_FILE": str(index)} if index else {})}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, env=variables, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(done.stdout).removesuffix("\n")


def repository_of(path: Path) -> Path | None:
    path = path.resolve()
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
    root = _git(folder, "rev-parse", "--show-toplevel")
    return Path(root) if root else None


def is_committed(path: Path) -> bool:
    root = repository_of(path)
    if root is None:
        return False
    return _git(root, "cat-file", "-e", f"HEAD:./{path.resolve().relative_to(root)}") is not None


def check_out(root: Path, revision: str, scratch: Path) -> Path:
    """A copy of the tree under `scratch`, which shares the dependencies installed in `root`."""
    tree = _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}")
    if tree is None:
        raise ParserError(f"{root} has no revision {revision}; `git log` lists them")
    copy, index = scratch / "tree" / root.name, scratch / "index"
    copy.mkdir(parents=True)
    settings = "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"
    for step in ("read-tree", tree), ("checkout-index", "--all", f"--prefix={copy}/"):
        if _git(root, *settings, *step, index=index) is None:
            raise ParserError(f"git could not check out {revision} of {root}; try `git fsck`")
    here = Path.cwd().resolve()
    for folder in (here, *here.parents, root):
        for name in _DEPENDENCY_FOLDERS if folder.is_relative_to(root) else ():
            link = copy / folder.relative_to(root) / name
            if (folder / name).is_dir() and link.parent.is_dir() and not os.path.lexists(link):
                link.symlink_to(folder / name)
    return copy
