"""From a recorded run to a new grade, by `replay --execute` and by `rerun`, with no model."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from provider import chat, chat_stream, response, streamed
from support import (
    PROJECT,
    commit_all,
    conversation,
    offline,
    refusal,
    reheard,
    reheard_json,
    release,
    write,
)

from reheard.lab.demo import stories
from reheard.traces import Run
from reheard.traces.volatile import mask_volatile

pytestmark = pytest.mark.usefixtures("bubblewrap")

FIX, DONE = "sed -i 's,//,/,' calc.py", "It is done."
STRICT = 'import re\ndef parse(text): return re.findall(r"```sh\\n(.*?)\\n```", text, re.S)'


def block(command):
    return f"```sh\n{command}\n```"


def agent(*options):
    return ["reheard", "agent", "--model", "gpt-4o", *options, "{prompt}"]


@pytest.fixture
def record(provider):
    """Records the agent on the task, and then stops the model."""
    stories.write_task(Path("half"))
    write("old.py", STRICT)

    def record(script, *options, code=0, stop=True):
        provider.script(script)
        options = options or ("--parser", "old.py:parse")
        reheard(
            "record",
            "--out",
            "run",
            "--task",
            "half",
            "--upstream",
            provider.url,
            "--",
            *agent(*options),
            code=code,
        )
        if stop:
            provider.stop()
        return Run("run")

    return record


def executed(*options, run="run"):
    outcome = reheard_json("replay", run, "--execute", *options)["runs"][0]["outcome"]
    return outcome["before"], outcome["after"], outcome["evidence"], outcome["passing_rounds"]


def reran(*words, code=0):
    shutil.rmtree("again", ignore_errors=True)
    done = reheard("rerun", "run", "--out", "again", *words, code=code)
    outcome = Run("again").summary.outcome
    return outcome and (outcome.before, outcome.after, outcome.evidence), done.stderr


@pytest.mark.slow
def test_the_glued_fence_goes_from_fail_to_pass(record):
    run = record(stories.GLUED_FENCE, "--parser", "commonmark")
    recorded = {path: path.read_bytes() for path in run.folder.iterdir()}
    assert executed() == ("fail", "pass", "exact", [3, 4, 6, 7])
    outcome, said = reran("--", *agent())
    assert outcome == ("fail", "pass", "exact")
    assert "diverged at round 4" in said
    assert "-SyntaxError" in said
    again = Run("again").summary
    assert (again.rerun_of, again.result, reheard_json("cost", "again")[0]["cost_usd"]) == (
        run.id,
        "pass",
        0,
    )
    assert "Result: PASS" in Path("again/transcript.md").read_text()
    assert {path: path.read_bytes() for path in run.folder.iterdir()} == recorded
    assert "//" in Path("half/repo/calc.py").read_text()

    assert reran("--strict")[0] == ("fail", "fail", "unchanged")
    reran("--strict", "--", *agent(), code=1)
    assert [call.status for call in Run("again").calls()] == [200, 200, 200, 403]


@pytest.mark.slow
def test_the_patch_in_round_8_was_right_and_never_ran(record):
    record(stories.DIALECT, "--parser", "commonmark", "--max-rounds", "8", code=75)
    assert executed() == ("fail", "pass", "open-loop", [8])
    assert reran("--", *agent("--max-rounds", "8"), code=75)[0] == ("fail", "pass", "open-loop")


def test_pass_to_fail_is_not_claimed_on_stale_replies(record):
    record([f"```sh\n{FIX}", DONE], "--parser", "builtin")
    worse = "--parser", "old.py:parse"
    assert executed(*worse, "--baseline", "builtin") == ("pass", None, "inconclusive", [])
    assert reran("--", *agent(*worse))[0] == ("pass", None, "inconclusive")


@pytest.mark.slow
def test_a_stall_is_inconclusive_until_the_real_model_settles_it(record, provider):
    record([*stories.STALL, block(FIX), DONE], "--guard", "none", stop=False)
    assert executed() == ("fail", None, "inconclusive", [])
    assert "reheard rerun run --live-from auto" in reheard("replay", "run", "--execute").stdout
    outcome, said = reran("--", *agent(), code=2)
    assert (outcome, "403" in said, len(provider.seen)) == (("fail", None, "inconclusive"), True, 1)
    assert reran("--live-from", "auto", "--", *agent())[0] == ("fail", "pass", "exact")
    assert [call.source for call in Run("again").calls()] == ["replayed", "live", "live"]
    assert reheard_json("cost", "again")[0]["cost_usd"] == 0.007


def test_a_dropped_edit_and_its_retry_together_are_no_false_flip(record):
    toggle = "if grep -q // calc.py; then sed -i 's,//,/,' calc.py; else echo ')' >> calc.py; fi"
    record([f"```sh\n{toggle}", block(toggle), DONE])
    assert executed("--baseline", "old.py:parse") == ("pass", None, "inconclusive", [1])
    outcome, said = reran("--", *agent())
    assert (outcome, "rewrote calc.py" in said) == (("pass", None, "inconclusive"), True)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (["```sh\ncat calc.py", block("false"), block(FIX), DONE], ("pass", "pass", "unchanged")),
        ([block("date +%N > now"), f"```sh\n{FIX}", DONE], ("fail", None, "inconclusive")),
        ([f"```sh\n{FIX} # ghp_{'a1' * 18}", DONE], ("fail", None, "inconclusive")),
        (["```ruby\nputs 1", DONE], ("fail", None, "inconclusive")),
    ],
    ids=["same files", "baseline not reproduced", "redacted", "no interpreter"],
)
def test_the_evidence(record, script, expected):
    record(script)
    assert executed("--baseline", "old.py:parse")[:3] == expected


def test_a_plain_recording_in_a_repository_is_rescored_after_the_repository_moves_on(provider):
    stories.write_task(Path("half"))
    shutil.copy("half/hidden/check.py", "half/repo")
    commit_all("half/repo")
    provider.script([f"```sh\ncd {Path('half/repo').absolute()} && {FIX}```", DONE])
    options = "--out", "../../run", "--grade", "python3 check.py", "--upstream", provider.url
    tool = *agent("--parser", "commonmark")[:-1], "Fix it."
    assert "FAIL" in reheard("record", *options, "--", *tool, cwd="half/repo").stderr
    shutil.rmtree("half")
    assert executed() == ("fail", "pass", "exact", [1])


def test_a_tool_that_lives_in_the_workspace_is_todays_and_its_work_is_of_then(provider):
    tool = "import subprocess; subprocess.run('reheard agent --model gpt-4o --parser {} go; cat calc.py', shell=True)"
    stories.write_task(Path("half"))
    write("half/repo/tool.py", tool.format("commonmark"))
    commit_all("half/repo")
    provider.script([f"```sh\n{FIX}```", DONE])
    options = "--out", "../../run", "--grade", "grep -q 'n / 2' calc.py", "--upstream", provider.url
    reheard("record", *options, "--", "python", "tool.py", "calc.py", cwd="half/repo")
    write("half/repo/calc.py", "n / 2, mended by hand")
    assert reran()[0] == ("fail", "fail", "unchanged")
    write("half/repo/tool.py", tool.format("builtin"))
    assert reran()[0] == ("fail", "pass", "exact")


def test_many_runs_give_a_grid_and_a_task_supplies_what_they_lack():
    stories.write_task(Path("half"))
    conversation(
        "runs/flips", [f"```sh\ncd /testbed; {FIX}```", DONE], result="fail", workspace="/testbed"
    )
    conversation("runs/same", [block("exit 1")], result="pass")
    conversation("runs/limit", ["```sh\nls```"], result="fail", ended="step limit")
    assert "give one with --task" in refusal("replay", "runs/flips", "--execute")
    shown = reheard("replay", "runs", "--execute", "--task", "half").stdout
    assert "PASS 1/2 -> 2/2, 1 inconclusive" in shown
    assert "step limit; 1 of 1 rounds wasted" in shown


THREADS = """
import json, os, sys, time, urllib.request as u, uuid
def ask(system, *said, model="gpt-4o"):
    roles = ["user", "assistant"] * 9
    messages = [{"role": "system", "content": system}, *({"role": r, "content": c} for r, c in zip(roles, said))]
    request = u.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps({"model": model, "messages": messages}).encode())
    try:
        return json.load(u.urlopen(request))["choices"][0]["message"]["content"]
    except u.HTTPError as error:
        return ask(system, *said, model=model) if error.code == 429 else str(error.code)
system = f"You are an agent. Today is {time.ctime()}. {sys.argv[2]}"
def main():
    first = ask(system, "Fix it")
    return first, ask(system, "Fix it", first, f"pid {os.getpid()} took {time.time() % 1:.3f}s {uuid.uuid4()}")
jobs = {"m": main, "t": lambda: ask("Write a title.", "Fix it"), "s": lambda: ask(system, "Fix it", model="small")}
print(sorted((job, jobs[job]()) for job in sys.argv[1]))
"""


def test_requests_are_matched_by_thread_and_round_not_by_bytes_or_order(provider):
    answers = iter(
        [
            response({"error": "busy"}, 429),
            *(response(chat(text)) for text in ("one", "two", "Title")),
        ]
    )
    provider.answer = lambda request: next(answers)
    stories.write_task(Path("half"))
    tool = sys.executable, write("tool/main.py", THREADS)
    first = reheard(
        "record",
        "--out",
        "run",
        "--task",
        "half",
        "--upstream",
        provider.url,
        "--",
        *tool,
        "mt",
        "",
    )
    provider.stop()
    assert reheard("rerun", "run", "--strict", "--", *tool, "tm", "").stdout == first.stdout
    changed = reheard(
        "rerun", "run", "--", *tool, "stm", "Always answer tersely, in rhyming verse."
    )
    assert changed.stdout == "[('m', ('one', 'two')), ('s', '403'), ('t', 'Title')]\n"
    assert "in the system prompt" in changed.stderr


def test_pace_keeps_the_recorded_timing(provider):
    def slowly(request):
        for piece in streamed(chat_stream("a", "b")):
            time.sleep(0.1)
            yield piece

    provider.answer = slowly
    stories.write_task(Path("half"))
    reheard("record", "--out", "run", "--task", "half", "--upstream", provider.url, "--", *agent())
    reran("--pace")
    (then,), (now,) = Run("run").calls(), Run("again").calls()
    assert now.reply == then.reply
    assert now.first_token_ms >= then.first_token_ms - 1 >= 190
    assert now.duration_ms >= then.pace[-1][0]


def test_someone_elses_run_opens_nothing_of_this_machine(tmp_path):
    stories.write_task(Path("half"))
    secret = write("private/notes", "Plant3d").absolute()
    conversation("run", [DONE], command=("cat", str(secret), "notes"), workspace=str(secret.parent))
    assert "--task" in refusal("rerun", "run")
    assert "Plant3d" not in reheard("rerun", "run", "--task", "half", code=1).stdout


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("3 passed in 0.12s", "3 passed in 1.5s", True),
        ("3 passed in 0.12s", "4 passed in 0.12s", False),
        ("-rw- 12 Jan  2 09:07 a.py", "-rw- 12 Mar 14 23:59 a.py", True),
        (
            "Chunk ID: a1b2c3\nWall time: 0.05 seconds",
            "Chunk ID: 99ffee\nWall time: 1.20 seconds",
            True,
        ),
        ("Process Group PGID: 4411", "Process Group PGID: 7", True),
        ("cch=8a1f2; /tmp/tmpab12cd/x", "cch=00e3b; /tmp/tmpzz/x", True),
        ("half(7) = 3", "half(7) = 3.5", False),
    ],
)
def test_volatile_fields(one, other, alike):
    assert (mask_volatile(one) == mask_volatile(other)) is alike


@pytest.mark.slow
def test_the_real_mini_swe_agent_is_recorded_replayed_and_rerun(tmp_path):
    mini = release("mini-swe-agent==1.17.5")
    stories.write_task(Path("half"))
    config = next(mini.glob("lib/*/site-packages/minisweagent/config/mini.yaml")).read_text()
    write("mended.yaml", "").write_text(
        config.replace("agent:\n", "agent:\n  action_regex: '```bash\\s*\\n(.*?)(?:\\n```|$)'\n", 1)
    )
    script = [
        f"THOUGHT: patch.\n```bash\n{FIX}",
        "```bash\necho COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT\n```",
    ]
    tool = f"{mini}/bin/mini -y --exit-immediately -m openai/gpt-4o -t 'Fix half.'"
    write(
        "story.py",
        f"""
        import subprocess
        from reheard.lab.demo.model import scripted_model
        def run(line): subprocess.run(line, shell=True, check=True, stdin=subprocess.DEVNULL)
        with scripted_model({{"gpt-4o": {script!r}}}) as url:
            run(f"reheard record --out plain --upstream {{url}} -- {tool}")
            run(f"reheard record --out run --task half --upstream {{url}} -- {tool}")
        run("reheard rerun run --strict")
        run("reheard rerun run --out again -- {tool} -c mended.yaml")
        """,
    )
    settings = {
        "MSWEA_CONFIGURED": "true",
        "MSWEA_COST_TRACKING": "ignore_errors",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "OPENAI_API_KEY": "dummy",
    }
    prefix = offline(tmp_path, PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin", **settings)
    done = subprocess.run(
        [*prefix, sys.executable, "story.py"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    baseline = f"{PROJECT}/examples/one_bash_block.py:parse"
    totals = reheard_json("replay", "plain", "--baseline", baseline)["totals"]
    assert (totals["rounds"], totals["recovered"]) == (2, 1)
    assert [Run(name).summary.result for name in ("run", "again")] == ["fail", "pass"]
