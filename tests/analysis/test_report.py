import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support import PROJECT, conversation, needs, reheard

from reheard.analysis import Bill, report

MARKUP = "</pre></script></svg><img src=x onerror=\"document.title='ran'\">$\\frac$ {{ 7 * 7 }}"
GLUED = "```sh\nls\n``````sh\npwd\n```"


@pytest.fixture
def opened():
    needs("chromium", "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, faults = browser.new_context(offline=True).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda it: it.is_navigation_request() or faults.append(it.url))

        def open_report(*words):
            reheard("report", "runs", *words)
            page.goto(Path("report.html").absolute().as_uri())
            return page

        yield open_report
        assert faults == []


def test_recorded_text_stays_text(opened):
    for number in range(2):
        facts = {"tool": f"{MARKUP}{number}", "task": MARKUP, "result": "pass"}
        conversation(f"runs/{number}", [f"{MARKUP}\n{GLUED}", MARKUP], [MARKUP], **facts)
    page = opened("--baseline", "commonmark")
    assert page.locator("img").count() == 0
    assert page.title() == "reheard report"
    assert page.locator(".round pre").nth(1).text_content() == MARKUP
    assert f"{MARKUP}0" in page.locator("td").all_text_contents()


def test_search_and_folding_work_by_keyboard(opened):
    conversation("runs/one", ["first", "second"], ["long " * 200 + "Needle"], task="one")
    conversation("runs/two", ["first"], task="two")
    page = opened()
    page.keyboard.press("/")
    page.keyboard.type("needle")
    assert page.locator("#found").inner_text() == "1 of 2 runs"
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.locator(".round:visible").count() == 1
    output = page.locator("pre", has_text="Needle")
    assert not output.is_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert output.is_visible()


def test_a_differing_round_is_shown_side_by_side(opened):
    conversation("runs/one", [GLUED, "Done."])
    page = opened("--baseline", "commonmark")
    page.locator("summary", has_text="glued").click()
    before, after = (one.bounding_box() for one in page.locator(".run .pair > div").all())
    assert before["y"] == after["y"]
    assert page.locator(".run .pair > div").last.locator("pre").count() == 2


def test_a_large_report_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr(report, "_MOST_RUNS_LISTED", 3)
    monkeypatch.setattr(report, "_ROUNDS_BUDGET", 800)
    runs = [conversation(f"runs/{number}", ["Done."], tool=f"t{number}") for number in range(9)]
    page = " ".join(report.render(Bill(runs), [[]] * 9).split())
    assert "9 runs, 9 calls" in page
    assert "The charts show the 8 dearest" in page
    assert "too many pairs" in page
    assert "6 runs are left out of this list, and 2 are listed without their rounds" in page


def test_runs_with_no_call_or_no_price(opened):
    conversation("runs/empty", [])
    assert "0 calls" in opened().inner_text("main")
    conversation("runs/unknown", ["Done."], model="mystery", result="pass")
    assert "no known price: 1 call to mystery" in opened().inner_text("main")


def test_real_runs(opened, corpus):
    reheard("import", corpus / "runs/mini-swe-agent", "--out", "runs")
    mini, nano = (row.inner_text() for row in opened().locator("tr").all()[1:3])
    assert all(figure in mini for figure in ("26 of 50", "$1.7475", "(9%)"))
    assert all(figure in nano for figure in ("17 of 50", "$0.8911", "(26%)"))
    assert Path("report.html").stat().st_size < 10_000_000


def test_the_example_table():
    conversation("runs/one", ["first", "second"])
    script = PROJECT / "examples/cost_by_round.py"
    assert "gpt-4o" in subprocess.check_output([sys.executable, script, "runs"], text=True)
