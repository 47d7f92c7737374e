"""CPU a call, calls a second and memory, with many paced streams at once."""

import asyncio
import random
import re
import time
from dataclasses import dataclass
from pathlib import Path

import provider
import proxies
import traffic
from measure import heading, row, tree

CALLS_A_STREAM, TURNS = 2, 2
NAMES = ["reheard", "addon", *proxies.PEERS]
_HEAD = f"POST {proxies.CHAT} HTTP/1.1\r\nHost: 127.0.0.1\r\n".encode()
_HEAD += "".join(f"{name}: {value}\r\n" for name, value in proxies.HEADERS.items()).encode()


class Agent(asyncio.Protocol):
    """As little as a client can do, since it shares the cores with what it measures."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def ask(self, body: bytes) -> asyncio.Future:
        self.pieces, self.reply = [], asyncio.get_running_loop().create_future()
        self.transport.write(_HEAD + b"Content-Length: %d\r\n\r\n" % len(body) + body)
        return self.reply

    def data_received(self, data: bytes) -> None:
        self.pieces.append(data)
        if data.endswith(b"0\r\n\r\n"):
            self.reply.set_result(b"".join(self.pieces))

    def connection_lost(self, error: Exception | None) -> None:
        if not self.reply.done():
            self.reply.set_exception(ConnectionError(b"".join(self.pieces)[-300:]))


async def converse(port: int, bodies: list[bytes], delay: float) -> None:
    await asyncio.sleep(delay)
    transport, agent = await asyncio.get_running_loop().create_connection(Agent, "127.0.0.1", port)
    for body in bodies:
        assert b"[DONE]" in await agent.ask(body)
    transport.close()


async def burden(port: int, streams: int, seed: int, user: str = "paced") -> float:
    """The seconds that each stream's calls took. Their starts are spread over one call's length."""
    chance, length = random.Random(seed), provider.EVENTS * provider.PACE
    conversations = [
        [traffic.request(chance, 100_000, stream=True, user=user) for _ in range(CALLS_A_STREAM)]
        for _ in range(streams)
    ]
    start = time.perf_counter()
    await asyncio.gather(
        *(converse(port, each, length * n / streams) for n, each in enumerate(conversations))
    )
    return time.perf_counter() - start


def cpu_seconds(pid: int) -> float:
    """From each process's own clock, since /proc counts in steps of 10 ms."""
    return sum(time.clock_gettime(~one.pid << 3 | 2) for one in tree(pid))


def settled_cpu(pid: int) -> float:
    """Seconds so far, once the proxy has stored all that it had put off."""
    before = -1.0
    while (now := cpu_seconds(pid)) > before + 0.005:
        before = now
        time.sleep(0.1)
    return now


def peak_megabytes(pid: int) -> int:
    statuses = (Path(f"/proc/{one.pid}/status").read_text() for one in tree(pid))
    return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) // 1024


@dataclass
class Load:
    calls: int = 0
    seconds: float = 0
    cpu: float = 0


def loads_at(streams: int, running: dict[str, proxies.Proxy]) -> dict[str, Load]:
    loads = {name: Load() for name in running}
    for turn in range(TURNS):
        for name, proxy in running.items():
            if turn == 0 or name not in proxies.SLOW:
                before, load = settled_cpu(proxy.pid), loads[name]
                load.seconds += asyncio.run(burden(proxy.port, streams, streams + turn))
                load.cpu += settled_cpu(proxy.pid) - before
                load.calls += streams * CALLS_A_STREAM
    return loads


def figures_row(streams: int, measure: str, figures: dict[str, float], ratio: float | str) -> None:
    row(streams, measure, *(figures.get(name, "") for name in ("Direct", *NAMES)), ratio)


def of_peers(figures: dict[str, float]) -> list[float]:
    return [figure for name, figure in figures.items() if name in proxies.PEERS]


def main() -> None:
    provider.start()
    heading("Streams", "Measure", "Direct", *NAMES, "Times the best peer", words=2)
    with proxies.running(*NAMES) as running:
        for proxy in running.values():
            asyncio.run(burden(proxy.port, 3, 0, user="warming up"))
        for streams in 1, 20, 200:
            if streams == 200:  # it would take a minute a turn
                running.pop("LiteLLM", None)
            loads = loads_at(streams, running)
            cpu = {name: load.cpu / load.calls * 1000 for name, load in loads.items()}
            figures_row(streams, "CPU ms a call", cpu, min(of_peers(cpu)) / cpu["reheard"])
        rates = {name: load.calls / load.seconds for name, load in loads.items()}
        rates["Direct"] = streams * CALLS_A_STREAM / asyncio.run(burden(provider.PORT, streams, 0))
        figures_row(streams, "Calls a second", rates, rates["reheard"] / max(of_peers(rates)))
        cores = {name: load.cpu / load.seconds for name, load in loads.items()}
        figures_row(streams, "Cores in use", cores, "")
        memory = {name: peak_megabytes(proxy.pid) for name, proxy in running.items()}
        figures_row(streams, "Peak MB", memory, "")


if __name__ == "__main__":
    main()
