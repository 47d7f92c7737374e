import json
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import psutil
import pytest
import tools
from provider import chat
from support import (
    PROJECT,
    commit_all,
    conversation,
    git,
    needs,
    offline,
    refusal,
    reheard,
    reheard_json,
    release,
    write,
)

from reheard.common import parallel
from reheard.lab import replay as lab

CLEAN, UNCLOSED = "```bash\nls\n```", "```bash\npwd"
GLUED = "```python\nprint(1)\n``````sh\nls\n```"
STRICT = """
import re
def parse(text):
    return re.findall(r"```bash\\n(.*?)\\n```", text, re.S)
"""


def changes(*words, **options):
    result = reheard_json("replay", "run", *words, **options)
    return [(round["round"], round["change"]) for round in result["runs"][0]["rounds"]]


def test_totals_rounds_and_the_cost_of_wasted_ones():
    conversation("run", [CLEAN, GLUED, "Done."])
    result = reheard_json("replay", "run")
    expected = {
        "runs": 1,
        "rounds": 3,
        "recovered": 1,
        "lost": 0,
        "changed": 0,
        "wasted_cost_usd": 0.0035,
    }
    assert result["totals"].items() >= expected.items()
    (round,) = result["runs"][0]["rounds"]
    assert [action["code"] for action in round["before"] + round["after"]] == [
        "print(1)\n``````sh\nls",
        "print(1)",
        "ls",
    ]
    shown = reheard("replay", "run").stdout
    assert all(
        text in shown for text in ("round 2", "``````sh", "1,100 tokens, $0.0035 (33% of $0.0105)")
    )


def test_fail_on_is_a_gate():
    conversation("run", [GLUED])
    reheard("replay", "run", "--fail-on", "lost,changed")
    swapped = "--parser", "commonmark", "--baseline", "builtin"
    assert (
        "1 lost" in reheard("replay", "run", *swapped, "--fail-on", "LOST, changed", code=1).stderr
    )
    assert "'lots' is not one of" in reheard("replay", "run", "--fail-on", "lots", code=2).stderr


def test_a_reply_cut_off_by_the_token_limit_is_not_recovered():
    conversation("run", [chat(UNCLOSED, finish_reason="length"), UNCLOSED])
    write("old.py", STRICT)
    assert changes("--baseline", "old.py:parse") == [(2, "recovered")]


def test_many_rounds_read_as_a_few_causes_with_regressions_first():
    conversation(
        "run",
        [*(f"{UNCLOSED} {'x' * (20 - n)}" for n in range(12)), f"<think>\n{CLEAN}\n</think>ok"],
    )
    write("old.py", STRICT)
    shown = reheard("replay", "run", "--baseline", "old.py:parse").stdout
    assert (
        shown.index("lost:")
        < shown.index("recovered: fence never closed (12 rounds")
        < shown.index("round 12")
    )
    assert shown.count("reply  ") == 2


def test_cases_are_written_once_each():
    conversation("run", [GLUED, CLEAN, GLUED])
    reheard("replay", "run", "--emit-cases", "cases.jsonl")
    (case,) = map(json.loads, Path("cases.jsonl").read_text().splitlines())
    assert (case["text"], len(case["after"])) == (GLUED, 2)


@pytest.mark.parametrize(
    "returned",
    [
        "' ls\\n'",
        "[('bash', 'ls')]",
        "('sh', 'ls')",
        "{'action': 'ls', 'content': text}",
        "iter([{'lang': 'bash', 'content': 'ls'}])",
        "[dataclasses.make_dataclass('Block', ['language', 'code'])('bash', 'ls')]",
        "collections.namedtuple('Block', 'code lang')('ls', 'bash')",
        "[types.SimpleNamespace(command='ls')]",
    ],
)
def test_a_users_function_works_as_it_is(returned):
    conversation("run", [CLEAN, "Done."])
    write(
        "json.py",
        f"import collections, dataclasses, types\ndef parse(text):\n    if '`' in text: return {returned}",
    )
    assert changes("--parser", "json.py:parse", "--baseline", "builtin") == []


def test_a_parser_in_a_package_is_named_by_file_or_by_module():
    conversation("run", [CLEAN, UNCLOSED])
    write("harness/__init__.py", "")
    write("harness/fences.py", STRICT)
    write(
        "harness/main.py",
        "from .fences import parse\nclass Reader:\n    read = staticmethod(parse)",
    )
    for spec in "harness/main.py:parse", "harness.main:Reader.read":
        assert changes("--baseline", spec) == [(2, "recovered")]


@pytest.mark.parametrize(
    ("misdeed", "report"),
    [
        ("time.sleep(99)", "no answer in 1 s"),
        ("os._exit(3)", "ended with code 3"),
        ("return 42", "returned 42"),
        ("return object()", "returned a object"),
        ("return {}[0]", "raised KeyError"),
    ],
)
def test_a_parser_that_misbehaves_costs_one_reply(misdeed, report):
    conversation("run", [CLEAN, f"bad\n{CLEAN}", CLEAN])
    write(
        "new.py",
        f"import os, time\ndef parse(text):\n    print('noise')\n    if 'bad' in text: {misdeed}\n    return 'ls'",
    )
    done = reheard(
        "replay", "run", "--parser", "new.py:parse", "--parser-timeout", "1s", "--format", "json"
    )
    assert [round["round"] for round in json.loads(done.stdout)["runs"][0]["rounds"]] == [2]
    assert report in done.stderr
    assert "noise" in done.stderr


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("broken.py:parse", "No module named 'nowhere'"),
        ("absent.py:parse", "there is no file absent.py"),
        ("new.py:prase", "has no attribute 'prase'"),
        ("new.py:parse", "worked on no reply: it raised TypeError"),
        ("new.py", "names no parser"),
        ("cmd:no-such-program", "not found"),
        ("cmd:cat", 'no "actions"'),
        ("git:HEAD:new.py:parse", "not a git repository"),
        ("pypi:latest:a:b", "names no release"),
    ],
)
def test_a_parser_that_never_works_is_an_error(spec, cause):
    conversation("run", [CLEAN] * 4)
    write("broken.py", "import nowhere")
    write("new.py", "def parse(text, more): ...")
    assert cause in refusal("replay", "run", "--parser", spec, "--baseline", "builtin")


MISBEHAVING = """
import json, os, sys, time
seen = 0
def parse(text):
    global seen
    seen += 1
    print("noise")
    if "hang" in text: time.sleep(1.5)
    if "die" in text: os._exit(3)
    if "odd" in text: return 42
    return f"{text} {os.environ['TAG'].format(seen=seen, pid=os.getpid())}"
if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps({"actions": parse(json.loads(line)["text"])}), flush=True)
"""
FAULTS = {(1, 1): "hang", (20, 0): "die", (20, 1): "die", (31, 2): "odd", (39, 2): "die"}


def many_runs_through(spec, baseline, tag, monkeypatch, **options):
    """Returns each reply with what the parser made of it, from runs enough for several workers."""
    for module in lab, parallel:
        monkeypatch.setattr(module, "cores", lambda: 3)
    monkeypatch.setenv("TAG", tag)
    write("new.py", MISBEHAVING)
    runs = [
        conversation(f"runs/{run}", [FAULTS.get((run, n), f"say {run}.{n}") for n in range(3)])
        for run in range(40)
    ]
    result = lab.replay(runs, spec, baseline, parser_seconds=1, **options)
    return result.totals, [it.after for one in result.results for it in one.differences]


@pytest.mark.parametrize("spec", ["new.py:parse", f"cmd:{sys.executable} new.py"])
def test_a_parser_that_keeps_state_gets_every_reply_in_order(spec, monkeypatch):
    expected, seen = [], 0
    for run, n in product(range(40), range(3)):
        seen = 0 if FAULTS.get((run, n)) in ("hang", "die") else seen + 1
        if (run, n) not in FAULTS:
            expected.append(f"say {run}.{n} {seen}")
    totals, parsed = many_runs_through(spec, "builtin", "{seen}", monkeypatch)
    assert ([str(it.actions[0]) for it in parsed], totals.parser_faults) == (expected, len(FAULTS))


@pytest.mark.parametrize("spec", ["new.py:parse", f"cmd:{sys.executable} new.py"])
def test_a_stateless_parser_gives_the_same_from_every_core(spec, monkeypatch):
    totals, parsed = many_runs_through(spec, "none", "{pid}", monkeypatch, stateless=True)
    said, pids = zip(*(str(it.actions[0]).rsplit(" ", 1) for it in parsed), strict=True)
    rounds = [it for it in product(range(40), range(3)) if it not in FAULTS]
    assert (list(said), totals.parser_faults) == ([f"say {r}.{n}" for r, n in rounds], len(FAULTS))
    assert len(set(pids[:3])) == 3
    alive = {str(it.pid) for it in psutil.process_iter(["status"]) if it.info["status"] != "zombie"}
    assert alive.isdisjoint(pids)


def test_an_answer_is_late_though_the_other_parser_kept_us_waiting():
    conversation("run", [CLEAN, "slow", CLEAN])
    write(
        "new.py", "import time\ndef parse(t):\n    time.sleep(1.3 * (t == 'slow'))\n    return 'ls'"
    )
    specs = "--parser", "new.py:parse", "--baseline", "new.py:parse"
    totals = reheard_json("replay", "run", *specs, "--parser-timeout", "1s", "--stateless")[
        "totals"
    ]
    assert (totals["parser_faults"], totals["baseline_faults"], totals["lost"]) == (1, 1, 0)


def test_a_baseline_may_reject_every_reply():
    conversation("run", [UNCLOSED] * 12)
    write("old.py", "def parse(text): raise ValueError('no block')")
    assert len(changes("--baseline", "old.py:parse")) == 12


def test_a_tracked_parser_is_compared_with_head_and_the_repository_is_untouched():
    conversation("run", [CLEAN, UNCLOSED])
    write("repo/fences.py", STRICT)
    write("repo/main.py", "from fences import parse")
    write(
        "repo/serve.py",
        "import sys, json, fences\nfor l in sys.stdin: print(json.dumps({'actions': fences.parse(json.loads(l)['text'])}), flush=True)",
    )
    write("repo/.gitignore", "__pycache__")
    commit_all("repo")
    write("repo/fences.py", STRICT.replace("\\n```", "(?:\\n```|$)"))
    before = sorted(Path("repo/.git").rglob("*"))
    for spec, folder in (
        ("repo/main.py:parse", "."),
        ("main:parse", "repo"),
        (f"cmd:{sys.executable} serve.py", "repo"),
    ):
        result = reheard_json("replay", Path("run").absolute(), "--parser", spec, cwd=folder)
        assert (result["baseline"][:9], result["totals"]["recovered"]) == ("git:HEAD:", 1)
    assert (sorted(Path("repo/.git").rglob("*")), git("status", "-s", folder="repo")) == (
        before,
        " M fences.py\n",
    )
    assert "no revision v9" in refusal("replay", "run", "--baseline", "git:v9:repo/main.py:parse")


@pytest.mark.parametrize("is_in_another_repository", [False, True])
def test_the_manuals_recipe_finds_the_commit_that_broke_a_parser(is_in_another_repository):
    conversation("runs/one", [CLEAN, "```bash\nls\npwd\n```", "Done."])
    write(
        "adapter.py",
        "from agent import fences\nparse = getattr(fences, 'blocks', None) or fences.parse",
    )
    if is_in_another_repository:
        commit_all()
    renamed = STRICT.replace("def parse", "def blocks")
    broken = renamed.replace(", re.S", "")
    history = [STRICT, STRICT, renamed, "def (", renamed, broken, broken]
    write("repo/src/agent/__init__.py", "")
    commits = []
    for number, source in enumerate(history):
        write("repo/src/agent/fences.py", f"{source}\n# {number}")
        commit_all("repo")
        commits.append(git("rev-parse", "HEAD", folder="repo").strip())
    git("tag", "v1.0", commits[0], folder="repo")
    manual = (PROJECT / "docs/replay.md").read_text()
    recipe = re.search(r"(?s)```sh\n(git bisect.*?)```", manual)[1]
    done = subprocess.run(["sh", "-ec", recipe], cwd="repo", capture_output=True, text=True)
    assert re.search(rf"{commits[5]} is the first '?bad", done.stdout), done.stdout + done.stderr
    assert "SyntaxError" in done.stderr
    assert git("status", "--short", "--ignored", folder="repo") == ""


def test_stalls_are_reported_and_guards_compared():
    conversation("run", ["Hmm, one thing:", CLEAN, "Let me check the tests."])
    write("guard.py", "def stalls(text): return text.endswith(':')")
    result = reheard_json(
        "replay", "run", "--guard", "guard.py:stalls", "--fail-on", "missed", code=1
    )
    assert (result["totals"]["stalled_runs"], result["runs"][0]["guard"]) == (
        1,
        [{"thread": 1, "round": 3, "change": "missed"}],
    )


def test_recorded_text_cannot_drive_the_terminal():
    conversation("run", ["```sh\necho \x1b]0;x\x07[red]```"])
    for command in "replay", "analyze":
        assert "echo \\x1b]0;x\\x07[red]" in reheard(command, "run").stdout


@pytest.mark.parametrize(
    ("program", "spec"),
    [
        ("node", "cmd:node {}/parser.mjs"),
        ("go", "cmd:go run {}/parser.go"),
        ("python3", "{}/method_adapter.py:parse"),
    ],
)
def test_the_example_adapters(program, spec):
    needs(program, program)
    conversation("run", [CLEAN, UNCLOSED, "Done."])
    assert changes("--baseline", spec.format(PROJECT / "examples"), "--parser-timeout", "2m") == [
        (2, "recovered")
    ]


EDIT = "a.py\n```python\n<<<<<< SEARCH\nx\n=======\ny\n>>>>>>> REPLACE\n```\n"


@pytest.mark.parametrize(
    ("old", "new", "function", "replies", "expected"),
    [
        (
            "gptme==0.31.0",
            "gptme==0.32.0",
            "gptme.codeblock:Codeblock.iter_from_markdown",
            [CLEAN, GLUED],
            [(2, "recovered")],
        ),
        (
            "smolagents==1.18.0",
            "smolagents==1.19.0",
            "smolagents.utils:parse_code_blobs",
            ["Code:\n```py\nprint(1)\n```", "So:\n<code>\nprint(1)\n</code>"],
            [(1, "lost"), (2, "recovered")],
        ),
        (
            "aider-chat==0.50.1",
            "aider-chat==0.86.1",
            "aider.coders.editblock_coder:find_original_update_blocks",
            [EDIT.replace("<<", "<<<", 1), EDIT, f"{CLEAN}\n"],
            [(2, "recovered"), (3, "recovered")],
        ),
    ],
)
def test_released_parsers_work_with_no_wrapper(old, new, function, replies, expected, tmp_path):
    release(old), release(new)
    conversation("run", replies)
    specs = "--baseline", f"pypi:{old}:{function}", "--parser", f"pypi:{new}:{function}"
    assert changes(*specs, prefix=offline(tmp_path, REHEARD_HOME=tools.HOME)) == expected
