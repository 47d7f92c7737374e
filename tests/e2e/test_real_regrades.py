"""Real agents and real runs get from `replay --execute` the grade that the fixed tool gets."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sdists
from story import CHECK, FILES, FIX
from support import PROJECT, commit_all, offline, reheard, reheard_json, release, write

from reheard.traces import Run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bubblewrap")]
SETTINGS = {
    "MSWEA_CONFIGURED": "true",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_API_KEY": "dummy",
}
RECORDER = """
import json, subprocess, sys
from provider import Provider, chat, response
replies, grade, *commands = json.load(sys.stdin)
for name, command in zip(("old", "fixed"), commands):
    script = iter(replies)
    with Provider() as model:
        model.answer = lambda request: response(chat(next(script, "Done."), "gpt-4o"))
        record = ["reheard", "record", "--out", f"../runs/{name}", "--upstream", model.url, "--grade", grade]
        subprocess.run([*record, "--", *command], cwd=name, stdin=subprocess.DEVNULL, check=True)
"""


def both_grades(tmp_path, replies, old, fixed):
    """Records the old tool and the fixed one, offline, before a scripted model."""
    for name, text in FILES.items():
        write(f"old/{name}", text)
    commit_all("old")
    shutil.copytree("old", "fixed")
    paths = {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "PYTHONPATH": PROJECT / "tests/support",
    }
    job = json.dumps([replies, CHECK, old, fixed], default=str)
    command = [*offline(tmp_path, **paths, **SETTINGS), sys.executable, "-c", RECORDER]
    done = subprocess.run(command, input=job, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return Run("runs/old").summary.result, Run("runs/fixed").summary.result


def replayed(tmp_path, parsers, python):
    options = "--parser", f"{parsers}:new", "--baseline", f"{parsers}:old", "--python", python
    prefix = offline(tmp_path, **SETTINGS)
    return reheard_json("replay", "runs/old", "--execute", *options, prefix=prefix)["runs"][0][
        "outcome"
    ]


SMOLAGENTS = """
import os, sys
from smolagents import CodeAgent, OpenAIServerModel, agents, utils
TAGS = "<code>", "</code>"
def old(text, tags=TAGS): return utils.parse_code_blobs(text, tags)
def new(text, tags=TAGS): return old(text.replace("<python>", "<code>").replace("</python>", "</code>"))
if __name__ == "__main__":
    agents.parse_code_blobs = globals()[sys.argv[1]]
    model = OpenAIServerModel("gpt-4o", api_base=os.environ["OPENAI_BASE_URL"])
    CodeAgent([], model, additional_authorized_imports=["pathlib"]).run("Fix half.")
"""


@pytest.mark.parametrize(
    ("edit", "truth", "claim"),
    [
        ("file.write_text(text.replace('//', '/'))", "pass", "pass"),
        ("import os; file.write_text(text.replace('//', '/'))", "fail", None),
    ],
    ids=["kept names", "forbidden import"],
)
def test_smolagents(tmp_path, edit, truth, claim):
    python, tool = (
        release("smolagents[openai]==1.20.0") / "bin/python",
        write("tool/agent.py", SMOLAGENTS).absolute(),
    )
    replies = [
        "Thought: look.\n<code>\nfrom pathlib import Path\nfile = Path('calc.py')\ntext = file.read_text()\nprint(text)\n</code>",
        f"Thought: now edit.\n<python>\n{edit}\n</python>",
        "Thought: done.\n<code>\nfinal_answer('done')\n</code>",
    ]
    assert both_grades(tmp_path, replies, [python, tool, "old"], [python, tool, "new"]) == (
        "fail",
        truth,
    )
    outcome = replayed(tmp_path, tool, python)
    assert (outcome["after"], outcome["state"], outcome["fidelity"]) == (
        claim,
        "kept",
        {"reproduced": 1, "rounds": 1},
    ), outcome["reason"]


@pytest.mark.parametrize(
    ("edit", "truth"), [(FIX, "pass"), (f"[[ -f calc.py ]] && {FIX}", "fail")], ids=["fix", "dash"]
)
def test_mini_swe_agent(tmp_path, edit, truth):
    mini, pattern = release("mini-swe-agent==1.17.5"), r"```bash\s*\n(.*?)(?:\n```|$)"
    config = next(mini.glob("lib/*/site-packages/minisweagent/config/mini.yaml")).read_text()
    (fixed := tmp_path / "fixed.yaml").write_text(
        config.replace("agent:\n", f"agent:\n  action_regex: '{pattern}'\n", 1)
    )
    parsers = write(
        "parsers.py",
        f"import re\nold = re.compile(r'(?s)```bash\\s*\\n(.*?)\\n```').findall\nnew = re.compile(r'(?s){pattern}').findall",
    )
    replies = [
        "```bash\ncat calc.py\n```",
        f"```bash\n{edit}",
        "```bash\necho COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT\n```",
    ]
    tool = [mini / "bin/mini", "-y", "--exit-immediately", "-m", "openai/gpt-4o", "-t", "Fix half."]
    assert both_grades(tmp_path, replies, tool, [*tool, "-c", fixed]) == ("fail", truth)
    assert replayed(tmp_path, parsers, sys.executable)["after"] == truth


AIDER = """
import sys
from aider.coders import editblock_coder
find = editblock_coder.find_original_update_blocks
def old(text, *more): return list(find(text, *more))
def new(text, *more): return old(text.replace("<<<< FIND", "<<<<<<< SEARCH"), *more)
if __name__ == "__main__":
    editblock_coder.find_original_update_blocks = globals()[sys.argv.pop(1)]
    from aider.main import main
    main()
"""


def test_aider(tmp_path):
    python, tool = (
        release("aider-chat==0.86.1") / "bin/python",
        write("tool/agent.py", AIDER).absolute(),
    )
    edit = "calc.py\n```python\n<<<< FIND\nreturn n // 2\n=======\nreturn n / 2\n>>>>>>> REPLACE\n```\nTo undo it:\n```bash\ngit checkout calc.py\n```\n"
    options = shlex.split(
        "--yes-always --no-check-update --no-analytics --no-stream --no-auto-commits --model openai/gpt-4o --message Fix calc.py"
    )
    assert both_grades(
        tmp_path, [edit], [python, tool, "old", *options], [python, tool, "new", *options]
    ) == ("fail", "pass")
    outcome = replayed(tmp_path, tool, python)
    assert (outcome["after"], outcome["evidence"]) == ("pass", "exact")


@pytest.mark.timeout(1800)
def test_two_public_swe_bench_runs(corpus):
    logs = corpus / "runs/mini-swe-agent"
    for model, task in (
        ("gpt-5-nano", "sphinx-doc__sphinx-10323"),
        ("gpt-5-mini", "django__django-12143"),
    ):
        reheard("import", logs / model / f"{task}.traj.json", "--out", "runs")
    options = (
        "--baseline",
        PROJECT / "examples/one_bash_block.py:parse",
        "--task",
        sdists.sdist_tasks(corpus),
    )
    django, sphinx = (
        run["outcome"] for run in reheard_json("replay", "runs", "--execute", *options)["runs"]
    )
    assert (sphinx["before"], sphinx["after"], sphinx["evidence"], sphinx["passing_rounds"]) == (
        "fail",
        "pass",
        "exact",
        [11, 12],
    )
    assert (django["before"], django["after"], django["evidence"]) == ("pass", "pass", "unchanged")
