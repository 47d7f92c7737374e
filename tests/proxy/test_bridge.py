"""Any tool on any model, with the official SDKs as the judges of each translation."""

import json
import struct
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from google import genai
from openai.lib.streaming.chat import ChatCompletionStreamState
from provider import chat, chat_stream, delta, response, sse, streamed
from support import (
    everything_in,
    exchange,
    make_run,
    refusal,
    reheard,
    reheard_json,
    serving,
    write,
)

from reheard.traces import find_runs

HI = [{"role": "user", "content": "Hi"}]
ASK = {"model": "asked", "messages": HI}
WIRES = ["chat", "responses", "anthropic", "gemini"]
KEY = "real-Plant3d-key"


class Clients:
    """Each returns the text, the calls, and the fresh, cached and output tokens that its SDK reads."""

    def __init__(self, url):
        self.gpt = openai.OpenAI(base_url=f"{url}/v1", api_key="tools-own", max_retries=0)
        self.claude = anthropic.Anthropic(base_url=url, api_key="tools-own", max_retries=0)
        self.google = genai.Client(api_key="tools-own", http_options={"base_url": url})

    def chat(self, stream):
        if stream:
            state = ChatCompletionStreamState()
            for piece in self.gpt.chat.completions.create(**ASK, stream=True):
                state.handle_chunk(piece)
        got = (
            state.current_completion_snapshot if stream else self.gpt.chat.completions.create(**ASK)
        )
        message, usage = got.choices[0].message, got.usage
        calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]
        cached = usage and usage.prompt_tokens_details.cached_tokens
        return (
            message.content or "",
            calls,
            usage and (usage.prompt_tokens - cached, cached, usage.completion_tokens),
        )

    def responses(self, stream):
        if stream:
            with self.gpt.responses.stream(model="asked", input="Hi") as events:
                got = list(events)[-1].response
        else:
            got = self.gpt.responses.create(model="asked", input="Hi")
        calls = [(item.name, item.arguments) for item in got.output if item.type == "function_call"]
        cached = got.usage and got.usage.input_tokens_details.cached_tokens
        return (
            got.output_text,
            calls,
            got.usage and (got.usage.input_tokens - cached, cached, got.usage.output_tokens),
        )

    def anthropic(self, stream):
        if stream:
            with self.claude.messages.stream(**ASK, max_tokens=9) as events:
                got = events.get_final_message()
        else:
            got = self.claude.messages.create(**ASK, max_tokens=9)
        calls = [
            (block.name, json.dumps(block.input))
            for block in got.content
            if block.type == "tool_use"
        ]
        fresh = got.usage.input_tokens + got.usage.cache_creation_input_tokens
        text = "".join(block.text for block in got.content if block.type == "text")
        return text, calls, (fresh, got.usage.cache_read_input_tokens, got.usage.output_tokens)

    def gemini(self, stream):
        models = self.google.models
        ask = (
            models.generate_content_stream
            if stream
            else lambda **it: [models.generate_content(**it)]
        )
        chunks = list(ask(model="asked", contents="Hi"))
        parts = [part for chunk in chunks for part in chunk.parts]
        calls = [
            (part.function_call.name, json.dumps(part.function_call.args))
            for part in parts
            if part.function_call
        ]
        usage = chunks[-1].usage_metadata
        cached = usage and usage.cached_content_token_count
        counts = usage and (
            usage.prompt_token_count - cached,
            cached,
            usage.candidates_token_count + usage.thoughts_token_count,
        )
        return "".join(part.text or "" for part in parts if not part.thought), calls, counts


def call_piece(index, **function):
    return delta(tool_calls=[{"index": index, "id": f"c{index}", "function": function}])


CALLS = [("ls", '{"dir": "é"}'), ("cat", '{"n": 1}')]
ITEMS = [
    {"type": "function_call", "call_id": name, "name": name, "arguments": text}
    for name, text in CALLS
]
UPSTREAM_STREAMS = {
    "chat": sse(
        delta(reasoning_content="Hm."),
        delta(content="On "),
        delta(content="it."),
        *(call_piece(n, name=name, arguments=text[:3]) for n, (name, text) in enumerate(CALLS)),
        *(call_piece(n, arguments=text[3:]) for n, (_, text) in enumerate(CALLS)),
        delta("tool_calls"),
        {
            "usage": {
                "prompt_tokens": 100,
                "completion_tokens": 7,
                "prompt_tokens_details": {"cached_tokens": 60},
            }
        },
        "[DONE]",
    ),
    "responses": sse(
        {"type": "response.output_text.delta", "delta": "On "},
        {
            "type": "response.completed",
            "response": {
                "model": "gpt-4o",
                "output": [
                    {"type": "reasoning", "summary": [{"text": "Hm."}]},
                    {"role": "assistant", "content": "On it."},
                    *ITEMS,
                ],
                "usage": {
                    "input_tokens": 100,
                    "output_tokens": 7,
                    "input_tokens_details": {"cached_tokens": 60},
                },
            },
        },
    ),
}


@pytest.mark.parametrize("upstream", UPSTREAM_STREAMS)
def test_parallel_calls_reasoning_and_cached_tokens_survive_and_are_billed_once(provider, upstream):
    provider.answer = lambda request: streamed(UPSTREAM_STREAMS[upstream])
    with serving("--upstream", provider.url, "--wire", upstream, "--model", "gpt-4o") as proxy:
        clients = Clients(proxy.url)
        read = [
            getattr(clients, wire)(stream)
            for wire in WIRES
            if wire != upstream
            for stream in (True, False)
        ]
    for text, calls, counts in read:
        assert (text, counts) == ("On it.", (40, 60, 7))
        assert [(name, json.loads(text)) for name, text in calls] == [
            (name, json.loads(text)) for name, text in CALLS
        ]
    assert {(c.source, c.requested_model, c.model, c.reply.reasoning) for c in proxy.calls} == {
        ("bridged", "asked", "gpt-4o", "Hm.")
    }
    assert {(seen.json["model"], seen.headers["authorization"]) for seen in provider.seen} == {
        ("gpt-4o", "Bearer tools-own")
    }
    assert proxy.run.upstream_bodies(proxy.calls[0]) == (
        provider.seen[0].body,
        b"".join(UPSTREAM_STREAMS[upstream]),
    )
    assert reheard_json("cost", "run")[0]["input"] == 40 * 6


def test_a_stream_stays_a_stream_and_ends_without_usage(provider):
    first_word = threading.Event()

    def pieces():
        yield from sse(delta(content="one"))
        assert first_word.wait(20)
        yield from sse(delta("length"))

    provider.answer = lambda request: streamed(pieces())
    with (
        serving("--upstream", provider.url, "--wire", "chat") as proxy,
        Clients(proxy.url).claude.messages.stream(**ASK, max_tokens=9) as stream,
    ):
        for _ in stream.text_stream:
            first_word.set()
        assert stream.get_final_message().stop_reason == "max_tokens"
    assert proxy.calls[0].usage is None


def test_a_conversation_with_images_and_results_reaches_the_upstream(provider):
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
    }
    messages = [
        *HI,
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "t", "name": "look", "input": {}}],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "t",
                    "content": [{"type": "text", "text": "a"}, image],
                }
            ],
        },
    ]
    ask = {
        "messages": messages,
        "system": "S",
        "max_tokens": 9,
        "tools": [{"name": "look"}],
        "tool_choice": {"type": "any"},
    }
    with serving("--upstream", provider.url, "--wire", "chat") as proxy:
        httpx.post(f"{proxy.url}/v1/messages", json=ask).raise_for_status()
    sent = provider.seen[0].json
    assert [message["role"] for message in sent["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "user",
    ]
    assert sent["messages"][-1]["content"] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    ]
    assert (sent["max_tokens"], sent["tool_choice"], sent["tools"][0]["function"]["name"]) == (
        9,
        "required",
        "look",
    )


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        ("/v1/responses", {"previous_response_id": "r"}, "previous_response_id"),
        (
            "/v1beta/models/m:generateContent",
            {"generationConfig": {"candidateCount": 2}},
            "candidateCount",
        ),
    ],
)
def test_what_cannot_be_carried_is_refused_by_name(provider, path, fields, named):
    with serving("--upstream", provider.url, "--wire", "chat") as proxy:
        got = httpx.post(proxy.url + path, json=fields)
    assert (got.status_code, named in got.json()["error"]["message"], provider.seen) == (
        400,
        True,
        [],
    )


def test_errors_keep_their_status_and_a_broken_stream_is_an_error(provider):
    answers = iter(
        [
            response({"error": {"message": "slow down"}}, 429, retry_after=7),
            [*list(streamed(chat_stream("a")))[:2], None],
        ]
    )
    provider.answer = lambda request: next(answers)
    with serving("--upstream", provider.url, "--wire", "chat") as proxy:
        with pytest.raises(anthropic.RateLimitError, match="slow down") as refused:
            Clients(proxy.url).anthropic(stream=True)
        with pytest.raises(anthropic.APIError, match="cut short"):
            Clients(proxy.url).anthropic(stream=True)
    assert (refused.value.response.headers["retry-after"], [c.error.kind for c in proxy.calls]) == (
        "7",
        ["http", "broken"],
    )


def test_pins_are_set_in_each_wires_own_terms(provider):
    pins = (
        "--model",
        "m2",
        "--effort",
        "low",
        "--set",
        "a.b=false",
        "--header",
        "X-Team: 7",
        "--flat-rate",
    )
    with serving("--upstream", provider.url, *pins) as proxy:
        for path in (
            "/v1/chat/completions",
            "/v1/responses",
            "/v1/messages",
            "/v1beta/models/m1:generateContent",
        ):
            httpx.post(proxy.url + path, json={})
    own = [
        {"reasoning_effort": "low"},
        {"reasoning": {"effort": "low"}},
        {"output_config": {"effort": "low"}},
    ]
    own = [fields | {"model": "m2"} for fields in own] + [
        {"generationConfig": {"thinkingConfig": {"thinkingLevel": "low"}}}
    ]
    assert [seen.json for seen in provider.seen] == [fields | {"a": {"b": False}} for fields in own]
    assert (provider.seen[3].target, provider.seen[3].headers["x-team"]) == (
        "/v1beta/models/m2:generateContent",
        "7",
    )
    assert "not money spent" in reheard("cost", "run").stderr


def test_the_tool_holds_a_dummy_and_the_trace_no_key(provider, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    provider.answer = lambda request: response(chat(f"You sent {request.headers['authorization']}"))
    tool = "env; reheard agent Hi >/dev/null"
    done = reheard(
        "record",
        "--out",
        "run",
        "--upstream",
        provider.url,
        "--key-env",
        "MINE",
        "--",
        "sh",
        "-c",
        tool,
    )
    assert (KEY in done.stdout, provider.seen[0].headers["authorization"]) == (
        False,
        f"Bearer {KEY}",
    )
    assert b"Plant3d" not in everything_in(*find_runs("run"))


def test_a_key_command_is_run_again_once_on_a_401(provider):
    write("key.sh", "echo x >> count; echo key-$(wc -l < count)")
    provider.answer = lambda r: (
        response(chat("ok")) if r.headers["authorization"] == "Bearer key-2" else response({}, 401)
    )
    with serving("--upstream", provider.url, "--key-command", "sh key.sh") as proxy:
        assert httpx.post(f"{proxy.url}/v1/chat/completions", json=ASK).status_code == 200
        provider.answer = lambda request: response({}, 401)
        assert httpx.post(f"{proxy.url}/v1/chat/completions", json=ASK).status_code == 401
    assert ([seen.headers["authorization"][-1] for seen in provider.seen], len(proxy.calls)) == (
        list("1223"),
        2,
    )


def test_a_proxy_that_holds_a_key_answers_only_its_own_users(provider, tls_provider, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    monkeypatch.setenv("PASS", "the-token-1")
    holding = "--upstream", provider.url, "--key-env", "MINE"
    with serving(*holding) as proxy:
        for headers in {"origin": "https://site.test"}, {"origin": "null"}, {"host": "site.test"}:
            assert (
                httpx.post(
                    f"{proxy.url}/v1/chat/completions", json=ASK, headers=headers
                ).status_code
                == 403
            )
        with httpx.Client() as tool:
            tool.post(
                proxy.url, extensions={"target": f"{tls_provider.url}/v1/chat/completions".encode()}
            )
    assert (provider.seen, "authorization" in tls_provider.seen[0].headers) == ([], False)
    assert "--token-env" in refusal("serve", *holding, "--listen", "0.0.0.0")
    with serving(*holding, "--token-env", "PASS", out="shared") as proxy:
        keys = ({"authorization": f"Bearer {key}"} for key in ("guess", "the-token-1"))
        assert [
            httpx.post(f"{proxy.url}/v1/chat/completions", json=ASK, headers=key).status_code
            for key in keys
        ] == [401, 200]


def test_serial_admits_one_call_at_a_time_across_processes(provider):
    inside, overlaps = threading.Lock(), []

    def slowly(request):
        overlaps.append(inside.locked())
        with inside:
            time.sleep(0.2)
        return response(chat("ok"))

    provider.answer = slowly
    serial = "--upstream", provider.url, "--serial"
    with (
        serving(*serial, out="a") as one,
        serving(*serial, out="b") as other,
        ThreadPoolExecutor(4) as pool,
    ):
        list(
            pool.map(
                lambda proxy: httpx.post(f"{proxy.url}/v1/chat/completions", json=ASK),
                [one, other] * 2,
            )
        )
    longest = max(one.calls + other.calls, key=lambda call: call.queue_ms)
    assert (overlaps, longest.queue_ms > 150) == ([False] * 4, True)


def test_a_name_in_the_base_url_keeps_runs_apart(provider):
    with serving("--upstream", provider.url, out="runs/main") as proxy:
        for name in "left", "right", "left":
            httpx.post(f"{proxy.url}/run/{name}/v1/chat/completions", json=ASK).raise_for_status()
    assert [
        (row["name"], row["calls"]) for row in reheard_json("cost", "runs", "--by", "name")
    ] == [("left", 2), ("right", 1)]
    assert {seen.target for seen in provider.seen} == {"/v1/chat/completions"}


def frame(kind, payload):
    headers, body = (
        b"\x0b:event-type\x07" + struct.pack(">H", len(kind)) + kind.encode(),
        json.dumps(payload).encode(),
    )
    prelude = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    start = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return start + struct.pack(">I", zlib.crc32(start))


def converse_stream(text):
    frames = [
        frame("contentBlockDelta", {"delta": {"text": text}}),
        frame("messageStop", {"stopReason": "max_tokens"}),
    ]
    return b"".join([*frames, frame("metadata", {"usage": {"inputTokens": 5, "outputTokens": 2}})])


def test_a_signed_bedrock_request_stays_valid(provider):
    provider.answer = lambda request: response(converse_stream("Hello"))
    signer = SigV4Auth(Credentials("id", "secret"), "bedrock", "us-east-1")
    with serving("--upstream", provider.url) as proxy:
        signed = AWSRequest(
            "POST", f"{proxy.url}/model/arn%3Aa%2Fnova%3A0/converse-stream", data=b"{}"
        )
        signer.add_auth(signed)
        httpx.post(signed.url, content=b"{}", headers=dict(signed.headers))
    (seen,), (call,) = provider.seen, proxy.calls
    arrived = AWSRequest(
        "POST",
        f"http://{seen.headers['host']}{seen.target}",
        {"X-Amz-Date": seen.headers["x-amz-date"]},
        seen.body,
    )
    arrived.context["timestamp"] = seen.headers["x-amz-date"]
    assert seen.headers["authorization"].endswith(
        signer.signature(signer.string_to_sign(arrived, signer.canonical_request(arrived)), arrived)
    )
    assert (call.model, call.reply.text, call.reply.stop_reason, call.usage.input) == (
        "arn:a/nova:0",
        "Hello",
        "length",
        5,
    )


def test_a_binary_stream_that_holds_a_secret_is_read_but_not_kept():
    one = exchange(
        {},
        converse_stream(f"It is {KEY}"),
        "https://x/model/m/converse-stream",
        headers=[("x-api-key", KEY)],
    )
    run = make_run("run", [one])
    assert (next(run.calls()).reply.text, b"Plant3d" in everything_in(run)) == (
        "It is [REDACTED]",
        False,
    )


def test_ollamas_own_stream():
    lines = [
        {"message": {"content": "He"}, "done": False},
        {"message": {"content": "y"}, "done": True, "eval_count": 2},
    ]
    body = "".join(json.dumps(line) + "\n" for line in lines).encode()
    (call,) = make_run("run", [exchange(ASK, body, "http://localhost/api/chat")]).calls()
    assert (call.wire, call.reply.text, call.usage.output, call.error) == ("ollama", "Hey", 2, None)
