"""The pages in Chromium. Each test runs on the live viewer and on a report."""

import re
from contextlib import chdir
from urllib.parse import quote

import pytest
from browser import Tab, reporting, viewing
from odd_runs import MARKUP, PIXEL, odd_runs
from playwright.sync_api import expect

ODD_NAME = quote("a #?%&b", safe="")
PAGES = [
    "#/runs",
    "#/runs?by=tool&and=model&compare=tool",
    "#/run/rich",
    "#/run/idle",
    f"#/run/{ODD_NAME}",
    "#/diff/rich/gappy",
    "#/search?text=script",
    "#/parser",
    "#/nowhere",
]


@pytest.fixture(scope="module", params=[viewing, reporting])
def address(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    odd_runs(folder / "runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REHEARD_HOME", str(folder / "home"))
        with chdir(folder), request.param(folder / "runs", "--baseline", "commonmark") as found:
            yield found


@pytest.fixture
def tab(browser, address):
    opened = Tab(browser, address)
    yield opened
    opened.page.context.close()
    assert opened.faults == []


def by_tool(tab):
    tab.open()
    return {row["Tool"]: row for row in tab.rows("Runs")}


def test_an_unknown_is_never_zero_and_a_part_is_never_the_whole(tab):
    figures = {tool: (row["Tokens"], row["Cost"]) for tool, row in by_tool(tab).items()}
    assert figures["gappy"] == ("≥ 7,000", "≥ $0.0175")
    assert figures["silent"] == ("unknown", "unknown")
    assert figures["mystery"] == ("1,000", "unknown")
    assert figures["refused"] == figures["idle"] == ("none", "none billed")
    assert tab.tiles()["Cost"].endswith("3 unpriced calls")
    assert "no known price: 1 call to mystery" in tab.page.inner_text("main")
    tab.open("#/run/silent")
    assert tab.tiles()["Cost"] == "unknown 1 unpriced call"
    assert "tokens unknown" in tab.page.inner_text(".figures")
    assert "cost unknown" in tab.page.inner_text(".figures")


def test_the_table_has_endings_failures_every_model_and_wasted_dollars(tab):
    rows = by_tool(tab)
    assert (rows["idle"]["Ended"], rows["refused"]["Calls"]) == ("crash", "2 2 failed")
    assert rows["agent"]["Model"] == "gpt-4o, gpt-4o-mini"
    assert rows["agent"]["Wasted"] == "$0.0150 8%, 1 round"
    tab.open("#/runs?by=model&filter=tool%3Dagent")
    costs = {row["model"]: row["Cost"] for row in tab.rows("Groups")}
    assert costs == {"gpt-4o": "$0.0475", "gpt-4o-mini": "$0.1500"}


def test_sorting_puts_unknowns_last_either_way(tab):
    page = tab.open()
    for order, first in ("descending", "agent"), ("ascending", MARKUP):
        page.click("#sort-Cost")
        expect(page.locator("th[aria-sort]")).to_have_attribute("aria-sort", order)
        rows = tab.rows("Runs")
        assert rows[0]["Tool"] == first
        assert {row["Cost"] for row in rows[-4:]} == {"unknown", "none billed"}


@pytest.mark.parametrize(
    ("filter", "runs"),
    [
        ("PASS", 2),
        ("chart GAPPY", 1),
        ("model=GPT-4o-mini", 1),
        ("wasted=bad-call", 1),
        ("task=", 4),
        ("zebra", 0),
    ],
)
def test_filters(tab, filter, runs):
    page = tab.open()
    page.fill("#filter", filter)
    assert tab.tiles()["Runs"] == f"{runs} of 7"
    page.reload()
    tab.settled()
    assert tab.tiles()["Runs"] == f"{runs} of 7"


def test_a_filter_with_an_unknown_key_says_so(tab):
    tab.open().fill("#filter", "modle=x")
    assert "There is no key modle" in tab.page.inner_text(".notice")


def test_a_run_shows_who_said_what_in_full(tab):
    page = tab.open("#/run/rich")
    assert page.locator(".who:visible").all_inner_texts() == [
        *(
            "System prompt",
            "2 tools offered",
            "User",
            "Image",
            "Image",
            "Reasoning",
            "Call to bash",
        ),
        *("Result of bash", "Error", "Call to task", "Result of task", "Call to nosuch"),
        *("Result of nosuch", "Refusal"),
    ]
    assert page.locator(".call dd").first.inner_text() == 'echo "größe" \\\n  | wc'
    assert "HTTP 500: The server is on fire." in page.inner_text(".error")
    assert page.get_attribute("img", "src") == PIXEL
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [1]
    assert "step limit" in page.inner_text(".about")
    page.click(".unfold")
    output = page.locator(".from-tool pre").first.text_content()
    assert output == "".join(f"line {n}\n" for n in range(300))


def test_a_changed_request_is_marked_where_the_cache_broke(tab):
    page = tab.open("#/run/rich")
    third = page.locator(".round", has=page.locator("[data-round='3']"))
    assert "0 tokens came from the cache, which had held 2,000" in third.inner_text()
    third.get_by_text("The system prompt changed").click()
    assert [third.locator(tag).all_inner_texts() for tag in ("del", "ins")] == [
        ["Monday"],
        ["Tuesday"],
    ]
    assert page.get_by_text("The cache broke").count() == 1


def test_a_subagent_stands_under_the_round_that_started_it(tab):
    page = tab.open("#/run/rich")
    assert "from round 2, 1 call, $0.1500" in page.inner_text(".tree li li")
    page.click(".tree li li a")
    expect(page.locator(".card")).to_have_count(1)
    assert "There are three." in page.inner_text(".card")


def test_the_curve_has_a_gap_where_tokens_are_unknown(tab):
    chart = tab.open("#/run/gappy").locator(".chart")
    ticks = {
        it.text_content(): float(it.get_attribute("y")) for it in chart.locator("text.y").all()
    }
    bars = re.findall(r"M([\d.]+),([\d.]+)", chart.locator("path.spent").get_attribute("d"))
    read_off = {
        int(float(x)) + 1: 4000 * (float(y) - ticks["0"]) / (ticks["4K"] - ticks["0"])
        for x, y in bars
    }
    assert read_off == pytest.approx({1: 1000, 2: 2000, 4: 4000})
    assert chart.locator("path.unknown").get_attribute("d").startswith("M2.1,")


def test_keys_lead_to_a_wasted_round_whose_address_survives_reload_and_back(tab):
    page = tab.open("#/runs?filter=rich")
    page.focus("#sort-Wasted")
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    page.wait_for_selector(".is-wasted")
    page.keyboard.press("n")
    expect(page.locator(".is-wasted")).to_be_focused()
    assert page.url.endswith("#/run/rich?thread=1&round=3")
    page.keyboard.press("j")
    expect(page.locator("[data-round='4']")).to_be_focused()
    page.go_back()
    page.reload()
    expect(page.locator(".is-wasted")).to_be_in_viewport()
    page.go_back()
    page.go_back()
    expect(page.locator("#filter")).to_have_value("rich")


def test_search_marks_a_hit_and_leads_to_it_inside_a_long_text(tab):
    page = tab.open()
    page.keyboard.press("/")
    page.keyboard.type("LINE 150\n")
    expect(page.locator("#found")).to_have_text("1 round in 1 run")
    assert page.inner_text("mark") == "line 150"
    page.click(".hits a")
    expect(page.locator(".round mark")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("text", "hits"),
    [
        ('"GRÖßE" \\', ["Round 1 Call to bash"]),
        ("tuesday", ["Round 3 The system prompt changed"]),
        ("you are careful", ["Round 1 System prompt"]),
        ("on fire", ["Round 2 Error"]),
        ("count the tests", ["Round 2 Call to task", "Round 1, thread 2 User"]),
        ("cache_write", []),
    ],
)
def test_both_sources_find_the_same_rounds(tab, text, hits):
    page = tab.open(f"#/search?text={quote(text)}")
    places = page.locator(".hits li > :not(code)").all_inner_texts()
    assert [" ".join(pair) for pair in zip(places[::2], places[1::2], strict=True)] == hits


def test_search_also_finds_a_run_by_its_name(tab):
    tab.open("#/search?text=gappy").click("#named .button")
    expect(tab.page.locator(".card")).to_have_count(4)


def test_two_ticked_runs_stand_side_by_side(tab):
    page = tab.open()
    page.check("#pick-gappy")
    page.click("#pick-silent")
    expect(page.locator("#parting")).to_have_text(
        "The requests are the same while both go on. The replies part at round 1. Only one run has round 2."
    )
    left, right = (card.bounding_box() for card in page.locator(".card").all()[:2])
    assert left["y"] == right["y"] and left["x"] < right["x"]
    assert page.get_by_text("Second run: no such round").count() == 3


def test_a_parser_change_is_grouped_by_cause_and_marked(tab):
    page = tab.open("#/parser")
    (cause,) = tab.rows("Causes")
    assert (cause["Cause"], cause["Rounds"], cause["Cost"][0]) == (
        "close glued to the next opener",
        "4",
        "≥",
    )
    assert "``````" in "".join(page.locator(".card").last.locator("del").all_inner_texts())


@pytest.mark.parametrize(
    "fragment",
    [
        "#/runs?by=tool",
        f"#/run/{ODD_NAME}",
        f"#/diff/{ODD_NAME}/silent",
        "#/parser",
        "#/search?text=onerror",
    ],
)
def test_recorded_text_stays_text(tab, fragment):
    page = tab.open(fragment)
    assert MARKUP[:40] in page.inner_text("main")
    assert page.locator("img").count() == 0
    assert page.title().endswith("reheard")
    assert not re.search("[\x1b\u202e]", page.inner_text("main"))


@pytest.mark.slow
@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (1024, "light"), (1400, "dark")])
def test_every_page_fits_and_passes_axe(browser, address, width, scheme):
    tab = Tab(browser, address, viewport={"width": width, "height": 800}, color_scheme=scheme)
    for fragment in PAGES:
        page = tab.open(fragment)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, fragment
        sizes = "[...document.querySelectorAll('svg text')].map(it => it.getBoundingClientRect().height)"
        assert min(page.evaluate(sizes), default=12) >= 12, fragment
        assert tab.violations() == [], fragment
    assert tab.faults == []
