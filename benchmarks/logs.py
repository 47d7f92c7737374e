"""`import` and `cost` on a home full of Claude Code and Codex logs, beside ccusage and agentsview.

The logs are generated, in the tools' own shapes. LOG_MEGABYTES sets their sizes.
"""

import json
import os
import random
import shutil
import subprocess
import sysconfig
import uuid
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from statistics import median

from measure import heading, row, timed

HOME = Path.home()
SOURCE = "".join(
    path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-h]*.py"))
)
START = datetime(2026, 3, 1, tzinfo=UTC)
AGENTSVIEW = f"{os.environ['AGENTSVIEW']}/agentsview"
MOST_FOR_AGENTSVIEW = 1000  # megabytes; it needs minutes for more
COMMANDS = {
    "reheard": "reheard import >/dev/null && reheard cost --by day --format json",
    "ccusage": f"{os.environ['CCUSAGE']} daily --json --offline",
    "agentsview": f"{AGENTSVIEW} sync >&2 && {AGENTSVIEW} usage daily --all --json --offline",
}


class Writer:
    """Makes the lines of one session of 20 to 200 calls, whose tools print source code."""

    def __init__(self, number: int) -> None:
        self.chance = random.Random(number)
        self.id, self.cwd = self.new_id(), f"/srv/project-{number % 20}"
        self.time = START + timedelta(minutes=37 * number)
        self.calls = self.chance.randint(20, 200)

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.chance.getrandbits(128), version=4))

    def stamp(self) -> str:
        self.time += timedelta(seconds=2)
        return f"{self.time:%Y-%m-%dT%H:%M:%S}.000Z"

    def text(self, usual_length: int) -> str:
        start = self.chance.randrange(len(SOURCE) // 2)
        return SOURCE[start : start + 1 + int(self.chance.expovariate(1 / usual_length))]

    def claude(self):
        def line(kind, message, **more):
            about = {"isSidechain": False, "cwd": self.cwd, "sessionId": self.id}
            about |= {"version": "2.1.100", "uuid": self.new_id(), "timestamp": self.stamp()}
            return about | {"type": kind, "message": {"role": kind, **message}, **more}

        yield line("user", {"content": self.text(300)})
        for n in range(self.calls):
            id, output = self.new_id(), self.text(4000)
            usage = {"input_tokens": 5 + n, "cache_creation_input_tokens": 900}
            usage |= {"cache_read_input_tokens": 900 * n, "output_tokens": 150 + n}
            call = {"type": "tool_use", "id": id, "name": "Bash"}
            call["input"] = {"command": self.text(200)}
            for block in {"type": "text", "text": self.text(300)}, call:
                message = {"id": f"msg_{id}", "model": "claude-sonnet-4-5-20250929", "usage": usage}
                yield line("assistant", message | {"content": [block]}, requestId=f"req_{id}")
            result = {"type": "tool_result", "tool_use_id": id, "content": output}
            yield line("user", {"content": [result]}, toolUseResult={"stdout": output})

    def codex(self):
        def line(kind, **payload):
            return {"timestamp": self.stamp(), "type": kind, "payload": payload}

        def item(type, **fields):
            return line("response_item", type=type, **fields)

        meta = {"id": self.id, "cwd": self.cwd, "model_provider": "openai"}
        yield line("session_meta", **meta, base_instructions={"text": SOURCE[:12000]})
        yield line("turn_context", model="gpt-5", cwd=self.cwd)
        yield item("message", role="user", content=[{"type": "input_text", "text": self.text(300)}])
        totals: dict[str, int] = {}
        for n in range(self.calls):
            id, output = self.new_id(), self.text(4000)
            last = {"input_tokens": 900 * n + 1000, "cached_input_tokens": 900 * n}
            last |= {"output_tokens": 150, "total_tokens": 900 * n + 1150}
            totals = {name: totals.get(name, 0) + tokens for name, tokens in last.items()}
            yield item("reasoning", summary=[], encrypted_content=self.chance.randbytes(700).hex())
            arguments = json.dumps({"cmd": self.text(200)})
            yield item("function_call", name="exec_command", call_id=id, arguments=arguments)
            yield line("event_msg", type="exec_command_end", call_id=id, aggregated_output=output)
            yield item("function_call_output", call_id=id, output=output)
            info = {"total_token_usage": totals, "last_token_usage": last}
            yield line("event_msg", type="token_count", info=info)


def write_session(number: int) -> int:
    """Writes a log, of Codex for every third number, and returns its size."""
    writer = Writer(number)
    if number % 3:
        path = HOME / f".claude/projects/{writer.cwd.replace('/', '-')}/{writer.id}.jsonl"
    else:
        name = f"{writer.time:%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{writer.id}.jsonl"
        path = HOME / ".codex/sessions" / name
    lines = writer.claude() if number % 3 else writer.codex()
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.write_text("".join(json.dumps(it, separators=(",", ":")) + "\n" for it in lines))


def tokens_in(output: str) -> int:
    report = json.loads(output)
    if isinstance(report, list):
        return sum(it[n] for it in report for n in ("input", "cache_read", "cache_write", "output"))
    names = "inputTokens", "cacheReadTokens", "cacheCreationTokens", "outputTokens"
    return sum(report["totals"][name] for name in names)


def measure(megabytes: int, when: str, before_each=tuple, times: int = 1) -> None:
    names = [it for it in COMMANDS if it != "agentsview" or megabytes <= MOST_FOR_AGENTSVIEW]
    rounds = []
    for _ in range(times):
        before_each()
        rounds.append({name: timed(COMMANDS[name]) for name in names})
        totals = {name: tokens_in(taken.output) for name, taken in rounds[-1].items()}
        assert len(set(totals.values())) == 1, totals
    seconds = {name: median(it[name].seconds for it in rounds) for name in names}
    row(
        f"{megabytes:,} MB",
        when,
        *(seconds.get(name, "") for name in COMMANDS),
        seconds["reheard"] / seconds["ccusage"],
        round(max(it["reheard"].megabytes for it in rounds)),
    )


def main() -> None:
    assert not any(HOME.iterdir()), "this needs an empty home; run it with `make bench ONLY=logs`"
    heading("Logs", "When", *(f"{it}, s" for it in COMMANDS), "Of ccusage's", "MB", words=2)
    numbers, written = count(), 0
    for megabytes in map(int, os.environ.get("LOG_MEGABYTES", "300 3000").split()):
        subprocess.run([AGENTSVIEW, "daemon", "stop"], capture_output=True, check=False)
        for folder in ".local", ".agentsview":
            shutil.rmtree(HOME / folder, ignore_errors=True)
        while written < megabytes * 10**6:
            written += write_session(next(numbers))
        measure(megabytes, "The first time")
        measure(megabytes, "One new session", lambda: write_session(next(numbers)), 5)


if __name__ == "__main__":
    main()
