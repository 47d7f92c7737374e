"""Tunnels: those that pass unread, and the ends of those that the proxy opens."""

import random
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from provider import chat, chat_stream, head, streamed
from support import serving
from test_proxy import ASK, PATH, connect, receive, trusting_us

from reheard.common.jsonutil import encode

OPEN = b"HTTP/1.1 200 Connection established\r\n\r\n"


def tunnel_to(server, early=b""):
    return f"CONNECT 127.0.0.1:{server.getsockname()[1]} HTTP/1.1\r\n\r\n".encode() + early


@pytest.mark.parametrize("first_to_end", ["tool", "server"])
def test_either_end_may_speak_first_and_finish_while_the_other_goes_on(first_to_end):
    bulk = random.Random(1).randbytes(2**24)  # more than the sockets hold

    def speak_and_finish(peer):
        peer.sendall(bulk)
        peer.shutdown(socket.SHUT_WR)

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        serving() as proxy,
        connect(proxy) as tool,
        ThreadPoolExecutor() as pool,
    ):
        tool.sendall(tunnel_to(listener, early=b"early"))
        with listener.accept()[0] as server:
            server.sendall(b"banner")
            assert receive(tool, b"banner") == OPEN + b"banner"
            assert receive(server, b"early") == b"early"
            ends = [tool, server] if first_to_end == "tool" else [server, tool]
            for sender, reader in ends, reversed(ends):
                sent = pool.submit(speak_and_finish, sender)
                assert reader.makefile("rb").read() == bulk
                sent.result()
    assert proxy.calls == []


def test_a_tunnel_that_cannot_be_opened_is_refused():
    with socket.socket() as not_listening, serving() as proxy, connect(proxy) as tool:
        not_listening.bind(("127.0.0.1", 0))
        tool.sendall(tunnel_to(not_listening))
        assert receive(tool).startswith(b"HTTP/1.1 502")


def test_a_hello_may_come_in_pieces_and_before_the_tunnel_is_open(tls_provider, home):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = trusting_us(home).wrap_bio(incoming, outgoing, server_hostname="localhost")
    with pytest.raises(ssl.SSLWantReadError):
        tls.do_handshake()
    hello = outgoing.read()
    with serving("--host", "localhost") as proxy, connect(proxy) as tool:
        tool.sendall(f"CONNECT localhost:{tls_provider.port} HTTP/1.1\r\n\r\n".encode() + hello[:9])
        assert receive(tool, OPEN) == OPEN
        tool.sendall(hello[9:])
        while tls.version() is None:
            assert incoming.write(tool.recv(65536))
            try:
                tls.do_handshake()
            except ssl.SSLWantReadError:
                continue
    assert ("DNS", "localhost") in tls.getpeercert()["subjectAltName"]


def test_a_close_within_tls_ends_one_reply_and_cuts_another(tls_provider, home):
    until_close = [head(200), encode(chat("Whole.")), None]
    cut = [*list(streamed(chat_stream("Cut", ".")))[:2], None]
    answers = iter([until_close, cut])
    tls_provider.answer = lambda _: next(answers)
    with (
        serving("--host", "localhost") as proxy,
        httpx.Client(proxy=proxy.url, verify=trusting_us(home)) as tool,
    ):
        assert tool.post(tls_provider.url + PATH, json=ASK).json() == chat("Whole.")
        with pytest.raises(httpx.TransportError):
            tool.post(tls_provider.url + PATH, json=ASK)
    assert [call.error and call.error.kind for call in proxy.calls] == [None, "broken"]
