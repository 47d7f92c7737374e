"""A browser's archive holds any site's traffic."""

import json

from provider import chat
from support import everything_in, reheard, write

from reheard.traces import find_runs

MESSAGES = [{"role": "user", "content": "Hi"}]


def entry(url, request, response, status=200, method="POST", **more):
    text = response if isinstance(response, str) else json.dumps(response)
    return {
        "startedDateTime": "2026-01-02T03:04:05Z",
        "request": {"method": method, "url": url, "postData": {"text": json.dumps(request)}},
        "response": {"status": status, "content": {"text": text}},
        **more,
    }


def imported(*entries):
    write("site.har", json.dumps({"log": {"entries": entries}}))
    reheard("import", "site.har", "--out", "runs")
    (run,) = find_runs("runs")
    return run


def test_only_model_calls_are_kept():
    private = [{"role": "user", "content": "Private"}]
    claude = {"model": "claude-sonnet-4-5", "messages": MESSAGES}
    answer = {"type": "message", "content": [{"type": "text", "text": "Hello."}]}
    run = imported(
        entry("https://chat.test/api/v9/channels/1/messages", {"content": "Private"}, {"id": 1}),
        entry("https://chat.test/v1/messages", {"text": "Private"}, {"error": "Private"}, 400),
        entry("https://chat.test/api/chat", {"model": "m", "messages": private}, '0:"Private"\n'),
        entry("https://chat.test/c/1/messages", {"model": "m", "messages": private}, {"id": 1}),
        entry("https://forms.test/v1/responses", {"answer": "Private"}, {"id": 1}),
        entry("https://gateway.test/v1/chat/completions", {"messages": MESSAGES}, chat("Hello.")),
        entry("https://gateway.test/claude/messages", claude, answer),
        entry("https://gateway.test/claude/messages", claude, {"error": "busy"}, 529),
    )
    assert [(call.wire, call.status) for call in run.calls()] == [
        ("chat", 200),
        ("anthropic", 200),
        ("anthropic", 529),
    ]
    assert b"Private" not in everything_in(run)


def test_calls_on_a_websocket_are_read():
    done = {"id": "r", "usage": {"input_tokens": 5}}
    messages = [
        ("send", {"type": "response.create", "model": "m", "input": "Hi"}),
        ("receive", {"type": "response.output_text.delta", "delta": "Hello."}),
        ("receive", {"type": "response.completed", "response": done}),
    ]
    frames = [
        {"type": way, "time": 1_767_323_045 + second, "opcode": 1, "data": json.dumps(event)}
        for second, (way, event) in enumerate(messages)
    ]
    url = "wss://api.openai.com/v1/responses"
    (call,) = imported(entry(url, None, "", 101, "GET", _webSocketMessages=frames)).calls()
    assert (call.reply.text, call.usage.input, call.duration_ms, call.source) == (
        "Hello.",
        5,
        2000,
        "imported",
    )
