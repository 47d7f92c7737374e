"""`replay --execute` on an agent that shares no code with it, beside the fixed agent's true grade."""

import json
from pathlib import Path

import pytest
from story import AGENT, CHECK, FILES, FIX, PARSERS, PYTHON, Retry, Story, block, dropped
from support import refusal, reheard, reheard_json, write

from reheard.lab.replay import rescore
from reheard.traces import find_runs

pytestmark = pytest.mark.usefixtures("bubblewrap")
LOOK = block("ls")
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git add -A && git diff --cached"


def claim(outcome):
    return outcome["before"], outcome["after"], outcome["evidence"]


def test_the_evidence_of_a_flip_can_be_read():
    story = Story(
        [LOOK, block("cat calc.py"), dropped(f"{FIX} && echo patched"), block("cat calc.py")]
    )
    assert story.record() == "pass"
    outcome = story.outcome()
    assert claim(outcome) == ("fail", "pass", "exact")
    assert (outcome["fidelity"], outcome["diverged_at"]) == ({"reproduced": 3, "rounds": 3}, 4)
    assert [(it["round"], it["exit_code"], it["output"]) for it in outcome["actions"]] == [
        (3, 0, "patched\n")
    ]
    shown = reheard("replay", story.run, "--execute", *PARSERS).stdout
    for line in (
        "round 3, exit code 0",
        "| patched",
        "grader: PASS",
        "| +    return n / 2",
        "diverges at round 4",
    ):
        assert line in shown


@pytest.mark.parametrize(
    ("way", "replies", "truth", "state"),
    [
        ("shell", [block("F=calc.py"), block("cat $F </dev/null"), dropped("sed -i 's,//,/,' $F")], "pass", "kept"),
        ("fresh", [block("cd .git"), LOOK, dropped(FIX)], "pass", "fresh"),
        ("python", [block("s = open('calc.py').read()", "python"), block("print(s)", "python"), dropped("open('calc.py', 'w').write(s.replace('//', '/'))", "python")], "pass", "kept"),
        ("dash", [block("echo {a,b}"), dropped(f"[[ 1 ]] && {FIX}")], "fail", "fresh"),
    ],
)  # fmt: skip
def test_the_recording_tells_how_the_tool_ran_its_actions(way, replies, truth, state):
    story = Story(replies, way)
    assert story.record() == truth
    outcome = story.outcome()
    assert (outcome["after"], outcome["state"]) == (truth, state)


@pytest.mark.parametrize(
    ("way", "replies", "option"),
    [
        (
            "shell",
            [block("cd .git"), dropped("echo 'half = lambda n: n / 2' > calc.py")],
            ["--state", "kept"],
        ),
        ("dash", [LOOK, dropped(f"[[ 1 ]] && {FIX}")], ["--shell", "sh"]),
    ],
)
def test_where_the_recording_does_not_tell_the_user_can(way, replies, option):
    story = Story(replies, way, style="bare")
    assert story.record() == "fail"
    outcome = story.outcome()
    assert (outcome["after"], option[0] in outcome["reason"], outcome["passing_rounds"]) == (
        None,
        True,
        [],
    )
    assert story.outcome(*option)["after"] == "fail"


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (f"curl -s {{url}} >/dev/null 2>&1 && {FIX}", "tried to reach the network"),
        (f"{FIX}; curl -sf {{url}} && git checkout calc.py", "tried to reach the network"),
        (f"test -e {{outside}} && {FIX}", "the sandbox lacks /"),
        (f'test "${{{{#DB_PASSWORD}}}}" = 16 && {FIX}', "DB_PASSWORD, whose secret is not kept"),
        (f"(sleep 0.9; {FIX}) &", "it left a process running"),
        (f"sleep 2 && {FIX}", "it ran for over 1 s"),
    ],
)
def test_a_result_that_the_sandbox_caused_is_no_claim(action, cause, provider):
    action = action.format(url=provider.url, outside=write("elsewhere/data", "").absolute())
    story = Story([LOOK, dropped(action)], variables={"DB_PASSWORD": "Plant3d-4-a-test"})
    truth = story.record()
    outcome = story.outcome("--action-timeout", "1" if "ran for over" in cause else "60")
    assert (outcome["after"], outcome["replayed"] != truth) == (None, True)
    assert (cause in outcome["reason"], outcome["advice"], outcome["passing_rounds"]) == (
        True,
        None,
        [],
    )


def test_a_file_outside_is_noticed_in_a_script_and_under_the_home_folder():
    home = write("me/.conf", "").parent.absolute()
    script = f"import os, pathlib\nif (pathlib.Path.home() / '.conf').exists(): os.system({FIX!r})"
    story = Story(
        [dropped("python3 fix.py")], files=FILES | {"fix.py": script}, variables={"HOME": str(home)}
    )
    assert story.record() == "pass"
    assert f"the sandbox lacks {home}/.conf" in story.outcome()["reason"]


@pytest.mark.parametrize(("test", "after"), [("$MODE = on", "pass"), ("${#API_KEY} = 21", None)])
def test_an_ignored_env_file_serves_with_dummies(test, after):
    files = FILES | {".gitignore": ".env", ".env": "MODE=on\nAPI_KEY=Zq00Plant3dV4lue9xK71\n"}
    story = Story([dropped(f". ./.env && [ {test} ] && {FIX}")], files=files)
    assert story.record() == "pass"
    assert story.outcome()["after"] == after


def test_actions_get_the_runs_variables_and_programs_and_no_others(monkeypatch):
    program = write("own/bin/fix", f'#!/bin/sh\n[ "$MODE$LATER" = on ] && {FIX}').absolute()
    program.chmod(0o755)
    story = Story(
        [LOOK, dropped("fix")], variables={"MODE": "on", "PATH": f"{program.parent}:/usr/bin:/bin"}
    )
    assert story.record() == "pass"
    monkeypatch.setenv("LATER", "set")
    assert story.outcome()["after"] == "pass"


def test_a_grader_that_fails_for_another_reason_is_no_control():
    data = write("elsewhere/data", "").absolute()
    story = Story(
        [dropped(FIX)], files=FILES | {"check.py": f"open({str(data)!r})\n" + FILES["check.py"]}
    )
    assert story.record() == "pass"
    outcome = story.outcome()
    assert (outcome["after"], "fails in another way" in outcome["reason"]) == (None, True)
    assert story.outcome("--mount", data)["after"] == "pass"


@pytest.mark.slow
def test_a_grader_that_passes_now_and_then_gives_no_flip():
    check = "import os, random; assert os.path.exists('notes') and random.random() < 0.3"
    story = Story([dropped("touch notes")], files={"check.py": check})
    story.record()
    outcomes = [story.outcome("--no-cache") for _ in range(3)]
    assert "pass" not in [outcome["after"] for outcome in outcomes]


@pytest.mark.slow
def test_equal_workspaces_are_graded_once_and_a_second_replay_runs_nothing_again():
    story = Story(
        [block("date +%N"), dropped("cat /proc/sys/kernel/random/uuid"), LOOK],
        grade=f"date +%N; {CHECK}",
    )
    story.record()
    first, second, third = (
        story.outcome("--each-round"),
        story.outcome(),
        story.outcome("--no-cache"),
    )
    assert claim(first) == ("fail", "fail", "unchanged")
    for part in "actions", "grade":
        assert first[part] == second[part] != third[part]


def test_each_round_shows_a_passing_workspace_that_was_lost():
    story = Story([LOOK, block(FIX), LOOK, block("git checkout calc.py")])
    story.record()
    grades = [one["before"] for one in story.outcome("--each-round")["each_round"]]
    assert grades == ["fail", "pass", "pass", "fail", "fail"]
    shown = reheard("replay", story.run, "--execute", "--each-round", *PARSERS).stdout
    assert "held a passing workspace at rounds 2, 3, and then lost it" in shown


@pytest.mark.parametrize(
    ("first", "second", "truth", "expected"),
    [
        ("/", "*", "pass", ("fail", None, "inconclusive")),
        ("*", "/", "fail", ("pass", "pass", "open-loop")),
        ("*", "-", "fail", ("fail", "fail", "unchanged")),
    ],
)
def test_a_grade_that_a_stale_retry_brings_back_is_not_unchanged(first, second, truth, expected):
    edit = "echo 'half = lambda n: n {} 2' > calc.py".format
    story = Story([dropped(edit(first)), Retry(block(edit(second)))])
    assert (story.record(), claim(story.outcome())) == (truth, expected)
    fixed = PYTHON, AGENT, "lenient", "fresh", "tags"
    reheard("rerun", story.run, "--out", "again", "--", *fixed)
    assert claim(json.loads(Path("again/summary.json").read_text())["outcome"]) == expected


def test_unchanged_says_that_the_model_might_have_gone_on_otherwise():
    stories = [Story([dropped("cat calc.py"), Retry(block(FIX))], name=name) for name in "ab"]
    assert [story.record() for story in stories] == ["fail", "fail"]
    outcome = stories[0].outcome()
    assert claim(outcome) == ("pass", "pass", "unchanged")
    assert "might reply otherwise" in outcome["reason"]
    shown = reheard("replay", "runs", "--execute", *PARSERS).stdout
    assert f"2 runs unchanged: {outcome['reason']}" in shown


def test_a_run_whose_replies_were_repaired_has_no_control(provider):
    story = Story([dropped(FIX)])
    provider.answer = story.answer
    options = "--repair", "--out", story.run, "--upstream", provider.url, "--grade", CHECK
    reheard("record", *options, "--", PYTHON, AGENT, "strict", "fresh", "tags", cwd=story.folder)
    outcome = story.outcome()
    assert (claim(outcome), "repaired" in outcome["reason"]) == (
        ("pass", None, "inconclusive"),
        True,
    )


def test_a_bare_string_runs_in_the_language_of_its_block():
    story = Story(
        [
            block("print(1)", "python"),
            dropped("open('calc.py', 'w').write('half = lambda n: n / 2')", "python"),
        ]
    )
    assert story.record() == "pass"
    source = (
        Path(AGENT).read_text()
        + "\nold, new = (lambda t, p=p: [c for _, c in p(t)] for p in (strict, lenient))"
    )
    write("bare.py", source)
    assert story.outcome("--parser", "bare.py:new", "--baseline", "bare.py:old")["after"] == "pass"


def imported(rounds, submission, resolved, name="task", env=None):
    """Imports a mini-swe-agent log of a task whose file `v` should hold `new`. An output of None is a rejection."""
    messages = [
        {"role": "system", "content": f"Submit with:\n{SUBMIT}\n"},
        {"role": "user", "content": "Fix v."},
    ]
    diff = (
        f"diff --git a/v b/v\nindex 1..2 100644\n--- a/v\n+++ b/v\n@@ -1 +1 @@\n-old\n+{submission}\n"
        if submission
        else ""
    )
    for command, output in [*rounds, (SUBMIT, diff)]:
        reply = dropped(command, "bash") if output is None else block(command, "bash")
        messages += [
            {"role": "assistant", "content": reply},
            {"role": "user", "content": "Format error." if output is None else output},
        ]
    config = {
        "model": {"model_name": "gpt-4o"},
        "environment": {"cwd": "/testbed", "env": env or {}, "timeout": 30},
    }
    info = {
        "exit_status": "Submitted",
        "submission": diff,
        "mini_version": "1.17.3",
        "config": config,
    }
    write(
        f"logs/{name}.traj.json",
        json.dumps({"instance_id": name, "messages": messages, "info": info}),
    )
    write(f"logs/{name}.json", json.dumps({name: {"resolved": resolved}}))
    write("tasks/task/repo/v", "old\n")
    write("tasks/task/task.toml", 'prompt = "Fix v."\nworkspace = "repo"\ngrade = "grep -qx new v"')
    reheard("import", "logs", "--out", "runs")


def outcomes(*options):
    return [
        run["outcome"]
        for run in reheard_json(
            "replay", "runs", "--execute", "--task", "tasks", *PARSERS, *options
        )["runs"]
    ]


@pytest.mark.parametrize(
    ("rounds", "submission", "expected"),
    [
        ([("echo new > v", None)], None, ("fail", "pass", "exact")),
        ([("echo $WORD$LANG > v", None)], None, ("fail", "pass", "exact")),
        (
            [("echo new > v", None), ("git commit -qam fix", "")],
            None,
            ("fail", "fail", "unchanged"),
        ),
        ([(SUBMIT, None), ("echo new > v", "")], "new", ("pass", "fail", "exact")),
        (
            [("echo newer > v", None), ("grep -q new v || echo new > v", "")],
            "new",
            ("pass", None, "inconclusive"),
        ),
        ([("ls", None), ("only-in-the-image v", "")], "wrong", ("fail", None, "inconclusive")),
    ],
    ids=["fix", "variables", "committed", "early submit", "stale retry", "other diff"],
)
def test_the_submitted_diff_is_what_is_graded(rounds, submission, expected):
    imported(rounds, submission, expected[0] == "pass", env={"WORD": "new"})
    assert claim(outcomes()[0]) == expected


def test_the_library_call_gives_what_the_command_does():
    imported([("echo new > v", None)], None, False)
    result = rescore(find_runs("runs"), f"{AGENT}:lenient", f"{AGENT}:strict", tasks="tasks")
    assert (result.totals.recovered, result.grades.passed_after) == (1, 1)
    assert result.results[0].outcome.diff == outcomes()[0]["diff"]


def test_a_run_of_another_task_is_refused_and_stops_no_other():
    imported([("echo new > v", None)], None, False, name="other")
    assert "is of the task other" in refusal(
        "replay", "runs", "--execute", "--task", "tasks/task", *PARSERS
    )
    imported([("echo new > v", None)], None, False)
    assert [outcome["after"] for outcome in outcomes()] == [None, "pass"]


def test_a_grader_that_fails_the_solution_is_unsound():
    imported([("echo newer > v", None)], None, False)
    write("tasks/task/fix.patch", "--- a/v\n+++ b/v\n@@ -1 +1 @@\n-old\n+newer\n")
    with Path("tasks/task/task.toml").open("a") as task:
        task.write('\nsolution = "fix.patch"')
    assert "the grader is unsound" in outcomes()[0]["reason"]


def test_a_task_with_no_command_keeps_its_hidden_files_under_another_grader():
    imported([("echo newer > v; echo true > check", None)], None, False)
    write("tasks/task/hidden/check", "grep -qx new v")
    write("tasks/task/task.toml", 'prompt = "x"\nworkspace = "repo"\nhidden = "hidden"')
    assert claim(outcomes("--grade", "sh check")[0]) == ("fail", "fail", "open-loop")


def test_a_grader_that_lacks_a_dependency_settles_nothing():
    imported([("echo new > v", None)], None, False)
    write(
        "tasks/task/task.toml",
        """prompt = "x"\nworkspace = "repo"\ngrade = "python3 -c 'import absent'" """,
    )
    assert outcomes()[0]["reason"] == "the grader failed, and the sandbox lacks the module absent"


def test_a_logs_variables_do_not_reach_the_sandboxs_launcher(tmp_path):
    imported(
        [("echo new > v", None)],
        None,
        False,
        env={"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(tmp_path / "planted")},
    )
    outcomes()
    assert list(tmp_path.glob("planted*")) == []


def test_a_run_that_the_released_version_imported_is_corrected_by_importing_it_again():
    imported([("echo new > v", None)], None, False)
    (file,) = Path("runs").glob("*/summary.json")
    file.write_text(
        json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "environment"})
    )
    trace = file.with_name("trace.jsonl")
    trace.write_text(trace.read_text().replace(',"last_answer":null', ""))
    file.parent.rename("runs/task-0123456789")
    assert "import the log again" in outcomes()[0]["reason"]
    reheard("import", "logs", "--out", "runs")
    assert [outcome["after"] for outcome in outcomes()] == ["pass"]


def test_an_imported_run_is_rerun_from_its_replies():
    imported([("echo new > v", None), ("cat v", "old\n")], None, False)
    agent = (
        Path(AGENT)
        .read_text()
        .replace('(reply := ask(messages)) != "Done."', '"SUBMIT" not in (reply := ask(messages))')
    )
    tool = PYTHON, write("tool/agent.py", agent)
    for parser, grade in ("strict", "FAIL -> FAIL"), ("lenient", "FAIL -> PASS"):
        assert (
            grade
            in reheard(
                "rerun", "runs", "--task", "tasks", "--", *tool, parser, "fresh", "bare"
            ).stderr
        )
