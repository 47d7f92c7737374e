"""The latency that each recording proxy adds, measured side by side."""

import random
import ssl
import time
from collections.abc import Sequence
from http.client import HTTPConnection, HTTPSConnection
from itertools import product
from operator import sub
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import provider
import proxies
import traffic
from measure import heading, row

from reheard.traces import Run
from reheard.traces.store.find import home

CALLS, FEWER_CALLS, BURST = 100, 20, 20
PAUSE = 0.02  # so that one proxy's bookkeeping is not charged to the next
CASES = list(product((1_000, 100_000), (False, True)))
OTHERS = ["addon", *proxies.PEERS]


class Delay(NamedTuple):
    median: float
    p95: float


type Figures = dict[str, tuple[Delay, Delay]]
"""What each proxy adds to the first byte, and to the last."""


def added(arms: dict, size: int, stream: bool, burst: int, path: str) -> Figures:
    """Each in turn, in a new order each time, gets `burst` calls on end."""
    chance = random.Random(f"{size} {stream} {burst}")
    times = {name: [] for name in arms}
    for name in arms:  # connects and warms up
        arms[name].close()
        for _ in range(3):
            proxies.call(arms[name], traffic.request(chance, size, stream=stream), path)
    for turn in range(CALLS // burst):
        bodies = [traffic.request(chance, size, stream=stream) for _ in range(burst)]
        for name in chance.sample(list(arms), len(arms)):
            if name in proxies.SLOW and turn * burst >= FEWER_CALLS:
                continue
            if burst > 1:  # some close a connection that waits for the others
                arms[name].close(), arms[name].connect()
            times[name] += [proxies.call(arms[name], body, path) for body in bodies]
            time.sleep(PAUSE * burst**0.5)
    delays = {name: list(map(delay_of, zip(*each, strict=True))) for name, each in times.items()}
    direct = delays.pop("direct")
    return {
        name: tuple(Delay(*map(sub, own, base)) for own, base in zip(each, direct, strict=True))
        for name, each in delays.items()
    }


def delay_of(times: Sequence[float]) -> Delay:
    return Delay(median(times), quantiles(times, n=20, method="inclusive")[-1])


def measured(
    route: str, arms: dict, burst: int = 1, path: str = proxies.CHAT
) -> dict[tuple[str, str], Figures]:
    rows = {}
    for size, stream in CASES:
        call = f"{size // 1000} KB, {f'{provider.EVENTS} events' if stream else 'JSON'}"
        rows[route, call] = added(arms, size, stream, burst, path)
    for connection in arms.values():
        connection.close()
    return rows


def print_tables(rows: dict[tuple[str, str], Figures]) -> None:
    for side, title in enumerate(("First byte", "Last byte")):
        heading(title, "Call", "reheard", "p95", *OTHERS, words=2)
        for names, figures in rows.items():
            peers = [figures[name][side] for name in proxies.PEERS if name in figures]
            against = zip(figures["reheard"][side], map(min, zip(*peers, strict=True)), strict=True)
            row(
                *names,
                *(f"{own:.2f} ({own / best:.2f})" for own, best in against),
                *(figures[name][side].median if name in figures else "" for name in OTHERS),
            )


def at(ports: dict[str, int]) -> dict[str, HTTPConnection]:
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
    authorities = {
        "reheard": home() / "ca/mitmproxy-ca-cert.pem",
        "addon": Path("addon tunnel/mitmproxy-ca-cert.pem"),
        "claude-tap": Path.home() / ".claude-tap/ca.pem",
        "claude-tap, events": Path.home() / ".claude-tap/ca.pem",
    }
    tunnel_names = [f"{name} tunnel" for name in authorities]
    with proxies.running("reheard", "reheard bridge", *OTHERS, *tunnel_names) as running:
        ports = {name: proxy.port for name, proxy in running.items()}
        base_urls = {name: ports[name] for name in ("reheard", *OTHERS)}
        rows = measured("Base URL", at(base_urls))
        rows |= measured("Back to back", at(base_urls), BURST)
        tunnels = {"direct": tunnelled(provider.TLS_PORT, Path(provider.AUTHORITY))}
        for name, authority in authorities.items():
            tunnels[name] = tunnelled(ports[f"{name} tunnel"], authority)
        rows |= measured("TLS tunnel", tunnels)
        bridges = at({"reheard": ports["reheard bridge"], "LiteLLM": ports["LiteLLM"]})
        rows |= measured("Bridged", bridges, path="/v1/messages")
    print_tables(rows)
    recorded = {name: Run(running[name].folder / "run") for name in running if "reheard" in name}
    assert sum(run.summary.calls for run in recorded.values()) == len(rows) * (CALLS + 3)
    assert Run("addon/run").summary.calls == 2 * len(CASES) * (FEWER_CALLS + 3)


if __name__ == "__main__":
    main()
