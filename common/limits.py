"""How large things may be. docs/security.md says what happens past each limit."""

from pathlib import Path

from reheard.common.errors import InputError

MAX_BODY_BYTES = 128 * 2**20
MAX_DEPTH = 1024  # orjson's own
MAX_LINE_BYTES = 2**30  # holds the largest call, with each body as text and in base64
MAX_LOG_BYTES = 512 * 2**20
MAX_SETTINGS_BYTES = 16 * 2**20


def check_size(file: Path | str, size: int, limit: int) -> None:
    """Raises InputError if a file's size is over the limit."""
    if size > limit:
        raise InputError(
            f"{file} is over {limit >> 20} MB, the limit for such a file; "
            "split it, or check that it is the right one"
        )


def read_text(file: Path, limit: int = MAX_SETTINGS_BYTES, errors: str = "replace") -> str:
    """Reads a user's file as UTF-8. Raises InputError if it is over the limit."""
    check_size(file, file.stat().st_size, limit)
    return file.read_text(encoding="utf-8-sig", errors=errors)
