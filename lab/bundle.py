"""A bundle: runs with their setups and snapshots in one zip file, to be replayed elsewhere.

    bundle.json                      the format, and how many runs there are
    0/trace.jsonl, 0/summary.json    the first run's files; 0/final.diff and 0/setup.json if any
    objects.pack                     the snapshots, as a git pack

A bundle may come from anyone. Its members are read by these names alone and never unpacked by
their own, and its setups pass through `sandbox.foreign` before they are stored.
"""

import hashlib
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import msgspec
from msgspec import Struct, structs

from reheard.common.errors import InputError, ReheardError
from reheard.common.jsonutil import encode
from reheard.common.limits import MAX_SETTINGS_BYTES
from reheard.sandbox.foreign import as_foreign, check_foreign
from reheard.sandbox.prune import objects_of
from reheard.sandbox.run_setup import RunSetup, load_setup
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.traces.importers.importer import Imported
from reheard.traces.store.find import DRAFT, list_in_store
from reheard.traces.store.run import FINAL_DIFF, SUMMARY, TRACE, Run

_MANIFEST, _SETUP, _PACK = "bundle.json", "setup.json", "objects.pack"
_FORMAT = 1
_MOST_BYTES = 4 * 2**30


class _Manifest(Struct, frozen=True, kw_only=True):
    reheard_bundle: int
    runs: int


def write_bundle(runs: Sequence[Run], file: IO[bytes]) -> int:
    """Writes a bundle to `file`, and returns how many of its runs took a snapshot along."""
    setups = [load_setup(run.id) for run in runs]
    with_snapshot = [setup for setup in setups if setup and setup.start]
    with ZipFile(file, "w", ZIP_DEFLATED, strict_timestamps=False) as bundle:
        bundle.writestr(_MANIFEST, encode(_Manifest(reheard_bundle=_FORMAT, runs=len(runs))))
        for number, (run, setup) in enumerate(zip(runs, setups, strict=True)):
            bundle.writestr(f"{number}/{SUMMARY}", encode(run.summary))
            bundle.write(run.trace, f"{number}/{TRACE}")
            # In a folder from someone else, a link could lead to any file of the user's.
            if (diff := run.folder / FINAL_DIFF).is_file() and not diff.is_symlink():
                bundle.write(diff, f"{number}/{FINAL_DIFF}")
            if setup and setup.start:
                bundle.writestr(f"{number}/{_SETUP}", encode(as_foreign(setup)))
        if with_snapshot:
            store = GitStore()
            ids = "".join(f"{id}\n" for id in sorted(objects_of(store, with_snapshot))).encode()
            with TemporaryDirectory(prefix="reheard-") as scratch:
                store.git("pack-objects", "--quiet", f"{scratch}/pack", stdin=ids)
                bundle.write(next(Path(scratch).glob("*.pack")), _PACK, ZIP_STORED)
    return len(with_snapshot)


def read_bundle(path: Path, out: Path) -> list[Imported]:
    """Stores a bundle's runs under `out`, and their snapshots in the store."""
    try:
        with ZipFile(path) as bundle:
            return list(_runs_in(bundle, out))
    except (BadZipFile, KeyError, ValueError, EOFError, zlib.error, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole reheard bundle ({error}); export it again"
        ) from error
    except ReheardError as error:
        raise InputError(f"cannot import {path}: {error}") from error


def _runs_in(bundle: ZipFile, out: Path) -> Iterator[Imported]:
    if sum(member.file_size for member in bundle.infolist()) > _MOST_BYTES:
        raise InputError(f"it unpacks to over {_MOST_BYTES >> 30} GB; export fewer runs at a time")
    manifest = _decoded(bundle, _MANIFEST, _Manifest)
    if manifest.reheard_bundle > _FORMAT:
        raise InputError("it is in a newer format than this release reads; upgrade reheard")
    names = set(bundle.namelist())
    brought = _store_objects(bundle.read(_PACK)) if _PACK in names else set()
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in range(manifest.runs):
        setup = None
        if (name := f"{number}/{_SETUP}") in names:
            setup = as_foreign(_decoded(bundle, name, RunSetup))
            check_foreign(setup, brought)
        with TemporaryDirectory(prefix=DRAFT, dir=out) as scratch:  # never half a run
            draft = Path(scratch, "run")
            draft.mkdir(mode=0o700)
            for file in TRACE, SUMMARY, FINAL_DIFF:
                if file != FINAL_DIFF or f"{number}/{file}" in names:
                    _copy_out(bundle, f"{number}/{file}", draft / file)
            yield _place(Run(draft), setup, out)


def _decoded[T: Struct](bundle: ZipFile, name: str, type: type[T]) -> T:
    with bundle.open(name) as member:
        return msgspec.json.decode(member.read(MAX_SETTINGS_BYTES), type=type)


def _copy_out(bundle: ZipFile, name: str, file: Path) -> None:
    file.touch(0o600)
    with bundle.open(name) as member, file.open("wb") as copy:
        shutil.copyfileobj(member, copy)


def _store_objects(pack: bytes) -> set[str]:
    """Adds a pack to the store, and returns the ids of its objects."""
    store = GitStore()
    name = store.git("index-pack", "--stdin", stdin=pack).decode().split()[-1]
    index = (store.folder / f"objects/pack/pack-{name}.idx").read_bytes()
    return {line.split()[1] for line in store.git("show-index", stdin=index).decode().splitlines()}


def _place(draft: Run, setup: RunSetup | None, out: Path) -> Imported:
    """Moves a run into `out`. It takes a new id where another run here has its own."""
    digest = _digest(draft.trace)
    given = re.sub(r"[^\w.-]+", "-", draft.id)[:100].strip(".-") or "run"
    for id in given, f"{given}-{digest[:10]}":
        run = Run(out / id)
        if run.trace.is_file() and _digest(run.trace) == digest:
            return Imported(run, is_new=False)
        if not run.folder.exists() and not run.folder.is_symlink() and load_setup(id) is None:
            draft.save(structs.replace(draft.summary, id=id))
            draft.folder.rename(run.folder)
            if setup:
                structs.replace(setup, run_folder=str(run.folder.absolute())).save(id)
            list_in_store(run)
            return Imported(run, is_new=True)
    raise InputError(f"its run is already here, as {id}")


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
