import shutil
from pathlib import Path

import pytest
from browser import Tab, reporting
from odd_runs import reply
from playwright.sync_api import expect
from story import CHECK, FIX, PARSERS, Story, block, dropped
from support import conversation, write

from reheard.analysis import Bill
from reheard.viewer import report


def test_past_its_size_it_says_so_wherever_something_is_left_out(browser, monkeypatch):
    runs = [conversation(f"runs/{n}", [reply("A needle.", 1000 * n)]) for n in (1, 3, 2)]
    monkeypatch.setattr(report, "MOST_BYTES", 1300)
    assert report.write_report(Path("report.html"), Bill(runs)) == 2
    tab = Tab(browser, Path("report.html").absolute().as_uri(), offline=True)
    tab.open()
    assert tab.tiles()["Cost"] == "$0.0150"
    assert "A needle." in tab.open("#/run/3").inner_text(".card")
    assert "left out to keep this report within its size" in tab.open("#/run/1").inner_text("main")
    assert "leaves out their rounds: 2 runs" in tab.open("#/search?text=needle").inner_text("main")


def test_copies_of_a_run_each_have_an_address(browser):
    conversation("runs/a", ["Done."])
    shutil.copytree("runs/a", "runs/b")
    with reporting("runs") as address:
        page = Tab(browser, address).open()
        assert sorted(page.locator("td a").all_inner_texts()) == ["a", "a~2"]


def test_a_link_in_a_strangers_run_brings_no_file_into_the_page(browser):
    for name in "linked", "plain":
        conversation(f"runs/{name}", ["Done."])
    Path("runs/linked/final.diff").symlink_to(write("private", "+mine alone\n").absolute())
    write("runs/plain/final.diff", "--- a\n+++ b\n@@ -1 +1 @@\n--- old\n+its own\n")
    with reporting("runs") as address:
        tab = Tab(browser, address)
        assert "mine alone" not in tab.open("#/run/linked").text_content("main")
        assert tab.open("#/run/plain").text_content("ins") == "+its own\n"
        assert tab.page.text_content("del") == "--- old\n"


@pytest.mark.parametrize(
    ("parser", "marks"),
    [
        ("[{'language': 'python', 'code': 'print(1, 2)'}]", [["sh"], ["python"]]),
        ("[{'language': 'sh', 'code': 'print(1, 3)'}]", [["2"], ["3"]]),
    ],
)
def test_a_change_of_language_or_of_one_word_is_marked(browser, parser, marks):
    conversation("runs/one", ["```sh\nprint(1, 2)\n```"])
    write("mine.py", f"def parse(text): return {parser}")
    with reporting("runs", "--parser", "mine.py:parse", "--baseline", "builtin") as address:
        page = Tab(browser, address).open("#/parser")
        found = [
            [it for it in page.locator(tag).all_inner_texts() if it.strip()]
            for tag in ("del", "ins")
        ]
        assert found == marks


@pytest.mark.slow
def test_a_regrade_comes_with_its_evidence(browser, bubblewrap):
    story = Story([dropped(f"{FIX} && echo mended"), block(CHECK)])
    assert story.record() == "pass"
    with reporting(story.run, *PARSERS, "--execute", "--each-round") as address:
        tab = Tab(browser, address, viewport={"width": 390, "height": 800})
        page = tab.open("#/parser")
        assert tab.tiles()["Passed"] == "0 → 1 of 1 settled, 0 inconclusive"
        assert tab.violations() == []
        page.click("table[aria-label=Grades] td a")
        expect(page.locator(".facts").first).to_contain_text("FAIL → PASS")
        shown = page.inner_text("main")
        assert all(it in shown for it in ("exact", "exit code 0", "first differs at round 2"))
        assert page.inner_text(".card .from-tool pre").strip() == "mended"
        assert page.inner_text("ins").strip() == "+    return n / 2"
        assert tab.rows("The grade after each round")[0]["With the change"] == "PASS"
        assert tab.violations() == tab.faults == []
        page.click("h1 a")
        page.get_by_text("The grader").click()
        assert "AssertionError" in page.inner_text("details[open]")
