"""reheard and its peers in front of the scripted provider, each with recording on.

Portkey's gateway has no recording to turn on. claude-tap keeps a stream's events only if asked to.
"""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import provider

UPSTREAM = f"http://127.0.0.1:{provider.PORT}"
HEADERS = {
    "Content-Type": "application/json",
    "Authorization": "Bearer sk-fake",
    "x-portkey-provider": "openai",
    "x-portkey-custom-host": f"{UPSTREAM}/v1",
}
CHAT = "/v1/chat/completions"
PEERS = ["claude-tap", "claude-tap, events", "timefork", "Portkey", "LiteLLM"]
SLOW = ["addon", "LiteLLM"]
"""These get fewer calls."""

_TAP = "$CLAUDE_TAP/claude-tap --tap-no-launch --tap-no-live --tap-no-open --tap-host 127.0.0.1"
_TAP += " --tap-port $PORT"
_MITMDUMP = 'mitmdump -q -s "$(reheard addon)" --listen-host 127.0.0.1 -p $PORT'
_MITMDUMP += " --set reheard_out=run --set confdir=."
_MITMDUMP += " --set ssl_verify_upstream_trusted_ca=$SSL_CERT_FILE"
_COMMANDS = {
    "reheard": f"reheard serve --out run --port $PORT --upstream {UPSTREAM}",
    "reheard repair": f"reheard serve --out run --port $PORT --upstream {UPSTREAM} --repair",
    "reheard budget": f"reheard serve --out run --port $PORT --upstream {UPSTREAM} --budget 999usd",
    "reheard tunnel": "reheard serve --out run --port $PORT --host localhost",
    "reheard bridge": f"reheard serve --out run --port $PORT --upstream {UPSTREAM}/v1 --wire chat",
    "addon": f"{_MITMDUMP} --mode reverse:{UPSTREAM}",
    "addon tunnel": _MITMDUMP,
    "claude-tap": f"{_TAP} --tap-target {UPSTREAM}",
    "claude-tap, events": f"{_TAP} --tap-target {UPSTREAM} --tap-store-stream-events",
    "claude-tap tunnel": f"{_TAP} --tap-proxy-mode forward",
    "claude-tap, events tunnel": f"{_TAP} --tap-proxy-mode forward --tap-store-stream-events",
    "Portkey": "$NODE $PORTKEY/build/start-server.js --headless --port=$PORT",
    "timefork": "sh -c '$TIMEFORK/timefork init && exec $TIMEFORK/timefork up -p $PORT'",
    "LiteLLM": "$LITELLM/litellm --config ../litellm.yaml --host 127.0.0.1 --port $PORT",
}
VARIABLES = {
    "SSL_CERT_FILE": f"../{provider.AUTHORITY}",
    "NODE_ENV": "production",
    "CLOUDTAP_DB": "tap.db",
    "TIMEFORK_UPSTREAM_OPENAI": UPSTREAM,
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MASTER_KEY": "sk-fake",
}
_ROUTE = {"model": "openai/*", "api_base": f"{UPSTREAM}/v1", "api_key": "fake"}
_LITELLM_CONFIG = {
    "model_list": [{"model_name": "*", "litellm_params": _ROUTE}],
    "litellm_settings": {
        "callbacks": "recorder.to_file",
        "use_chat_completions_url_for_anthropic_messages": True,
    },
}
_LITELLM_RECORDER = """
import json
from litellm.integrations.custom_logger import CustomLogger

class ToFile(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        with open("calls.jsonl", "a") as file:
            print(json.dumps(kwargs["standard_logging_object"], default=str), file=file)

to_file = ToFile()
"""


@dataclass
class Proxy:
    folder: Path
    port: int
    pid: int


@contextmanager
def running(*names: str) -> Iterator[dict[str, Proxy]]:
    """Each works in a new folder of its name."""
    Path("litellm.yaml").write_text(json.dumps(_LITELLM_CONFIG))
    Path("recorder.py").write_text(_LITELLM_RECORDER)
    with ExitStack() as stack:
        proxies = {name: _start(stack, name, port) for port, name in enumerate(names, 9001)}
        yield proxies


def _start(stack: ExitStack, name: str, port: int) -> Proxy:
    (folder := Path(name)).mkdir()
    process = subprocess.Popen(
        f"exec {_COMMANDS[name]} >'../{name}.log' 2>&1",
        shell=True,
        cwd=folder,
        env=os.environ | VARIABLES | {"PORT": str(port)},
    )
    stack.enter_context(process)
    stack.callback(process.send_signal, signal.SIGINT)
    while not _is_listening(port):
        assert process.poll() is None, Path(f"{name}.log").read_text()
        time.sleep(0.1)
    return Proxy(folder, port, process.pid)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def call(connection: HTTPConnection, body: bytes, path: str = CHAT) -> tuple[float, float]:
    """Milliseconds to the first byte of the reply's body, and to the last."""
    start = time.perf_counter()
    connection.request("POST", path, body, HEADERS)
    response = connection.getresponse()
    reply = response.read(1)
    first = time.perf_counter()
    reply += response.read()
    last = time.perf_counter()
    assert provider.WORDS[-1].encode() in reply, reply[-500:]
    return (first - start) * 1000, (last - start) * 1000
