"""Frees whatever no scene needs any more."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from reheard.sandbox.run_setup import RunSetup, all_setups
from reheard.sandbox.snapshots.git_store import GitStore, exclusive_use
from reheard.sandbox.workspace import setup_folder
from reheard.traces.store.find import home


def prune() -> bool:
    """False if another command is using the snapshots, and nothing was done."""
    if not (home() / "snapshots").exists():
        return True
    objects = GitStore()
    with exclusive_use() as is_ours:
        if is_ours:
            scenes = all_setups()
            _keep_only(objects, _needed(objects, scenes))
            _drop_setups(scenes)
        return is_ours


def _needed(objects: GitStore, scenes: Sequence[RunSetup]) -> set[str]:
    """History is listed object by object, since its oldest commits lack their parents."""
    starts = {scene.start for scene in scenes if scene.start}
    trees: set[str | None] = {start.tree for start in starts}
    trees |= {tree for it in scenes for tree in (it.end, it.grader.hidden if it.grader else None)}
    asked = "".join(f"{tree}\n" for tree in trees if tree).encode()
    listing = objects.git("rev-list", "--objects", "--no-object-names", "--stdin", stdin=asked)
    needed = set(listing.decode().split())
    for start in starts:
        history = start.read_details(objects).history
        needed.update([start.details], history.objects if history else ())
    return needed


def _keep_only(objects: GitStore, ids: set[str]) -> None:
    """The new pack is whole before anything goes."""
    listing = "".join(f"{id}\n" for id in sorted(ids)).encode()
    pack = objects.git("pack-objects", "--window=0", "objects/pack/pack", stdin=listing)
    for index in objects.folder.parent.glob("index-*"):  # these would vouch for files that are gone
        index.unlink()
    for file in objects.folder.glob("objects/*/*"):
        if file.stem != f"pack-{pack.decode().strip()}":
            file.unlink()


def _drop_setups(scenes: Sequence[RunSetup]) -> None:
    kept = {setup_folder(it, is_sealed=way).name for it in scenes for way in (True, False)}
    # A folder's mark goes first, so that half a folder is never taken for a whole one.
    for path in sorted((home() / "setups").glob("*"), key=Path.is_dir):
        if path.stem not in kept:
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
