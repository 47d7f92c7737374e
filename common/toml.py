"""TOML files that users write, read with errors that name the file and the fix."""

import tomllib
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from reheard.common.errors import InputError
from reheard.common.limits import read_text


def read_toml(file: Path) -> dict[str, Any]:
    """Reads a TOML file. Raises InputError if it is missing, too large or malformed."""
    try:
        return tomllib.loads(read_text(file, errors="strict"))
    except FileNotFoundError as error:
        raise InputError(f"there is no {file}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8, as TOML must be; save it so") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}") from error


def check_keys(file: Path, given: Iterable[str], known: Sequence[str]) -> None:
    """Raises InputError for the first unknown key, and suggests the nearest known one."""
    for key in sorted(set(given) - set(known)):
        nearest = get_close_matches(key, known, 1)
        advice = f"did you mean {nearest[0]}?" if nearest else f"the keys are {', '.join(known)}"
        raise InputError(f"{file} has the unknown key {key}; {advice}")
