"""CPU a call, calls a second and memory, with many paced streams at once."""

import asyncio
import random
import re
import time
from pathlib import Path

import provider
import proxies
import traffic
from measure import heading, row, tree

SECONDS, TURNS = 5, 2
NAMES = ["reheard", "claude-tap", "timefork", "LiteLLM"]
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


async def converse(port: int, bodies: list[bytes], delay: float) -> int:
    await asyncio.sleep(delay)
    transport, agent = await asyncio.get_running_loop().create_connection(Agent, "127.0.0.1", port)
    calls, deadline = 0, time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        assert b"[DONE]" in await agent.ask(bodies.pop())
        calls += 1
    transport.close()
    return calls


async def burden(port: int, streams: int, seed: int) -> tuple[int, float]:
    """The calls that were made, and the seconds that they took."""
    chance, length = random.Random(seed), provider.EVENTS * provider.PACE
    bodies = [
        traffic.request(chance, 100_000, stream=True, user="paced")
        for _ in range(streams * int(SECONDS / length + 1))
    ]
    start = time.perf_counter()
    calls = await asyncio.gather(
        *(converse(port, bodies, length * number / streams) for number in range(streams))
    )
    return sum(calls), time.perf_counter() - start


def settled_cpu(pid: int) -> float:
    """Seconds so far, once the proxy has stored all that it had put off."""
    before = -1.0
    while (now := sum(sum(one.cpu_times()[:2]) for one in tree(pid))) > before + 0.02:
        before = now
        time.sleep(0.3)
    return now


def peak_megabytes(pid: int) -> int:
    statuses = (Path(f"/proc/{one.pid}/status").read_text() for one in tree(pid))
    return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) // 1024


def main() -> None:
    provider.start()
    heading("Streams", "Measure", "Direct", *NAMES, "Against the best", words=2)
    with proxies.running(*NAMES) as running:
        for streams in 1, 20, 200:
            totals = {name: [0, 0.0, 0.0] for name in NAMES}
            for turn in range(TURNS):
                for name, proxy in running.items():
                    before = settled_cpu(proxy.pid)
                    taken = (*asyncio.run(burden(proxy.port, streams, streams + turn)),)
                    taken += (settled_cpu(proxy.pid) - before,)
                    totals[name] = [a + b for a, b in zip(totals[name], taken, strict=True)]
            ours, *peers = cpus = [cpu / calls * 1000 for calls, _, cpu in totals.values()]
            row(streams, "CPU ms a call", "", *cpus, min(peers) / ours)
            ours, *peers = rates = [calls / seconds for calls, seconds, _ in totals.values()]
            calls, seconds = asyncio.run(burden(provider.PORT, streams, 0))
            row(streams, "Calls a second", calls / seconds, *rates, ours / max(peers))
        row(streams, "Peak MB", "", *(peak_megabytes(one.pid) for one in running.values()), "")


if __name__ == "__main__":
    main()
