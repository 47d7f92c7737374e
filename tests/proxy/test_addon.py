"""The addon, in a real mitmdump."""

import ast
import gzip
import json
import os
import signal
import socket
import subprocess
import threading
from base64 import b64decode
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from msgspec import structs
from provider import chat, chat_stream, chunk, head, response, streamed
from support import PROJECT, eventually, everything_in, needs, reheard, reheard_json, serving, write
from test_proxy import ASK, PATH, connect, post, receive
from websockets.sync.client import connect as connect_websocket
from websockets.sync.server import serve

from reheard.traces import Run

pytestmark = pytest.mark.slow


def mitmdump_command(*words, out="run"):
    folder = reheard("addon", "--bin").stdout.strip()
    script = reheard("addon").stdout.strip()
    settings = "--set", "confdir=mitm", "--set", f"reheard_out={out}"
    return [f"{folder}/mitmdump", "--listen-host", "127.0.0.1", "-s", script, *settings, *words]


@contextmanager
def mitmdump(*words, out="run"):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = mitmdump_command("-p", str(port), *words, out=out)
    with Path(f"{out}.log").open("w") as log, subprocess.Popen(command, stdout=log) as process:
        try:
            eventually(Path(out, "summary.json").exists, 60)
            url = f"http://127.0.0.1:{port}"
            proxy = SimpleNamespace(url=url, port=port, run=Run(out))
            yield proxy
            process.send_signal(signal.SIGINT)
            process.wait(60)
            proxy.calls = list(proxy.run.calls())
        finally:
            process.kill()
    assert "Traceback" not in Path(f"{out}.log").read_text()


def comparable(run):
    """Each call with its bodies, and without its times."""
    untimed = {"started": None, "first_token_ms": None, "duration_ms": None, "pace": ()}
    return [
        (structs.replace(call, **untimed), run.request_body(call), run.response_body(call))
        for call in run.calls()
    ]


def test_a_reply_is_streamed_redacted_and_listed_while_other_traffic_is_left_out(provider):
    write(".env", "DB_PASSWORD=Plant3dInTheEnvFile9")
    pieces, arrived = chat_stream("a", "é"), threading.Semaphore(0)

    def in_step(request):
        yield head(transfer_encoding="chunked")
        for piece in pieces:
            yield chunk(piece)
            assert arrived.acquire(timeout=20)
        yield chunk(b"")

    provider.answer = lambda r: in_step(r) if r.target == PATH else response({"text": "Plant3d"})
    ask = ASK | {"messages": [{"role": "user", "content": "Use Plant3dInTheEnvFile9"}]}
    with mitmdump("-w", "flows") as proxy, httpx.Client(proxy=proxy.url) as tool:
        key = {"authorization": "Bearer Plant3dInTheHeader7"}
        with tool.stream("POST", provider.url + PATH, json=ask, headers=key) as reply:
            got = []
            for piece in reply.iter_raw():
                got.append(piece)
                arrived.release()
        tool.post(f"{provider.url}/v1/messages", json={"text": "Plant3d"}).raise_for_status()
        tool.post(f"{provider.url}/api/chat", json=ASK).raise_for_status()
        tool.get(f"{provider.url}/v1/models/7").raise_for_status()
    (call,) = proxy.calls
    assert (got, provider.seen[0].json) == (pieces, ask)
    assert (call.reply.text, call.usage.input, call.error) == ("aé", 1000, None)
    assert 0 < call.first_token_ms <= call.duration_ms
    assert b"Plant3d" not in everything_in(proxy.run)
    assert [(row["calls"], row["ended"]) for row in reheard_json("runs")] == [(1, "finished")]

    # The flows that mitmproxy saved still hold the streamed reply, and can be recorded from there.
    subprocess.run(mitmdump_command("-n", "-r", "flows", out="again"), check=True, timeout=60)
    assert comparable(Run("again")) == comparable(proxy.run)


def test_http2_and_a_request_that_mitmproxy_streams(tls_provider):
    needs("curl", "curl")
    tls_provider.answer = lambda request: streamed(chat_stream("two"))
    trusted = f"ssl_verify_upstream_trusted_ca={os.environ['SSL_CERT_FILE']}"
    settings = "--set", trusted, "--set", "connection_strategy=lazy"
    with mitmdump(*settings, "--set", "stream_large_bodies=10") as proxy:
        curl = ["curl", "-sS", "--http2", "-x", proxy.url, "--cacert", "mitm/mitmproxy-ca-cert.pem"]
        curl += ["-w", "%{http_version}", "-d", json.dumps(ASK), tls_provider.url + PATH]
        assert subprocess.check_output(curl) == b"".join(chat_stream("two")) + b"2"
    (call,) = proxy.calls
    assert (call.url, call.messages[0].text, call.reply.text) == (curl[-1], "Hi", "two")


def test_calls_that_end_badly_are_kept_with_their_cause(provider):
    begun = head(transfer_encoding="chunked") + chunk(chat_stream("so far")[0])
    answers = iter([[begun, None], begun, begun])
    provider.answer = lambda request: next(answers)
    with socket.create_server(("127.0.0.1", 0)) as free:
        dead = f"http://127.0.0.1:{free.getsockname()[1]}"
    with socket.socket() as left_open, mitmdump() as proxy:
        assert httpx.post(dead + PATH, json=ASK, proxy=proxy.url).status_code == 502
        with pytest.raises(httpx.RemoteProtocolError):
            httpx.post(provider.url + PATH, json=ASK, proxy=proxy.url)
        with connect(proxy) as tool:
            tool.sendall(post(provider.url + PATH))
            receive(tool, b"\n\n\r\n")
        eventually(lambda: len(list(proxy.run.calls())) == 3)
        left_open.connect(("127.0.0.1", proxy.port))
        left_open.sendall(post(provider.url + PATH))
        receive(left_open, b"\n\n\r\n")
    assert [(call.error.kind, call.reply and call.reply.text) for call in proxy.calls] == [
        ("unreachable", None),
        ("broken", "so far"),
        ("cancelled", "so far"),
        ("cancelled", "so far"),
    ]


def test_a_websocket_gives_the_same_calls_as_through_the_relay():
    def answer(socket):
        for number, message in enumerate(socket):
            text = json.loads(message)["input"]
            socket.send(json.dumps({"type": "response.output_text.delta", "delta": f"Re {text}"}))
            done = {"id": f"r{number}", "usage": {"input_tokens": 5}}
            if text != "hang":
                socket.send(json.dumps({"type": "response.completed", "response": done}))

    def converse(proxy):
        with connect_websocket(f"ws://127.0.0.1:{proxy.port}/v1/responses") as tool:
            for text, previous, events in ("a", None, 2), ("hang", "r0", 1):
                asked = {"model": "m", "input": text, "previous_response_id": previous}
                tool.send(json.dumps({"type": "response.create", **asked}))
                for _ in range(events):
                    tool.recv()

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        with mitmdump("--mode", f"reverse:{url}") as addon:
            converse(addon)
        with serving("--upstream", url, out="relayed") as relay:
            converse(relay)
    assert [(c.round, c.reply.text, bool(c.error)) for c in addon.calls if c.is_model_call] == [
        (1, "Re a", False),
        (2, "Re hang", True),
    ]
    assert comparable(addon.run)[1] == comparable(relay.run)[1]


def test_another_addons_answer_is_not_billed(provider):
    body = json.dumps(chat("Canned"))
    other = write(
        "other.py",
        f"from mitmproxy import http\ndef request(flow): flow.response = http.Response.make(200, {body!r})",
    )
    with mitmdump("-s", other) as proxy:
        assert httpx.post(provider.url + PATH, json=ASK, proxy=proxy.url).text == body
    assert [(call.source, call.reply.text) for call in proxy.calls] == [("replayed", "Canned")]


def test_a_folder_that_holds_a_run_stops_mitmdump():
    reheard("record", "--out", "run", "--", "true")
    done = subprocess.run(mitmdump_command("-p", "0"), capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert (
        "already holds a run; name a new folder with --set reheard_out" in done.stdout + done.stderr
    )


def send_all(corpus, provider, url):
    with gzip.open(corpus / "wire/exchanges.jsonl.gz") as lines:
        rows = list(map(json.loads, lines))
    with httpx.Client() as tool:
        for row in rows:
            body = (
                b64decode(row.get("response_b64") or "")
                or (row.get("response_body") or "").encode()
            )
            pieces = [body[at : at + 4000] for at in range(0, len(body), 4000)]
            provider.answer = lambda _, p=pieces, r=row: streamed(p, r["status"], r["content_type"])
            target = url + httpx.URL(row["url"]).raw_path.decode()
            assert tool.post(target, content=row["request_body"] or "").content == body
    return len(rows)


def test_the_wire_corpus_gives_the_same_calls_as_through_the_relay(corpus, provider):
    with mitmdump("-q", "--mode", f"reverse:{provider.url}") as addon:
        sent = send_all(corpus, provider, addon.url)
    with serving("--upstream", provider.url, out="relayed") as relay:
        send_all(corpus, provider, relay.url)
    assert len(addon.calls) == sent
    for through_addon, through_relay in zip(
        comparable(addon.run), comparable(relay.run), strict=True
    ):
        assert through_addon == through_relay


def test_only_mitmproxys_public_modules_are_imported():
    imported = set()
    for file in (PROJECT / "proxy/addon").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {name.name for name in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module == "mitmproxy":
                imported |= {f"mitmproxy.{name.name}" for name in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    theirs = {name for name in imported if name.startswith("mitmproxy")}
    assert theirs == {"mitmproxy.addonmanager", "mitmproxy.ctx", "mitmproxy.http"}
