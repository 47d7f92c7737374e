"""`rerun` of a tool that lives in its own workspace."""

import subprocess
from pathlib import Path

import pytest
from story import AGENT, FILES, FIX, PYTHON, Story, block, dropped
from support import reheard, reheard_json, write

from reheard.traces import Run

pytestmark = pytest.mark.usefixtures("bubblewrap")
LOOP = Path(AGENT).read_text().partition('if __name__ == "__main__":')[0]
OLD, NEW = "from loop import strict as parse\n", "from loop import lenient as parse\n"
TOOL = {
    "loop.py": LOOP,
    "parsing.py": OLD,
    "agent.py": "import loop\nfrom parsing import parse\nloop.main(parse, loop.in_a_process, loop.STYLES['tags'])\n",
}
LAZY = "import loop\nloop.main(lambda text: __import__('parsing').parse(text), loop.in_a_process, loop.STYLES['tags'])\n"


def recorded(replies, *command, files=None):
    story = Story(replies, files=FILES | TOOL | (files or {}))
    story.record(*(command or (PYTHON, "agent.py")))
    write(story.folder / "parsing.py", NEW)
    return story


def rerun(story, *options, code=0):
    reheard("rerun", story.run, "--out", "again", *options, code=code)
    return Run("again").summary


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ([PYTHON, "-u", "-X", "utf8", "agent.py"], {}),
        ([PYTHON, "-m", "agent"], {}),
        (["sh", "-c", f"cd . && {PYTHON} agent.py"], {}),
        (["make", "-s", "run"], {"Makefile": f"run:\n\t{PYTHON} agent.py\n"}),
        ([PYTHON, "agent.py"], {"agent.py": LAZY}),
    ],
    ids=["flags", "module", "shell", "make", "late import"],
)
def test_the_tool_is_todays_however_it_is_started(command, files):
    summary = rerun(recorded([block("ls"), dropped(FIX)], *command, files=files))
    assert (summary.result, summary.outcome.evidence) == ("pass", "exact")
    assert "parsing.py" not in Path("again/final.diff").read_text()


@pytest.mark.parametrize("action", ["cat calc.py", "cp answer.py calc.py", "cp ans* calc.py"])
def test_the_users_own_fix_never_earns_the_grade(action):
    story = recorded([dropped(action)])
    for name in "calc.py", "answer.py":
        write(story.folder / name, "half = lambda n: n / 2")
    summary = rerun(story)
    assert (summary.result, summary.outcome.after) == ("fail", "fail")


def test_a_changed_file_that_both_the_tool_and_an_action_use_is_named():
    files = {
        "agent.py": LAZY.replace("import loop", "import loop\nHELPER = 'fixer.py'"),
        "fixer.py": "",
    }
    story = recorded([dropped("python3 fixer.py")], files=files)
    write(story.folder / "fixer.py", f"import os; os.system({FIX!r})")
    summary = rerun(story)
    assert (summary.result, summary.outcome.after) == ("fail", None)
    assert summary.outcome.reason.endswith(": fixer.py")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_an_action_that_needs_the_network_gives_no_claim(provider, host):
    story = recorded(
        [block("ls"), dropped(f"curl -sf http://{host}:{provider.port} >/dev/null && {FIX}")]
    )
    outcome = rerun(story).outcome
    assert (outcome.after, "network" in outcome.reason) == (None, True)


def test_strict_compares_settings():
    story = recorded([block("ls")])
    reheard("rerun", story.run, "--strict")
    write(
        story.folder / "loop.py",
        LOOP.replace('"messages": messages', '"messages": messages, "top_k": 3'),
    )
    assert "+top_k: 3" in reheard("rerun", story.run, "--strict", code=1).stderr


def test_a_reply_to_another_prompt_is_stale():
    story = recorded([dropped(FIX)])
    write(
        story.folder / "loop.py",
        LOOP.replace("Make the check pass.", "Make the check pass. Quickly."),
    )
    assert rerun(story).outcome.evidence == "open-loop"


def test_the_advice_works_as_printed(provider):
    story = Story([dropped("echo ')' >> calc.py"), block("echo >> calc.py")], files=FILES | TOOL)
    provider.answer = story.answer
    options = "--out", story.run, "--upstream", provider.url, "--grade", story.grade
    reheard("record", *options, "--", PYTHON, "agent.py", cwd=story.folder)
    write(story.folder / "parsing.py", NEW)
    outcome = story.outcome()
    assert outcome["reason"].endswith("no dropped action passes, alone or in sequence")
    said = subprocess.run(outcome["advice"], shell=True, capture_output=True, text=True, check=True)
    assert "FAIL -> FAIL, exact" in said.stderr


@pytest.mark.parametrize("spec", ["agent.py:parse", "cmd:.venv/bin/python serve.py"])
@pytest.mark.parametrize("install", ["path", "links"])
def test_a_git_baseline_never_imports_the_live_tree(spec, install):
    serve = "import json, sys\nfrom core import parse\nfor line in sys.stdin: print(json.dumps({'actions': parse(json.loads(line)['text'])}), flush=True)"
    files = {
        "pkgs/core/__init__.py": "parse = lambda text: ['ls']",
        "agent.py": "from core import parse",
        "serve.py": serve,
        ".gitignore": ".venv\nbuild",
    }
    story = Story([block("ls")], files=files, grade="true")
    story.record()
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", story.folder / ".venv"], check=True)
    source = story.folder / "pkgs"
    if install == "links":  # as setuptools' strict editable mode does
        (story.folder / "build/core").mkdir(parents=True)
        (story.folder / "build/core/__init__.py").symlink_to(source / "core/__init__.py")
        source = story.folder / "build"
    write(next(story.folder.glob(".venv/lib/*/site-packages")) / "core.pth", str(source))
    write(story.folder / "pkgs/core/__init__.py", "parse = lambda text: []")
    totals = reheard_json(
        "replay", story.run, "--parser", spec, "--python", ".venv", cwd=story.folder
    )["totals"]
    assert totals["lost"] == 2
