"""Finds which files of a workspace a command or a piece of code may reach, by the names in it.

It reads no language properly, and errs on the side of too many files.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import filter as matching
from pathlib import Path, PurePath

_CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".tsx", ".go", ".rs", ".rb", ".sh")
_IMPORT = re.compile(
    r"(?m)(?:^[ \t]*(?:from|import|export|source|mod|use)\b|; *(?:from|import)\b|(?<!\w)-m\b"
    r"|\b(?:require\w*|import_module|__import__|import)\()(?:[^\n(]*\([^)]*\)|.*)"
)
_TOP_IMPORT = re.compile(r"(?m)^(?:from|import|const|let|var)\b(?:[^\n(]*\([^)]*\)|.*)")
_ENTRY_POINT = re.compile(r"([\w.]+):\w+")
_PACKAGE_FILES = ("__init__", "__main__", "index", "mod")
_LARGEST_SOURCE = 2**20


class References:
    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self._root = root
        self._by_name: defaultdict[str, set[str]] = defaultdict(set)
        self._by_module: defaultdict[str, set[str]] = defaultdict(set)
        self._by_folder: defaultdict[str, set[str]] = defaultdict(set)
        for file in files:
            path = PurePath(file)
            self._by_name[path.name].add(file)
            self._by_folder[path.parent.name].add(file)
            if path.suffix in _CODE_SUFFIXES:
                is_package = path.stem in _PACKAGE_FILES or path.suffix == ".go"
                self._by_module[path.parent.name if is_package else path.stem].add(file)

    def named(self, text: str) -> set[str]:
        """Returns the files whose names stand in a text, or match a pattern there."""
        words = {word.rstrip(".") for word in re.findall(r"[\w.*+@-]+", text)}
        names = words & self._by_name.keys()
        for pattern in (word for word in words if re.search(r"\*\.\w", word)):
            names.update(matching(self._by_name, pattern))
        return {file for name in names for file in self._by_name[name]}

    def imported(self, text: str) -> set[str]:
        return self._modules([*_IMPORT.findall(text), *_ENTRY_POINT.findall(text)])

    def imported_at_start(self, text: str) -> set[str]:
        return self._modules(_TOP_IMPORT.findall(text))

    def mentioned(self, text: str) -> set[str]:
        """Returns what a text imports or names, as a file, or in quotes as a module or a folder."""
        quoted = re.findall(r"""["'](?:\./)?([\w.-]+)(?:/[^"'\n]*)?["']""", text)
        in_folders = {file for name in quoted for file in self._by_folder.get(name, ())}
        return self.named(text) | self.imported(text) | self._modules(quoted) | in_folders

    def closure(self, files: Iterable[str], follow: Callable[[str], set[str]]) -> set[str]:
        """Returns these files, and all that `follow` finds in the text of one after another."""
        found, pending = set[str](), list(files)
        while pending:
            if (file := pending.pop()) not in found:
                found.add(file)
                if is_code(file):
                    pending += follow(text_of(self._root / file))
        return found

    def _modules(self, lines: Iterable[str]) -> set[str]:
        words = {word for line in lines for word in re.findall(r"[\w-]+", line)}
        return {file for word in words for file in self._by_module.get(word, ())}


def is_code(file: str) -> bool:
    """Whether a file may start others: a program, or a launcher's settings."""
    path = PurePath(file)
    return path.suffix in ("", *_CODE_SUFFIXES) or path.name in ("package.json", "pyproject.toml")


def text_of(file: Path) -> str:
    """Returns a source file's text, or "" for what is missing, huge or binary."""
    try:
        is_source = file.is_file() and file.stat().st_size <= _LARGEST_SOURCE
        text = file.read_text(errors="replace") if is_source else ""
    except OSError:
        return ""
    return "" if "\0" in text else text
