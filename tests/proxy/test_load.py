"""Many calls, and very deep ones."""

import json
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection, HTTPException

import httpx
import psutil
import pytest
from provider import chat, chat_stream, response, streamed
from support import eventually, everything_in, reheard, serving

PATH = "/v1/chat/completions"
SOAK_CALLS = int(os.environ.get("REHEARD_SOAK_CALLS", "2000"))
AT_ONCE = 200
ERRORS = {"whole": None, "stream": None, "refused": "http", "reset": "broken", "cut": "broken"}


def answer_as_asked(request):
    said = request.json["messages"][0]["content"]
    return {
        "whole": lambda: response(chat(said)),
        "stream": lambda: streamed(chat_stream("re ", said)),
        "refused": lambda: response({"error": {"message": "slow down"}}, 429),
        "reset": lambda: [None],
        "cut": lambda: [*list(streamed(chat_stream("re ", said)))[:2], None],
    }[said.split()[0]]()


@pytest.mark.timeout(120 + SOAK_CALLS // 100)
def test_a_soak_with_faults_loses_and_doubles_nothing(provider):
    provider.answer = answer_as_asked
    fates = random.Random(1).choices(list(ERRORS), [8, 8, 1, 1, 1], k=SOAK_CALLS)
    asked = [f"{fate} {number}" for number, fate in enumerate(fates)]

    def ask_each(texts):
        tool = HTTPConnection("127.0.0.1", proxy.port, timeout=100)
        for text in texts:
            body = {"model": "m", "messages": [{"role": "user", "content": text}]}
            tool.request("POST", PATH, json.dumps(body).encode())
            with suppress(HTTPException, ConnectionError):
                tool.getresponse().read()
                continue
            tool.close()
        tool.close()

    with serving("--upstream", provider.url) as proxy, ThreadPoolExecutor(AT_ONCE) as pool:
        process = psutil.Process(proxy.process.pid)
        idle, memory = process.num_fds(), []
        for half in asked[::2], asked[1::2]:
            list(pool.map(ask_each, (half[start::AT_ONCE] for start in range(AT_ONCE))))
            eventually(lambda: process.num_fds() < idle + 10)
            memory.append(process.memory_info().rss)
    assert memory[1] < memory[0] * 1.25
    assert Counter(seen.json["messages"][0]["content"] for seen in provider.seen) == Counter(asked)
    recorded = Counter((c.messages[0].text, c.error and c.error.kind) for c in proxy.calls)
    assert recorded == Counter((text, ERRORS[text.split()[0]]) for text in asked)


@pytest.mark.parametrize("depth", [300, 900, 3000, 200_000])
def test_deep_json_is_relayed_and_costs_no_other_call(provider, depth):
    secret = "sk-proj-" + "Plant3d" * 6

    def deepened(value):
        deep = '{"a":' * depth + f'"{secret}"' + "}" * depth
        return json.dumps(value).replace('"DEEP"', deep).encode()

    tool = {"type": "function", "function": {"name": "run", "parameters": "DEEP"}}
    used = {"id": "1", "type": "function", "function": {"name": "run", "arguments": "DEEP"}}
    ask = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Go."}]}
    request, reply = deepened(ask | {"tools": [tool]}), deepened(chat("", tool_calls=[used]))
    with serving("--upstream", provider.url) as proxy:
        provider.answer = lambda _: response(reply)
        assert httpx.post(proxy.url + PATH, content=request).content == reply
        provider.answer = lambda _: response(chat("Hello."))
        httpx.post(proxy.url + PATH, json=ask)
    assert provider.seen[0].body == request
    assert (len(proxy.calls), proxy.calls[1].reply.text) == (2, "Hello.")
    assert b"Plant3d" not in everything_in(proxy.run)
    for command in "analyze", "audit", "replay", "report":
        reheard(command, "run")
    for format in "atif", "har":
        assert "Plant3d" not in reheard("export", "run", "--to", format).stdout
