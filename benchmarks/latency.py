"""The latency that each recording proxy adds, measured side by side."""

import random
import ssl
import time
from http.client import HTTPConnection, HTTPSConnection
from itertools import product
from pathlib import Path
from statistics import quantiles

import provider
import proxies
import traffic
from measure import heading, row

from reheard.traces import Run

CALLS = 200
PAUSE = 0.02  # so that one proxy's bookkeeping is not charged to the next
CASES = list(product((1_000, 100_000), (False, True)))
PEERS = ["claude-tap", "timefork", "LiteLLM"]


def added(arms: dict, size: int, stream: bool, burst: int, path: str) -> dict[str, list[float]]:
    """What each arm adds to the median and p99 of the first byte, then to those of the last.

    Each in turn, in a new order each time, gets `burst` calls on end.
    """
    chance = random.Random(f"{size} {stream} {burst}")
    times = {name: [] for name in arms}
    for turn in range(-1, CALLS // burst):  # the first connects and warms up
        bodies = [traffic.request(chance, size, stream=stream) for _ in range(burst)]
        for name in chance.sample(list(arms), len(arms)):
            if burst > 1:  # some close a connection that waits for the others
                arms[name].close(), arms[name].connect()
            times[name] += [proxies.call(arms[name], body, path) for body in bodies] * (turn >= 0)
            time.sleep(PAUSE * burst**0.5)
    figures = {
        name: [quantiles(side, n=100)[at] for side in zip(*each, strict=True) for at in (49, 98)]
        for name, each in times.items()
    }
    direct = figures.pop("direct")
    return {
        name: [a - b for a, b in zip(own, direct, strict=True)] for name, own in figures.items()
    }


def compare(route: str, arms: dict, burst: int = 1, path: str = proxies.CHAT) -> None:
    for size, stream in CASES:
        figures = added(arms, size, stream, burst, path)
        ours = figures.pop("reheard")
        best = map(min, zip(*figures.values(), strict=True))
        row(
            route,
            f"{size // 1000} KB, {f'{provider.EVENTS} events' if stream else 'JSON'}",
            *(f"{own:.2f} ({own / peer:.2f})" for own, peer in zip(ours, best, strict=True)),
            *(figures[peer][2] if peer in figures else "" for peer in PEERS),
        )
    for connection in arms.values():
        connection.close()


def at(**ports: int) -> dict[str, HTTPConnection]:
    ports = {"direct": provider.PORT} | ports
    return {name: HTTPConnection("127.0.0.1", port) for name, port in ports.items()}


def tunnelled(port: int, authority: Path) -> HTTPSConnection:
    trust = ssl.create_default_context(cafile=authority)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    connection = HTTPSConnection("localhost", port, context=trust)
    if port != provider.TLS_PORT:
        connection.set_tunnel("localhost", provider.TLS_PORT)
    return connection


def main() -> None:
    provider.start()
    ours = ["reheard", "reheard tunnel", "reheard bridge"]
    heading("Route", "Call", "First byte", "p99", "Last byte", "p99", *PEERS, words=2)
    with proxies.running(*ours, *PEERS, "claude-tap tunnel") as running:
        ports = {name: proxy.port for name, proxy in running.items()}
        base_urls = {name: ports[name] for name in ("reheard", *PEERS)}
        compare("Base URL", at(**base_urls))
        compare("Back to back", at(**base_urls), burst=20)
        authority = next(Path.home().rglob("mitmproxy-ca-cert.pem"))
        tunnels = {
            "direct": tunnelled(provider.TLS_PORT, Path(provider.AUTHORITY)),
            "reheard": tunnelled(ports["reheard tunnel"], authority),
            "claude-tap": tunnelled(ports["claude-tap tunnel"], Path.home() / ".claude-tap/ca.pem"),
        }
        compare("TLS tunnel", tunnels)
        bridges = at(reheard=ports["reheard bridge"], LiteLLM=ports["LiteLLM"])
        compare("Bridged", bridges, path="/v1/messages")
    recorded = sum(Run(running[name].folder / "run").summary.calls for name in ours)
    assert recorded == len(CASES) * (4 * CALLS + 23)


if __name__ == "__main__":
    main()
