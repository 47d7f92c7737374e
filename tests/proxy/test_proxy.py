"""The real proxy, on a socket, between real clients and a scripted provider."""

import gzip
import json
import os
import random
import resource
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme
import zstandard
from provider import Provider, chat, chat_stream, chunk, head, response, streamed
from support import eventually, refusal, reheard, reheard_json, serving

PATH = "/v1/chat/completions"
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
BODY = json.dumps(ASK).encode()


def post(path=PATH, extra=""):
    return (
        f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(BODY)}\r\n{extra}\r\n".encode()
        + BODY
    )


def connect(proxy):
    return socket.create_connection(("127.0.0.1", proxy.port), timeout=20)


def receive(peer, until=None):
    data = b""
    while not (until and data.endswith(until)) and (piece := peer.recv(65536)):
        data += piece
    return data


def trusting_us(home):
    return ssl.create_default_context(cafile=home / "ca/mitmproxy-ca-cert.pem")


def test_each_chunk_arrives_byte_for_byte_before_the_next_is_sent(provider):
    pieces, arrived = (
        list(streamed(chat_stream("a", "é"), x_Odd_Header="kept")),
        threading.Semaphore(0),
    )

    def answer(request):
        for piece in pieces:
            yield piece
            assert arrived.acquire(timeout=20)

    provider.answer = answer
    with serving("--upstream", provider.url) as proxy, connect(proxy) as tool:
        tool.sendall(post())
        for piece in pieces:
            assert receive(tool, piece) == piece
            arrived.release()
    (call,) = proxy.calls
    assert (call.reply.text, call.error, provider.seen[0].body) == ("aé", None, BODY)
    assert 0 < call.first_token_ms <= call.duration_ms
    assert proxy.run.response_body(call) == b"".join(chat_stream("a", "é"))


def test_connections_are_kept_alive_and_stale_ones_replaced(provider):
    with serving("--upstream", provider.url) as proxy, httpx.Client() as tool:
        for _ in range(3):
            tool.post(proxy.url + PATH, json=ASK).raise_for_status()
        assert provider.connections == 1
        provider.seen[-1].peer.shutdown(socket.SHUT_RDWR)
        time.sleep(0.2)
        tool.post(proxy.url + PATH, json=ASK).raise_for_status()
    assert (provider.connections, len(provider.seen), len(proxy.calls)) == (2, 4, 4)


def test_compressed_bodies_pass_unchanged_and_are_stored_decoded(provider):
    packed, asked = gzip.compress(b"".join(chat_stream("zip"))), zstandard.compress(BODY)
    provider.answer = lambda request: streamed([packed[:20], packed[20:]], content_encoding="gzip")
    with (
        serving("--upstream", provider.url) as proxy,
        httpx.stream(
            "POST", proxy.url + PATH, content=asked, headers={"content-encoding": "zstd"}
        ) as got,
    ):
        assert b"".join(got.iter_raw()) == packed
    (call,) = proxy.calls
    assert (provider.seen[0].body, call.reply.text, proxy.run.request_body(call)) == (
        asked,
        "zip",
        BODY,
    )


def test_the_corners_of_http_on_one_connection(provider):
    whole = response(chat("ok"))
    answers = {
        "/head": head(content_length=99),
        "/empty": head(204),
        f"/early{PATH}": head(103, link="x") + whole,
        f"/close{PATH}": [head(content_type="text/event-stream"), *chat_stream("end"), None],
    }
    provider.answer = lambda request: answers.get(request.target, whole)
    with serving("--upstream", provider.url) as proxy, connect(proxy) as tool:
        tool.sendall(
            b"HEAD /head HTTP/1.1\r\n\r\nGET /empty HTTP/1.1\r\n\r\n" + post(f"/early{PATH}")
        )
        assert (
            receive(tool, whole) == answers["/head"] + answers["/empty"] + answers[f"/early{PATH}"]
        )
        tool.sendall(post(extra="Expect: 100-continue\r\n").removesuffix(BODY))
        assert receive(tool, b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        tool.sendall(BODY)
        assert receive(tool, whole) == whole
        for request in (
            post(proxy.url + PATH),
            post(extra="Connection: Upgrade\r\nUpgrade: h2c\r\n"),
            f"POST {PATH} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
            + chunk(BODY)
            + chunk(b""),
        ):
            tool.sendall(request)
            assert receive(tool, whole) == whole
        tool.sendall(post(f"/close{PATH}"))
        assert receive(tool).endswith(b"[DONE]\n\n")
    assert [request.body for request in provider.seen[2:]] == [BODY] * 6
    assert [(call.status, call.error) for call in proxy.calls] == [
        (200, None),
        (204, None),
        *[(200, None)] * 6,
    ]
    assert proxy.run.summary.calls == 6


def test_what_is_not_http_gets_an_answer_and_harms_no_later_call(provider):
    with serving("--upstream", provider.url) as proxy:
        with connect(proxy) as tool:
            tool.sendall(b"\x00nonsense\r\n\r\n")
            assert receive(tool).startswith(b"HTTP/1.1 400")
        assert httpx.post(proxy.url + PATH, json=ASK).status_code == 200


@pytest.mark.parametrize(("sent", "error"), [(1, "cancelled"), (4, None)])
def test_a_tool_that_hangs_up(provider, sent, error):
    events, closed = chat_stream("part"), threading.Event()

    def answer(request):
        yield head(transfer_encoding="chunked") + b"".join(map(chunk, events[:sent]))
        assert request.peer.recv(1) == b""
        closed.set()

    provider.answer = answer
    with serving("--upstream", provider.url) as proxy:
        with connect(proxy) as tool:
            tool.sendall(post())
            receive(tool, chunk(events[sent - 1]))
        assert closed.wait(20)
    (call,) = proxy.calls
    assert (call.error and call.error.kind, call.reply.text, call.usage is None) == (
        error,
        "part",
        bool(error),
    )


@pytest.mark.parametrize(
    "pieces", [[], [head(transfer_encoding="chunked"), chunk(chat_stream("x")[0])]]
)
def test_a_server_that_hangs_up_is_seen_to_and_is_not_asked_twice(provider, pieces):
    provider.answer = lambda request: [*pieces, None]
    with serving("--upstream", provider.url) as proxy, pytest.raises(httpx.RemoteProtocolError):
        httpx.post(proxy.url + PATH, json=ASK)
    assert ([call.error.kind for call in proxy.calls], len(provider.seen)) == (["broken"], 1)


def test_a_call_still_open_at_the_end_is_kept(provider):
    provider.answer = lambda request: (
        head(transfer_encoding="chunked") + chunk(chat_stream("so far")[0])
    )
    with socket.socket() as tool, serving("--upstream", provider.url) as proxy:
        tool.connect(("127.0.0.1", proxy.port))
        tool.sendall(post())
        receive(tool, b"\n\n\r\n")
    assert [(call.error.kind, call.reply.text) for call in proxy.calls] == [("cancelled", "so far")]


def test_errors_are_relayed_and_recorded(provider):
    answers = iter(
        [
            response({"error": {"message": "slow down"}}, 429, retry_after=7),
            response({"error": "no"}),
        ]
    )
    provider.answer = lambda request: next(answers)
    with serving("--upstream", provider.url) as proxy:
        assert httpx.post(proxy.url + PATH, json=ASK).headers["retry-after"] == "7"
        httpx.post(proxy.url + PATH, json=ASK)
    assert [(c.error.kind, c.error.message) for c in proxy.calls] == [
        ("http", "slow down"),
        ("provider", "no"),
    ]


def test_a_dead_upstream_is_named_once(provider):
    provider.stop()
    with serving("--upstream", provider.url) as proxy:
        for _ in range(2):
            got = httpx.post(proxy.url + PATH, json=ASK)
    assert (got.status_code, f"cannot reach {provider.url}" in got.json()["error"]["message"]) == (
        502,
        True,
    )
    assert ([call.error.kind for call in proxy.calls], proxy.said.count("cannot reach")) == (
        ["unreachable"] * 2,
        1,
    )


def test_bad_settings_leave_nothing_behind(provider, tmp_path):
    assert "already in use; choose another --port" in refusal(
        "serve", "--port", provider.port, "--out", "run"
    )
    assert "--upstream cannot be used" in refusal("serve", "--upstream", "ftp://x", "--out", "run")
    assert not (tmp_path / "run").exists()


def test_with_no_upstream_a_key_goes_nowhere():
    with serving() as proxy:
        assert "--upstream" in httpx.post(proxy.url + PATH, json=ASK).json()["error"]["message"]


def test_a_tunnel_to_a_model_host_is_opened_and_any_other_is_not(tls_provider, home):
    with serving("--host", f"localhost:{tls_provider.port}") as proxy:
        with httpx.Client(proxy=proxy.url, verify=trusting_us(home)) as tool:
            assert tool.post(tls_provider.url + PATH, json=ASK).status_code == 200
        as_before = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
        other = f"https://127.0.0.1:{tls_provider.port}{PATH}"
        assert httpx.post(other, json=ASK, proxy=proxy.url, verify=as_before).status_code == 200
    assert [call.url for call in proxy.calls] == [tls_provider.url + PATH]


def test_with_an_upstream_a_providers_own_host_leads_there(provider, home):
    with serving("--upstream", provider.url + "/base/v1") as proxy:
        url = "https://openrouter.ai/api/v1/chat/completions"
        httpx.post(url, json=ASK, proxy=proxy.url, verify=trusting_us(home)).raise_for_status()
    assert (provider.seen[0].target, provider.seen[0].headers["host"]) == (
        "/base" + PATH,
        provider.url[7:],
    )


@pytest.mark.parametrize("wrong", ["authority", "name"])
def test_an_upstream_that_cannot_prove_itself_is_sent_nothing(wrong, tmp_path, monkeypatch):
    authority = trustme.CA()
    (trustme.CA() if wrong == "authority" else authority).cert_pem.write_to_path(
        tmp_path / "ca.pem"
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Provider(authority.issue_cert("other.test" if wrong == "name" else "localhost")) as server:
        with serving("--upstream", server.url) as proxy:
            got = httpx.post(proxy.url + PATH, json=ASK)
        assert (got.status_code, server.seen) == (502, [])
    assert "verify failed" in proxy.calls[0].error.message


def test_a_websocket_passes_but_one_that_would_evade_a_pin_is_told_to_use_http(provider):
    def echo(request):
        yield head(101, upgrade="websocket", connection="upgrade") + b"hello"
        yield request.peer.recv(4)

    provider.answer = echo
    upgrade = "GET {} HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    with (
        serving("--upstream", provider.url, "--model", "m") as proxy,
        connect(proxy) as tool,
        connect(proxy) as codex,
    ):
        tool.sendall(upgrade.format("/voice").encode())
        receive(tool, b"hello")
        tool.sendall(b"ping")
        assert receive(tool, b"ping") == b"ping"
        codex.sendall(upgrade.format("/v1/responses").encode())
        assert receive(codex).startswith(b"HTTP/1.1 426")


def test_after_a_kill_the_run_opens_and_says_so(provider):
    with serving("--upstream", provider.url) as proxy:
        httpx.post(proxy.url + PATH, json=ASK)
        eventually(lambda: proxy.run.trace.stat().st_size)
        assert reheard_json("runs", "run")[0]["ended"] == "recording"
        proxy.process.kill()
    assert "cut short" in reheard("runs", "run").stdout
    assert json.loads((proxy.run.folder / "summary.json").read_text())["input"] == 1000
    assert "Hello." in (proxy.run.folder / "transcript.md").read_text()


def test_a_full_disk_breaks_no_call_and_is_not_silent(provider):
    texts = iter(["first", random.Random(1).randbytes(30_000).hex(), "third"])
    provider.answer = lambda request: response(chat(next(texts)))
    with serving("--upstream", provider.url) as proxy:
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        assert [httpx.post(proxy.url + PATH, json=ASK).status_code for _ in range(3)] == [200] * 3
    assert [call.reply.text for call in proxy.calls] == ["first", "third"]
    assert (proxy.run.summary.lost_calls, "could not be written" in proxy.said) == (1, True)


def test_many_conversations_at_once_are_each_recorded_once(provider):
    provider.answer = lambda request: streamed(
        chat_stream("re ", request.json["messages"][-1]["content"])
    )

    def converse(number):
        messages = []
        with httpx.Client(verify=False) as tool:
            for round in range(5):
                messages.append({"role": "user", "content": f"{number}.{round}"})
                tool.post(proxy.url + PATH, json={"model": "m", "messages": messages})
                messages.append({"role": "assistant", "content": f"re {number}.{round}"})

    with serving("--upstream", provider.url) as proxy, ThreadPoolExecutor(40) as pool:
        list(pool.map(converse, range(40)))
    places = {(call.thread, call.reply.text.partition(".")[0], call.round) for call in proxy.calls}
    assert (len(proxy.calls), len(places), len({place[:2] for place in places})) == (200, 200, 40)
