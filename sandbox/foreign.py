"""Makes a setup from another machine safe to store: nothing in it may reach this one."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from msgspec import structs

from reheard.common.errors import SandboxError
from reheard.sandbox.prune import objects_of
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.sandbox.snapshots.history import History

# A name in a registry. Podman also takes `dir:PATH` and the like, which read this machine's files.
_IMAGE = re.compile(
    r"(?!(?:dir|oci|sif|tarball|ostree|[\w-]+-(?:archive|daemon|storage)):)"
    r"[a-zA-Z\d][\w.-]*(?::\d+)?(?:/[\w.-]+)*(?::[\w.-]+)?(?:@sha256:[\da-f]{64})?"
)


def as_foreign(setup: RunSetup) -> RunSetup:
    """Returns the setup without the fields that name a machine's files and hosts."""
    return structs.replace(
        setup,
        is_foreign=True,
        run_folder=None,
        origin=None,
        secret_paths=(),
        mounts=(),
        launched_from=None,
        upstream=None,
        hosts=(),
    )


def check_foreign(setup: RunSetup, brought: set[str]) -> None:
    """Raises SandboxError unless the setup keeps to its own workspace and to the git objects that
    it `brought`. The store also holds the user's own snapshots."""
    start, grader = setup.start, setup.grader
    if start is None:
        raise SandboxError("its setup has no snapshot")
    homes = [it["HOME"] for it in (setup.variables, setup.task_variables) if it.get("HOME")]
    for folder in setup.root, setup.cwd, *homes:
        _require(_is_plain_folder(folder), "the folder", folder)
    for name, value in (*setup.variables.items(), *setup.task_variables.items()):
        _require(
            re.fullmatch(r"[^=\0]+", name) is not None and "\0" not in value, "the variable", name
        )
    _require(setup.root != "/", "the workspace", setup.root)
    _require(PurePosixPath(setup.cwd).is_relative_to(setup.root), "the folder", setup.cwd)
    _require(setup.image is None or bool(_IMAGE.fullmatch(setup.image)), "the image", setup.image)
    ids = [start.tree, start.details, start.ignored_tree, setup.end]
    if grader:
        ids += [grader.hidden, grader.solution]
        _check_paths(grader.removed)
    _check_objects(filter(None, ids), brought)

    store = GitStore()
    details = start.read_details(store)
    _check_paths([*start.dependencies, *details.modes, *details.empty_folders, *details.submodules])
    for history in filter(None, (details.history, *details.submodules.values())):
        _check_history(history, brought)
    _check_objects(objects_of(store, [setup]), brought)


def _is_plain_folder(folder: str) -> bool:
    """Says whether a path is absolute, normal and safe to mount.

    A comma or a colon would end the path in a container's mount option.
    """
    is_normal = os.path.normpath(folder) == (folder.rstrip("/") or "/")
    return folder.startswith("/") and is_normal and not re.search(r"[,:\0\n]|^//", folder)


def _check_history(history: History, brought: set[str]) -> None:
    _check_objects([history.head, *history.oldest, *history.refs.values()], brought)
    for key in history.user:  # any other setting could make git run a program
        _require(key in ("user.name", "user.email"), "the git setting", key)
    for ref in filter(None, (history.branch, *history.refs)):
        _require(re.fullmatch(r"refs/\S+", ref) is not None, "the git ref", ref)


def _check_objects(ids: Iterable[str], brought: set[str]) -> None:
    for id in ids:
        if id not in brought:
            raise SandboxError(f"its snapshot lacks the object {id!r}; export it again")


def _check_paths(names: Iterable[str]) -> None:
    for name in names:
        path = PurePosixPath(name)
        is_inside = not path.is_absolute() and {"..", ".git"}.isdisjoint(path.parts)
        _require(is_inside, "the path", name)


def _require(holds: bool, what: str, value: str | None) -> None:
    if not holds:
        raise SandboxError(f"its setup names {what} {value!r}, which a bundle may not")
