"""Grades the states of one workspace, each of them once."""

import re
import time
from dataclasses import dataclass, field

from reheard.sandbox.checkpoint import Checkpoint, Entry
from reheard.sandbox.grading.grade import grade
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.replay_cache import key_of
from reheard.sandbox.session import Executor
from reheard.sandbox.snapshots.ignored import is_litter
from reheard.sandbox.workspace import Workspace
from reheard.traces.schema.grade import Grade

CONFIRMATIONS = 9
"""Gradings of each side of a flip. A coin fakes all eighteen once in 262,144 times."""

_NOT_GRADED = re.compile(
    r"tmp/(?:tmp|pytest-|\.?reheard)|home/\.cache/|work/(?:.*/)?\.git/(?:logs/|objects/)"
)


@dataclass(frozen=True)
class Work:
    """What is graded: a state of the workspace, or a patch to its start."""

    key: str
    checkpoint: Checkpoint = field(default_factory=dict, compare=False)
    patch: str | None = field(default=None, compare=False)


def work_of_patch(patch: str) -> Work:
    """Returns the work that a tool hands in as a diff. Its `index` lines do not count."""
    essence = re.sub(r"(?m)^index [0-9a-f]+\.\.[0-9a-f]+.*\n", "", patch.replace("\r\n", "\n"))
    return Work(key_of("patch", essence.strip()), patch=patch)


class Gradebook:
    def __init__(self, executor: Executor, grader: Grader) -> None:
        self._executor, self._grader = executor, grader
        self._sandbox, self._cache = executor.sandbox, executor.cache
        self._grades: dict[str, list[Grade]] = {}
        self._graded_now: set[str] = set()
        self.has_seen_a_pass = False
        self.seconds = 0.0
        """Spent in graders."""

    def folder(self, checkpoint: Checkpoint) -> Work:
        """Returns the work that is a state of the workspace. Times and caches do not count."""
        others = [
            (name, entry and (entry.mode, entry.content))
            for name, entry in sorted(checkpoint.items())
            if self._counts(name, entry)
        ]
        changes = sorted(self._sandbox.changes_in(checkpoint).items())
        # Bytecode is deleted before grading anyway.
        kept = {name: entry for name, entry in checkpoint.items() if "/__pycache__" not in name}
        return Work(key_of(changes, others), kept)

    def work_of(self, tree: str | None) -> Work:
        """Returns the work whose files are a stored tree, or else the start."""
        workspace = self._executor.workspace_at({})
        if tree:
            workspace.reset_to(tree)
        checkpoint = workspace.tracker.checkpoint()
        workspace.tracker.save(checkpoint, self._cache.contents)
        return self.folder(checkpoint)

    def grade(self, work: Work) -> Grade:
        grades = self._known(work)
        if not grades:
            self._grade_again(work)
        self.has_seen_a_pass |= grades[0].result == "pass"
        return grades[0]

    def passes(self, work: Work) -> bool:
        return self.grade(work).result == "pass"

    def is_steady(self, before: Work, after: Work) -> bool:
        """Grades both sides of a flip again and again, and returns whether neither ever changed."""
        if before.patch and self._prepared(before) is None:  # then no grader ran
            before = work_of_patch("")
        for _ in range(CONFIRMATIONS):
            for work in after, before:
                grades = self._known(work)
                # The machine may have changed since the earlier gradings.
                is_stale = after.key in self._graded_now and work.key not in self._graded_now
                if len(grades) < CONFIRMATIONS or is_stale:
                    self._grade_again(work)
                if len({one.result for one in grades}) > 1:
                    return False
        return self.grade(before).result != self.grade(after).result

    def unsoundness(self) -> str | None:
        """Says so if the task's own solution does not pass."""
        if self._grader.solution is None or self.has_seen_a_pass:
            return None
        patch = self._sandbox.store.get(self._grader.solution)
        graded = self.grade(work_of_patch(patch.decode(errors="surrogateescape")))
        return None if graded.result == "pass" else f"the task's own solution gets {graded}"

    def tree_of(self, checkpoint: Checkpoint) -> str:
        """Stores a state's files, those that git does not ignore, and returns their tree."""
        key = key_of("tree", sorted(checkpoint.items()))
        if (tree := self._cache.get(key, str)) is None:
            self._cache.put(key, tree := self._executor.workspace_at(checkpoint).tree())
        return tree

    def diff_of(self, work: Work) -> str:
        if work.patch is not None:
            return work.patch
        sandbox = self._sandbox
        start = self.tree_of({}) if sandbox.setup.setup_command else sandbox.start.tree
        return sandbox.store.diff(start, self.tree_of(work.checkpoint)).decode(errors="replace")

    def _counts(self, name: str, entry: Entry | None) -> bool:
        """Whether a grader may notice a change that is not in the content of a workspace's file."""
        top, *parts = name.split("/")
        if _NOT_GRADED.match(name) or any(map(is_litter, parts)):
            return False
        if ".git" in parts:  # `git status` alone rewrites the index
            return parts[-1] != "index" or "git" in self._grader.command
        if top in ("tmp", "home"):
            return entry is None or entry.kind != "folder"
        return entry is None or entry.kind != "file" or entry.mode not in (0o644, 0o755)

    def _known(self, work: Work) -> list[Grade]:
        if work.key not in self._grades:
            key = key_of(self._grader, work.key)
            self._grades[work.key] = self._cache.get(key, list[Grade]) or []
        return self._grades[work.key]

    def _prepared(self, work: Work) -> Workspace | None:
        """Returns a workspace that holds the work, or None if its patch does not apply."""
        workspace = self._executor.workspace_at(work.checkpoint)
        patch = (work.patch or "").encode(errors="surrogateescape")
        return workspace if not patch.strip() or workspace.apply(patch) else None

    def _grade_again(self, work: Work) -> None:
        graded = Grade(result="fail", output="The submitted diff does not apply.")
        if workspace := self._prepared(work):
            started = time.perf_counter()
            graded = grade(workspace, self._grader, fork=False)
            self.seconds += time.perf_counter() - started
        grades = self._known(work)
        grades.append(graded)
        self._graded_now.add(work.key)
        if all(one.result for one in grades):
            self._cache.put(key_of(self._grader, work.key), grades)
