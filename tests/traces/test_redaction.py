import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from provider import chat, chat_stream, delta, response, sse
from support import CHAT_URL, everything_in, exchange, make_run, reheard, write

from reheard.traces import Run
from reheard.traces.redaction.patterns import is_secret_name
from reheard.traces.redaction.redactor import Redactor

SECRET = "zq81-Plant3d/value&7741xw"
SHAPES = [
    "sk-proj-" + "a1B2" * 8,
    "sk-ant-api03-" + "a1B2" * 8,
    "AIza" + "a1B2c" * 7,
    "ghp_" + "a1B2" * 9,
    "AKIA" + "A1B2" * 4,
    "eyJ" + "a1B2" * 3 + ".eyJ" + "a1B2" * 3 + "." + "a1B2" * 3,
]


def ask(text, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text}], **fields}


@pytest.mark.parametrize(
    "planted",
    [
        {"headers": [("authorization", f"Bearer {SECRET}")]},
        {"headers": [("x-goog-api-key", SECRET)]},
        {"headers": [("cookie", f"theme=dark; session={SECRET}")]},
        {"url": f"{CHAT_URL}?alt=sse&key=zq81-Plant3d%2Fvalue%267741xw"},
        {"fields": {"mcp_servers": [{"authorization_token": SECRET}]}},
    ],
)
def test_a_credential_that_the_proxy_saw_goes_from_everywhere(planted):
    planted = dict(planted)
    request = ask(f"env says {SECRET}", **planted.pop("fields", {}))
    echo = {"error": {"message": f"Bad key {SECRET}"}}
    run = make_run("run", [exchange(request, echo, status=401, **planted)])
    assert b"Plant3d" not in everything_in(run)
    assert next(run.calls()).redacted


@pytest.mark.parametrize("token", SHAPES)
def test_known_token_shapes_go_even_at_the_start_of_a_line(token):
    run = make_run("run", [exchange(ask(f"cat:\n{token}\nend"), chat("ok"))])
    assert next(run.calls()).messages[0].text == "cat:\n[REDACTED]\nend"


@given(cuts=st.sets(st.integers(0, 40)), secret=st.sampled_from([SECRET, SHAPES[0]]))
def test_a_secret_streamed_in_pieces_goes(tmp_path_factory, cuts, secret):
    text = f"It is {secret} here."
    ends = [*sorted(cuts), len(text)]
    pieces = [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    one = exchange(ask("?"), b"".join(chat_stream(*pieces)), headers=[("x-api-key", SECRET)])
    run = make_run(tmp_path_factory.mktemp("run"), [one])
    (call,) = run.calls()
    events = [line[6:] for line in run.response_body(call).split(b"\n") if b"content" in line]
    stored = "".join(json.loads(event)["choices"][0]["delta"]["content"] for event in events)
    assert stored == call.reply.text == "It is [REDACTED] here."


def test_a_body_that_cannot_be_cleared_is_not_kept():
    stream = sse(delta(reasoning=SECRET[:9]), delta(reasoning_content=SECRET[9:]), delta("stop"))
    run = make_run("run", [exchange(ask("?"), b"".join(stream), headers=[("api-key", SECRET)])])
    (call,) = run.calls()
    assert call.reply.reasoning == "[REDACTED]"
    assert (run.response_body(call), call.response.whole) == (b"", False)


@pytest.mark.parametrize(
    "dummy", ["ollama", "EMPTY", "not-needed", "sk-no-key-required", "postgres"]
)
def test_a_dummy_key_garbles_no_text(dummy):
    text = f"Run {dummy}; task-queue-0123456789abcdefghij toolu_01VmA9jmWpws4HgPqjhtGo6i"
    run = make_run(
        "run", [exchange(ask(text), chat(text), headers=[("authorization", f"Bearer {dummy}")])]
    )
    (call,) = run.calls()
    assert (call.reply.text, call.redacted) == (text, False)


def test_only_secret_named_variables_are_secrets():
    redactor = Redactor()
    redactor.learn_variables(
        {"PWD": "/home/me/project-17", "MAX_TOKENS": "128000k-long", "DB_PASSWORD": "hunter2"}
        | {"DATABASE_URL": "postgres://app:s3cr3t-Pa55@db/app", "SSH_AUTH_SOCK": "/run/agent-17"}
    )
    text = "/home/me/project-17 128000k-long /run/agent-17 DB_PASSWORD=hunter2 s3cr3t-Pa55"
    assert redactor.scrub_text(text) == (
        "/home/me/project-17 128000k-long /run/agent-17 DB_PASSWORD=[REDACTED] [REDACTED]"
    )


@pytest.mark.parametrize(
    "name", ["MY_SECRET_THING", "OPENAI_API_KEY_OLD", "GH_TOKEN_2", "PGPASSWORD", "x-api-key"]
)
def test_secret_names(name):
    assert is_secret_name(name)
    assert not any(
        map(
            is_secret_name,
            [
                "TOKEN_LIMIT",
                "API_KEY_FILE",
                "TOKENIZERS_PARALLELISM",
                "idempotency-key",
                "KEYBOARD",
            ],
        )
    )


def test_a_login_that_no_wire_reads_leaves_no_token():
    form = [("content-type", "application/x-www-form-urlencoded")]
    one = exchange(
        b"refresh_token=r3fresh-Plant3d", {"access_token": SECRET}, "https://x/oauth", headers=form
    )
    assert b"Plant3d" not in everything_in(make_run("run", [one]))


def test_record_stores_no_secret_while_both_ends_get_them(provider, monkeypatch, home):
    write(".env", "SERVICE_TOKEN='dotenv-Plant3d-1'\n")
    monkeypatch.setenv("MY_SECRET", "environ-Plant3d-2")
    provider.answer = lambda request: response(
        chat("dotenv-Plant3d-1"), set_cookie="id=cookie-Plant3d-4"
    )
    write(
        "tool.py",
        """
        import httpx, os, sys
        said = open(".env").read() + os.environ["MY_SECRET"] + sys.argv[2]
        body = {"messages": [{"role": "user", "content": said}]}
        reply = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
        print(reply.text, reply.headers["set-cookie"])
        """,
    )
    tool = [sys.executable, "tool.py", "--api-key", "argument-Plant3d-3"]
    done = reheard("record", "--out", "run", "--upstream", provider.url, "--", *tool)
    assert (provider.seen[0].body.count(b"Plant3d"), done.stdout.count("Plant3d")) == (3, 2)
    assert b"Plant3d" not in everything_in(Run("run"))
    assert not [
        path for path in home.rglob("*") if path.is_file() and b"Plant3d" in path.read_bytes()
    ]
