"""The latency that each recording proxy adds, measured side by side."""

import json
import os
import random
import subprocess
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from statistics import median

import traffic

from reheard.traces import Run

ROUNDS, WARM_UP = 150, 10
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


def main() -> None:
    chance, port = random.Random(1), traffic.start_provider()
    cases = [(size, stream) for size in (1_000, 100_000) for stream in (False, True)]
    print("| Request | Reply | Direct | reheard | claude-tap | timefork | Share of the best |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with ExitStack() as stack:
        start_proxies(stack, f"http://127.0.0.1:{port}")
        arms = {
            name: HTTPConnection("127.0.0.1", at) for name, at in {"direct": port, **PORTS}.items()
        }
        for size, stream in cases:
            times = {name: [] for name in arms}
            expected = b"".join(traffic.STREAM) if stream else traffic.WHOLE
            for _ in range(WARM_UP + ROUNDS):
                body = request(chance, size, stream=stream)
                for name in chance.sample(list(arms), len(arms)):
                    times[name].append(milliseconds(arms[name], body, expected))
                    time.sleep(PAUSE)
            direct = median(times["direct"][WARM_UP:])
            ours, *peers = (median(times[name][WARM_UP:]) - direct for name in PORTS)
            added = " | ".join(f"{one:+.2f}" for one in (ours, *peers))
            reply = f"{traffic.EVENTS} events" if stream else "JSON"
            print(
                f"| {size // 1000} KB | {reply} | {direct:.2f} | {added} | {ours / min(peers):.2f} |"
            )
        for connection in arms.values():
            connection.close()
    assert Run("run").summary.calls == len(cases) * (WARM_UP + ROUNDS)


if __name__ == "__main__":
    main()
