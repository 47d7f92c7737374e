"""Who may ask the live viewer, and for what."""

import socket
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from browser import viewing
from support import conversation, refusal

from reheard.viewer.server import Viewer

PATHS = [
    "/",
    "/api/runs",
    "/api/outline",
    "/api/contents",
    "/api/findings",
    "/api/fingerprints",
    "/api/search",
    "/api/parser",
]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    conversation(folder / "runs/one", ["Private."])
    conversation(folder / "outside", ["Elsewhere."])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REHEARD_HOME", str(folder))
        with viewing() as printed:
            yield urlsplit(printed)


def ask(address, path="/api/contents", method="GET", headers=None, **params):
    params = {
        "token": address.query.removeprefix("token="),
        "run": "one",
        "calls": 1,
        "text": "a",
        **params,
    }
    return httpx.request(method, f"http://{address.netloc}{path}", params=params, headers=headers)


@pytest.mark.parametrize("path", PATHS)
def test_every_address_needs_the_token_and_only_reads(address, path):
    assert ask(address, path).status_code == 200
    for token in "", "wrong", "é":
        assert ask(address, path, token=token).status_code == 403
    for method in "POST", "PUT", "DELETE":
        assert ask(address, path, method).status_code == 405


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "example.com"},
        {"host": "localhost.example.com:80"},
        {"host": "127.0.0.1:80@example.com"},
        {"origin": "http://example.com"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(address, headers):
    refused = ask(address, headers=headers)
    assert (refused.status_code, "Private" in refused.text) == (403, False)


def test_a_forwarded_port_works(address):
    headers = {"host": "localhost:8080", "origin": "http://localhost:8080"}
    assert "Private." in ask(address, headers=headers).text


def test_it_listens_on_loopback_alone(address):
    listening = [
        it.laddr.ip
        for it in psutil.net_connections()
        if it.status == "LISTEN" and it.laddr.port == address.port
    ]
    assert listening == ["127.0.0.1"]


def test_a_run_is_named_by_its_key_and_never_by_a_path(address):
    assert ask(address, run="../outside").status_code == 404


def test_the_token_on_the_browsers_command_line_lapses():
    new, old = Viewer(1), Viewer(1, started=Viewer(1).started - 61)
    assert new.accepts(new.launch_token) and old.accepts(old.token)
    assert not old.accepts(old.launch_token)


def test_a_port_in_use_and_a_run_that_is_not_there():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "name another with --port" in refusal("view", "--port", taken.getsockname()[1])
    assert "no such run or folder: nothing" in refusal("view", "nothing")
