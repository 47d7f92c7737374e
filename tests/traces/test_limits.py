"""Input past the stated limits, under a cap on memory."""

import gzip
import json
import os
import resource
from base64 import b64encode
from pathlib import Path

import httpx
import psutil
import pytest
import zstandard
from provider import chat, delta, response, sse
from support import (
    conversation,
    everything_in,
    exchange,
    make_run,
    refusal,
    reheard,
    serving,
    write,
)

from reheard.common.limits import MAX_BODY_BYTES, MAX_DEPTH, MAX_LINE_BYTES

PATH = "/v1/chat/completions"
CAP = 3 * 2**30
CAPPED = {"prefix": ["prlimit", f"--data={CAP}"], "timeout": 100}
ZEROS = bytes(2**24)


def nested(depth):
    return b"[" * depth + b"]" * depth


def sparse(path, size):
    write(path, "")
    os.truncate(path, size)
    return path


def test_a_bomb_in_either_direction_is_forwarded_and_marked(provider):
    bombs = {"gzip": gzip.compress(ZEROS) * 256, "zstd": zstandard.compress(ZEROS) * 256}
    provider.answer = lambda request: response(bombs["gzip"], content_encoding="gzip")
    with serving("--upstream", provider.url) as proxy:
        resource.prlimit(proxy.process.pid, resource.RLIMIT_DATA, (CAP, CAP))
        headers = {"content-encoding": "zstd"}
        with httpx.stream(
            "POST", proxy.url + PATH, content=bombs["zstd"], headers=headers
        ) as reply:
            assert b"".join(reply.iter_raw()) == bombs["gzip"]
    (call,) = proxy.calls
    assert provider.seen[0].body == bombs["zstd"]
    assert [(side.whole, side.size) for side in (call.request, call.response)] == [
        (False, MAX_BODY_BYTES)
    ] * 2
    assert ("limit of 128 MB" in call.error.message, "not all kept" in proxy.said) == (True, True)


def test_a_request_with_30_mb_of_images_and_a_reply_of_200_000_tokens_are_whole(provider):
    url = f"data:image/png;base64,{b64encode(os.urandom(23 * 2**20)).decode()}"
    ask = {
        "messages": [
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
        ]
    }
    events = b"".join([*sse(delta(content="word ")) * 200_000, *sse(delta("length"))])
    provider.answer = lambda request: response(events)
    with serving("--upstream", provider.url) as proxy:
        idle = psutil.Process(proxy.process.pid).memory_info().data
        resource.prlimit(proxy.process.pid, resource.RLIMIT_DATA, (idle + 2**30, idle + 2**30))
        assert httpx.post(proxy.url + PATH, json=ask, timeout=60).content == events
    (call,) = proxy.calls
    assert (call.reply.text, call.request.whole, call.response.whole) == (
        "word " * 200_000,
        True,
        True,
    )
    assert proxy.run.request_body(call) == provider.seen[0].body


@pytest.mark.parametrize("depth", [MAX_DEPTH - 1, MAX_DEPTH, 1_000_000])
@pytest.mark.parametrize("streams", [False, True])
def test_nesting_up_to_the_limit_is_read_and_past_it_is_marked(depth, streams):
    def deepened(value):
        return json.dumps(value | {"x": "DEEP"}).encode().replace(b'"DEEP"', nested(depth))

    answer = deepened(chat("Hi"))
    answer = b"data: %s\n\ndata: [DONE]\n\n" % answer if streams else answer
    run = make_run("run", [exchange(deepened({"api_key": "deep-Plant3d-key"}), answer)])
    (call,) = run.calls()
    fits = depth < MAX_DEPTH
    assert (call.request.whole, call.response.whole, call.error is None) == (fits, fits, fits)
    assert run.response_body(call) == answer
    assert b"Plant3d" not in everything_in(run)


def test_a_file_past_a_limit_is_refused():
    Path("bomb.json.gz").write_bytes(gzip.compress(ZEROS) * 1024)
    Path("deep.json").write_bytes(nested(1_000_000))
    write("deep.toml", "a = " + nested(100_000).decode())
    write("wide.csv", 'model,input,output\n"' + "x" * 200_000)
    conversation("run", ["Hi."])
    conversation("summarised", ["Hi."])
    sparse("summarised/summary.json", 2**34)
    sparse("endless/trace.jsonl", 16 * MAX_LINE_BYTES)
    for words, told in [
        (["import", "bomb.json.gz"], "over 512 MB"),
        (["import", sparse("huge.jsonl", 2**34)], "over 512 MB"),
        (["tasks", "huge.jsonl"], "over 512 MB"),
        (["import", "deep.json"], "limit of 1,024 levels"),
        (["grid", sparse("suite.toml", 2**34)], "over 16 MB"),
        (["grid", "deep.toml"], "not valid TOML"),
        (["cost", "run", "--prices", sparse("prices.csv", 2**34)], "over 16 MB"),
        (["cost", "run", "--prices", "wide.csv"], "is no price list"),
        (["cost", "summarised"], "over 16 MB"),
        (["cost", "endless"], "limit of 1 GB"),
    ]:
        assert told in refusal(*words, **CAPPED)


def test_a_bomb_in_a_strangers_trace_is_not_unpacked():
    run = conversation("run", ["Hi."])
    line = json.loads(run.trace.read_bytes())
    with (packer := zstandard.ZstdCompressor().stream_writer(Path("bomb").open("wb"), size=2**32)):
        for _ in range(256):
            packer.write(ZEROS)
    line["response"]["zstd"] = b64encode(Path("bomb").read_bytes()).decode()
    run.trace.write_text(json.dumps(line))
    entry = json.loads(reheard("export", "run", "--to", "har", **CAPPED).stdout)["log"]["entries"][
        0
    ]
    assert "damaged" in entry["response"]["content"]["comment"]


def test_opening_a_strangers_run_writes_nothing_outside_it(home):
    run = conversation("theirs/run", ["```sh\ntouch ../../made```", "Done."])
    mine = write("mine", "untouched").absolute()
    (run.folder / "transcript.md").unlink()
    (run.folder / "transcript.md").symlink_to(mine)
    write(
        "theirs/run/summary.json",
        json.dumps({"id": "../../../escape", "workspace": str(Path.cwd())}),
    )

    def outside():
        files = (file for root in (Path(), home) for file in root.rglob("*"))
        return {
            file: file.is_file() and file.read_bytes()
            for file in files
            if "theirs" not in file.parts
        }

    before = outside()
    for command in "runs", "cost", "analyze", "audit", "replay":
        reheard(command, "theirs")
    reheard("export", "theirs", "--to", "atif")
    assert (outside(), (run.folder / "transcript.md").is_symlink()) == (before, False)
