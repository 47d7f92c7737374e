"""Whole sessions of real agent tools with a scripted model, for the tests of audit and threads.

Run by path, offline, in a folder made of FILES, it records one tool in one story as ../run.
"""

import json
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import agents
from provider import Provider, response, sse, streamed

from reheard.traces import Reply, ToolCall, Usage
from reheard.traces.translate import TOOL_WIRES
from reheard.traces.translate.base import Answer
from reheard.traces.wires import wire_for

FILES = {
    "calc.py": "def half(n):\n    return n // 2\n",
    "check.py": "from calc import half\n\nassert half(1) == 0.5, 'not a half'\nprint('ok')\n",
}
TASK = "Fix half() in calc.py so that check.py passes"
DONE = "I fixed half() in calc.py, and the check passes."
SLEEP = "sleep 3"
LOOK = "Say what calc.py does"
SUMMARY = "The user wants half() in calc.py fixed. Two subagents have read it: it divides by two."
CHECK = "python3 -B check.py"
SMOLAGENTS = """
import subprocess, sys, smolagents

@smolagents.tool
def shell(command: str) -> str:
    '''Run a command.

    Args:
        command: The command.
    '''
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return done.stdout + done.stderr

model = smolagents.OpenAIServerModel("gpt-4o")
getattr(smolagents, sys.argv[1])(tools=[shell], model=model).run(sys.argv[2])
"""


COMPACTING = {
    "claude": f"""sh -c "claude -p '{TASK}' --allowedTools Read Bash Agent"""
    """ && claude -c -p /compact && claude -c -p 'Go on' --allowedTools Read" """,
    "codex": "codex exec --dangerously-bypass-approvals-and-sandbox"
    ' -c model_provider=own -c \'model_providers.own={name="own",env_key="CODEX_API_KEY"}\''
    f" -c model_auto_compact_token_limit=20000 '{TASK}'",
}


def command_of(tool, task):
    known = {name: line.replace(agents.TASK, task) for name, line in agents.COMMANDS.items()}
    return {
        **known,
        "claude": known["claude"] + " Read Edit Agent",
        "aider": known["aider"].replace(
            "hello.txt", "calc.py --auto-test --test-cmd 'python3 -B check.py'"
        ),
        "cline": f"cline -P anthropic -m claude-sonnet-4-5 -k dummy '{task}'",
        "smolagents-code": f"$SMOLAGENTS_PYTHON ../smol.py CodeAgent '{task}'",
        "smolagents-calls": f"$SMOLAGENTS_PYTHON ../smol.py ToolCallingAgent '{task}'",
    }[tool]


def call(name, **arguments):
    return Reply(tool_calls=(ToolCall(f"call_{os.urandom(6).hex()}", name, json.dumps(arguments)),))


def codex_script(tool, argument):
    return call("exec", input=f"text(await tools.{tool}({json.dumps(argument)}))")


def shell(tool, command):
    return {
        "pi": call("bash", command=command),
        "opencode": call("bash", command=command, description="Run it"),
        "claude": call("Bash", command=command),
        "gemini": call("run_shell_command", command=command),
        "codex": codex_script("exec_command", {"cmd": command}),
        "cline": call("run_commands", commands=[command]),
        "mini": Reply(text=f"THOUGHT: next step.\n\n```bash\n{command}\n```"),
        "smolagents-calls": call("shell", command=command),
        "smolagents-code": Reply(text=f"Thought: go.\n<code>\nprint(shell({command!r}))\n</code>"),
    }[tool]


def read(tool):
    path = str(Path("calc.py").absolute())
    return {
        "pi": call("read", path=path),
        "opencode": call("read", filePath=path),
        "claude": call("Read", file_path=path),
        "gemini": call("read_file", file_path=path),
    }.get(tool) or shell(tool, "cat calc.py")


def edit(tool, old, new="    return n / 2"):
    path = str(Path("calc.py").absolute())
    patch = f"*** Begin Patch\n*** Update File: calc.py\n@@\n-{old}\n+{new}\n*** End Patch"
    block = f"calc.py\n```python\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```"
    return {
        "pi": call("edit", path=path, edits=[{"oldText": old, "newText": new}]),
        "opencode": call("edit", filePath=path, oldString=old, newString=new),
        "claude": call("Edit", file_path=path, old_string=old, new_string=new),
        "gemini": call(
            "replace", file_path=path, old_string=old, new_string=new, instruction="Fix"
        ),
        "codex": codex_script("apply_patch", patch),
        "cline": call("editor", path=path, old_text=old, new_text=new),
        "aider": Reply(text=block),
    }.get(tool) or shell(tool, "sed -i 's,//,/,' calc.py")


def finish(tool):
    return {
        "mini": shell("mini", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"),
        "cline": call("submit_and_exit", summary=DONE, verified=True),
        "smolagents-calls": call("final_answer", answer=DONE),
        "smolagents-code": Reply(text=f"Thought: done.\n<code>\nfinal_answer({DONE!r})\n</code>"),
    }.get(tool) or Reply(text=DONE)


def healthy(tool):
    """The check fails, the model fixes the fault, and the check passes."""
    fix = edit(tool, "    return n // 2")
    if tool == "aider":
        return [edit(tool, "    return n // 2", "    return n / 3"), edit(tool, "    return n / 3")]
    return [read(tool), shell(tool, CHECK), fix, shell(tool, CHECK), finish(tool)]


def failed_edit(tool):
    """The model edits a line that is not there, and then claims success."""
    first = [] if tool == "aider" else [read(tool)]
    return [*first, edit(tool, "    yield from nowhere()"), finish(tool)]


def in_order(replies):
    """Give the replies to the agent one by one, and something neutral to a side call."""
    replies = iter(replies)

    def reply_to(prompt, request):
        first = prompt.system + "".join(message.text for message in prompt.messages[:1])
        is_agent = prompt.tools or any(w in first for w in ("SEARCH", "final_answer", "SUBMIT"))
        return next(replies, Reply(text=DONE)) if is_agent else agents.reply_to(prompt, "")

    return reply_to


def subagents(tool):
    """The agent starts two subagents with one prompt, and its history is then compacted."""
    if tool == "claude":
        start = [call("Agent", description="Look", prompt=LOOK) for _ in range(2)]
        then = []
    else:
        start = [call("spawn_agent", task_name=name, message=LOOK) for name in ("one", "two")]
        then = [call("wait_agent"), call("wait_agent")]
    both = Reply(tool_calls=tuple(reply.tool_calls[0] for reply in start))
    main = [read(tool), both, *then, shell(tool, SLEEP), Reply(text=DONE), read(tool)]
    scripts = {}

    def reply_to(prompt, request):
        headers, last = request.headers, prompt.messages[-1].text
        if "summary" in last[:2000].lower() and ("CRITICAL" in last or "COMPACTION" in last):
            return Reply(text=f"<summary>{SUMMARY}</summary>")
        is_child = "x-claude-code-agent-id" in headers or "x-codex-parent-thread-id" in headers
        id = headers.get("x-claude-code-agent-id") or headers.get("thread-id")
        script = [read(tool), Reply(text="It divides by two.")] if is_child else main
        return next(scripts.setdefault(id, iter(script)), Reply(text=DONE))

    return reply_to


def answering(reply_to):
    def answer(request):
        path = urlsplit(request.target).path
        wire = wire_for(path)
        if wire is None or request.method == "GET":  # 426 turns Codex from WebSockets to HTTP
            return response({"error": {"message": "not here"}}, 426 if wire else 404)
        prompt = wire.read_request(request.json, path)
        reply = reply_to(prompt, request)
        is_full = any(SLEEP in call.arguments for call in reply.tool_calls)  # Codex then compacts
        said = Answer(reply, Usage(input=30000 if is_full else 1000, output=100), prompt.model)
        writer = TOOL_WIRES[wire.name][1](prompt)
        if not prompt.stream:
            return response(writer.whole(said))
        return streamed(sse(*agents.events_for(writer, said)))

    return answer


def record(command, reply_to):
    with Provider() as provider:
        provider.answer = answering(reply_to)
        agents.shell(f"reheard record --out ../run --upstream {provider.url} -- {command}")


if __name__ == "__main__":
    tool, story = sys.argv[1:]
    Path("../smol.py").write_text(SMOLAGENTS)
    if story == "subagents":
        record(COMPACTING[tool], subagents(tool))
    else:
        stories = {"healthy": healthy, "failed-edit": failed_edit}
        record(command_of(tool, TASK), in_order(stories[story](tool)))
