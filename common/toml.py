"""TOML files that users write, read with errors that name the file and the fix."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from reheard.common.errors import InputError
from reheard.common.limits import read_text


def read_toml(file: Path) -> dict[str, Any]:
    """Reads a TOML file. Raises InputError if it is missing, too large or malformed."""
    try:
        text = read_text(file, errors="strict")
    except FileNotFoundError as error:
        raise InputError(f"there is no {file}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8, as TOML must be; save it so") from error
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}{_hint(text, error)}") from error


def _hint(text: str, error: Exception) -> str:
    """Names the character at fault if it only looks right, as a pasted curly quote does."""
    place = re.search(r"at line (\d+), column (\d+)", str(error))
    if place is None:
        return ""
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    if character.isascii():
        return ""
    return f"; retype the {unicodedata.name(character, 'character').lower()} there"


def check_keys(file: Path, given: Iterable[str], known: Sequence[str]) -> None:
    """Raises InputError for the first unknown key, and suggests the nearest known one."""
    for key in sorted(set(given) - set(known)):
        nearest = get_close_matches(key, known, 1)
        advice = f"did you mean {nearest[0]}?" if nearest else f"the keys are {', '.join(known)}"
        raise InputError(f"{file} has the unknown key {key}; {advice}")
