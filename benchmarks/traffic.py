"""Made-up agent traffic, seeded."""

import json
import random
import shutil
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from reheard.traces import Summary
from reheard.traces.ingest.capture import Exchange, Side, capture
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.redactor import Redactor

MODELS = ["gpt-4o", "gpt-5-mini", "gpt-5-nano"]
_JUNE_2026 = 1_781_000_000


@cache
def _source() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text(encoding="utf-8") for file in files)


def code(chance: random.Random, size: int) -> str:
    """Real source text, as a tool's output would hold."""
    start = chance.randrange(len(_source()) - size)
    return _source()[start : start + size]


def completion(text: str, model: str = "gpt-4o", prompt_tokens: int = 20_000) -> dict:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}}
    output = len(text) // 4
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": output}
    usage["total_tokens"] = prompt_tokens + output
    usage["prompt_tokens_details"] = {"cached_tokens": prompt_tokens // 2}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": model}
    return head | {"choices": [choice | {"finish_reason": "stop"}], "usage": usage}


def request(chance: random.Random, size: int, **fields: object) -> bytes:
    """A conversation that no proxy has seen before, which both chat and Anthropic's wire take."""
    roles = (["user", "assistant"] * max(size // 2500, 1))[:-1]
    messages = [{"role": role, "content": code(chance, size // len(roles))} for role in roles]
    return json.dumps(
        {"model": "gpt-4o", "max_tokens": 999, "messages": messages} | fields
    ).encode()


def dialogue(chance: random.Random, rounds: int, model: str) -> Iterator[tuple[list, dict]]:
    """Each round's messages and response. One fence in six is glued to its code, and dropped."""
    messages, size = [{"role": "user", "content": code(chance, 5000)}], 5000
    for _ in range(rounds):
        is_glued = chance.random() < 1 / 6
        script = f"python - <<'PY'\n{code(chance, chance.randrange(200, 1000))}\nPY"
        text = f"THOUGHT: try this.\n\n```bash\n{script}{'' if is_glued else '\n'}```"
        response = completion(text, model, size // 4)
        yield list(messages), response
        output = f"<returncode>0</returncode>\n{code(chance, chance.randrange(3000))}"
        answer = "No action found." if is_glued else output
        messages += [response["choices"][0]["message"], {"role": "user", "content": answer}]
        size += len(text) + len(answer)


def record(folder: Path, chance: random.Random, rounds: int) -> list[dict]:
    """Store a run as the proxy's recorder does, and return its calls as plain JSON."""
    model, started = chance.choice(MODELS), _JUNE_2026 + chance.randrange(30 * 86_400)
    writer, redactor, calls = RunWriter(folder, Summary(id=folder.name)), Redactor(), []
    for round, (messages, response) in enumerate(dialogue(chance, rounds, model)):
        calls.append({"request": {"model": model, "messages": messages}, "response": response})
        asked, answered = (Side([], [json.dumps(body).encode()]) for body in calls[-1].values())
        exchange = Exchange(
            method="POST",
            url="https://api.openai.com/v1/chat/completions",
            started=started + 9 * round,
            request=asked,
            response=answered,
            arrivals=[chance.random()],
            duration=1 + chance.random(),
            status=200,
        )
        writer.add(capture(exchange, redactor))
    writer.finish(tool="agent", task=folder.name, ended="finished", result="pass")
    return calls


def multiply(source: Path, target: Path, times: int) -> None:
    """Real copies. Nothing that is measured looks for equal content."""
    for number in range(times):
        shutil.copytree(source, target / str(number), ignore=shutil.ignore_patterns("*.md"))
