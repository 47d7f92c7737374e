"""A page sums in the browser. Its figures must be those of `cost`, which shares no code with it."""

import random
import re

import pytest
from browser import Tab, reporting, viewing
from odd_runs import GLUED, reply
from playwright.sync_api import expect
from support import JUNE_2025, conversation, exchange, make_run, reheard, reheard_json

from reheard.common.text import dollars, tokens

KEYS = [
    "model",
    "provider",
    "thread",
    "day",
    "week",
    "month",
    "tool",
    "task",
    "run",
    "result",
    "project",
    "variant",
]
COMPARED = """async ([key, first, second]) => {
    const [{ source }, { Catalog }, { armsOf, compare }] = await Promise.all(["source", "catalog", "paired"].map((name) => import(name)));
    const catalog = new Catalog(await source.runs());
    const arms = armsOf(catalog.matching(""), catalog.keys.get(key));
    return compare(arms.get(first), arms.get(second));
}"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Seeded runs with repeats, reruns, two models in one run, and calls that have no price."""
    folder, chance = tmp_path_factory.mktemp("seeded"), random.Random(7)
    for number in range(90):
        started, exchanges = JUNE_2025 + chance.randrange(45 * 86_400), []
        for step in range(chance.randint(1, 3)):
            model = chance.choices(["gpt-4o", "gpt-5-mini", "gpt-5-nano", "mystery"], [9, 9, 9, 1])[
                0
            ]
            prompt = None if chance.random() < 0.03 else chance.randrange(1000, 90_000)
            request = {"model": model, "messages": [{"role": "user", "content": f"{step}"}]}
            exchanges.append(
                exchange(request, reply("Hi.", prompt, model), started=started + step * 40_000)
            )
        make_run(
            folder / f"run-{number}",
            exchanges,
            tool=chance.choice(["one", "other", None]),
            task=f"task-{chance.randrange(14)}",
            result=chance.choice(["pass", "pass", "fail", None]),
            rerun_of="run-0" if chance.random() < 0.1 else None,
            labels={"variant": chance.choice("ab")} if chance.random() < 0.8 else {},
        )
    return folder


def flattened(value):
    if isinstance(value, dict):
        return [
            leaf
            for key in sorted(value)
            if value[key] is not None
            for leaf in flattened(value[key])
        ]
    return (
        [leaf for item in value for leaf in flattened(item)] if isinstance(value, list) else [value]
    )


def assert_as_in_cost(shown, row):
    cost = "unknown" if row["cost_usd"] is None else dollars(row["cost_usd"])
    is_part = row["unpriced_calls"] and row["cost_usd"] is not None
    assert shown["Cost"] == (f"≥ {cost}" if is_part else cost)
    assert (shown["Runs"].split()[0], shown["Calls"].split()[0]) == (
        f"{row['runs']:,}",
        f"{row['calls']:,}",
    )
    assert shown["Passed"].startswith(
        f"{row['passes']} of {row['graded']} " if row["graded"] else ""
    )
    if row["input"] is not None:
        used = sum(row[name] for name in ("input", "cache_read", "cache_write", "output"))
        assert shown["Tokens"].removeprefix("≥ ") == tokens(used)
    if row["passes"]:
        assert shown["Cost a pass"] == (
            dollars(row["cost_per_pass"]) if row["cost_per_pass"] else "unknown"
        )


@pytest.mark.slow
def test_groups_have_the_figures_of_cost_by_every_key(browser, runs):
    zone = "--timezone", "Asia/Kolkata"
    with reporting(runs, *zone) as address:
        tab = Tab(browser, address)
        for key in KEYS:
            tab.open(f"#/runs?by={key}&rows=500")
            shown = {row[key]: row for row in tab.rows("Groups")}
            expected = reheard_json("cost", runs, "--by", key, *zone)
            assert len(shown) == len(expected), key
            for row in expected:
                assert_as_in_cost(shown[str(row[key] or "none")], row)


@pytest.mark.parametrize("key", ["model", "tool", "variant"])
def test_a_comparison_is_that_of_cost(browser, runs, key):
    with viewing(runs) as address:
        page = Tab(browser, address).open()
        for expected in reheard_json("cost", runs, "--compare", key):
            found = page.evaluate(COMPARED, [key, expected.pop("first"), expected.pop("second")])
            assert flattened(found) == pytest.approx(flattened(expected), abs=1e-9)


def test_a_run_of_another_tool_leaves_the_comparison_of_models(browser):
    for task in range(8):
        conversation(f"runs/a{task}", [reply(prompt=10_000)], task=f"t{task}", result="pass")
        conversation(f"runs/b{task}", [reply(model="gpt-4o-mini")], task=f"t{task}", result="fail")
    conversation("runs/stray", [reply(model="mystery")], tool="stray", result="pass")
    conversation("runs/again", [reply(prompt=900_000)], task="t0", result="fail", rerun_of="a0")
    with reporting("runs") as address:
        page = Tab(browser, address).open()
        assert "8 won, 0 lost, 0 tied" in page.inner_text("#paired")
        assert page.inner_text("#paired").count("is unlikely to be chance") == 2
        assert "since their cost is unknown: mystery" in page.inner_text("#dots")
        dot, *_, last = [page.locator("circle").first, *page.locator("#dots text.x").all()]
        at, end = (float(it.get_attribute(name)[:-1]) for it, name in ((dot, "cx"), (last, "x")))
        assert float(last.text_content()[1:]) * at / end == pytest.approx(0.025)
        page.select_option("#choice-first", "gpt-4o-mini")
        page.select_option("#choice-second", "gpt-4o")
        expect(page.locator("#paired")).to_contain_text("0 won, 8 lost")


def test_cost_over_time_has_a_column_for_each_day_and_none_for_an_unknown(browser):
    for day, prompt in (0, 400_000), (9, None), (19, 800_000):
        request = {"model": "gpt-4o", "messages": [{"role": "user", "content": GLUED}]}
        make_run(
            f"runs/{day}",
            [exchange(request, reply(prompt=prompt), started=JUNE_2025 + day * 86_400)],
        )
    with reporting("runs") as address:
        chart = Tab(browser, address).open().locator(".chart").first
        assert chart.locator("text.x").all_text_contents() == ["2025-06-15", "2025-07-04"]
        ticks = {it.text_content(): it.get_attribute("y") for it in chart.locator("text.y").all()}
        bars = re.findall(r"M(\d+)[.\d]*,([\d.]+)", chart.locator("path.spent").get_attribute("d"))
        assert bars == [("0", ticks["$1"]), ("19", ticks["$2"])]
        assert chart.locator("path.unknown").get_attribute("d").startswith("M9.1,")


@pytest.mark.slow
@pytest.mark.parametrize("source", [viewing, reporting])
def test_the_real_runs(browser, corpus, source):
    reheard("import", corpus / "runs/mini-swe-agent", "--out", "runs")
    with source("runs") as address:
        tab = Tab(browser, address)
        page = tab.open("#/runs?by=model")
        mini, nano = (" ".join(row.values()) for row in tab.rows("Groups"))
        assert all(figure in mini for figure in ("26 of 50", "$1.7475", "9%"))
        assert all(figure in nano for figure in ("17 of 50", "$0.8911", "26%"))
        assert "13 won, 4 lost, 33 tied" in page.inner_text("#paired")
        for filter, count in ("PASS", 43), ("django-11790 nano", 1), ("sphinx-10323 nano", 1):
            tab.open().fill("#filter", filter)
            assert tab.tiles()["Runs"] == f"{count} of 100"
        page.click("table[aria-label=Runs] td a")
        page.wait_for_selector(".is-wasted")
        page.keyboard.press("n")
        expect(page.locator("[data-round='11']")).to_be_focused()
        assert (page.locator(".card").count(), page.locator(".is-wasted").count()) == (21, 10)
        assert tab.violations() == tab.faults == []


@pytest.mark.slow
def test_mixed_imports_show_every_call_of_every_thread(browser, corpus):
    for tool in (
        "aider",
        "atif",
        "claude-code",
        "codex",
        "mini-swe-agent-2",
        "swe-agent",
        "tomo-labs",
    ):
        reheard("import", corpus / "runs" / tool, "--out", "runs")
    with reporting("runs") as address:
        tab = Tab(browser, address)
        tab.open("#/runs?by=tool")
        shown = {row["tool"]: row for row in tab.rows("Groups")}
        for row in reheard_json("cost", "runs", "--by", "tool"):
            assert_as_in_cost(shown[row["tool"] or "none"], row)
        for run in reheard_json("runs", "runs"):
            page, cards = tab.open(f"#/run/{run['run']}"), 0
            threads = [it.get_attribute("href") for it in page.locator(".tree a").all()]
            for fragment in threads or [f"#/run/{run['run']}"]:
                while fragment:
                    cards += tab.open(fragment).locator(".card").count()
                    later = page.get_by_text("Later rounds")
                    fragment = later.count() and later.get_attribute("href")
            assert cards == run["calls"], run["run"]
        assert tab.faults == []
