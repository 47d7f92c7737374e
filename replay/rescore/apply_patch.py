"""Codex's `apply_patch` format, which opencode reads too."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from reheard.replay.rescore.edits import Edit, EditError, existing
from reheard.sandbox.isolation.shell import Shell

_FILE_HEADER = re.compile(r"(?m)^[ \t]*\*\*\* (Add|Delete|Update) File: (.+)\n")
_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u00a0\u2002\u2003\u2009\u202f\u3000", " ")
)
# Context is sought in each of these ways in turn.
_MATCHES: Sequence[Callable[[str], str]] = (
    str,
    str.rstrip,
    str.strip,
    lambda line: line.strip().translate(_PUNCTUATION),
)


@dataclass
class _Hunk:
    heading: str = ""
    """A line that stands somewhere above it."""
    old: list[str] = field(default_factory=list)
    new: list[str | int] = field(default_factory=list)
    """A line of context stands as its place in `old`, since the file's own spelling is kept."""
    ends_file: bool = False


@dataclass(frozen=True)
class ApplyPatch(Edit):
    patch: str
    folder: str = "."

    def new_files(self, shell: Shell) -> dict[str, str | None]:
        envelope = re.fullmatch(
            r"(?s)\*\*\* Begin Patch\s*?\n(.*)\*\*\* End Patch", self.patch.strip()
        )
        preamble, *sections = _FILE_HEADER.split(envelope[1] if envelope else "")
        if preamble.strip() or not sections:
            raise EditError("the patch is not well formed", is_certain=False)
        files: dict[str, str | None] = {}
        for verb, name, body in zip(sections[::3], sections[1::3], sections[2::3], strict=True):
            path, lines = self._path(name), body.removesuffix("\n").split("\n") if body else []
            if verb == "Add":
                if not all(line.startswith("+") for line in lines):
                    raise EditError(f"a line of the new file {name} lacks its +", is_certain=False)
                files[path] = "".join(f"{line[1:]}\n" for line in lines)
                continue
            text = files.get(path) or existing(shell, path)
            files[path] = None
            if verb == "Update":
                if lines and lines[0].startswith("*** Move to: "):
                    path = self._path(lines.pop(0).partition(": ")[2])
                files[path] = _updated(name, text, list(_hunks(lines)))
        return files

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder, name.strip()))  # noqa: PTH118


def _hunks(lines: Sequence[str]) -> Iterator[_Hunk]:
    hunk = _Hunk()
    for line in lines:
        if line == "@@" or line.startswith("@@ "):
            if hunk.old or hunk.new:
                yield hunk
            elif hunk.heading:
                raise EditError("a hunk has two headings", is_certain=False)
            hunk = _Hunk(line[3:])
        elif line == "*** End of File":
            hunk.ends_file = True
        elif line[:1] not in " +-":
            raise EditError("a line of a hunk lacks its prefix", is_certain=False)
        else:
            if line[:1] != "-":
                hunk.new.append(line[1:] if line[:1] == "+" else len(hunk.old))
            if line[:1] != "+":
                hunk.old.append(line[1:])
    if not (hunk.old or hunk.new):
        raise EditError("a hunk is empty", is_certain=False)
    yield hunk


def _updated(name: str, text: str, hunks: Sequence[_Hunk]) -> str:
    lines, position = text.removesuffix("\n").split("\n") if text else [], 0
    replacements = []
    for hunk in hunks:
        old, new = hunk.old, hunk.new
        if hunk.heading:
            heading = _find(lines, [hunk.heading], position, ends_file=False)
            if heading is None:
                raise EditError(f"{name} has no line {hunk.heading!r}")
            position = heading + 1
        if not old:  # with no context, the lines go at the end
            replacements.append((len(lines), 0, list(map(str, new))))
            continue
        start = _find(lines, old, position, hunk.ends_file)
        if start is None and old[-1] == "":  # a blank line may only stand for the last newline
            old, new = old[:-1], [line for line in new if line != len(old) - 1]
            start = _find(lines, old, position, hunk.ends_file)
        if start is None:
            raise EditError(f"the context of a hunk is not in {name}")
        written = [lines[start + line] if isinstance(line, int) else line for line in new]
        replacements.append((start, len(old), written))
        position = start + len(old)
    replacements.sort(key=lambda one: one[0])
    for start, length, written in reversed(replacements):
        lines[start : start + length] = written
    return "\n".join(lines if lines[-1:] == [""] else [*lines, ""])


def _find(lines: list[str], wanted: list[str], position: int, ends_file: bool) -> int | None:
    last = len(lines) - len(wanted)
    for match in _MATCHES:
        have, want = list(map(match, lines)), list(map(match, wanted))
        for start in range(max(last, 0) if ends_file else position, last + 1):
            if have[start : start + len(want)] == want:
                return start
    return None
