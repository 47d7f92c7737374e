"""Both sides of redaction: what must go, and what must stay."""

import gzip
import json
import os
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from provider import chat, chat_stream
from secret_forms import NAMED, ORDINARY, RANDOM
from support import everything_in, exchange, make_run

from reheard.traces.redaction.files import learn_folders, scrub_diff
from reheard.traces.redaction.redactor import Redactor
from reheard.traces.redaction.scanner import Scanner

RANDOM_SECRETS = "Zq00fakeV4lue9xKd71mP", "9f86d081884c7d659a2feaa0c55ad015"
CHOSEN_SECRETS = "hunter22", "Tr0ub4dor!3x", "swordfish", "correct-horse-battery"
KEY = [
    "-----BEGIN RSA PRIVATE KEY-----",
    *(f"Zq{n}Plant3d/AB3NzaC1yc2E+Vx9Qb2LwKd71mPzq81{n}" for n in range(4)),
    "Plant3d==",
    "-----END RSA PRIVATE KEY-----",
]


def spellings(text):
    """As plain text, in JSON, in JSON within JSON, and as Go and PHP escape it."""
    once = json.dumps({"text": text, "next": "x"})
    escaped = once.replace("/", r"\/")
    for character in "<>&":
        escaped = escaped.replace(character, f"\\u{ord(character):04x}")
    return text, once, json.dumps([once]), escaped


def ask(*texts, **fields):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"model": "m", "messages": messages, **fields}


@pytest.mark.parametrize("form", NAMED + RANDOM)
def test_the_secret_goes_and_all_else_stays(form):
    for secret in RANDOM_SECRETS + (CHOSEN_SECRETS if form in NAMED else ()):
        padded = form.replace("§==", "§")  # padding goes with the secret
        expected = spellings(padded.replace("§", "[REDACTED]"))
        shown = spellings(form.replace("§", secret))
        assert tuple(Redactor().scrub_text(text) for text in shown) == expected


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text):
    assert tuple(Redactor().scrub_text(one) for one in spellings(text)) == spellings(text)


@pytest.mark.parametrize("lines", [KEY, KEY[:3], KEY[3:]])
@pytest.mark.parametrize(
    "line", ["{1}", "{0:6}\t{1}", "{0:6}→{1}", "-{1}", "+{1}", "keys/a.pem:{0}:{1}", '  "{1}\\n" +']
)
def test_a_private_key_goes_however_it_is_shown(lines, line):
    text = "\n".join(line.format(*numbered) for numbered in enumerate(lines)) + "\nDone"
    for shown in spellings(text):
        scrubbed = Redactor().scrub_text(shown)
        assert ("Plant3d" in scrubbed, "Done" in scrubbed) == (False, True)
    assert len(Redactor().scrub_text(text).splitlines()) == len(lines) + 1


PIECES = st.sampled_from(
    [*NAMED, *RANDOM, *KEY, "password", "api_key", *"\"'`\\:=,{}[]<>\n\t é", "123456789012"]
)
TEXTS = st.lists(PIECES, max_size=6).map(lambda it: "".join(it).replace("§", RANDOM_SECRETS[0]))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(TEXTS, TEXTS, st.booleans())
def test_json_keeps_its_structure(first, second, is_ascii):
    document = {"password": [first, {"token": 123456789012, "secret": None}], "api_key": second}
    scrubbed = json.loads(Redactor().scrub_text(json.dumps(document, ensure_ascii=is_ascii)))
    assert (list(scrubbed), scrubbed["password"][1]) == (list(document), document["password"][1])


def test_a_plain_password_goes_only_beside_a_name_even_from_a_stream():
    reply = b"".join(chat_stream("cd hunter22; echo password=hun", "ter22"))
    run = make_run("run", [exchange(ask("db:\n  password: hunter22"), reply)])
    assert next(run.calls()).reply.text == "cd hunter22; echo password=[REDACTED]"


def test_the_model_may_invent_a_password_but_not_repeat_one():
    invented, shown = "login(password='In7ent3d9xQ')", "export TOKEN=zq81Plant3dValue"
    run = make_run("run", [exchange(ask("Use zq81Plant3dValue"), chat(f"{invented}\n{shown}"))])
    assert next(run.calls()).reply.text.startswith(invented)
    assert b"Plant3d" not in everything_in(run)


def test_any_header_of_an_mcp_server_is_a_credential():
    headers = {"X-Tenant": "Plant3d", "X-Sign": "v2 zq81Plant3d", "Accept": "application/json"}
    tools = [{"type": "mcp", "server_url": "https://mcp.example", "headers": headers}]
    stored = everything_in(make_run("run", [exchange(ask("Hi", tools=tools), chat("."))]))
    assert (b"Plant3d" in stored, b"application/json" in stored) == (False, True)


def test_a_models_name_stays_though_it_is_also_the_key():
    request, key = ask("Hi", model="qwen3-30b-a3b"), [("authorization", "Bearer qwen3-30b-a3b")]
    run = make_run("run", [exchange(request, chat(".", "qwen3-30b-a3b"), headers=key)])
    assert run.summary.model == "qwen3-30b-a3b"


def test_files_at_any_depth_teach_their_secrets_without_a_warning(caplog):
    Path("a/b/config").mkdir(parents=True)
    Path(".envrc").write_text("use flake\nif true; then\nexport A_TOKEN=1Plant3d\nfi\n")
    Path("a/b/.env.local").write_bytes(b"\xef\xbb\xbfB_SECRET='2Plant3d'\r\n")
    Path("a/b/config/master.key").write_text("3Plant3d\n")
    redactor = Redactor()
    assert learn_folders(redactor, [Path()]) == {"A_TOKEN": "1Plant3d"}
    assert "Plant3d" not in redactor.scrub_text("1Plant3d 2Plant3d 3Plant3d")
    assert caplog.records == []


def test_a_diff_loses_a_key_that_is_alone_in_its_file():
    diff = b"--- /dev/null\n+++ b/secret.key\n@@ -0,0 +1 @@\n+zq81Plant3d\n"
    assert scrub_diff(diff, Redactor()) == diff.replace(b"zq81Plant3d", b"[REDACTED]")


def test_real_runs_and_recorded_exchanges_lose_nothing():
    if "REHEARD_CORPUS" not in os.environ:
        pytest.skip("set REHEARD_CORPUS")
    corpus = Path(os.environ["REHEARD_CORPUS"])
    texts = [file.read_bytes() for file in corpus.glob("runs/mini-swe-agent/**/*.traj.json*")]
    texts = [gzip.decompress(text) if text[:2] == b"\x1f\x8b" else text for text in texts]
    assert len(texts) == 100
    with gzip.open(corpus / "wire/exchanges.jsonl.gz") as rows:
        for row in map(json.loads, rows):
            texts += (
                (row.get(side) or "").encode(errors="replace")
                for side in ("url", "request_body", "response_body")
            )
    assert [text[slice(*span)] for text in texts for span in Redactor().find(text)] == []


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_a_growing_conversation_is_scanned_as_if_each_request_were_new(separators):
    chance, scanner, texts, found = random.Random(5), Scanner(), ["filler " * 700], 0
    forms = [form.replace("§", RANDOM_SECRETS[0]) for form in (*NAMED, *RANDOM)]
    for text in chance.sample([*forms, *ORDINARY], 80):
        texts.append(text)
        if chance.random() < 0.2:  # the tool has shortened an earlier message
            texts[chance.randrange(1, len(texts))] = "[cleared]"
        body = json.dumps(ask(*texts, stream=True), separators=separators).encode()
        resumed, anew = scanner.scan(body), Scanner().scan(body)
        assert (resumed.assignments, resumed.tokens) == (anew.assignments, anew.tokens)
        found = len(anew.assignments)
    assert found > 10
