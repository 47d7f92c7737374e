"""Chromium on the viewer's pages, served live or written as a report."""

import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import tools
from support import REHEARD, needs, reheard

AXE = tools.NPM / "node_modules/axe-core/axe.min.js"


@contextmanager
def viewing(*words):
    """Yields the address that `reheard view` prints."""
    command = [REHEARD, "view", "--no-open", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as it:
        try:
            address = it.stdout.readline().strip()
            assert "?token=" in address, it.stderr.read()
            yield address.partition("#")[0]
            it.send_signal(signal.SIGINT)
            said = it.communicate(timeout=30)[1]
            assert (it.returncode, "Traceback" in said) == (0, False), said
        finally:
            it.kill()


@contextmanager
def reporting(*words):
    """Yields the address of a report."""
    file = Path("report.html").absolute()
    reheard("report", *words, "-o", file)
    yield file.as_uri()


class Tab:
    """A page that notes each fault, and each request that leaves the viewer."""

    def __init__(self, browser, address, **options):
        self.address, self.faults = address, []
        self.page = browser.new_context(**options).new_page()
        self.page.set_default_timeout(30_000)
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("console", lambda message: self.faults.append(message.text))
        own = ("data:", address.partition("?")[0])
        self.page.on("request", lambda it: it.url.startswith(own) or self.faults.append(it.url))

    def open(self, fragment="#/runs"):
        self.page.goto("about:blank")
        self.page.goto(self.address + fragment)
        return self.settled()

    def settled(self):
        """Waits until the page is drawn, and its audit is in."""
        self.page.wait_for_selector("main[aria-busy=false]")
        self.page.get_by_text("not yet audited").wait_for(state="detached")
        return self.page

    def tiles(self):
        tiles = self.page.locator(".tiles > div").all_inner_texts()
        return {title: " ".join(rest) for title, *rest in map(_lines, tiles)}

    def rows(self, table):
        """Returns a table as it reads, with a dictionary for each row."""
        table = self.page.get_by_role("table", name=table, exact=True)
        titles = table.locator("th").all_text_contents()
        cells = [" ".join(_lines(text)) for text in table.locator("td").all_inner_texts()]
        starts = range(0, len(cells), len(titles))
        return [dict(zip(titles, cells[at:], strict=False)) for at in starts]

    def violations(self):
        """Returns what axe-core finds, by all of its usual rules."""
        if not AXE.exists():
            pytest.skip("run `make tools`")
        self.page.evaluate(AXE.read_text())
        found = self.page.evaluate("axe.run({preload: false})")["violations"]
        return [(one["id"], one["nodes"][0]["html"][:200]) for one in found]


def _lines(text):
    return re.split(r"\n+", text.replace("\xa0", " ").strip())


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    needs("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
