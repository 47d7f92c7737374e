"""The cost cache changes how long a bill takes, and never what it says."""

import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from provider import chat
from support import conversation, exchange, reheard, reheard_json, write

from reheard.analysis import Bill, WhatIf, cache, frames, load_prices
from reheard.analysis.audit import wasted_rounds
from reheard.replay.audit import audit
from reheard.traces import Run, Summary, find_runs
from reheard.traces.ingest.capture import capture
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.redactor import Redactor

A_CALL = 0.0035


def keep_short_shards_at_once(monkeypatch):
    for name, value in (
        ("_USUAL_RUNS", 4),
        ("_WORTH_KEEPING_BYTES", 0),
        ("_CLOCK_TICK_SECONDS", 0),
    ):
        monkeypatch.setattr(cache, name, value)


@pytest.fixture
def reads(monkeypatch):
    """Twelve runs in short shards that are kept at once, and a list of the runs that are read."""
    keep_short_shards_at_once(monkeypatch)
    for number in range(12):
        conversation(f"runs/{number:02}", ["One.", "Two."])
    seen, read = [], Run.read
    monkeypatch.setattr(Run, "read", lambda run, view: seen.append(run.location) or read(run, view))
    bill()
    assert len(seen) == 12
    seen.clear()
    return seen


def bill(*terms):
    return Bill(find_runs("runs"), *terms)


def uncached(home, *terms):
    shutil.rmtree(home / "cache")
    return bill(*terms)


def grow(trace):
    trace.write_bytes(trace.read_bytes() + trace.read_bytes().splitlines(keepends=True)[1])


def edit_unnoticeably(file, old, new):
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "grows": lambda run: grow(run / "trace.jsonl"),
    "changes": lambda run: edit_unnoticeably(run / "trace.jsonl", b'"input":1', b'"input":9'),
    "is renamed": lambda run: edit_unnoticeably(run / "summary.json", b"agent", b"other"),
    "goes": shutil.rmtree,
    "comes": lambda run: shutil.copytree(run, f"{run}b"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_the_shard_of_a_run_that_changed_is_read_again(reads, home, change):
    before = bill().by(["run", "tool"])
    assert not reads
    CHANGES[change](Path("runs/05"))
    after = bill()
    assert len(reads) < 12
    assert not after.by(["run", "tool"]).equals(before)
    fresh = uncached(home)
    assert after.calls.equals(fresh.calls)
    assert after.by_run().equals(fresh.by_run())


def test_other_terms_are_another_bill(reads):
    for dollars in 1, 2:
        prices = load_prices(write("prices.csv", f"model,input,output\ngpt-4o,{dollars},0"))
        assert bill(prices).total().cost_usd == pytest.approx(24 * dollars / 1000)
    assert bill((), WhatIf(as_model="gpt-5-nano")).total().cost_usd == pytest.approx(24 * 0.00009)
    assert bill().total().cost_usd == pytest.approx(24 * A_CALL)


def test_a_new_price_list_is_another_bill(reads, monkeypatch):
    newer = write("data.py", "")
    monkeypatch.setattr(frames, "source_files", lambda package: [str(newer)])
    bill()
    assert len(reads) == 12


def test_an_undated_call_is_priced_again_the_next_day(reads, monkeypatch):
    for trace in Path("runs").glob("*/trace.jsonl"):
        edit_unnoticeably(trace, b'"started":', b'"ignored":')
    bill()
    reads.clear()

    class Tomorrow(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(days=1)

    monkeypatch.setattr(cache, "datetime", Tomorrow)
    bill()
    assert len(reads) == 12


def test_a_damaged_line_is_named_every_time(reads, caplog):
    for trace in Path("runs").glob("*/trace.jsonl"):
        trace.write_bytes(trace.read_bytes() + b'{"v":1,"se')
    for _ in range(2):
        caplog.clear()
        bill()
        assert sum("line 3 is damaged" in message for message in caplog.messages) == 12


def test_a_recorder_that_is_killed_changes_no_file_but_is_noticed(reads):
    writer = RunWriter(Path("runs/05b"), Summary(id="05b", started=datetime.now(UTC)))
    writer.add(capture(exchange({"model": "gpt-4o"}, chat("Hi.")), Redactor()))
    assert "recording" in bill().by_run()["ended"]
    del writer
    assert "cut short" in bill().by_run()["ended"]


@pytest.mark.parametrize("harm", [lambda data: data[:-9] + b"\xff" * 9, lambda data: b""])
def test_a_harmed_cache_is_made_again(reads, home, harm):
    for file in (home / "cache").iterdir():
        file.write_bytes(harm(file.read_bytes()))
    assert (bill().total().calls, len(reads)) == (24, 12)


def test_a_cache_that_cannot_be_written_costs_only_time(reads, home):
    shutil.rmtree(home / "cache")
    (home / "cache").touch()
    assert bill().total().calls == 24


def test_the_cache_keeps_to_its_room(reads, home, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_FILES", 2)
    bill((), WhatIf(perfect_cache=True))
    assert len(list((home / "cache").iterdir())) <= 2


def tables_of(whole):
    since = datetime(2026, 3, 4, tzinfo=UTC)
    bills = whole, whole.within(since), whole.within(since, where={"arm": "b", "tool": "t1"})
    keys = ["run", "arm", "day", "model"]
    return [
        (
            *(one.by(keys, [(2, 1)]).rows(), one.by_run().rows(), one.total(), one.caveats()),
            *(one.of([(3, 2), (7, 1)]), one.each_run(), one.labels(), one.calls.rows()),
        )
        for one in bills
    ]


@pytest.mark.parametrize("bytes_for_a_process", [1, 2**40])
def test_shards_and_workers_give_the_tables_of_a_plain_reading(monkeypatch, bytes_for_a_process):
    chance = random.Random(1)
    for number in range(24):
        lines = [
            {"v": 1, "seq": seq, "source": "imported", "origin": str(chance.randrange(60))}
            | {"model": chance.choice(["gpt-4o", "unheard-of"]), "usage": {"input": 99 + number}}
            | {"started": f"2026-03-0{chance.randint(1, 9)}T12:00:00Z"}
            for seq in range(1, number % 5 + 1)
        ]
        write(f"runs/{number:02}/trace.jsonl", "".join(json.dumps(it) + "\n" for it in lines))
        facts = {"id": str(number), "source": "imported", "tool": f"t{number % 2}"}
        labels = {"arm": chance.choice("ab")} if number else {}
        write(f"runs/{number:02}/summary.json", json.dumps(facts | {"labels": labels}))
    plain = tables_of(bill())
    monkeypatch.setattr(frames, "_BYTES_FOR_A_PROCESS", bytes_for_a_process)
    keep_short_shards_at_once(monkeypatch)
    assert tables_of(bill()) == tables_of(bill()) == plain


def test_a_count_that_fits_no_table_costs_its_line_alone(caplog):
    run = conversation("runs/a", ["One.", "Two."])
    run.trace.write_text(run.trace.read_text().replace('"input":', '"input":' + "9" * 400, 1))
    assert bill().total().cost_usd == pytest.approx(A_CALL)
    assert "line 1 is damaged" in caplog.text


def test_a_folder_whose_name_is_not_utf8_is_billed(reads):
    odd = Path("runs/05").rename(os.fsdecode(b"runs/\xff"))
    (odd / "summary.json").write_text("damaged")
    assert bill().total().calls == bill().by_run()["calls"].sum() == 24


def test_wasted_rounds_are_those_of_the_audit_and_are_cached(reads):
    conversation("runs/05b", ["Let me start by exploring the repository."])
    runs = find_runs("runs")
    (finding,) = audit(runs[6])
    for runs_read in 13, 0:
        reads.clear()
        assert wasted_rounds(runs).rows() == [(6, finding.seq, finding.kind)]
        assert len(reads) == runs_read
    write("runs/07/trace.jsonl", "not\na trace\n")
    assert wasted_rounds(runs).rows() == [(6, finding.seq, finding.kind), (8, None, None)]
    assert wasted_rounds([]).columns == ["run_index", "seq", "kind"]


@pytest.mark.parametrize("file", ["dialects.toml", "final.diff"])
def test_wasted_rounds_follow_the_dialects_and_the_diff(reads, home, file):
    wasted_rounds(find_runs("runs"))
    for folder in [home] if file == "dialects.toml" else Path("runs").iterdir():
        write(folder / file, "")
    reads.clear()
    wasted_rounds(find_runs("runs"))
    assert len(reads) == 12


@pytest.mark.slow
def test_many_commands_at_once_agree_with_each_other_and_with_one_core(home):
    first = conversation("seed", ["```sh\nls```", "Done."], ["No action. " * 3000])
    for number in range(64):
        shutil.copytree(first.folder, f"runs/{number}")
    grow(Path("runs/7/trace.jsonl"))
    Path("runs/9/trace.jsonl").write_bytes(first.trace.read_bytes() + b"torn")
    for command in "replay", "audit":
        on_all, on_one = (
            reheard(command, "runs", "--format", "json", prefix=prefix)
            for prefix in ((), ("taskset", "-c", str(min(os.sched_getaffinity(0)))))
        )
        assert (on_all.stdout, on_all.stderr) == (on_one.stdout, on_one.stderr)
        assert on_all.stderr.count("line 3 is damaged") == 1
    shutil.rmtree(home / "cache", ignore_errors=True)
    with ThreadPoolExecutor(4) as pool:
        bills = list(pool.map(lambda _: reheard_json("cost", "runs"), range(8)))
    assert [rows[0]["cost_usd"] for rows in bills] == [pytest.approx(129 * A_CALL)] * 8
    assert list((home / "cache").iterdir())
