import base64
import codecs
import gzip
import json
import os
import random
import shutil
import stat
from pathlib import Path

import brotli
import polars as pl
import pytest
import zstandard
from provider import chat
from support import PROJECT, conversation, exchange, make_run, refusal, reheard, reheard_json

from reheard.analysis import TRACE_SCHEMA
from reheard.traces import Call, Run, Summary, TraceError, find_runs, open_run
from reheard.traces.ingest import content_encoding
from reheard.traces.store.bodies import pack, unpack


def test_a_trace_scans_with_its_one_schema():
    run = conversation("run", ["one", "two"])
    frame = pl.read_ndjson(run.trace, schema=TRACE_SCHEMA)
    assert frame["reply"].struct.field("text").to_list() == ["one", "two"]
    assert frame["started"].dt.year().to_list() == [2025, 2025]
    assert set(json.loads(run.trace.read_text().split("\n")[0])) == set(TRACE_SCHEMA)


def test_the_format_is_documented_field_by_field():
    page = (PROJECT / "docs/trace-format.md").read_text()
    assert [
        f for f in (*Call.__struct_fields__, *Summary.__struct_fields__) if f"`{f}`" not in page
    ] == []


def test_a_run_stored_in_format_1_opens_whole():
    run = Run(PROJECT / "tests/fixtures/format-1")
    last = list(run.calls())[-1]
    assert (run.summary.calls, run.summary.result, last.round) == (8, "fail", 8)
    sent = [message["content"] for message in json.loads(run.request_body(last))["messages"]]
    assert sent == [
        run.prompt(last).system,
        *(message.text for message in run.prompt(last).messages),
    ]


def test_a_run_is_private():
    run = conversation("run", ["one"])
    assert {
        stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [run.folder, *run.folder.iterdir()]
    } == {0}


def test_a_long_run_takes_under_a_tenth_of_its_bodies():
    words = random.Random(1)
    output = [" ".join(f"w{words.randrange(999)}" for _ in range(400)) for _ in range(100)]
    run = conversation("run", [f"step {n}" for n in range(100)], output)
    calls = list(run.calls())
    assert run.trace.stat().st_size * 10 < sum(call.request.size for call in calls)
    assert [call.seq for call in calls if call.request.base is None] == [1, 33, 65, 97]


@pytest.mark.parametrize(("size", "share"), [(2_000_000, 0.001), (20_000_000, 0.02)])
def test_an_image_that_is_sent_again_costs_next_to_nothing(size, share):
    before = base64.b64encode(random.Random(1).randbytes(size * 3 // 4))
    frame = pack(before + b"more", before)
    assert len(frame) < size * share
    assert unpack(frame, before) == before + b"more"


def test_a_lone_surrogate_is_mended_in_text_and_kept_in_the_body():
    run = make_run("run", [exchange({"messages": [{"content": "\ud83d"}]}, chat("a\ud83db"))])
    (call,) = run.calls()
    assert (call.reply.text, call.messages[0].text) == ("a\ufffdb", "\ufffd")
    assert b"a\\ud83db" in run.response_body(call)


def test_a_trace_saved_on_windows_gives_the_same_bill():
    run = conversation("é run", ["a\u2028b", "two"])
    clean = reheard_json("cost", run.folder)
    for file in run.trace, run.folder / "summary.json":
        file.write_bytes(codecs.BOM_UTF8 + b"\r\n" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    done = reheard("cost", run.folder, "--format", "json")
    assert (json.loads(done.stdout), done.stderr) == (clean, "")


def test_a_damaged_line_is_named_and_costs_only_itself():
    run = conversation("run", ["one", "two", "three", "four"])
    lines = run.trace.read_bytes().split(b"\n")
    run.trace.write_bytes(b"\n".join([lines[0], lines[1][:50], lines[2], lines[3][:-9]]))
    done = reheard("cost", "run", "--format", "json")
    assert json.loads(done.stdout)[0]["calls"] == 2
    assert "line 2, 4 is damaged" in done.stderr
    with pytest.raises(TraceError, match="builds on call 2"):
        run.request_body(list(run.calls())[-1])


def test_a_newer_format_says_so():
    run = conversation("run", ["one"])
    run.trace.write_text('{"v": 99, "all": "new"}\n')
    assert "format 99" in refusal("cost", "run")


def test_runs_are_named_by_folder_id_prefix_or_last(home):
    first, second = (conversation(home / "runs" / id, ["x"]) for id in ("abc1", "abd2"))
    os.utime(first.trace, (0, 0))
    assert [open_run(name).id for name in ("abc", "ABD2", "last", first.trace)] == [
        "abc1",
        "abd2",
        "abd2",
        "abc1",
    ]
    shutil.copytree(second.folder, "deep/er/copy")
    assert len(find_runs("deep", home, "abc1")) == 3
    assert "type more of it" in refusal("analyze", "ab")
    assert "holds 2 runs" in refusal("analyze", home)
    assert "no such run" in refusal("replay", "nowhere")
    Path("empty").mkdir()
    assert "reheard import empty" in refusal("cost", "empty")


def test_the_transcript_tells_each_thing_once_and_keeps_it_text():
    run = conversation("run", ["```\n<script>\x1b[2J", "done"], tool="<b>x</b>")
    page = (run.folder / "transcript.md").read_text()
    assert page.count("<script>") == page.count("Fix it.") == 1
    assert "````\n```\n<script>\\x1b[2J\n````" in page
    assert r"\<b\>x\</b\>" in page


ENCODERS = {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstandard.compress}


@pytest.mark.parametrize("name", ENCODERS)
def test_a_compressed_body_decodes_however_it_is_cut(name):
    packed = ENCODERS[name](b"hello " * 500)
    decoded = content_encoding.decode([bytes([byte]) for byte in packed], name)
    assert (decoded.body, decoded.whole) == (b"hello " * 500, True)


@pytest.mark.parametrize("name", ENCODERS)
def test_a_compression_bomb_is_kept_only_to_the_limit(name, monkeypatch):
    monkeypatch.setattr(content_encoding, "MAX_BODY_BYTES", 1000)
    decoded = content_encoding.decode([ENCODERS[name](bytes(5_000_000))], name)
    assert (len(decoded.body), decoded.whole) == (1000, False)
    assert decoded.ends[-1] < 200_000


def test_gzip_cut_short_keeps_what_decodes():
    text = random.Random(1).randbytes(4000).hex().encode()
    decoded = content_encoding.decode([gzip.compress(text)[:2000]], "gzip")
    assert not decoded.whole
    assert len(decoded.body) > 1000
    assert text.startswith(decoded.body)
