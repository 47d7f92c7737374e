"""Runs a task's `setup` command once, and keeps what it leaves. It alone has a network."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from reheard.common.errors import SandboxError
from reheard.common.files import locked
from reheard.sandbox.folders import remove
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.traces.store.find import private_folder

if TYPE_CHECKING:
    from reheard.sandbox.workspace import Workspace

_SETUP_SECONDS = 3600
_FOR_SETUP = re.compile(
    r"(?i)(?:https?|no|all)_proxy|(?:pip|uv|npm_config)_\w+|\w*(?:ssl|ca)_(?:cert|bundle)\w*"
)
_DOWNLOAD_CACHES = (".cache/pip", ".cache/uv", ".cache/yarn", ".npm/_cacache", ".conda/pkgs")


def set_up_once(
    setup: RunSetup, restore: Callable[[Path], "Workspace"], *, is_isolated: bool
) -> Path:
    """Returns the folder of a copy that has been set up. `restore` makes a copy in a folder."""
    folder = setup_folder(setup, is_isolated=is_isolated).resolve()
    with locked(folder.with_suffix(".lock")):
        if not folder.with_suffix(".done").exists():
            remove(folder)
            folder.mkdir()
            _run(setup, restore(folder))
            for cache in (folder / "home" / name for name in _DOWNLOAD_CACHES):
                if cache.resolve() == cache:
                    remove(cache)
            folder.with_suffix(".done").touch()
    return folder


def setup_folder(setup: RunSetup, *, is_isolated: bool) -> Path:
    """Returns where the result of a task's set-up is cached."""
    assert setup.start is not None
    history = setup.start.read_details(GitStore()).history
    files = setup.start.tree, setup.start.ignored_tree, history and history.head
    where = setup.image, setup.root, is_isolated, setup.is_foreign
    key = files, setup.setup_command, setup.task_variables, where
    return private_folder("setups") / hashlib.sha256(repr(key).encode()).hexdigest()[:16]


def _run(setup: RunSetup, workspace: "Workspace") -> None:
    script, is_trusted = setup.setup_command or "", not setup.is_foreign
    variables = {k: v for k, v in os.environ.items() if is_trusted and _FOR_SETUP.fullmatch(k)}
    ran = workspace.run(script, seconds=_SETUP_SECONDS, variables=variables, network=is_trusted)
    if ran.exit_code:
        advice = "" if is_trusted else "; a bundle's has no network, so give its task with --task"
        raise SandboxError(f"the task's setup failed: {ran.limit or ran.last_line}{advice}")
