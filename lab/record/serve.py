"""`serve`: a proxy that waits for tools."""

import os
import signal
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType

from reheard.lab.record import signals
from reheard.lab.record.file_limit import raised_file_limit
from reheard.lab.record.session import Recorded, Recording, Settings
from reheard.proxy.routing.tool_env import base_urls
from reheard.traces.schema.call import Call

_SAME_KEYPRESS_SECONDS = 1  # a launcher may pass on a Ctrl-C that we also get from the terminal


class _Stop:
    """A signal handler. The first signal asks for an orderly stop, and a later one forces it."""

    def __init__(self) -> None:
        self.asked_at: float | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.asked_at is None:
            self.asked_at = time.monotonic()
        elif time.monotonic() > self.asked_at + _SAME_KEYPRESS_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


def serve(
    settings: Settings,
    on_ready: Callable[[str, Mapping[str, str]], None],
    on_call: Callable[[Call], None],
) -> Recorded:
    """Records until interrupted. `on_ready` gets the address, and the variables for a tool."""
    recording = Recording(settings, os.environ, [Path.cwd()])
    proxy = recording.proxy
    proxy.router.names_runs = True
    stop = _Stop()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if not signals.is_ignored(signal.SIGHUP):
        numbers.append(signal.SIGHUP)
    with (
        signals.signal_sleep() as sleep,
        signals.handled(dict.fromkeys(numbers, stop)),
        raised_file_limit(),
        recording.running(on_call),
    ):
        variables = proxy.variables(os.environ)
        on_ready(proxy.router.address, base_urls(proxy.router) if settings.upstream else variables)
        while stop.asked_at is None:
            sleep(None)
        recording.details.ended = "finished"
    return recording.recorded()
