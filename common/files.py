"""Locks on files, and writes that leave no half file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> bool:
    """Locks an open file until it is closed. Returns False if `wait` is off and another holds it.

    A system without `fcntl` cannot record or run a sandbox, so there is no writer to keep out.
    """
    try:
        import fcntl
    except ImportError:
        return True
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Holds an exclusive lock on `file`, which is made if need be."""
    with file.open("a") as opened:
        lock(opened.fileno())
        yield


def write_atomic(file: Path, content: bytes) -> None:
    """Replaces `file` in one step with one that is private to the user."""
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}.draft")
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
            opened.write(content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
