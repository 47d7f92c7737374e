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


def command_of(tool, task):
    known = {name: line.replace(agents.TASK, task) for name, line in agents.COMMANDS.items()}
    return {
        **known,
        "claude": known["claude"] + " Read Edit Agent",
        "aider": known["aider"].replace(
            "hello.txt", "--auto-test --test-cmd 'python3 -B check.py'"
        ),
        "cline": f"cline -P anthropic -m claude-sonnet-4-5 -k dummy '{task}'",
        "smolagents-code": f"smolagents-python ../smol.py CodeAgent '{task}'",
        "smolagents-calls": f"smolagents-python ../smol.py ToolCallingAgent '{task}'",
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


def edit(tool, old):
    path, new = str(Path("calc.py").absolute()), "    return n / 2"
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
        "smolagents-calls": call("final_answer", answer=DONE),
        "smolagents-code": Reply(text=f"Thought: done.\n<code>\nfinal_answer({DONE!r})\n</code>"),
    }.get(tool) or Reply(text=DONE)


def healthy(tool):
    """The check fails, the model fixes the fault, and the check passes."""
    fix = edit(tool, "    return n // 2")
    if tool == "aider":
        return [Reply(text="Please add calc.py to the chat."), fix]
    return [read(tool), shell(tool, CHECK), fix, shell(tool, CHECK), finish(tool)]


def failed_edit(tool):
    """The model edits a line that is not there, and then claims success."""
    first = Reply(text="Please add calc.py to the chat.") if tool == "aider" else read(tool)
    return [first, edit(tool, "    yield from nowhere()"), finish(tool)]


def in_order(replies):
    """Give the replies to the agent one by one, and something neutral to a side call."""
    replies = iter(replies)

    def reply_to(prompt, request):
        first = prompt.system + "".join(message.text for message in prompt.messages[:1])
        is_agent = prompt.tools or any(w in first for w in ("SEARCH", "final_answer", "SUBMIT"))
        return next(replies, Reply(text=DONE)) if is_agent else agents.reply_to(prompt, "")

    return reply_to


def answering(reply_to):
    def answer(request):
        path = urlsplit(request.target).path
        wire = wire_for(path)
        if wire is None or request.method == "GET":  # 426 turns Codex from WebSockets to HTTP
            return response({"error": {"message": "not here"}}, 426 if wire else 404)
        prompt = wire.read_request(request.json, path)
        said = Answer(reply_to(prompt, request), Usage(input=1000, output=100), prompt.model)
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
    record(command_of(tool, TASK), in_order(globals()[story](tool)))
