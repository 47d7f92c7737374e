import os
import shlex
import sys
from pathlib import Path

import pytest
from provider import chat, response
from support import conversation, refusal, reheard, reheard_json, write

from reheard.common.errors import InputError
from reheard.lab.demo import stories
from reheard.lab.grid.fingerprint import tool_fingerprint
from reheard.lab.grid.options import read_options
from reheard.lab.grid.suite import load_suite
from reheard.traces.store.run import Run

FIX = "```sh\nsed -i 's,//,/,' calc.py\n```"
FIRST_TASK = """
prompt = "x"
workspace = "repo"
hidden = "hidden"
grade = "sh check.sh"
timeout = "1m"
"""
FIRST_SUITE = """
tasks = ["tasks/*"]
effort = "low"
set = { store = false }
env = { A = 1, MY_TOKEN = "t" }
[tools.a]
command = "sh -c true"
grade = "A=1 true"
"""
FIRST_FINGERPRINT = "6a8ddb722d34ff576fb6ad1a13efa07029545053219e859109ddf89654648e89"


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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replies", "message", "result"),
    [
        (1, "prompt is too long", "fail"),
        (1, "Your credit balance is too low to access the API.", "error"),
        (0, "gpt-4o is not a valid model ID", "error"),
    ],
)
def test_a_400_is_a_fail_only_if_the_tool_brought_it_about(
    suite, provider, replies, message, result
):
    answers = [response(chat("```sh\nls\n```"))] * replies
    provider.answer = lambda _: answers.pop() if answers else response({"error": message}, 400)
    suite.write_text(suite.read_text().partition("[tools.cheats]")[0])
    (row,) = reheard_json("grid", suite)
    assert row["result"] == result


@pytest.mark.slow
def test_a_model_that_never_answers_is_no_fail(suite, provider):
    provider.answer = lambda _: b""
    tool = "curl -s --max-time 3 --data {} {base_url}/chat/completions"
    suite.write_text(suite.read_text().partition("[tools.acts]")[0] + f"tools.a.command = {tool!r}")
    (row,) = reheard_json("grid", suite)
    assert (row["result"], row["error"]) == ("error", "the model never began to answer")


def test_a_task_with_no_grader_is_refused_before_anything_is_spent():
    write("t/task.toml", 'prompt = "x"\nworkspace = "."')
    suite = write("suite.toml", 'tasks = "t"\nmodels = "m"\ntools.a.command = "true"\n')
    with pytest.raises(InputError, match="the task t has no grader"):
        load_suite(suite)
    suite.write_text(suite.read_text() + 'grade = "true"')
    assert [cell.name for cell in load_suite(suite)] == ["t/a/m/1"]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("tasks =\u00a0[]", "no-break space"),
        ("tasks = \u201ct\u201d", "left double quotation mark"),
    ],
)
def test_a_character_pasted_from_a_web_page_is_named(line, name):
    with pytest.raises(InputError, match=f"line 2, .*; retype the {name} there"):
        load_suite(write("suite.toml", f"repeats = 1\n{line}"))


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["3 calls", "$0.01", "3k tokens"])
def test_a_budget_stops_the_spending_in_mid_cell(suite, provider, budget):
    provider.script(["```sh\nls\n```"])
    rows = reheard_json("grid", suite, "--jobs", "1", "--budget", budget)
    assert ([(row["result"], row["error"]) for row in rows], len(provider.seen)) == (
        [("error", "the budget is spent")] * 2,
        3,
    )


@pytest.mark.slow
def test_a_bad_suite_or_tool_is_named(suite):
    text = suite.read_text()
    suite.write_text(text.replace("upstream", "upstraem"))
    assert "did you mean upstream?" in refusal("grid", suite)
    suite.write_text(text.replace("tasks/*", "gone/*"))
    assert "matches gone/*" in refusal("grid", suite)
    suite.write_text(text.partition("[tools.acts]")[0] + '[tools.x]\ncommand = ["no-such-tool"]')
    assert "no such program" in reheard_json("grid", suite)[0]["error"]


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_cell_is_run_again_if_its_tools_code_changes(suite, provider):
    provider.script([FIX, "Done."])
    write("suite/tools/agent.py", "import os, choice\nos.execvp('reheard', choice.WORDS)")
    choice = write("suite/tools/choice.py", "WORDS = 'reheard agent --parser none go'.split()")
    text = suite.read_text().partition("[tools.acts]")[0]
    suite.write_text(text + '[tools.own]\ncommand = "python3 tools/agent.py"')
    done = reheard("grid", suite)
    assert "AssertionError" in done.stdout  # the grader's own words
    choice.write_text(choice.read_text().replace("--parser none", ""))
    assert results(reheard_json("grid", suite)) == [("own", "pass", 2)]


@pytest.mark.parametrize(
    ("command", "changed", "is_seen"),
    [
        ("python -u tools/a.py", "tools/a.py", True),
        ("python tools/a.py", "tools/deep.py", True),
        ("python tools/a.py", "tools/other_tool.py", False),
        ("python tools/a.py", "site/installed/core.py", True),
        ("python tools/a.py --config=tools/a.yaml", "tools/a.yaml", True),
        ("sh -c 'cd .; python tools/a.py'", "tools/deep.py", True),
        ("python -m installed", "site/installed/core.py", True),
        ("python -m installed", "site/installed/__pycache__/core.pyc", False),
        ("console-script", "site/installed/core.py", True),
        ("wrapper", "site/installed/core.py", True),
        ("npm-tool", "node_modules/@x/tool/lib/core.js", True),
        ("npm-tool", "node_modules/@x/other/index.js", False),
        ("binary", "bin/binary", True),
    ],
)
def test_what_counts_as_a_tools_code(command, changed, is_seen, tmp_path):
    write("tools/a.py", "import json, helper")
    write("tools/helper.py", "from deep import x\nimport installed.core")
    write("site/installed/__init__.py", "raise SystemExit('it must not be imported')")
    programs = {
        "bin/console-script": f"#!{sys.executable}\nfrom installed.core import main",
        "bin/wrapper": '#!/bin/sh\nexec console-script "$@"',
        "bin/binary": "\x7fELF",
        "node_modules/@x/tool/cli.js": "#!/usr/bin/env node",
    }
    for name, text in programs.items():
        write(name, text).chmod(0o755)
    Path("bin/npm-tool").symlink_to(tmp_path / "node_modules/@x/tool/cli.js")
    variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "PYTHONPATH": f"{tmp_path}/site"}

    def fingerprint_with(text):
        write(changed, text)
        return tool_fingerprint(shlex.split(command), tmp_path, variables, [], [])

    assert (fingerprint_with("one") != fingerprint_with("two")) is is_seen


def test_a_grid_of_the_first_release_still_opens(provider, bubblewrap):
    """That release wrote this fingerprint for this suite, and none of the tool."""
    write("tasks/t/repo/v", "old\n")
    write("tasks/t/hidden/check.sh", "grep -q new v\n")
    write("tasks/t/task.toml", FIRST_TASK)
    write("suite.toml", FIRST_SUITE)
    attempt = Path("grid/t/a/-/1/attempt-001")
    conversation(attempt, ["Done."], result="pass")
    write(attempt.with_suffix(".question"), FIRST_FINGERPRINT)
    rows = reheard_json("grid", "suite.toml", "--out", "grid")
    assert [(row["run"], row["result"]) for row in rows] == [(Run(attempt).id, "pass")]


def test_a_suites_values_may_be_written_as_on_the_command_line():
    table = {
        "env": {"A": 1},
        "set": {"n": [1]},
        "header": {"X-A": "b"},
        "host": ["h"],
        "timeout": 60,
    }
    words = {"env": "A=1", "set": ["n=[1]"], "header": ["X-A: b"], "host": "h", "timeout": "1m"}
    assert read_options(table) == read_options(words)
    assert read_options({"max_memory": "1GB"}).max_memory == 2**30
    with pytest.raises(ValueError, match="env: write it as"):
        read_options({"env": ["A"]})


def test_a_loop_that_is_cut_off_is_a_fail(suite, provider):
    provider.script(["```sh\nls\n```"])
    suite.write_text("max_repeats = 2\n" + suite.read_text().partition("[tools.cheats]")[0])
    (row,) = reheard_json("grid", suite)
    assert (row["result"], row["error"], len(provider.seen)) == ("fail", None, 3)
