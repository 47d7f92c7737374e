"""The latency that each recording proxy adds, measured side by side."""

import json
import os
import random
import subprocess
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import product
from statistics import median

import traffic

from reheard.traces import Run

CALLS = 150
PAUSE = 0.02  # so that one proxy's bookkeeping is not charged to the next
PORTS = {"reheard": 9001, "claude-tap": 9002, "timefork": 9003}


def start_proxies(stack: ExitStack, upstream: str) -> None:
    commands = [
        f"reheard serve --out run --port {PORTS['reheard']} --upstream {upstream}",
        f"claude-tap --tap-no-launch --tap-no-live --tap-no-open --tap-host 127.0.0.1"
        f" --tap-port {PORTS['claude-tap']} --tap-target {upstream} --tap-store-stream-events",
        f"timefork up -p {PORTS['timefork']}",
    ]
    variables = os.environ | {"CLOUDTAP_DB": "tap.db", "TIMEFORK_UPSTREAM_OPENAI": upstream}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["timefork", "init"], check=True, **quiet)
    for command in commands:
        process = stack.enter_context(subprocess.Popen(command.split(), env=variables, **quiet))
        stack.callback(process.terminate)
    deadline = time.monotonic() + 60
    while not all(map(traffic.is_listening, PORTS.values())):
        assert time.monotonic() < deadline, "a proxy did not start"
        time.sleep(0.1)


def request(chance: random.Random, size: int, *, stream: bool) -> bytes:
    """A conversation that no proxy has seen before."""
    turns = max(size // 2500, 1)
    roles = ["user", "assistant"] * turns
    messages = [
        {"role": role, "content": traffic.code(chance, size // (2 * turns - 1))}
        for role in roles[:-1]
    ]
    return json.dumps({"model": "gpt-4o", "messages": messages, "stream": stream}).encode()


def milliseconds(connection: HTTPConnection, body: bytes, expected: bytes) -> float:
    headers = {"Content-Type": "application/json", "Authorization": "Bearer sk-fake"}
    start = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, headers)
    reply = connection.getresponse().read()
    elapsed = time.perf_counter() - start
    assert reply == expected
    return elapsed * 1000


def measure(arms: dict[str, HTTPConnection], size: int, *, stream: bool, burst: int) -> str:
    """A row of the table. Each arm in turn, in a new order each time, gets `burst` calls on end."""
    chance = random.Random(f"{size} {stream} {burst}")
    times = {name: [] for name in arms}
    expected = b"".join(traffic.STREAM) if stream else traffic.WHOLE
    for _ in range(CALLS // burst):
        bodies = [request(chance, size, stream=stream) for _ in range(burst)]
        for name in chance.sample(list(arms), len(arms)):
            times[name] += (milliseconds(arms[name], body, expected) for body in bodies)
            time.sleep(PAUSE * burst)
    direct = median(times["direct"])
    ours, *peers = (median(times[name]) - direct for name in PORTS)
    case = [f"{size // 1000} KB", f"{traffic.EVENTS} events" if stream else "JSON"]
    case += ["apart" if burst == 1 else "back to back", f"{direct:.2f}"]
    added = [f"{one:+.2f}" for one in (ours, *peers)]
    return f"| {' | '.join([*case, *added])} | {ours / min(peers):.2f} |"


def main() -> None:
    port = traffic.start_provider()
    cases = list(product((1, 30), (1_000, 100_000), (False, True)))
    print("| Request | Reply | Calls | Direct | reheard | claude-tap | timefork | Of the best |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    with ExitStack() as stack:
        start_proxies(stack, f"http://127.0.0.1:{port}")
        arms = {
            name: stack.enter_context(closing(HTTPConnection("127.0.0.1", at)))
            for name, at in {"direct": port, **PORTS}.items()
        }
        for burst, size, stream in cases:
            print(measure(arms, size, stream=stream, burst=burst))
    assert Run("run").summary.calls == len(cases) * CALLS


if __name__ == "__main__":
    main()
