"""Edits to files, made as agents' own tools make them.

Where tools differ, as in how loosely they match, an edit fails with a doubt instead of guessing.
Files are read and written inside the sandbox, so no path or link can lead to the host.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from reheard.sandbox.isolation.process import Finished
from reheard.sandbox.isolation.shell import Shell
from reheard.sandbox.session import Result


class EditError(Exception):
    def __init__(self, message: str, *, is_certain: bool = True) -> None:
        """Turn `is_certain` off where a real tool might have managed."""
        super().__init__(message)
        self.is_certain = is_certain


class Edit(ABC):
    @abstractmethod
    def new_files(self, shell: Shell) -> dict[str, str | None]:
        """Returns each file's new text, or None to delete it. Raises EditError."""

    def run(self, shell: Shell) -> Result:
        try:
            files = self.new_files(shell)
        except EditError as error:
            doubt = (
                None if error.is_certain else f"only the tool can tell what it does when {error}"
            )
            return Result(Finished(1, str(error)), doubt)
        for path, text in files.items():
            done = shell.delete(path) if text is None else shell.write(path, text)
            if done.exit_code:
                return Result(done)
        return Result(Finished(0, f"edited {', '.join(files)}"))


@dataclass(frozen=True)
class Write(Edit):
    path: str
    text: str
    may_exist: bool = True

    def new_files(self, shell: Shell) -> dict[str, str | None]:
        if not self.may_exist and shell.read(self.path) is not None:
            raise EditError(f"{self.path} exists already", is_certain=False)
        return {self.path: self.text}


@dataclass(frozen=True)
class InsertLines(Edit):
    path: str
    after_line: int
    text: str

    def new_files(self, shell: Shell) -> dict[str, str | None]:
        lines = existing(shell, self.path).split("\n")
        if not 0 <= self.after_line <= len(lines):
            raise EditError(f"{self.path} has no line {self.after_line}")
        lines.insert(self.after_line, self.text)
        return {self.path: "\n".join(lines)}


@dataclass(frozen=True)
class Replace(Edit):
    """The edit tools of Claude Code, Gemini CLI, opencode and pi. All changes apply, or none."""

    path: str
    changes: Sequence[tuple[str, str, bool]]
    """The old text, the new text, and whether to replace every occurrence."""
    in_turn: bool = False
    """Each change sees the one before. Otherwise all must fit the file as it was."""

    def new_files(self, shell: Shell) -> dict[str, str | None]:
        original = shell.read(self.path)
        if self.changes[0][0] == "":
            if original or self.changes[1:]:
                raise EditError(f"the old text for {self.path} is empty", is_certain=False)
            return {self.path: self.changes[0][1]}
        if original is None:
            raise EditError(f"there is no file {self.path}")
        has_crlf = "\r\n" in original
        text = original = original.replace("\r\n", "\n")
        for old, new, everywhere in self.changes:
            old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
            count = text.count(old) if self.in_turn else min(text.count(old), original.count(old))
            if count == 0 or not old:
                raise not_found(self.path, text, old)
            if count > 1 and not everywhere:
                raise EditError(f"the old text stands {count} times in {self.path}")
            text = text.replace(old, new)
        return {self.path: text.replace("\n", "\r\n") if has_crlf else text}


@dataclass(frozen=True)
class SearchReplace(Edit):
    """aider's block: the first run of whole lines that matches, at any common indentation."""

    path: str
    search: str
    replace: str

    def new_files(self, shell: Shell) -> dict[str, str | None]:
        text = shell.read(self.path)
        if not self.search.strip():
            return {self.path: (text or "") + "".join(_lines(self.replace))}
        lines = _lines(text or "")
        search, replace = _lines(self.search), _lines(self.replace)
        searches = [search, search[1:]] if search[2:] and not search[0].strip() else [search]
        for wanted in searches:
            for replaced in (
                _replace_exact(lines, wanted, replace),
                _replace_indented(lines, wanted, replace),
            ):
                if replaced is not None:
                    return {self.path: "".join(replaced)}
        # aider goes on to `...` lines, and to the other files of its chat.
        raise EditError(f"the SEARCH text does not match {self.path}", is_certain=False)


def existing(shell: Shell, path: str) -> str:
    text = shell.read(path)
    if text is None:
        raise EditError(f"there is no file {path}")
    return text


def not_found(path: str, text: str, old: str) -> EditError:
    """Tools fall back to looser matches, but none finds text whose words are mostly absent."""
    words = set(re.findall(r"\w+", old))
    is_far_off = 2 * len(words & set(re.findall(r"\w+", text))) < len(words)
    return EditError(f"the old text is not in {path}", is_certain=is_far_off)


def _lines(text: str) -> list[str]:
    """Splits as aider does, which reads any line end as a newline and keeps a form feed."""
    text = re.sub(r"\r\n?", "\n", text)
    return (f"{text.removesuffix('\n')}\n" if text else "").splitlines(keepends=True)


def _replace_exact(lines: list[str], search: list[str], replace: list[str]) -> list[str] | None:
    for start, line in enumerate(lines):
        if line == search[0] and lines[start : start + len(search)] == search:
            return lines[:start] + replace + lines[start + len(search) :]
    return None


def _replace_indented(lines: list[str], search: list[str], replace: list[str]) -> list[str] | None:
    """Matches lines that all differ from `search` by one indentation, and gives it to `replace`."""
    common = min(len(line) - len(line.lstrip()) for line in search + replace if line.strip())
    search, replace = (
        [it[common:] if it.strip() else it for it in part] for part in (search, replace)
    )
    for start in range(len(lines) - len(search) + 1):
        pairs = list(zip(lines[start : start + len(search)], search, strict=True))
        if all(line.lstrip() == wanted.lstrip() for line, wanted in pairs):
            indents = {line[: len(line) - len(wanted)] for line, wanted in pairs if line.strip()}
            if len(indents) == 1:
                indent = indents.pop()
                indented = [indent + line if line.strip() else line for line in replace]
                return lines[:start] + indented + lines[start + len(search) :]
    return None
