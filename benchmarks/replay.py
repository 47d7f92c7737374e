"""`replay` beside a bare loop that only calls both parsers, and beside itself on one core."""

import json
import os
import random
from pathlib import Path

import traffic
from measure import heading, in_turns, row, timed

BARE_LOOP = """
from pathlib import Path
import orjson
from reheard.replay.builtin import parse, parse_commonmark

differing = 0
for trace in Path("runs").glob("*/*/trace.jsonl"):
    for line in trace.open("rb"):
        call = orjson.loads(line)
        text = call["reply"]["text"]
        differing += parse(text, call["model"]) != parse_commonmark(text)
print(differing)
"""
PARSERS = r"""
import re, shlex
def quick(text):
    return re.findall(r"(?s)```bash\n(.*?)\n```", text)
def slow(text):
    shlex.split(re.sub(r"['\"\\]", " ", text))  # as one that checks each command's syntax
    return quick(text)
"""
ON_CORES = [
    ("Quick", "--baseline parsers.py:quick", "runs/1[0-9]"),
    ("Slow", "--baseline parsers.py:slow", "runs/1[0-2]"),
    ("Slow, `--stateless`", "--baseline parsers.py:slow --stateless", "runs/1[0-2]"),
    ("Slow, on both sides", "--baseline parsers.py:slow --parser parsers.py:slow", "runs/1[0-2]"),
]


def beside_the_bare_loop() -> None:
    Path("bare.py").write_text(BARE_LOOP)
    commands = ["python bare.py", "reheard replay runs", "reheard replay runs --format json"]
    taken = bare, _, as_json = in_turns(*commands, times=2)
    totals = json.loads(as_json.output)["totals"]
    assert totals["rounds"] == 100_000
    assert totals["recovered"] + totals["lost"] + totals["changed"] == int(bare.output)
    heading("", "Seconds", "MB", "Of the bare loop")
    for title, one in zip(["Bare loop", "`replay`", "`replay --format json`"], taken, strict=True):
        row(title, one.seconds, round(one.megabytes), one.seconds / bare.seconds)


def beside_one_core() -> None:
    Path("parsers.py").write_text(PARSERS)
    cores = os.sched_getaffinity(0)
    heading("A user's parser", "Replies", "One core", f"{len(cores)} cores", "Times as fast")
    for title, options, runs in ON_CORES:
        command = f"reheard replay {runs} {options} --format json"
        timed(f"reheard cost {runs}")  # so that both find the prices in the cache
        one, every = timed(f"taskset -c {min(cores)} {command}"), timed(command)
        assert one.output == every.output
        replies = json.loads(one.output)["totals"]["rounds"]
        row(title, f"{replies:,}", one.seconds, every.seconds, one.seconds / every.seconds)


def main() -> None:
    chance = random.Random(3)
    for number in range(100):
        traffic.record(Path(f"seed/{number}"), chance, rounds=40)
    traffic.multiply(Path("seed"), Path("runs"), 25)
    beside_the_bare_loop()
    beside_one_core()


if __name__ == "__main__":
    main()
