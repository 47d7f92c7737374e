"""`replay` of 100,000 replies, beside a bare loop that only loads them and calls both parsers."""

import json
import random
from pathlib import Path

import traffic
from measure import heading, in_turns, row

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


def main() -> None:
    chance = random.Random(3)
    for number in range(250):
        traffic.record(Path(f"seed/{number}"), chance, rounds=40)
    traffic.multiply(Path("seed"), Path("runs"), 10)
    Path("bare.py").write_text(BARE_LOOP)
    commands = ["python bare.py", "reheard replay runs", "reheard replay runs --format json"]
    taken = bare, _, as_json = in_turns(*commands)
    totals = json.loads(as_json.output)["totals"]
    assert totals["rounds"] == 100_000
    assert totals["recovered"] + totals["lost"] + totals["changed"] == int(bare.output)
    heading("", "Seconds", "MB", "Of the bare loop")
    for title, one in zip(["Bare loop", "`replay`", "`replay --format json`"], taken, strict=True):
        row(title, one.seconds, round(one.megabytes), one.seconds / bare.seconds)


if __name__ == "__main__":
    main()
