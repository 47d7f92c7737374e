"""The time of a whole call under `--budget`, beside the same call without one."""

import random
import time
from collections.abc import Callable
from http.client import HTTPConnection
from json import loads
from statistics import median

import openai
import provider
import proxies
import traffic
from measure import heading, row

from reheard.traces import Run

CALLS, BURST, SIZE = 200, 20, 20_000
ARMS = "reheard", "reheard budget"

type Client = Callable[[bytes], object]


def sdk(port: int) -> Client:
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="sk-fake")
    return lambda body: client.chat.completions.create(**loads(body))


def bare(port: int) -> Client:
    connection = HTTPConnection("127.0.0.1", port)
    return lambda body: proxies.call(connection, body)


def milliseconds(clients: list[Client], pause: float) -> list[float]:
    """The median of each client's calls. They take turns, a burst at a time."""
    chance, times = random.Random(pause), [[] for _ in clients]
    for _ in range(CALLS // BURST):
        bodies = [traffic.request(chance, SIZE) for _ in range(BURST)]
        for client, own in zip(clients, times, strict=True):
            for body in bodies:
                start = time.perf_counter()
                client(body)
                own.append((time.perf_counter() - start) * 1000)
                time.sleep(pause)
            time.sleep(0.05)
    return list(map(median, times))


def main() -> None:
    provider.start()
    heading("Client", "Calls come", "Without, ms", "With `--budget`, ms", "Ratio", words=2)
    with proxies.running(*ARMS) as running:
        for title, connect in ("OpenAI's SDK", sdk), ("A bare connection", bare):
            clients = [connect(running[name].port) for name in ARMS]
            for pace, pause in ("20 ms apart", 0.02), ("Back to back", 0):
                without, under = milliseconds(clients, pause)
                row(title, pace, without, under, under / without)
    assert [Run(f"{name}/run").summary.calls for name in ARMS] == [4 * CALLS] * 2


if __name__ == "__main__":
    main()
