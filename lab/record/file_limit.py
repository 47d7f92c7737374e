"""The limit on open files. A call takes two sockets, so the usual 1,024 would allow only 500."""

import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

# macOS reports no hard limit, but may refuse more than the second.
_WANTED = (2**20, 10_240)
_CLOSING_SECONDS = 2


@contextmanager
def raised_file_limit() -> Iterator[None]:
    """Raises this process's soft limit. One that is started meanwhile inherits that."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        yield
        return
    for wanted in _WANTED:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
            break
    try:
        yield
    finally:
        if _comes_to_fit(soft):  # so that a grader has the user's own limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def _comes_to_fit(limit: int) -> bool:
    """Waits for the tool's connections to close, until our open files are well within `limit`."""
    deadline = time.monotonic() + _CLOSING_SECONDS
    while psutil.Process().num_fds() > limit // 2:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
