"""`serve`: a proxy that waits for tools."""

import os
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Event

from reheard.lab.record.session import Recorded, Recording, Settings
from reheard.proxy.routing.tool_env import base_urls
from reheard.traces.schema.call import Call


def serve(
    settings: Settings,
    on_ready: Callable[[str, Mapping[str, str]], None],
    on_call: Callable[[Call], None],
) -> Recorded:
    """Record until interrupted. `on_ready` gets the address, and the variables for a tool."""
    stop = Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda number, frame: stop.set())
    recording = Recording(settings, os.environ, [Path.cwd()])
    with recording.running(on_call):
        proxy = recording.proxy
        proxy.router.names_runs = True
        variables = proxy.variables(os.environ)
        on_ready(proxy.router.address, base_urls(proxy.router) if settings.upstream else variables)
        stop.wait()
        recording.facts["ended"] = "finished"
    return recording.recorded()
