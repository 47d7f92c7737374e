"""A user's repository as it was at some revision. Nothing is written into the repository."""

import os
import shutil
from pathlib import Path

from reheard.common.errors import ParserError
from reheard.replay.parsers import old_imports
from reheard.sandbox.snapshots.git_store import git, object_id, work_tree_of
from reheard.sandbox.snapshots.ignored import DEPENDENCY_FOLDERS


def repository_of(path: Path) -> Path | None:
    path = path.resolve()
    return work_tree_of(next(folder for folder in (path, *path.parents) if folder.is_dir()))


def is_committed(path: Path) -> bool:
    root = repository_of(path)
    if root is None:
        return False
    name = f"HEAD:./{path.resolve().relative_to(root).as_posix()}"
    return bool(object_id(root, name))


def check_out(root: Path, revision: str, scratch: Path) -> Path:
    """Returns a copy of the tree under `scratch`, with the dependencies installed in `root`."""
    tree = object_id(root, f"{revision}^{{tree}}")
    if not tree:
        raise ParserError(f"{root} has no revision {revision}; `git log` lists them")
    copy = scratch.resolve() / "tree" / root.name
    copy.mkdir(parents=True)
    settings = "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"
    for step in ("read-tree", tree), ("checkout-index", "--all", f"--prefix={copy}/"):
        git(root, *settings, *step, variables={"GIT_INDEX_FILE": str(scratch / "index")})
    here = Path.cwd().resolve()
    for folder in filter(lambda it: it.is_relative_to(root), (here, *here.parents, root)):
        for name in DEPENDENCY_FOLDERS:
            link = copy / folder.relative_to(root) / name
            if (folder / name).is_dir() and link.parent.is_dir() and not os.path.lexists(link):
                _link(folder / name, link, root, copy)
    return copy


def import_variables(root: Path, copy: Path, scratch: Path) -> dict[str, str]:
    """Returns the variables under which Python takes the repository's modules from `copy`."""
    (hooks := scratch / "hooks").mkdir()
    shutil.copyfile(old_imports.__file__, hooks / "sitecustomize.py")
    paths = [os.path.abspath(it) for it in os.environ.get("PYTHONPATH", "").split(os.pathsep) if it]  # noqa: PTH100
    return {
        "PYTHONPATH": os.pathsep.join([str(hooks), *paths]),
        "REHEARD_LIVE_TREE": str(root),
        "REHEARD_OLD_TREE": str(copy),
    }


def _link(source: Path, link: Path, root: Path, copy: Path) -> None:
    """Links a dependency folder. npm's links to the project's own packages lead to the copy."""
    if source.name == "node_modules" or source.name.startswith("@"):
        link.mkdir()
        for package in source.iterdir():
            _link(package, link / package.name, root, copy)
        return
    real = source.resolve()
    is_own = real.is_relative_to(root) and "node_modules" not in real.relative_to(root).parts
    link.symlink_to(
        copy / real.relative_to(root) if is_own and "node_modules" in source.parts else source
    )
