"""Each command and library call beside itself on ten times the input."""

import json
import random
import shutil
from pathlib import Path

import execute
import traffic
from measure import forget_cache, heading, row, timed

from reheard.lab.demo import stories
from reheard.traces.store.find import home

STRICT = Path(__file__).resolve().parent.parent / "examples/one_bash_block.py"
PARSERS = "--baseline parsers.py:old --parser parsers.py:edited"
SIZES = {
    "runs": 200,
    "rounds": 500,
    "KB a reply": 20,
    "graded runs": 2,
    "graded rounds": 8,
    "files": 300,
    "tasks": 3,
    "instances": 200,
}
LIBRARY = """
import sys
from reheard.traces import find_runs
name, folder, *parsers = sys.argv[1:]
if name == "audit_runs":
    from reheard.analysis.audit import audit_runs
    assert audit_runs(find_runs(folder)).findings
else:
    from reheard.lab import replay
    assert getattr(replay, name)(find_runs(folder), *parsers).totals.recovered
"""
# A title, its command with {0} for the scale, and what grows.
ROWS = [
    ("`import`", "reheard import logs{0} --out runs{0}", "runs"),
    ("`audit`", "reheard audit runs{0}", "runs"),
    ("`audit --by model`", "reheard audit runs{0} --by model", "runs"),
    ("`audit_runs()`", "python library.py audit_runs runs{0}", "runs"),
    ("`replay --baseline FILE`", f"reheard replay runs{{0}} --baseline {STRICT}:parse", "runs"),
    ("`replay()`", "python library.py replay runs{0}", "runs"),
    ("`cost --by month,project`", "reheard cost runs{0} --by month,project", "runs"),
    ("`export --to parquet`", "reheard export runs{0} --to parquet -o out", "runs"),
    ("`export --to bundle`", "reheard export runs{0} --to bundle -o out", "runs"),
    ("`delete`", "reheard delete runs{0} --yes", "runs"),
    ("`import`", "reheard import log{0} --out run{0}", "rounds"),
    ("`analyze`", "reheard analyze run{0}", "rounds"),
    ("`audit`", "reheard audit run{0}", "rounds"),
    ("`replay`", "reheard replay run{0}", "rounds"),
    ("`export --to atif`", "reheard export run{0} --to atif -o out", "rounds"),
    ("`export --to otlp`", "reheard export run{0} --to otlp -o out", "rounds"),
    ("`audit`, hostile replies", "reheard audit hostile{0}", "KB a reply"),
    ("`replay`, hostile replies", "reheard replay hostile{0}", "KB a reply"),
    ("`replay --execute`", "reheard replay graded{0} --execute --no-cache", "graded runs"),
    (
        "`replay --execute --each-round`",
        f"reheard replay long{{0}}/run --execute --each-round {PARSERS}",
        "graded rounds",
    ),
    ("`rescore()`", "python library.py rescore wide{0}/run builtin parsers.py:old", "files"),
    ("`export --to bundle`", "reheard export wide{0}/run --to bundle -o {0}.zip", "files"),
    ("`import` of a bundle", "REHEARD_HOME=elsewhere{0} reheard import {0}.zip", "files"),
    ("`delete`", "REHEARD_HOME=elsewhere{0} reheard delete last", "files"),
    ("`check`", "reheard check wide{0}", "files"),
    ("`check`", "reheard check tasks{0}", "tasks"),
    ("`tasks`", "XDG_CACHE_HOME=$SWEBENCH_CACHE reheard tasks {0}.jsonl --out swe{0}", "instances"),
]
# What a model in a loop writes again and again: calls and fences that never close.
HOSTILE = [
    '<tool_call>{"name": "ls", "arguments": ',
    "<function=ls><parameter=dir>src ",
    '<invoke name="ls"><parameter name="dir">',
    "[TOOL_CALLS]ls[ARGS]{",
    "<|tool_call>call:ls{dir:",
    "```sh\nls```",
    "ls\n```<end_code>\n",
    "a.py\n<<<<<<< SEARCH\nx\n",
    "<think>Let me ",
]
INSTANCE = {
    "repo": "django/django",
    "version": "3.1",
    "base_commit": "c" * 40,
    "test_patch": "diff --git a/tests/t.py b/tests/t.py\n--- /dev/null\n+++ b/tests/t.py\n"
    "@@ -0,0 +1 @@\n+x\n",
    "FAIL_TO_PASS": ["test_new (t.Tests)"],
    "PASS_TO_PASS": [f"test_{number} (t.Tests)" for number in range(100)],
}


def write_log(path: Path, messages: list[dict]) -> None:
    """As mini-swe-agent would log them."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"trajectory_format": "mini-swe-agent-1", "messages": messages}))


def dialogue(chance: random.Random, rounds: int) -> list[dict]:
    messages = []
    for history, response in traffic.dialogue(chance, rounds, "gpt-4o"):
        messages += history[len(messages) :]
        messages.append(response["choices"][0]["message"] | {"extra": {"response": response}})
    return messages


def prepare_logs(scale: int, chance: random.Random) -> None:
    for number in range(SIZES["runs"] * scale):
        write_log(Path(f"logs{scale}/{number}.traj.json"), dialogue(chance, rounds=20))
    write_log(Path(f"log{scale}/one.traj.json"), dialogue(chance, SIZES["rounds"] * scale))
    messages = []
    for piece in HOSTILE:
        reply = piece * (SIZES["KB a reply"] * 1000 * scale // len(piece))
        messages += [{"role": "user", "content": "Go."}, {"role": "assistant", "content": reply}]
    write_log(Path(f"loops{scale}/one.traj.json"), messages)
    timed(f"reheard import loops{scale} --out hostile{scale}")
    with Path(f"{scale}.jsonl").open("w") as file:
        for number in range(SIZES["instances"] * scale):
            own = {
                "instance_id": f"django-{number}",
                "problem_statement": traffic.code(chance, 2000),
            }
            print(json.dumps(INSTANCE | own), file=file)


def prepare_workspaces(scale: int) -> None:
    for number in range(SIZES["graded runs"] * scale):
        shutil.copytree("demo/glued-fence", f"graded{scale}/{number}")
    for number in range(SIZES["tasks"] * scale):
        stories.write_task(Path(f"tasks{scale}/{number}"))
    edits = [f"```sh\necho {n} >> notes\n```" for n in range(SIZES["graded rounds"] * scale)]
    execute.record(f"long{scale}", 20, [*edits, "Done."])
    execute.record(f"wide{scale}", SIZES["files"] * scale, ["```sh\necho 1 > notes", "Done."])
    Path(f"wide{scale}/task.toml").write_text(
        'prompt = "Fix."\nworkspace = "project"\ngrade = "grep -q 3.5 calc.py"'
    )


def main() -> None:
    demo = timed("reheard demo --out demo")
    Path("library.py").write_text(LIBRARY)
    for scale in 1, 10:
        prepare_logs(scale, random.Random(scale))
        prepare_workspaces(scale)
    heading("Command", "Small input", "Seconds", "At ten times", "Ratio", "MB", "Then", words=2)
    for title, command, unit in ROWS:
        taken = []
        for scale in 1, 10:
            forget_cache()
            shutil.rmtree(home() / "replays", ignore_errors=True)
            taken.append(timed(command.format(scale)))
        small, large = taken
        times = small.seconds, large.seconds, large.seconds / small.seconds
        sizes = round(small.megabytes), round(large.megabytes)
        row(title, f"{SIZES[unit]} {unit}", *times, *sizes)
    print(f"\n`demo` takes {demo.seconds:.1f} s.")


if __name__ == "__main__":
    main()
