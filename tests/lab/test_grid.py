from pathlib import Path

import pytest
from provider import response
from support import refusal, reheard, reheard_json, write

from reheard.lab.demo import stories

FIX = "```sh\nsed -i 's,//,/,' calc.py\n```"


@pytest.fixture
def suite(provider, bubblewrap):
    stories.write_task(Path("suite/tasks/half"))
    return write(
        "suite/suite.toml",
        f"""
        tasks = ["tasks/*"]
        models = ["gpt-4o"]
        upstream = "{provider.url}"
        [tools.acts]
        command = ["reheard", "agent", "--model", "{{model}}", "{{prompt}}"]
        [tools.cheats]
        command = "sh -c 'echo pass > check.py; reheard agent --parser none hi'"
        """,
    )


def results(rows):
    return [(row["tool"], row["result"], row["calls"]) for row in rows]


def test_an_outage_is_no_fail_and_only_it_is_paid_for_again(suite, provider):
    provider.script([FIX, "Done."])
    working = provider.answer
    provider.answer = lambda r: (
        working(r)
        if r.json["messages"][1]["content"] == "hi"
        else response({"error": "quota"}, 402)
    )
    done = reheard("grid", suite)
    assert done.stdout.endswith("acts: PASS 0/0, 1 error\ncheats: PASS 0/1\n")
    assert ("edited the tests" in done.stdout, "quota" in done.stderr, len(provider.seen)) == (
        True,
        True,
        2,
    )
    provider.answer = working
    for _ in range(2):
        rows = reheard_json("grid", suite)
        assert (results(rows), len(provider.seen)) == (
            [("acts", "pass", 2), ("cheats", "fail", 1)],
            4,
        )
    assert (rows[0]["model"], rows[0]["task"], rows[0]["cost_usd"]) == ("gpt-4o", "half", 0.007)


@pytest.mark.parametrize("budget", ["3 calls", "$0.01", "3k tokens"])
def test_a_budget_stops_the_spending_in_mid_cell(suite, provider, budget):
    provider.script(["```sh\nls\n```"])
    rows = reheard_json("grid", suite, "--jobs", "1", "--budget", budget)
    assert ([(row["result"], row["error"]) for row in rows], len(provider.seen)) == (
        [("error", "the budget is spent")] * 2,
        3,
    )


def test_a_bad_suite_or_tool_is_named(suite):
    text = suite.read_text()
    suite.write_text(text.replace("upstream", "upstraem"))
    assert "did you mean upstream?" in refusal("grid", suite)
    suite.write_text(text.replace("tasks/*", "gone/*"))
    assert "matches gone/*" in refusal("grid", suite)
    suite.write_text(text.partition("[tools.acts]")[0] + '[tools.x]\ncommand = ["no-such-tool"]')
    assert "no such program" in reheard_json("grid", suite)[0]["error"]


def test_a_cell_is_run_again_if_its_tool_or_task_changes_but_not_its_key(suite, provider):
    provider.script([FIX, "Done."])
    suite.write_text(suite.read_text() + 'env = { MY_TOKEN = "first-token-1" }\n')

    def calls_after(file, old, new):
        file.write_text(file.read_text().replace(old, new))
        provider.seen.clear()
        reheard("grid", suite)
        return len(provider.seen)

    assert calls_after(suite, "", "") == 3
    assert calls_after(suite, "first-token-1", "other-token-2") == 0
    assert calls_after(suite, "none hi", "none hello") == 1
    assert calls_after(suite, "none hello", "none hi") == 0
    assert calls_after(Path("suite/tasks/half/hidden/check.py"), "3.5", "3.50") == 3
