import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from provider import chat
from support import PROJECT, conversation, needs, reheard

from reheard.analysis import Bill, report
from reheard.analysis.report import charts
from reheard.analysis.rounds import causes, findings_frame
from reheard.replay.audit import audit

MARKUP = "</pre></script></svg><img src=x onerror=\"document.title='ran'\">$\\frac$ {{ 7 * 7 }}"
STALLED = chat("Let me start by exploring the repository.")["choices"]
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
    assert "The charts show the 8 most expensive" in page
    assert "too many pairs" in page
    assert "6 runs are left out of this list, and 2 are listed without their rounds" in page


def test_runs_with_no_call_or_no_price(opened):
    conversation("runs/empty", [])
    assert "0 calls" in opened().inner_text("main")
    conversation("runs/unknown", ["Done."], model="mystery", result="pass")
    assert "no known price: 1 call to mystery" in opened().inner_text("main")


@pytest.mark.slow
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


def read_off(chart, x, y):
    """A point's values by the axes' labels, as a reader would take them."""
    values = []
    for axis, position in ("x", x), ("y", y):
        first, *_, last = chart.locator(f"text.{axis}").all()
        label = last.text_content().strip("$%").replace("k", "e3")
        start, end = (float(tick.get_attribute(axis)) for tick in (first, last))
        values.append(float(label) * (float(position) - start) / (end - start))
    return values


def reply(prompt_tokens, model="gpt-4o"):
    body = chat("Done.", model, usage={"prompt_tokens": prompt_tokens, "completion_tokens": 0})
    if prompt_tokens is None:
        del body["usage"]
    return body


def test_a_dot_stands_at_the_cost_and_pass_rate_of_the_graded_runs(opened):
    # gpt-4o's input is $2.50 a million. The rerun and the ungraded run count in neither figure.
    conversation("runs/a", [reply(10_000)], result="pass")
    conversation("runs/b", [reply(30_000)], result="fail")
    conversation("runs/c", [reply(90_000)], result="pass", rerun_of="a")
    conversation("runs/d", [reply(90_000)])
    chart = opened().locator("figure").first
    dot = chart.locator("circle")
    at = read_off(chart, dot.get_attribute("cx"), dot.get_attribute("cy"))
    assert at == pytest.approx([0.05, 50], rel=0.01)


def test_an_unknown_is_not_drawn_as_zero(opened):
    gappy = [reply(1000), reply(2000), reply(None), reply(4000)]
    conversation("runs/a", gappy, tool="gappy", result="pass")
    conversation("runs/b", [reply(None)], tool="silent", result="pass")
    conversation("runs/c", [reply(500)], tool="whole", result="fail")
    scatter, curves = opened().locator("figure").all()
    assert scatter.locator("circle").count() == 1
    assert "unknown: gappy, silent." in scatter.inner_text()
    assert "unknown: silent." in curves.inner_text()
    paths = curves.locator("g", has_text="gappy").locator("path").all()
    lines = [re.findall(r"([\d.]+),([\d.]+)", path.get_attribute("d")) for path in paths]
    drawn = [[[round(n) for n in read_off(curves, *point)] for point in line] for line in lines]
    assert drawn == [[[1, 1000], [2, 2000]], [[4, 4000]]]


def test_a_wasted_round_with_no_usage_has_no_cost_and_no_tokens():
    bill = Bill([conversation("runs/a", [reply(1000), reply(None) | {"choices": STALLED}])])
    found = [audit(bill.runs[0])]
    (row,) = bill.by(["model"], [(0, one.seq) for one in found[0]]).to_dicts()
    assert (row["cost_usd"], row["wasted_cost_usd"]) == (0.0025, None)
    assert causes(findings_frame(bill, found))["tokens"].to_list() == [None]
    assert bill.by(["model"], [])["wasted_cost_usd"].to_list() == [0]


@given(st.floats(1e-8, 1e12))
def test_an_axis_holds_its_value_on_a_few_distinct_ticks(cost):
    runs = pl.DataFrame({"arm": "a", "result": "pass", "cost_usd": cost, "unpriced_calls": 0})
    axis = charts.cost_against_passes(["a"], runs).x
    assert axis.largest / 3 < cost <= axis.largest
    assert 3 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 7
