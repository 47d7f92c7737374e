"""The bytes that each proxy stores for one run of 100 rounds with a growing history."""

import os
import random
from pathlib import Path

import agent
import provider
import proxies
import traffic
from measure import heading, row

from reheard.traces import Run

NAMES = ["reheard", "claude-tap", "claude-tap, events", "timefork"]


def main() -> None:
    provider.start()
    Path("source.txt").write_text(traffic.code(random.Random(2), 2_000_000))
    with proxies.running(*NAMES) as running:
        for proxy in running.values():
            os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{proxy.port}/v1"
            agent.talk(100)
    calls = list(Run("reheard/run").calls())
    assert len(calls) == 100
    sizes = {"The plain bodies": sum(call.request.size + call.response.size for call in calls)}
    for name in NAMES:
        files = (file for file in Path(name).rglob("*") if file.suffix != ".log")
        sizes[name] = sum(file.stat().st_size for file in files if file.is_file())
    heading("Stored as", "MB", "reheard's share")
    for name, size in sizes.items():
        row(name, size / 1e6, f"{sizes['reheard'] / size:.3f}")


if __name__ == "__main__":
    main()
