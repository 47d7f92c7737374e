"""`cost` beside DuckDB, and again with its cache.

As plain JSONL, a million calls of these runs take 45 GB, so that comparison is made at a tenth.
"""

import json
import random
import shutil
from pathlib import Path

import traffic
from measure import forget_cache, heading, in_turns, row

RUNS, ROUNDS = 250, 40
# DuckDB infers the columns, which is three times as fast as being given them. It prices nothing.
QUERY = """
import duckdb

duckdb.sql("set enable_progress_bar = false")
print(sum(tokens for _, _, tokens, *_ in duckdb.sql('''
    select response.model, count(*), sum(response.usage.completion_tokens),
        sum(response.usage.prompt_tokens), sum(response.usage.prompt_tokens_details.cached_tokens)
    from read_ndjson('plain/*/*.jsonl')
    group by 1
''').fetchall()))
"""
COST = "reheard cost {} --format json"


def forget() -> None:
    forget_cache()
    shutil.rmtree("runs/added", ignore_errors=True)


def main() -> None:
    chance = random.Random(4)
    Path("plain-seed").mkdir()
    for number in range(RUNS):
        calls = traffic.record(Path(f"seed/{number}"), chance, ROUNDS)
        Path(f"plain-seed/{number}.jsonl").write_text("\n".join(map(json.dumps, calls)))
    traffic.record(Path("added"), chance, ROUNDS)
    traffic.multiply(Path("seed"), Path("runs/tenth"), 10)
    traffic.multiply(Path("seed"), Path("runs/rest"), 90)
    traffic.multiply(Path("plain-seed"), Path("plain"), 10)
    Path("query.py").write_text(QUERY)

    # Each finds its files in memory, or the disk would be what is measured.
    commands = "cat plain/*/* | wc -c", "$DUCKDB/python query.py"
    commands += "cat runs/tenth/*/*/* | wc -c", COST.format("runs/tenth")
    _, duckdb, _, tenth = in_turns(*commands, before=forget)
    assert sum(one["output"] for one in json.loads(tenth.output)) == int(duckdb.output)
    add = "cp -r added runs/added"
    first, _, again = in_turns(COST.format("runs"), add, COST.format("runs"), before=forget)
    assert sum(one["calls"] for one in json.loads(again.output)) == 1_000_000 + ROUNDS

    heading("", "Calls", "Seconds", "MB", "Times as fast")
    for title, calls, one, beside in (
        ("DuckDB", 100_000, duckdb, None),
        ("`cost`, first time", 100_000, tenth, duckdb),
        ("`cost`, first time", 1_000_000, first, None),
        ("`cost` again, one run added", 1_000_000 + ROUNDS, again, first),
    ):
        ratio = beside.seconds / one.seconds if beside else ""
        row(title, f"{calls:,}", one.seconds, round(one.megabytes), ratio)


if __name__ == "__main__":
    main()
