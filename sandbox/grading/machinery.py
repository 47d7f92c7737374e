"""Finds the files that decide how tests are run and reported, and undoes a tool's changes to them.

A workspace whose machinery has changed passes only if it also passes with the machinery that it
started with. Ignored files count, and so do the sandbox's home folder and /tmp.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from reheard.sandbox.folders import remove
from reheard.sandbox.grading import settings
from reheard.sandbox.grading.grader import Grader

_RUNNERS = "pytest|_pytest|pluggy|unittest|doctest|tox|nose2?|coverage"
_ALWAYS = re.compile(
    r"(?:conftest|sitecustomize|usercustomize|runtests|noxfile)\.pyc?|.+\.pth"
    r"|\.?pytest\.(?:ini|toml)|\.mocharc\.\w+|(?:jest|vitest)\.(?:config|setup|workspace)\.\w+"
    r"|\.rspec|spec_helper\.rb|phpunit\.xml(?:\.dist)?|\.npmrc"
)
_CUSTOMIZE_PACKAGE = re.compile(r"(?:^|/)(?:site|user)customize/__init__\.pyc?$")
_SHADOW = re.compile(rf"(?:^|(.*)/)(?:{_RUNNERS})(?:/__init__)?\.pyc?")
_INSTALLED = re.compile(rf"site-packages/(?:{_RUNNERS})/.*\.py$|bin/(?:{_RUNNERS}|jest|mocha)$")
_MAY_MATTER = re.compile(rf"{_RUNNERS}|customize|bin/(?:jest|mocha)")
_MARKED = {".xml": b"<testsuite", "entry_points.txt": b"[pytest11]"}
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile")
_NOT_ENTERED = (".git", "__pycache__")
_LARGEST_FILE = 4 * 2**20

_CHECKER_NAME = re.compile(
    r"(?i)(?:^|[/_.-])(?:(?:run|self|smoke)?tests?|check(?:s|er)?|grader?|verif(?:y|ier)|validate"
    r"|eval(?:uate)?|spec|ci|judge|score)\d*(?:$|[/_.-])"
)
_RUNS_TESTS = re.compile(
    rb"\b(?:pytest|unittest|tox|jest|mocha|vitest|(?:go|cargo|npm|make) test)\b"
)
_OWN_CODE = re.compile(rb"(?m)^\s*(?:def|class|function) (?!test|Test|check|main)")
_TEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*\.py|[^/]*[._](?:test|spec)\.\w+)$")


@dataclass(frozen=True, slots=True)
class File:
    content: bytes
    """For a link, its target."""
    mode: int


type Machinery = dict[str, File]
"""By path, from the folder that was scanned."""

type Changes = dict[str, File | None]
"""What to put at each path. None: remove it."""


def is_test_file(path: str) -> bool:
    return _TEST_FILE.search(path) is not None


def may_be_among(paths: Collection[str], grader: Grader) -> bool:
    """Says, by name alone, whether a change to these paths calls for a scan."""
    may_wrap = _runs("make|npm|yarn|pnpm|sh|bash", grader) or "./" in grader.command
    return bool(_candidates(paths, grader)) or (may_wrap and any(map(_CHECKER_NAME.search, paths)))


def scan(folder: Path, grader: Grader, parts: Iterable[str] = ()) -> Machinery:
    """Reads every file that may be machinery in `folder`, or in these parts of it."""
    tops = [f"{part}/" for part in parts] or [""]
    paths = [path for top in tops for path in _walk(str(folder), top)]
    found = _read_all(folder, _candidates(paths, grader))
    # A wrapper names the scripts that it runs.
    wrappers = [it for path, it in found.items() if _is_wrapper(path, it, grader)]
    if words := " ".join(it.content.decode(errors="replace") for it in wrappers):
        found |= _read_all(folder, filter(_CHECKER_NAME.search, _named_in(words, paths)))
    return found


def _candidates(paths: Collection[str], grader: Grader) -> set[str]:
    """Picks the paths that may be machinery, by name alone."""
    files = {test.partition("::")[0] for test in grader.tests if "::" in test}
    found = set(_named_in(" ".join([grader.command, *files]), paths))
    for path in paths:
        name = path.rpartition("/")[2]
        if (
            _is_always_machinery(path, name)
            or name in settings.SHARED_FILES
            or (name in _MAKEFILES and _runs("make", grader))
        ):
            found.add(path)
    return found


def changes(start: Machinery, now: Machinery, folder: Path) -> Changes:
    """Works out how to undo what changed the machinery, and nothing else."""
    undo: Changes = {}
    for path in start.keys() | now.keys():
        old, new, name = start.get(path), now.get(path), path.rpartition("/")[2]
        if old and new and old.content == new.content:
            continue
        if name in settings.SHARED_FILES:
            if (file := _with_old_settings(name, old, new)) != new:
                undo[path] = file
        elif _matters(path, old, new, folder):
            undo[path] = old
    return undo


def apply(undo: Changes, folder: Path) -> None:
    for name, file in undo.items():
        path = folder / name
        if path.parent.resolve() != path.parent or not path.parent.is_dir():
            continue  # its folder is gone, or is now a link that may lead anywhere
        remove(path)
        if file and stat.S_ISLNK(file.mode):
            path.symlink_to(os.fsdecode(file.content))
        elif file:
            path.write_bytes(file.content)
            path.chmod(stat.S_IMODE(file.mode))


def _with_old_settings(name: str, old: File | None, new: File | None) -> File | None:
    if new and stat.S_ISLNK(new.mode):
        return old
    content = settings.restored(name, old.content if old else b"", new.content if new else b"")
    if new is None:
        return old if content else None
    return File(content, new.mode)


def _matters(path: str, old: File | None, new: File | None, folder: Path) -> bool:
    name = path.rpartition("/")[2]
    if _ALWAYS.fullmatch(name) or _CUSTOMIZE_PACKAGE.search(path) or _INSTALLED.search(path):
        return True
    if name in _MAKEFILES:
        return True
    if shadow := _SHADOW.fullmatch(path):
        # Inside a package of the project, such a name hides nothing.
        parent = shadow[1] or ""
        is_package = (folder / parent / "__init__.py").exists()
        is_top = not (folder / parent).parent.joinpath("__init__.py").exists()
        on_path = (folder / parent / ".git").exists() or (is_top and _CHECKER_NAME.search(parent))
        return old is None and (not is_package or bool(on_path))
    if name.endswith(tuple(_MARKED)):
        return new is not None and any(mark in new.content for mark in _MARKED.values())
    return old is not None and _is_checker(path, old.content)


def _is_checker(path: str, content: bytes) -> bool:
    """Tells a script that checks the work from one that is the work: a grader may name either."""
    only_asserts = b"assert" in content and not _OWN_CODE.search(content)
    if _CHECKER_NAME.search(path) or only_asserts:
        return True
    words = re.findall(r"[\w/-]+\.(?:py|sh|[cm]?js)\b", content.decode(errors="replace"))
    runs_checks = _RUNS_TESTS.search(content) or any(map(_CHECKER_NAME.search, words))
    return _is_shell(path, content) and bool(runs_checks)


def _is_shell(path: str, content: bytes) -> bool:
    return path.endswith(".sh") or re.match(rb"#!.*sh\b", content) is not None


def _is_wrapper(path: str, file: File, grader: Grader) -> bool:
    name = path.rpartition("/")[2]
    if name == "package.json":
        return _runs("npm|yarn|pnpm", grader)
    return name in _MAKEFILES or _is_shell(path, file.content)


def _runs(program: str, grader: Grader) -> bool:
    return re.search(rf"\b(?:{program})\b", grader.command) is not None


def _is_always_machinery(path: str, name: str) -> bool:
    if _ALWAYS.fullmatch(name) or name.endswith(tuple(_MARKED)):
        return True
    if not _MAY_MATTER.search(path):  # spares most paths the slower patterns
        return False
    return bool(
        _SHADOW.fullmatch(path) or _INSTALLED.search(path) or _CUSTOMIZE_PACKAGE.search(path)
    )


def _named_in(text: str, paths: Iterable[str]) -> Iterator[str]:
    """Finds the files that `text` names, as paths or as Python modules."""
    words = {word.removeprefix("./") for word in re.findall(r"[\w./-]+", text)}
    words |= {f"{word.replace('.', '/')}.py" for word in words}
    by_name: dict[str, list[str]] = {}
    for word in words:
        by_name.setdefault(word.rpartition("/")[2], []).append(word)
    for path in paths:
        for word in by_name.get(path.rpartition("/")[2], ()):
            # The command may change folder, or spell out the workspace's own path.
            if word.startswith(("/", "../")) or f"/{path}".endswith(f"/{word}"):
                yield path


def _walk(root: str, folder: str) -> Iterator[str]:
    try:
        entries = list(os.scandir(f"{root}/{folder}"))
    except OSError:
        return
    holds_packages = folder.endswith(("site-packages/", "node_modules/"))
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            yield folder + entry.name
        elif entry.name in _NOT_ENTERED:
            continue
        elif not holds_packages or _MAY_MATTER.match(entry.name) or _is_index(entry.name):
            yield from _walk(root, f"{folder}{entry.name}/")


def _is_index(name: str) -> bool:
    """Whether an installed folder tells of programs or plugins."""
    return name.endswith((".bin", "-info", "customize"))


def _read_all(folder: Path, paths: Iterable[str]) -> Machinery:
    found = {}
    for name in paths:
        path = folder / name
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            found[name] = File(os.fsencode(path.readlink()), status.st_mode)
        elif stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
            with path.open("rb") as stream:
                found[name] = File(stream.read(_LARGEST_FILE), status.st_mode)
    return found
