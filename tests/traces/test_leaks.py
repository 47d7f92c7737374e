"""Credentials in odd places, and credentials that become known late."""

import json
import sys
from base64 import b64encode
from pathlib import Path

import httpx
import pytest
from provider import chat, chat_stream, delta, response, sse, streamed
from support import commit_all, everything_in, exchange, make_run, reheard, serving, write

from reheard.traces import Run, find_runs

SECRET = "zq81Plant3dValue7741xw"
HALVES = SECRET[:4], SECRET[4:]
KEYED = [("authorization", f"Bearer {SECRET}")]


def ask(*texts, **fields):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"model": "gpt-4o", "messages": messages, **fields}


@pytest.mark.parametrize(
    "planted",
    [
        {"headers": [("authorization", f"Basic {b64encode(f'me:{SECRET}'.encode()).decode()}")]},
        {"headers": [("cookie", f'session="{SECRET}"')]},
        {"headers": [("cookie", "lang=en-GB; sid=zq81Plant3d")]},
        {"url": f"https://me:{SECRET}@gateway.example/v1/chat/completions"},
        {"fields": {"tools": [{"server_url": f"https://mcp.example/?token={SECRET}"}]}},
        {"fields": {"tools": [{"headers": {"X-Api-Key": SECRET}}]}},
        {"fields": {"aws_access_key": SECRET}},
    ],
)
def test_a_credential_goes_wherever_it_was_carried(planted):
    planted = dict(planted)
    request = ask(f"It is {SECRET}.", **planted.pop("fields", {}))
    assert b"Plant3d" not in everything_in(
        make_run("run", [exchange(request, chat("."), **planted)])
    )


def test_a_credential_field_goes_from_a_request_that_is_cut_short():
    request = json.dumps({"api_key": SECRET} | ask("Hi")).encode()[:-5]
    assert b"Plant3d" not in everything_in(make_run("run", [exchange(request, chat("."))]))


@pytest.mark.parametrize(
    "shown",
    ["HOME=/h\nDB_PASSWORD={}\nX=1", 'export STRIPE_KEY="{}"', "     3\tAPP_SECRET='{}'\r\n"],
)
def test_what_a_tool_prints_of_an_environment_that_is_not_ours(shown):
    output = shown.format(SECRET)
    calls = [exchange(ask(text), chat(f"I see {SECRET}")) for text in (output, json.dumps(output))]
    for number, call in enumerate(calls):
        assert b"Plant3d" not in everything_in(make_run(f"run{number}", [call]))
    write("log.json", json.dumps(ask(output, "I see.")))
    reheard("import", "log.json", "--out", "imported")
    assert b"Plant3d" not in everything_in(find_runs("imported")[0])


def test_code_and_the_models_own_examples_are_no_secrets():
    example = "```sh\nexport TEST_TOKEN=abc123def456ghi\n```"
    code = "API_KEY=os.environ['K1']\nSECRET_KEY=load_secret_v2()\nCACHE_KEY=user-profile-v2-42\nA_TOKEN=$OTHER_TOKEN_123"
    run = make_run(
        "run",
        [exchange(ask(code), chat(example)), exchange(ask(code, example, example), chat(example))],
    )
    assert [call.redacted for call in run.calls()] == [False, False]


def turn_about(kind, field, **more):
    texts = [(0, HALVES[0]), (1, "other"), (0, HALVES[1])]
    return [
        {"type": kind, field: index, **{k: make(text) for k, make in more.items()}}
        for index, text in texts
    ]


WHOLE = {
    "type": "response.completed",
    "response": {"output": [{"role": "assistant", "content": SECRET}]},
}
SEARCH = {"type": "content_block_start", "content_block": {"type": "server_tool_use"}}
STREAMS = {
    "/responses": [*turn_about("response.output_text.delta", "output_index", delta=str), WHOLE],
    "/messages": [
        SEARCH,
        *turn_about("content_block_delta", "index", delta=lambda text: {"partial_json": text}),
        {"type": "message_stop"},
    ],
    "/completions": [{"choices": [{"text": half}]} for half in HALVES],
    "/chat/completions": [
        delta(content=half) | {"logprobs": [{"logprob": 0, "bytes": list(half.encode())}]}
        for half in HALVES
    ],
}


@pytest.mark.parametrize("path", STREAMS)
def test_no_piece_is_left_of_a_streamed_secret(path):
    call = exchange(ask("?"), b"".join(sse(*STREAMS[path])), f"https://x/v1{path}", headers=KEYED)
    stored = everything_in(make_run("run", [call]))
    assert b"Plant3d" not in stored
    assert str(list(b"Plant3d"))[1:-1].encode() not in stored


@pytest.mark.parametrize("bridge", [[], ["--model", "pinned"]])
def test_a_secret_that_is_shown_before_it_is_used(provider, bridge):
    provider.answer = lambda request: streamed(chat_stream("Use ", *HALVES))
    asked = [
        ask("Hi"),
        ask("Hi", "Hello", f"Found {SECRET}"),
        ask("Hi", "Hello", f"Found {SECRET}", "Good", "Go"),
    ]
    with serving("--upstream", provider.url, *bridge) as proxy:
        for request in asked:
            httpx.post(f"{proxy.url}/v1/chat/completions", json=request)
        httpx.post(f"{proxy.url}/v1/chat/completions", json=ask("Other"), headers=KEYED)
    upstream = (body for call in proxy.calls for body in proxy.run.upstream_bodies(call) or ())
    assert b"Plant3d" not in everything_in(proxy.run) + b"".join(upstream)
    assert [(c.seq, c.round, c.redacted, c.reply.text) for c in proxy.calls] == [
        (seq, round, True, "Use [REDACTED]") for seq, round in enumerate([1, 2, 3, 1], 1)
    ]
    third = proxy.run.request_body(proxy.calls[2])
    assert json.loads(third) == json.loads(json.dumps(asked[2]).replace(SECRET, "[REDACTED]"))
    assert sorted(file.name for file in proxy.run.folder.iterdir()) == [
        "summary.json",
        "trace.jsonl",
        "transcript.md",
    ]


TOOL = """
import dotenv, httpx, os, sys
dotenv.load_dotenv(".env")
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "x-api-key": os.environ["ODD"], "api-key": sys.argv[2]}
open("notes.txt", "w").write(os.environ["ODD"])
messages = []
for output in "Go.", open(".env.test").read(), "key: " + os.environ["SERVICE_TOKEN"]:
    messages.append({"role": "user", "content": output})
    reply = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json={"model": "gpt-4o", "messages": messages}, headers=headers)
    messages.append(reply.json()["choices"][0]["message"])
"""


@pytest.mark.usefixtures("bubblewrap")
def test_no_file_or_export_holds_one_and_the_run_still_reruns(provider, monkeypatch, home):
    write("repo/.env", "OPENAI_API_KEY=ignored-Plant3d-1\n")
    write("repo/.env.test", "DB_PASSWORD = 'kept Plant3d 2'\n")
    write("repo/.gitignore", ".env\n")
    write("repo/tool.py", TOOL)
    commit_all("repo")
    monkeypatch.setenv("ODD", "unnamed-Plant3d-3")
    monkeypatch.setenv("SERVICE_TOKEN", "named-Plant3d-4")
    provider.answer = lambda request: response(chat(f"Round {len(request.json['messages'])}"))
    tool = sys.executable, "tool.py", "-k", "argument-Plant3d-5"
    said = reheard(
        "record", "--out", "../run", "--upstream", provider.url, "--", *tool, cwd="repo"
    ).stderr
    assert (
        str(provider.seen[-1].headers).count("Plant3d"),
        provider.seen[-1].body.count(b"Plant3d"),
    ) == (3, 2)
    said += reheard("rerun", "run", "--strict", "--out", "again").stderr
    assert Run("again").summary.calls == 3

    reheard("report", "run", "-o", "report.html")
    reheard("export", "run", "--to", "parquet", "-o", "calls.parquet")
    said += "".join(reheard("export", "run", "--to", to).stdout for to in ("atif", "har", "otlp"))
    files = [*home.rglob("*"), Path("report.html"), Path("calls.parquet")]
    written = [
        file.read_bytes() for file in files if file.is_file() and "snapshots" not in file.parts
    ]
    written += [everything_in(Run("run")), everything_in(Run("again")), said.encode()]
    assert not [text for text in written if b"Plant3d" in text]
    assert "[REDACTED]" in Path("run/final.diff").read_text()
    assert (home / "snapshots").stat().st_mode & 0o077 == 0
