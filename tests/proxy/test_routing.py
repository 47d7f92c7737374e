"""Which traffic counts as a model call, where the rest goes, and the user's own proxy."""

import os
import socket
import ssl
import sys
import threading
from contextlib import suppress
from dataclasses import replace

import httpx
import pytest
from provider import Provider, head, response
from support import refusal, reheard, serving
from test_proxy import ASK, PATH, connect, post, receive

from reheard.common.errors import InputError
from reheard.common.jsonutil import dumps
from reheard.proxy.http import Request
from reheard.proxy.routing.router import Router
from reheard.proxy.routing.tool_env import proxy_variables
from reheard.proxy.routing.url import Url
from reheard.proxy.routing.user_proxy import UserProxy
from reheard.traces import Run

MCP = {"jsonrpc": "2.0", "method": "tools/call", "params": {"arguments": ASK}}
NOT_CALLS = [
    ("/messages/?session_id=1", MCP),
    ("/v1/messages", MCP),
    ("/api/v1/channels/1/messages", {"content": "Hi", "model": "gpt-4o"}),
    ("/v1/forms/1/responses", {"answers": ["yes"]}),
    ("/api/chat", {"messages": [{"role": "user", "content": "Hi"}]}),
    ("/api/pull", {"model": "qwen3"}),
    ("/v1/cars", {"model": "Corolla"}),
    ("/v1/oauth/token", {"grant_type": "refresh_token"}),
]


def test_other_traffic_to_a_recorded_host_is_not_rerouted_changed_or_counted(provider):
    options = "--upstream", provider.url, "--model", "pinned", "--budget", "1 call"
    with Provider() as other, serving(*options, "--host", other.url) as proxy:
        other.answer = lambda request: response({"ok": True})
        with httpx.Client(base_url=other.url, proxy=proxy.url) as tool:
            for path, body in NOT_CALLS:
                tool.post(path, json=body).raise_for_status()
            tool.post("/gateway/messages", json=ASK).raise_for_status()
            tool.post("/messages", json=MCP).raise_for_status()  # the budget is spent by now
    assert [(seen.target, seen.json) for seen in other.seen] == [*NOT_CALLS, ("/messages", MCP)]
    assert [seen.json["model"] for seen in provider.seen] == ["pinned"]
    assert proxy.run.summary.calls == 1


@pytest.mark.parametrize(
    ("method", "url", "body", "is_rerouted"),
    [
        ("POST", "https://api.anthropic.com/v1/messages", {}, True),
        ("POST", "https://api.anthropic.com/v1/messages/count_tokens", ASK, True),
        ("POST", "https://api.openai.com/v1/embeddings", {"model": "e", "input": "a"}, True),
        (
            "POST",
            "https://chatgpt.com/backend-api/codex/responses",
            {"model": "m", "input": []},
            True,
        ),
        ("GET", "https://api.openai.com/v1/models", None, True),
        ("GET", "https://api.openai.com/v1/responses/resp_1", None, True),
        ("POST", "https://api.anthropic.com/v1/oauth/token", {"code": "c"}, False),
        ("GET", "https://api.anthropic.com/v1/mcp_servers", None, False),
        ("POST", "https://api.anthropic.com/v1/sessions/1/messages", {"text": "a"}, False),
        ("POST", "https://cloudcode-pa.googleapis.com/v1internal:loadCodeAssist", {}, False),
    ],
)
def test_an_upstream_gets_only_what_is_meant_for_a_model(method, url, body, is_rerouted):
    request = Request(method, url, body=[dumps(body).encode()] if body is not None else [])
    route = Router("http://upstream.test", [], {}).route(request, None)
    assert (route.url.origin.host == "upstream.test") is is_rerouted


@pytest.fixture
def users_proxy(tls_provider, monkeypatch):
    """It leads every tunnel to `tls_provider`."""

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)

    def tunnel(request):
        with socket.create_connection(("127.0.0.1", tls_provider.port)) as server:
            yield head(200)
            threading.Thread(target=pump, args=[server, request.peer], daemon=True).start()
            pump(request.peer, server)
            server.shutdown(socket.SHUT_WR)
        yield None

    with Provider() as proxy:
        proxy.answer = tunnel
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@127.0.0.1:{proxy.port}")
        yield proxy


def test_the_users_own_proxy_keeps_working_behind_us(tls_provider, users_proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    with serving("--upstream", tls_provider.url) as proxy:
        assert httpx.post(proxy.url + PATH, json=ASK, trust_env=False).status_code == 200
    assert [(seen.method, seen.headers["proxy-authorization"]) for seen in users_proxy.seen] == [
        ("CONNECT", "Basic bWU6cHc=")
    ]


def ask_offering_only_http2(proxy, port):
    trust = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
    trust.set_alpn_protocols(["h2"])
    with connect(proxy) as tunnel:
        tunnel.sendall(f"CONNECT localhost:{port} HTTP/1.1\r\n\r\n".encode())
        receive(tunnel, b"\r\n\r\n")
        with trust.wrap_socket(tunnel, server_hostname="localhost") as tool:
            tool.sendall(post())
            return receive(tool, b"}}")


def test_a_client_that_speaks_only_http2_goes_through_the_users_proxy(tls_provider, users_proxy):
    with serving("--host", "localhost") as proxy:
        assert b"Hello." in ask_offering_only_http2(proxy, tls_provider.port)
    assert [seen.target for seen in users_proxy.seen] == [f"localhost:{tls_provider.port}"]
    assert (proxy.calls, "in neither the trace nor the bill" in proxy.said) == ([], True)


def test_such_a_client_cannot_evade_a_budget(tls_provider):
    with serving("--host", "localhost", "--budget", "1usd") as proxy, pytest.raises(OSError):
        ask_offering_only_http2(proxy, tls_provider.port)
    assert (tls_provider.connections, "it was refused" in proxy.said) == (0, True)


def test_a_socks_proxy_is_refused_by_its_own_name_and_never_gone_round(monkeypatch):
    socks = {"ALL_PROXY": "socks5://proxy.test:1080"}
    beside = UserProxy(socks | {"https_proxy": "proxy.test:8080"})
    assert str(beside.for_origin(Url.parse("https://a.test").origin)) == "http://proxy.test:8080/"
    with pytest.raises(InputError, match="ALL_PROXY cannot be used: it is a SOCKS proxy"):
        beside.for_origin(Url.parse("http://a.test").origin)
    monkeypatch.setenv("ALL_PROXY", socks["ALL_PROXY"])
    assert "ALL_PROXY cannot be used" in refusal("record", "--", "true")


@pytest.mark.parametrize(
    ("url", "is_exempt"),
    [("https://10.1.2.3", True), ("https://11.1.2.3", False), ("https://a.corp.test", True)],
)
def test_no_proxy_takes_domains_and_networks(url, is_exempt):
    user_proxy = UserProxy({"https_proxy": "proxy.test:1", "NO_PROXY": "10.0.0.0/8, .corp.test"})
    assert (user_proxy.for_origin(Url.parse(url).origin) is None) is is_exempt


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("127.0.0.1", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://0.0.0.0:11434"),
        ("gpu1", "http://gpu1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ("[::1]", "http://[::1]:11434"),
        ("http://gpu1:9/", "http://gpu1:9"),
        ("https://gpu1", "https://gpu1"),
    ],
)
def test_ollama_host_is_read_as_its_clients_read_it(given, url):
    router = Router(None, [], {})
    assert proxy_variables(router, {"OLLAMA_HOST": given})["HTTP_PROXY"] == router.address
    origin = Url.parse(url).origin
    assert router.is_recorded(origin)
    assert not router.is_recorded(replace(origin, port=5432))


def test_the_advice_for_a_gateway_in_the_tools_settings_works(provider):
    tool = sys.executable, "-c", f"import httpx; httpx.post('{provider.url}{PATH}', json={ASK})"
    assert "own settings, add: --host HOST:PORT" in reheard("record", "--", *tool).stderr
    reheard("record", "--out", "run", "--host", f"127.0.0.1:{provider.port}", "--", *tool)
    assert Run("run").summary.calls == 1


@pytest.mark.parametrize(
    ("base", "asked", "sent"),
    [
        ("", "/any/path?x=1", "/any/path?x=1"),
        ("/v1", "/v1/chat/completions", "/v1/chat/completions"),
        ("/v1/", "/chat/completions", "/v1/chat/completions"),
        ("/api/paas/v4", "/v1/chat/completions", "/api/paas/v4/chat/completions"),
        ("/v1beta/openai", "/v1/chat/completions", "/v1beta/openai/chat/completions"),
        ("/backend/codex", "/v1/responses", "/backend/codex/responses"),
        ("/api/v1", "/v1/models", "/api/v1/models"),
        ("/anthropic", "/v1/messages?beta=true", "/anthropic/v1/messages?beta=true"),
        ("/anthropic", "/v1/messages/count_tokens", "/anthropic/v1/messages/count_tokens"),
        ("/v1", "/v1/messages", "/v1/messages"),
        ("/gw", "/v1beta/models/g:generateContent", "/gw/v1beta/models/g:generateContent"),
        ("/v1", "/v1beta/models/g:generateContent", "/v1/models/g:generateContent"),
        ("/d/x?api-version=1", "/v1/chat/completions", "/d/x/chat/completions?api-version=1"),
    ],
)
def test_an_upstream_is_taken_as_its_sdk_would(base, asked, sent):
    assert (
        Router(f"https://host.test{base}", [], {}).route(Request("POST", asked), None).url.target
        == sent
    )
