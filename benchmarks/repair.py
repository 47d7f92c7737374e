"""Calls lost behind `--repair`, beside forge, and the time that it adds to a text's first byte."""

import json
import os
import random
import subprocess
import time
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from statistics import median

import provider
import proxies
import traffic
from measure import heading, row

from reheard.replay.repair import ReplyRepairer
from reheard.traces import Reply, Tool
from reheard.traces.schema.messages import Prompt

CALLS = 100
FORGE = """
import json, sys
from forge.prompts.templates import rescue_tool_call
found = [rescue_tool_call(row["reply"], list(row["offered"])) for row in json.load(sys.stdin)]
print(json.dumps([[{"name": it.tool, "arguments": it.args} for it in calls] for calls in found]))
"""
TOOLS = [
    {"type": "function", "function": {"name": f"tool_{number}", "parameters": {"type": "object"}}}
    for number in range(20)
]


def ours(case: dict) -> list[dict]:
    tools = tuple(Tool(name, "", json.dumps(it)) for name, it in case["offered"].items())
    edit = ReplyRepairer(Prompt(tools=tools)).edit(Reply(text=case["reply"]), case["model"])
    return [{"name": it.tool.name, "arguments": it.arguments} for it in edit.calls] if edit else []


def lost_calls(corpus: Path) -> None:
    cases = list(map(json.loads, (corpus / "runs/peer-parsers.jsonl").read_bytes().splitlines()))
    for case in cases:
        case["offered"] = {call["name"]: {} for call in case["expect"]}
        case["offered"] |= {tool["name"]: tool.get("parameters") or {} for tool in case["tools"]}
        case["offered"] = case["offered"] or {"bash": {}}
    command = [f"{os.environ['FORGE']}/python", "-c", FORGE]
    forges = json.loads(subprocess.check_output(command, input=json.dumps(cases), text=True))
    heading("", "Calls", "Lost or garbled", "Not found at all", "Invented")
    for name, found in ("reheard", list(map(ours, cases))), ("forge", forges):
        pairs = [(case["expect"], calls) for case, calls in zip(cases, found, strict=True)]
        row(
            name,
            sum(len(expected) for expected, _ in pairs),
            sum(call not in calls for expected, calls in pairs for call in expected),
            sum(max(len(expected) - len(calls), 0) for expected, calls in pairs),
            sum(max(len(calls) - len(expected), 0) for expected, calls in pairs),
        )


def first_word(connection: HTTPConnection, body: bytes) -> float:
    start = time.perf_counter()
    connection.request("POST", proxies.CHAT, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    assert b"word0" in response.readline()
    taken = time.perf_counter() - start
    response.read()
    return taken * 1000


def delay() -> None:
    provider.start()
    chance = random.Random(16)
    heading("Request", "Tools", "Without, ms", "With `--repair`", "Added", words=2)
    with proxies.running("reheard", "reheard repair") as running:
        arms = {name: HTTPConnection("127.0.0.1", proxy.port) for name, proxy in running.items()}
        for size, tools in product((1_000, 100_000), ([], TOOLS)):
            times = {name: [] for name in arms}
            for _ in range(CALLS):
                request = {"tools": tools} | json.loads(traffic.request(chance, size, stream=True))
                for name in chance.sample(list(arms), len(arms)):
                    times[name].append(first_word(arms[name], json.dumps(request).encode()))
                    time.sleep(0.02)  # so that one proxy's bookkeeping is not charged to the next
            plain, repaired = (median(each) for each in times.values())
            row(f"{size // 1000} KB", len(tools), plain, repaired, repaired - plain)


if __name__ == "__main__":
    if corpus := os.environ.get("REHEARD_CORPUS"):
        lost_calls(Path(corpus))
    else:
        print("Set REHEARD_CORPUS to compare lost calls.")
    delay()
