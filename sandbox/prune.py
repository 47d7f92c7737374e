"""Frees whatever no run's setup needs any more."""

from collections.abc import Iterable, Sequence

from reheard.sandbox.folders import remove
from reheard.sandbox.replay_cache import clear_replay_cache
from reheard.sandbox.run_setup import RunSetup, all_setups
from reheard.sandbox.setup_cache import setup_folder
from reheard.sandbox.snapshots.git_store import GitStore, exclusive_use
from reheard.traces.store.find import home


def prune() -> bool:
    """Returns False if another command is using the snapshots, and nothing was done."""
    if not (home() / "snapshots").exists():
        return True
    store = GitStore()
    with exclusive_use() as is_ours:
        if is_ours:
            setups = all_setups()
            _keep_only(store, objects_of(store, setups))
            _drop_setup_folders(setups)
            clear_replay_cache()
        return is_ours


def objects_of(store: GitStore, setups: Iterable[RunSetup]) -> set[str]:
    """Returns the id of every object that these setups need."""
    needed: set[str] = set()
    trees: set[str | None] = set()
    for setup in setups:
        trees.add(setup.end)
        if setup.grader:
            trees |= {setup.grader.hidden, setup.grader.solution}
        if setup.start and setup.start.details not in needed:
            details = setup.start.read_details(store)
            needed.add(setup.start.details)
            # History is listed object by object, since its oldest commits lack their parents.
            for history in filter(None, (details.history, *details.submodules.values())):
                needed.update(history.objects)
        if setup.start:
            trees |= {setup.start.tree, setup.start.ignored_tree}
    asked = "".join(f"{tree}\n" for tree in trees if tree).encode()
    listing = store.git("rev-list", "--objects", "--no-object-names", "--stdin", stdin=asked)
    return needed | set(listing.decode().split())


def _keep_only(store: GitStore, ids: set[str]) -> None:
    """Repacks the store. The new pack is whole before anything goes."""
    listing = "".join(f"{id}\n" for id in sorted(ids)).encode()
    pack = store.git("pack-objects", "--window=0", "objects/pack/pack", stdin=listing)
    for index in store.folder.parent.glob("index-*"):  # these would vouch for files that are gone
        index.unlink()
    for file in store.folder.glob("objects/*/*"):
        if file.stem != f"pack-{pack.decode().strip()}":
            file.unlink()


def _drop_setup_folders(setups: Sequence[RunSetup]) -> None:
    with_setup = [setup for setup in setups if setup.setup_command and setup.start]
    kept = {setup_folder(it, is_isolated=way).name for it in with_setup for way in (True, False)}
    # A folder's mark goes first, so that half a folder is never taken for a whole one.
    for path in sorted((home() / "setups").glob("*"), key=lambda path: path.is_dir()):
        if path.stem not in kept:
            remove(path)
