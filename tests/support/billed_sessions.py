"""Real agent tools through a subagent, a compaction, a resume and a fork, with a scripted model.

Run by path, offline, it records one tool as ../run. The provider gives each call token counts of
its own, and lists them in ../ledger.json.
"""

import json
import sys
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import agents
import sessions
from provider import Provider, response, sse, streamed
from sessions import DONE, LOOK, SUMMARY, TASK, call

from reheard.traces import Reply, Usage
from reheard.traces.translate import TOOL_WIRES
from reheard.traces.translate.base import Answer
from reheard.traces.wires import wire_for

FILL = "sleep 2"
"""The reply that runs this is said to have filled the context, so that the tool compacts it."""
FULL = {"codex": 30_000, "opencode": 990_000, "pi": 990_000, "gemini": 900_000, "qwen": 120_000}
CLAUDE = "claude --allowedTools Read Bash Agent"
CODEX = sessions.COMPACTING["codex"].removesuffix(f" '{TASK}'")
OPENCODE = "opencode run --auto -m anthropic/claude-sonnet-4-5"
PI = "pi --model anthropic/claude-sonnet-4-5"
GEMINI = "gemini --yolo -m gemini-2.5-pro"
QWEN = "qwen --yolo --auth-type openai -m gpt-4o"
CLINE = "cline -P anthropic -m claude-sonnet-4-5 -k dummy"
UUID = "grep -Eo '[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}'"
COMMANDS = {
    "claude": [
        f"{CLAUDE} -p '{TASK}'",
        f"{CLAUDE} -c -p 'Go on'",
        f"{CLAUDE} -c --fork-session -p 'Try another way'",
        f"{CLAUDE} -c -p /compact",
        f"{CLAUDE} -c -p 'Finish'",
    ],
    "codex": [
        f"{CODEX} '{TASK}'",
        f"first=$(ls ~/.codex/sessions/*/*/*/ | head -1 | {UUID})",
        f"{CODEX} resume $first 'Go on'",
        f"{CODEX} fork $first 'Try another way'",
    ],
    "opencode": [
        f"{OPENCODE} --title Fix '{TASK}'",
        f"{OPENCODE} -c 'Go on'",
        f"{OPENCODE} -c --fork 'Try another way'",
    ],
    "pi": [
        f"{PI} -p '{TASK}'",
        f"{PI} -c -p 'Go on'",
        f"{PI} --fork ~/.pi/agent/sessions/*/*.jsonl -p 'Try another way'",
    ],
    "gemini": [f"{GEMINI} -p '{TASK}'", f"{GEMINI} --resume latest -p 'Go on'"],
    "qwen": [
        f"{QWEN} -p '{TASK}'",
        f"{QWEN} -c -p 'Go on'",
    ],
    "cline": [f"{CLINE} --act --auto-approve true '{TASK}'"],  # it resumes only in a terminal
}
SUBAGENTS = {
    "claude": [call("Agent", description="Look", prompt=LOOK)],
    "codex": [call("spawn_agent", task_name="one", message=LOOK), call("wait_agent")],
    "opencode": [call("task", description="Look", prompt=LOOK, subagent_type="general")],
    "gemini": [call("invoke_agent", agent_name="generalist", prompt=LOOK)],
    "qwen": [call("agent", description="Look", prompt=LOOK, subagent_type="general-purpose")],
    "cline": [call("spawn_agent", systemPrompt="You read code.", task=LOOK)],
}


def model_for(tool):
    like = "gemini" if tool == "qwen" else tool
    main = iter([sessions.read(like), *SUBAGENTS.get(tool, ()), sessions.shell(like, FILL)])

    def reply_to(prompt, headers):
        names = {one.name for one in prompt.tools}
        last = prompt.messages[-1].text
        asks = "summary" in last[:2000].lower() and ("CRITICAL" in last or "COMPACTION" in last)
        if asks or not names:
            return Reply(text=f"<summary><state_snapshot>{SUMMARY}</state_snapshot></summary>")
        first = [message.text for message in prompt.messages if message.role == "user"][:3]
        if "x-codex-parent-thread-id" in headers or any(LOOK in text for text in first):
            if "complete_task" in names:
                return call("complete_task", result={"response": "It divides by two."})
            return Reply(text="It divides by two.")
        return next(main, sessions.finish(tool) if "submit_and_exit" in names else Reply(text=DONE))

    return reply_to


def answering(tool, ledger):
    reply_to, numbers = model_for(tool), count(1)

    def answer(request):
        path = urlsplit(request.target).path
        wire = wire_for(path)
        if wire is None or request.method == "GET":
            return response({"error": {"message": "not here"}}, 426 if wire else 404)
        prompt = wire.read_request(request.json, path)
        reply, number = reply_to(prompt, request.headers), next(numbers)
        fills = any(FILL in one.arguments for one in reply.tool_calls)
        if tool in ("pi", "gemini"):  # they look only once a turn is over
            fills = reply.text == DONE and all(row[0] < FULL[tool] for row in ledger)
        usage = Usage(
            input=(FULL.get(tool, 1000) if fills else 1000) + number,
            cache_read=200 + number,
            cache_write=30 + number if wire.name == "anthropic" else 0,
            output=100 + number,
        )
        ledger.append([usage.input, usage.cache_read, usage.cache_write, usage.output])
        said = Answer(reply, usage, prompt.model)
        writer = TOOL_WIRES[wire.name][1](prompt)
        if not prompt.stream:
            return response(writer.whole(said))
        return streamed(sse(*agents.events_for(writer, said)))

    return answer


if __name__ == "__main__":
    tool, ledger = sys.argv[1], []
    Path("../steps.sh").write_text("\n".join(["set -e", *COMMANDS[tool]]))
    with Provider() as provider:
        provider.answer = answering(tool, ledger)
        try:
            agents.shell(f"reheard record --out ../run --upstream {provider.url} -- sh ../steps.sh")
        finally:
            Path("../ledger.json").write_text(json.dumps(ledger))
