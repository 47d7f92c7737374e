"""The live viewer, on runs that change while a page is open."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from browser import Tab, viewing
from odd_runs import GLUED
from playwright.sync_api import expect
from provider import chat
from support import REHEARD, conversation, eventually, exchange, reheard, serving, write

from reheard.lab.demo import stories
from reheard.traces import Summary
from reheard.traces.ingest.capture import capture
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.redactor import Redactor

expect.set_options(timeout=30_000)


def ask(proxy, messages):
    body = {"model": "gpt-4o", "messages": messages}
    answer = httpx.post(f"{proxy.url}/v1/chat/completions", json=body).json()
    messages += [answer["choices"][0]["message"], {"role": "user", "content": "SyntaxError: ```"}]


def test_new_runs_calls_and_findings_appear_without_a_reload(browser, provider):
    provider.script([GLUED.replace("sh", "python", 1), "x\n" * 400 + "Second.", "Third."])
    Path("runs").mkdir()
    messages = [{"role": "user", "content": "Go."}]
    with viewing("runs") as address:
        listing = Tab(browser, address).open()
        assert "No run yet" in listing.inner_text("main")
        with serving("--upstream", provider.url, out="runs/deep/down") as proxy:
            expect(listing.locator(".badge.live")).to_have_text("recording")
            tab = Tab(browser, address)
            page = tab.open(listing.get_attribute("td a", "href"))
            ask(proxy, messages)
            expect(page.locator(".card")).to_have_count(1)
            ask(proxy, messages)
            expect(page.locator(".is-wasted")).to_have_count(1)
            page.click(".unfold")
            ask(proxy, messages)
            expect(page.locator(".card").last).to_contain_text("Third.")
            assert page.locator(".unfold").count() == 0
            expect(listing.locator("[aria-label=Runs] [data-title=Cost]")).to_have_text("$0.0105")
            expect(listing.locator("td[data-title=Wasted]")).to_contain_text("$0.0035")
        expect(page.locator(".empty")).to_have_text("The thread ends here.")
        expect(listing.locator("td[data-title=Ended]")).to_have_text("finished")
        assert tab.faults == []
        shutil.rmtree("runs/deep")
        expect(listing.locator(".empty")).to_contain_text("No run yet")
        expect(page.locator("#trouble")).to_contain_text("There is no run")
    expect(listing.locator("#trouble")).to_contain_text("The viewer has stopped")


def test_a_killed_recorder_is_seen_and_its_run_is_not_written_to(browser, provider):
    with serving("--upstream", provider.url) as proxy, viewing("run") as address:
        ask(proxy, [{"role": "user", "content": "Go."}])
        page = Tab(browser, address).open()
        expect(page.locator("td[data-title=Calls]")).to_have_text("1")
        files = {path: path.read_bytes() for path in Path("run").iterdir()}
        proxy.process.kill()
        expect(page.locator("td[data-title=Ended]")).to_have_text("cut short")
        page.click("td a")
        expect(page.locator(".notice")).to_contain_text("its recorder was killed")
        assert {path: path.read_bytes() for path in Path("run").iterdir()} == files


def test_a_long_run_is_read_a_page_at_a_time(browser):
    replies = [f"```sh\necho {n}\n```" for n in range(1, 121)]
    replies[109] = GLUED.replace("sh", "python", 1)
    feedback = ["SyntaxError: ```" if n == 110 else f"printed {n}" for n in range(1, 121)]
    conversation("runs/long", replies, feedback)
    with viewing("runs") as address:
        page = Tab(browser, address).open("#/run/long")
        assert page.locator(".card").count() == 50
        assert page.locator(".from-tool pre").last.inner_text() == "printed 50"
        page.keyboard.press("n")
        expect(page.locator("[data-round='110']")).to_be_focused()
        page.fill("#go-to", "51")
        page.keyboard.press("Enter")
        expect(page.locator("[data-round='51']")).to_be_focused()
        page.keyboard.press("k")
        expect(page.locator("[data-round='50']")).to_be_focused()


def test_a_secret_that_is_removed_late_leaves_the_open_page(browser, provider):
    secret = "zq81hv0w7k2m9x4p"
    with serving("--upstream", provider.url) as proxy, viewing("run") as address:
        ask(proxy, [{"role": "user", "content": f"It printed {secret} here."}])
        page = Tab(browser, address).open(f"#/run/{proxy.run.id}")
        expect(page.locator(".from-user")).to_contain_text(secret)
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Other."}]}
        httpx.post(f"{proxy.url}/v1/chat/completions", json=body, headers={"x-api-key": secret})
        expect(page.locator("main")).not_to_contain_text(secret)
        expect(page.locator(".from-user").first).to_contain_text("It printed")


def test_half_a_line_of_a_run_that_is_being_recorded_is_not_damage():
    writer = RunWriter(Path("run"), Summary(id="run"))
    writer.add(capture(exchange({"model": "m", "messages": []}, chat("Hi.")), Redactor()))
    with writer.run.trace.open("ab") as trace:
        trace.write(b'{"v":1,"seq":2,')
    assert (len(list(writer.run.calls())), writer.run.notices) == (1, [])
    run = writer.finish()
    assert len(list(run.calls())) == 1
    assert "line 2 is damaged" in run.notices[0]


@pytest.mark.slow
def test_record_opens_its_run_and_still_ends_with_the_tools_code(browser, provider, monkeypatch):
    opener = write("opener", '#!/bin/sh\necho "$1" > draft && mv draft opened\n')
    opener.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(opener.absolute()))
    tool = """if True:
        import httpx, os, sys
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Go."}]}
        httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
        input()
        sys.exit(7)
    """
    command = [
        REHEARD,
        "record",
        "--view",
        "--upstream",
        provider.url,
        "--",
        sys.executable,
        "-c",
        tool,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as it:
        eventually(Path("opened").exists, 60)
        address, _, fragment = Path("opened").read_text().strip().partition("#")
        page = Tab(browser, address).open(f"#{fragment}")
        expect(page.locator(".card")).to_contain_text("Hello.")
        said = it.communicate("\n", timeout=60)[1]
    assert it.returncode == 7
    assert re.search(r"watch it at (\S+)", said)[1] == page.url != f"{address}#{fragment}"


def test_the_page_moves_to_the_main_thread_once_that_is_known(browser, provider):
    provider.script(["```sh\nls\n```"])
    with serving("--upstream", provider.url) as proxy, viewing("run") as address:
        ask(proxy, [{"role": "user", "content": "Give this a title."}])
        page = Tab(browser, address).open(f"#/run/{proxy.run.id}")
        messages = [{"role": "user", "content": "Do the work."}]
        for _ in range(2):
            ask(proxy, messages)
        expect(page.locator(".card")).to_have_count(2)
        assert page.inner_text(".from-user pre") == "Do the work."


@pytest.mark.slow
def test_the_cells_of_a_grid_appear_as_it_runs(browser, provider, bubblewrap):
    provider.script(["```sh\nsed -i 's,//,/,' calc.py\n```", "Done."])
    stories.write_task(Path("half"))
    suite = f"""
        tasks = ["half"]
        models = ["gpt-4o", "gpt-5"]
        upstream = "{provider.url}/v1"
        tools.ours.command = "reheard agent --model {{model}} Go"
    """
    Path("cells").mkdir()
    with viewing("cells") as address:
        tab = Tab(browser, address)
        page = tab.open()
        reheard("grid", write("suite.toml", suite), "--out", "cells")
        expect(page.locator("[aria-label=Runs] .badge.pass")).to_have_count(2)
        expect(page.locator("#trouble")).to_be_empty()
