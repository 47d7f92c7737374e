"""Faults that other proxies, recorders and cost tools are known to have had, each sent through the
real proxy. The replies come one byte at a time."""

import gzip
import json
import struct
import zlib
from base64 import b64encode

import httpx
import pytest
import zstandard
from botocore.eventstream import EventStreamBuffer
from provider import Provider, chat, delta, head, response, sse, streamed
from support import everything_in, exchange, make_run, serving

from reheard.analysis import Bill
from reheard.proxy.playback.matcher import Playback

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI = "/v1beta/models/gemini-2.5-flash:streamGenerateContent"
END = [delta("stop"), "[DONE]"]
SIGNATURE = "EqQBCkYIBRgCKkD3x9Zq0mV7pLw2Rt8uYb5NcA1sKd4HfG6jXe+o/iWnTzM=="


def words(text):
    return sse(delta(content=text), *END)


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def counts(output=1, prompt=100, **more):
    return {"prompt_tokens": prompt, "completion_tokens": output, **more}


def claude(*events, output=15, late=(), **usage):
    start = {
        "model": "claude-sonnet-4-5",
        "usage": {"input_tokens": 0, "output_tokens": 1, **usage},
    }
    end = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": output, **dict(late)}}
    return sse(
        {"type": "message_start", "message": start},
        *events,
        {"type": "message_delta", **end},
        {"type": "message_stop"},
    )


def block(**fields):
    return {"type": "content_block_start", "index": 0, "content_block": fields}


def gemini(*parts, **usage):
    return {
        "candidates": [{"content": {"parts": list(parts)}, "finishReason": "STOP"}],
        "usageMetadata": usage,
    }


def partly(path, text):
    return {"functionCall": {"partialArgs": [{"jsonPath": path, "stringValue": text}]}}


ITEM = {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"}
NO_INPUT = {
    "type": "content_block_delta",
    "index": 0,
    "delta": {"type": "input_json_delta", "partial_json": ""},
}
OPEN_CALL = {"functionCall": {"name": "go", "willContinue": True}}

# fmt: off
CASES = {
    "a letter cut between chunks": (CHAT, words("é😀"), {"text": "é😀"}),
    "CRLF, two data lines, no space": (CHAT, [b'data:{"choices":\r\ndata:[{"delta":{"content":"a"}}]}\r\n\r\n', *sse(*END)], {"text": "a"}),
    "CR and LF in two chunks, and no DONE": (CHAT, [e.replace(b"\n", b"\r\n") for e in words("a")[:-1]], {"text": "a"}),
    "U+2028 in an event and in the trace": (CHAT, words("a\u2028b\x85c"), {"text": "a\u2028b\x85c"}),
    "comments between events": (CHAT, [b": keep-alive\n\n", *words("a"), b":\n"], {"text": "a"}),
    "one very long line": (CHAT, words("x" * 300_000), {"text": "x" * 300_000}),
    "a lone surrogate": (CHAT, [b'data: {"choices":[{"delta":{"content":"\\ud83d"}}]}\n\n', *sse(*END)], {"text": "\ufffd"}),
    "content as a list": (CHAT, chat([{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "144"}]), {"text": "144"}),
    "two calls with one index": (CHAT, sse(piece("a", "{}", id="1", index=0), piece("b", "{}", id="2", index=0), *END), {"calls": "a{} b{}"}),
    "no index": (CHAT, sse(piece("a", "{", id="1"), piece("b", "[", id="2"), piece(None, "}", id="1"), piece(None, "]"), *END), {"calls": "a{} b[]"}),
    "a first index of 1": (CHAT, sse(piece("a", "{", id="1", index=1), piece(None, "}", index=1), *END), {"calls": "a{}"}),
    "id and name sent again": (CHAT, sse(piece("a", "", id="1", index=0), piece("a", "{}", id="1", index=0), *END), {"calls": "a{}"}),
    "an empty custom beside function": (CHAT, sse(piece("a", "{}", id="1", type="function", custom={}), *END), {"calls": "a{}"}),
    "arguments cut short": (CHAT, sse(piece("a", '{"b', id="1"), delta("length")), {"calls": 'a{"b'}),
    "arguments cut short on Responses": (RESPONSES, {"status": "incomplete", "output": [ITEM | {"arguments": '{"b'}]}, {"calls": 'ls{"b'}),
    "only an empty partial_json": (MESSAGES, claude(block(type="tool_use", id="t", name="now", input={}), NO_INPUT), {"calls": "now{}"}),
    "completed with no output": (RESPONSES, sse({"type": "response.output_item.done", "item": ITEM}, {"type": "response.completed", "response": {"output": []}}), {"calls": "ls{}"}),
    "partialArgs": (GEMINI, sse(gemini(OPEN_CALL, partly("$.a", "x")), gemini(partly("$.a", "y"), OPEN_CALL, partly("$.b", "z"))), {"calls": 'go{"a":"xy"} go{"b":"z"}'}),
    "an error in a body under 200": (CHAT, {"error": {"message": "no"}}, {"error": "provider"}),
    "an error in a stream under 200": (CHAT, sse(delta(content="a"), {"error": {"message": "no"}}, "[DONE]"), {"error": "provider"}),
    "a failed response under 200": (RESPONSES, sse({"type": "response.failed", "response": {"status": "failed"}}), {"error": "provider"}),
    "an overloaded stream": (MESSAGES, [claude()[0], *sse({"type": "error", "error": {"message": "busy"}})], {"error": "provider"}),
    "DONE after message_stop": (MESSAGES, [*claude(block(type="text", text="a")), *sse("[DONE]")], {"text": "a"}),
    "running totals": (CHAT, sse(*(delta() | {"usage": counts(n)} for n in (1, 4, 5)), *END), {"tokens": (100, 0, 0, 5)}),
    "running totals on Gemini": (GEMINI, sse(*(gemini(promptTokenCount=9, candidatesTokenCount=n) for n in (1, 4, 5))), {"tokens": (9, 0, 0, 5)}),
    "a later count revises an earlier": (MESSAGES, claude(input_tokens=2, late={"input_tokens": 9}), {"tokens": (9, 0, 0, 15)}),
    "usage in the choice": (CHAT, sse({"choices": [{"delta": {}, "usage": counts()}]}, *END), {"tokens": (100, 0, 0, 1)}),
    "usage only in x_groq": (CHAT, sse({"x_groq": {"usage": counts()}}, *END), {"tokens": (100, 0, 0, 1)}),
    "usage in both places": (CHAT, sse({"x_groq": {"usage": counts()}, "usage": counts()}, *END), {"tokens": (100, 0, 0, 1)}),
    "null usage afterwards": (CHAT, sse({"usage": counts()}, {"usage": None}, *END), {"tokens": (100, 0, 0, 1)}),
    "no usage": (CHAT, words("a"), {"tokens": None, "dollars": None}),
    "cached tokens within the prompt": (CHAT, chat("", usage=counts(prompt_tokens_details={"cached_tokens": 60, "cache_write_tokens": 30})), {"tokens": (10, 60, 30, 1)}),
    "num_cached_tokens": (CHAT, chat("", usage=counts(num_cached_tokens=32)), {"tokens": (68, 32, 0, 1)}),
    "cached tokens beside the input": (MESSAGES, claude(input_tokens=1, cache_read_input_tokens=50, cache_creation_input_tokens=9), {"tokens": (1, 50, 9, 15)}),
    "passes that the top level omits": (MESSAGES, claude(late={"iterations": [{"input_tokens": 7, "output_tokens": 15}, {"input_tokens": 30}]}), {"tokens": (37, 0, 0, 15)}),
    "thoughts and tool prompts, in an array": (GEMINI, [json.dumps([gemini(), gemini(promptTokenCount=9, toolUsePromptTokenCount=61, candidatesTokenCount=10, thoughtsTokenCount=90)]).encode()], {"tokens": (70, 0, 0, 100)}),
    "reasoning outside the output": (CHAT, chat("", usage=counts(total_tokens=151)), {"tokens": (100, 0, 0, 51)}),
    "more cached than sent": (CHAT, chat("", usage=counts(prompt_tokens_details={"cached_tokens": 160})), {"tokens": (0, 160, 0, 1)}),
    "more reasoning than output": (CHAT, chat("", usage=counts(0, 0, completion_tokens_details={"reasoning_tokens": 900})), {"dollars": 0}),
    "writes for five minutes and for an hour": (MESSAGES, claude(output=0, cache_creation_input_tokens=3000, cache_creation={"ephemeral_1h_input_tokens": 1000}), {"dollars": 0.0075 + 0.006}),
    "a cached prompt picks the long rates": (MESSAGES, claude(output=0, input_tokens=10_000, cache_read_input_tokens=240_000), {"dollars": 0.06 + 0.144}),
    "priority asked and default served": (CHAT, chat("", "gpt-5", usage=counts(0, 1000)) | {"service_tier": "default"}, {"dollars": 0.00125}),
    "a name like a priced one": (CHAT, chat("", "gpt-4o-ultra"), {"dollars": None}),
    "the provider's own cost": (CHAT, chat("", usage=counts(cost=0.25)), {"dollars": 0.25}),
    "the provider's own cost in an object": (CHAT, chat("", usage=counts(cost={"total_cost": 0.5})), {"dollars": 0.5}),
}
# fmt: on


def body_of(answer):
    return b"".join(answer) if isinstance(answer, list) else json.dumps(answer).encode()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, authority_folder):
    def answer(request):
        body = body_of(CASES[request.headers["x-case"]][1])
        step = len(body) // 2000 + 1
        return streamed(
            (body[at : at + step] for at in range(0, len(body), step)), content_type=None
        )

    with pytest.MonkeyPatch.context() as patch, Provider() as provider:
        patch.setenv("REHEARD_HOME", str(authority_folder.parent))
        provider.answer = answer
        with (
            serving("--upstream", provider.url, out=tmp_path_factory.mktemp("run")) as proxy,
            httpx.Client(base_url=proxy.url, trust_env=False) as tool,
        ):
            ask = {"model": None, "messages": [], "input": [], "service_tier": "priority"}
            got = [
                tool.post(path, json=ask, headers={"x-case": name}).content
                for name, (path, *_) in CASES.items()
            ]
    dollars = Bill([proxy.run]).calls["cost_usd"]
    return dict(zip(CASES, zip(got, proxy.calls, dollars, strict=True), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_it_is_relayed_unchanged_and_read_rightly(outcomes, name):
    (got, call, dollars), (_, answer, expected) = outcomes[name], CASES[name]
    usage, reply = call.usage, call.reply
    read = {
        "error": call.error and call.error.kind,
        "text": reply and reply.text,
        "calls": reply and " ".join(one.name + one.arguments for one in reply.tool_calls),
        "tokens": usage and (usage.input, usage.cache_read, usage.cache_write, usage.output),
        "dollars": dollars and pytest.approx(dollars),
    }
    expected = {"error": None} | expected
    assert (got, {key: read[key] for key in expected}) == (body_of(answer), expected)


def test_a_compressed_request_and_a_reply_cut_short_in_its_gzip(provider):
    asked = zstandard.compress(json.dumps({"model": "m", "input": "Hi"}).encode())
    packed = gzip.compress(b"".join(sse(delta(content="Kept"), delta(content="x" * 99))), 0)
    answers = iter([response(packed[:-60], content_encoding="gzip"), response(chat("Next"))])
    provider.answer = lambda request: next(answers)
    with serving("--upstream", provider.url) as proxy:
        httpx.post(proxy.url + CHAT, content=asked, headers={"content-encoding": "zstd"})
        httpx.post(proxy.url + CHAT, json={})
    cut, following = proxy.calls
    assert (provider.seen[0].body, cut.requested_model) == (asked, "m")
    assert (cut.reply.text, cut.response.whole, cut.error.kind) == ("Kept", False, "broken")
    assert following.reply.text == "Next"


def test_a_tool_that_leaves_after_response_created_has_unknown_usage(provider):
    created = sse({"type": "response.created", "response": {"id": "r", "usage": None}})
    provider.answer = lambda request: head() + created[0]
    with (
        serving("--upstream", provider.url) as proxy,
        httpx.stream("POST", proxy.url + RESPONSES, json={}) as reply,
    ):
        assert next(reply.iter_raw()) == created[0]
    assert [(call.error.kind, call.usage) for call in proxy.calls] == [("cancelled", None)]


def test_keys_and_cookies_pass_but_are_not_stored_while_signatures_are(provider):
    part = {
        "functionCall": {"id": "call_9Zq0mV7pLw2Rt8uYb5NcA1sK", "name": "ls"},
        "thoughtSignature": SIGNATURE,
    }
    provider.answer = lambda request: response(gemini(part), set_cookie="id=Plant3d-cookie; Secure")
    with serving("--upstream", provider.url) as proxy:
        url, headers = (
            f"{proxy.url}{GEMINI}?key=Plant3d-query",
            {"x-goog-api-key": "Plant3d-header"},
        )
        reply = httpx.post(url, json={"contents": [{"parts": [part]}]}, headers=headers)
    seen = provider.seen[0]
    assert (seen.target + seen.headers["x-goog-api-key"] + reply.headers["set-cookie"]).count(
        "Plant3d"
    ) == 3
    assert b"Plant3d" not in everything_in(proxy.run) + proxy.said.encode()
    (call,) = proxy.calls
    assert (proxy.run.request_body(call), proxy.run.response_body(call)) == (
        seen.body,
        reply.content,
    )


def frame(payload, **headers):
    """Of Amazon's event stream."""
    named = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        named += bytes([len(name)]) + name + b"\x07" + len(value).to_bytes(2) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(named) + len(body), len(named))
    message = prelude + zlib.crc32(prelude).to_bytes(4) + named + body
    return message + zlib.crc32(message).to_bytes(4)


@pytest.mark.parametrize("is_throttled", [False, True])
def test_bedrock_wraps_anthropics_events_in_binary_frames(provider, is_throttled):
    events = [
        line.partition(b"data: ")[2]
        for line in claude(block(type="text", text="Hi"), input_tokens=3)
    ]
    frames = [
        frame({"bytes": b64encode(e).decode()}, message_type="event", event_type="chunk")
        for e in events
    ]
    if is_throttled:
        frames[2:] = [frame({"message": "Slow down"}, message_type="exception")]
    buffer = EventStreamBuffer()
    buffer.add_data(b"".join(frames))
    assert len(list(buffer)) == len(frames)  # as Amazon's own SDK reads them
    provider.answer = lambda request: streamed(
        frames, content_type="application/vnd.amazon.eventstream"
    )
    with serving("--upstream", provider.url) as proxy:
        reply = httpx.post(f"{proxy.url}/model/m/invoke-with-response-stream", json={})
    (call,) = proxy.calls
    assert reply.content == proxy.run.response_body(call) == b"".join(frames)
    assert (call.reply.text, call.usage.input, call.error and call.error.message) == (
        "Hi",
        3,
        "Slow down" if is_throttled else None,
    )


def test_playback_ignores_timestamps_and_checksums_but_not_who_is_asking():
    def asked(job, when, checksum, answer=None):
        system = {
            "main": f"x-anthropic-billing-header: cch={checksum};\nYou fix code. It is {when}.",
            "title": "Write a title.",
        }[job]
        request = {
            "model": "m",
            "messages": [
                {"role": "system", "content": system},
                {"role": "user", "content": "Fix it"},
            ],
        }
        return exchange(request, chat(answer))

    run = make_run(
        "run",
        [asked(job, "2026-01-02T03:04:05Z", "1a2b3", f"Re {job}") for job in ("main", "title")],
    )
    playback = Playback(run, main_thread=1, strict=True)
    for job in "title", "main":
        assert (
            f"Re {job}".encode()
            in playback.answer(asked(job, "2027-11-12T13:14:15Z", "fffff")).pieces[0][1]
        )
    assert playback.divergences == []
