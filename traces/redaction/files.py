"""Finds the secrets of files that are known by their names: `.env` files, and bare keys."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import StringIO
from pathlib import Path, PurePath

from dotenv.parser import Binding, parse_stream

from reheard.traces.redaction.patterns import is_placeholder, is_secret_name
from reheard.traces.redaction.redactor import Redactor

_DOTENV = re.compile(r"(?i)(?:\.env(?:rc|[._-].*)?|.*\.env|\.dev\.vars|\.flaskenv)")
_SECRET_FILE = re.compile(
    r"(?i)id_(?:rsa|dsa|ecdsa|ed25519)|[._]netrc"
    r"|\.?(?:secrets?|credentials?)\b.*\.(?:json|ya?ml|toml|ini)"
)
_EXAMPLE = re.compile(r"(?i)example|sample|template|\.dist$")
_CODE_SUFFIXES = ".py", ".js", ".ts", ".mjs", ".cjs", ".json", ".yaml", ".yml", ".toml"
_KEY_SUFFIXES = "", ".txt", ".key", ".secret", ".token"
_NOT_THE_USERS = {".git", "node_modules", ".venv", "venv", "site-packages", "__pycache__", ".cache"}
_HINT = re.compile(r"(?i)env|vars|key|token|secret|pass|cred")  # quicker than judging each name
_MOST_FOLDERS = 2000  # a tool may be started in a home folder
_LARGEST_FILE = 2**20
_DIFF_OF_A_LINE = re.compile(rb"(?m)^--- (.+)\n\+\+\+ (.+)\n@@ .*\n((?:[-+\\].*\n){1,4})")


def is_dotenv(name: str) -> bool:
    return _DOTENV.fullmatch(PurePath(name).name) is not None and not name.endswith(_CODE_SUFFIXES)


def dotenv_bindings(text: str) -> Iterator[Binding]:
    """Yields each statement of a `.env` file, those that do not parse included, with no warning."""
    return parse_stream(StringIO(text, newline=""))


def bare_key(name: str, content: bytes) -> str | None:
    """Returns the secret of a file that holds nothing else, such as `master.key`."""
    key = re.fullmatch(rb"\s*([!-~]{8,4096})\s*", content[:8192])
    if key and _may_hold_a_key(name) and not is_placeholder(text := key[1].decode()):
        return None if re.search(r"""[{"'<]|=[^=]|://""", text) else text
    return None


def is_secret_file(name: str) -> bool:
    """Whether a file is one that people keep for its secrets, whatever they are named in it."""
    is_named = _SECRET_FILE.fullmatch(PurePath(name).name) or _may_hold_a_key(name)
    return bool(is_named or is_dotenv(name)) and not _EXAMPLE.search(PurePath(name).name)


def _may_hold_a_key(name: str) -> bool:
    path = PurePath(name)
    is_named = is_secret_name(path.name) or "secrets" in path.parent.name
    return is_named and path.suffix in _KEY_SUFFIXES


def learn_folders(redactor: Redactor, folders: Sequence[Path]) -> dict[str, str]:
    """Teaches the redactor the secrets in the `.env` files and bare keys at any depth.

    Returns the variables that a tool would load: those of the files in `folders` themselves.
    """
    loaded: dict[str, str] = {}
    tops = [folder.absolute() for folder in folders]
    for file in _files(tops):
        with suppress(OSError):  # then neither can the tool read it
            if not file.is_file() or file.stat().st_size > _LARGEST_FILE:
                continue
            content = file.read_bytes()
            if is_dotenv(file.name):
                bindings = dotenv_bindings(content.decode("utf-8-sig", "replace"))
                variables = {it.key: it.value for it in bindings if it.key and it.value}
                redactor.learn_variables(variables)
                if file.parent in tops:
                    loaded = variables | loaded
            elif key := bare_key(str(file), content):
                redactor.learn(key)
    return loaded


def _files(tops: Sequence[Path]) -> Iterator[Path]:
    """Yields the files whose names may be a secret's, those nearest the top first."""
    pending = deque(map(str, tops))
    seen: set[str] = set()
    while pending and len(seen) < _MOST_FOLDERS:
        if (folder := pending.popleft()) in seen:
            continue
        seen.add(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in _NOT_THE_USERS:
                        pending.append(entry.path)
                elif (
                    _HINT.search(entry.path, len(folder) - len("secrets"))
                    and not _EXAMPLE.search(entry.name)
                    and (is_dotenv(entry.name) or _may_hold_a_key(entry.path))
                ):
                    yield Path(entry.path)


def scrub_diff(diff: bytes, redactor: Redactor) -> bytes:
    """Returns a diff without secrets, those of the bare keys that it adds or removes included."""
    for old, new, lines in _DIFF_OF_A_LINE.findall(diff):
        name = os.fsdecode(old if new == b"/dev/null" else new).strip()
        for line in lines.splitlines():
            redactor.learn(bare_key(name, line[1:]) or "")
    return redactor.scrub(diff)
