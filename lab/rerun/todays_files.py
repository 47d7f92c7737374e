"""Gives a tool that lives in its workspace today's code, and its actions the files of then.

What the user has changed since the recording may be the tool, or may be the work itself, such as a
fix made by hand. The tool's files are put in for the rerun and taken out before it is graded. The
work stays as it was recorded. A file that may be both is named, and the outcome is inconclusive.
"""

import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from reheard.lab.record.tool_command import entry_point
from reheard.lab.rerun.references import References, is_code, text_of
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots import snapshot
from reheard.sandbox.snapshots.git_store import Files, GitStore, changed
from reheard.sandbox.snapshots.snapshot import Snapshot
from reheard.sandbox.workspace import Workspace
from reheard.traces.store.find import home

_LAUNCHERS = {
    "make": "Makefile makefile GNUmakefile",
    "just": "justfile Justfile",
    "go": "*.go",
    "cargo": "Cargo.toml *.rs",
    **dict.fromkeys(("npm", "pnpm", "yarn", "npx", "bun"), "package.json"),
    **dict.fromkeys(("uv", "poetry", "pdm", "hatch"), "pyproject.toml"),
}
_SETTINGS_SUFFIXES = (".json", ".toml", ".yaml", ".yml", ".ini", ".cfg", ".j2", ".jinja")


@dataclass
class TodaysFiles:
    today: Snapshot | None = None
    throughout: set[str] = field(default_factory=set)
    at_start: set[str] = field(default_factory=set)
    """These are today's only until the first request, before which no action can have run."""
    unclear: set[str] = field(default_factory=set)

    def put_in(self, workspace: Workspace) -> None:
        if self.today:
            _check_out(workspace, self.today, self.throughout | self.at_start)

    def take_out_early(self, workspace: Workspace) -> None:
        _check_out(workspace, workspace.sandbox.start, self.at_start)
        self.at_start = set()

    def take_out(self, workspace: Workspace) -> None:
        """Puts the recorded files back, and notes any of today's that an action has changed."""
        if self.today and self.throughout:
            store, changes = workspace.sandbox.store, workspace.changes()
            then, today = _files(store, workspace.sandbox.start), _files(store, self.today)
            now = {name: changes.get(name, then.get(name)) for name in self.throughout}
            self.unclear |= {name for name, state in now.items() if state != today.get(name)}
        _check_out(workspace, workspace.sandbox.start, self.throughout | self.at_start)


def todays_files(
    setup: RunSetup, actions: Callable[[], str], leave_out: Sequence[Path]
) -> TodaysFiles:
    """Sorts out the files that the user has changed. `actions` gives the run's actions as text."""
    root = Path(setup.root)
    if not (setup.start and setup.launched_from and setup.origin == setup.root and root.is_dir()):
        return TodaysFiles()
    store = GitStore()
    today = snapshot.take(store, root, [home(), *leave_out, *map(Path, setup.secret_paths)])
    if (today.tree, today.ignored_tree) == (setup.start.tree, setup.start.ignored_tree):
        return TodaysFiles()
    then, now = _files(store, setup.start), _files(store, today)
    end = store.files(setup.end) if setup.end else {}
    by_run = changed(store.files(setup.start.tree), end) if setup.end else set()
    by_user = {it for it in changed(then, now) if it not in by_run or end.get(it) != now.get(it)}
    if not by_user:
        return TodaysFiles()
    references = References(root, now.keys() | then.keys())
    entry, started = _entry_files(setup, references)
    loaded = references.closure(entry, references.imported_at_start)
    reached = references.closure(started, references.mentioned)
    used = references.named(actions()) | references.imported(actions())
    work = by_run | references.closure(used, references.imported)
    arguments = references.named(" ".join(setup.command)) - work
    tool = by_user & (reached | references.closure(arguments, references.mentioned))
    # Code that the tool finds in some way that we do not see is read as it starts.
    others = {it for it in by_user - work if is_code(it) or it.endswith(_SETTINGS_SUFFIXES)}
    return TodaysFiles(
        today=today,
        throughout=tool - work,
        at_start=(tool & work & (started | loaded)) | (others - tool if started else set()),
        unclear=(tool & work) - loaded,
    )


def is_the_tools(path: str, setup: RunSetup) -> bool:
    """Whether a file in a folder of dependencies belongs to the tool's own package."""
    entry = setup.command[entry_point(setup.command)]
    imports = re.findall(r"(?m)^from (\w+)", _program_text(setup, entry))
    names = "|".join(map(re.escape, [Path(entry).name.partition(".")[0], *imports]))
    return re.search(rf"(?:site-packages|node_modules|bin)/(?:{names})(?![a-z])", path) is not None


def _entry_files(setup: RunSetup, references: References) -> tuple[set[str], set[str]]:
    """Returns the files that the command loads once, and all those that it starts."""
    command, index = setup.command, entry_point(setup.command)
    word, launchers = command[index], " ".join(command[: index + 1])
    is_module = index and command[index - 1] == "-m"
    direct = references.imported(f"import {word}") if is_module else references.named(word)
    direct |= references.imported_at_start(_program_text(setup, word))
    parsers = " ".join(it for it in command if re.fullmatch(r"\S+:\w+", it))
    direct |= references.named(parsers) | references.imported(parsers)
    inline = " ".join(it for before, it in pairwise(command) if re.fullmatch("-l?[ce]", before))
    programs = re.findall(r"[\w-]+", f"{launchers} {inline}")
    settings = " ".join(_LAUNCHERS.get(program, "") for program in programs)
    scripts = f"{inline} {settings} {_program_text(setup, word)}"
    started = direct | references.named(scripts) | references.imported(scripts)
    return {file for file in direct if file.endswith((".py", "js", ".ts"))}, started


def _program_text(setup: RunSetup, word: str) -> str:
    """Returns the script that a word starts. One outside the workspace may import from it."""
    found = shutil.which(word, path=setup.variables.get("PATH")) if "/" not in word else None
    return text_of(Path(found) if found else Path(setup.launched_from or "", word))


def _files(store: GitStore, state: Snapshot) -> Files:
    return store.files(state.tree) | (store.files(state.ignored_tree) if state.ignored_tree else {})


def _check_out(workspace: Workspace, state: Snapshot, names: Iterable[str]) -> None:
    if names := set(names):
        ignored = workspace.sandbox.store.files(state.ignored_tree) if state.ignored_tree else {}
        workspace.check_out(state.tree, names - ignored.keys())
        if state.ignored_tree:
            workspace.check_out(state.ignored_tree, names & ignored.keys())
