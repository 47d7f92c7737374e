"""Brings the live viewer before the user."""

import sys
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Thread
from urllib.parse import quote

from reheard.cli.views import notices
from reheard.traces.store.run import Run


def open_browser(address: str) -> None:
    """Opens an address, and does not wait: some browsers' commands last as long as they do."""
    Thread(target=webbrowser.open, args=[address], daemon=True).start()


def wait_for_ctrl_c() -> None:
    with suppress(KeyboardInterrupt):
        notices.notice("the viewer runs until Ctrl-C")
        while True:
            time.sleep(3600)


@contextmanager
def viewing() -> Iterator[Callable[[Run], None]]:
    """Gives a function that shows a run while it is recorded.

    On a terminal the viewer stays afterwards, so that a short run can be read too.
    """
    from reheard.analysis.prices.own import usual_prices
    from reheard.viewer.server import serving
    from reheard.viewer.watch import Watched

    prices = usual_prices()
    with ExitStack() as stack:

        def show(run: Run) -> None:
            viewer = stack.enter_context(serving(Watched([run.folder.absolute()]), prices))
            fragment = f"#/run/{quote(run.id, safe='')}"
            notices.notice(f"watch it at {viewer.address}{fragment}")
            open_browser(viewer.launch_address + fragment)

        yield show
        if sys.stdin.isatty():
            wait_for_ctrl_c()
