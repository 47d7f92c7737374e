"""Real agent tools, and a scripted model that has each read a file with its own shell tool.

Run by path, offline, it records one tool, stops the model, and reruns the recording.
"""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import structs
from provider import Provider, response, sse, streamed
from wsproto.connection import Connection, ConnectionType
from wsproto.events import TextMessage
from wsproto.utilities import generate_accept_token

from reheard.traces import Reply, ToolCall, Usage
from reheard.traces.translate import TOOL_WIRES
from reheard.traces.translate.base import Answer
from reheard.traces.wires import wire_for

USAGE = Usage(input=1000, output=100)
TASK = "Show hello.txt"
COMMANDS = {
    "pi": f"pi --model anthropic/claude-sonnet-4-5 -p '{TASK}'",
    "opencode": f"opencode run --auto -m anthropic/claude-sonnet-4-5 '{TASK}'",
    "codex": f"codex exec --dangerously-bypass-approvals-and-sandbox '{TASK}'",
    "claude": f"claude -p '{TASK}' --allowedTools Bash",
    "gemini": f"gemini --yolo -p '{TASK}'",
    "aider": f"aider --yes-always --no-check-update --no-analytics --no-git --model openai/gpt-4o --message '{TASK}' hello.txt",
    "mini": f"mini -y --exit-immediately -m openai/gpt-4o -t '{TASK}'",
}
# Dummy keys, and no telemetry, updates or first-run questions.
VARIABLES = dict.fromkeys(
    ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY"), "dummy"
) | {
    "PI_OFFLINE": "1",
    "PI_TELEMETRY": "0",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "MSWEA_CONFIGURED": "true",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "npm_config_offline": "true",
}


def reply_to(prompt, command):
    rounds = sum(message.role == "assistant" for message in prompt.messages)
    tools = {tool.name: tool for tool in prompt.tools}
    if "COMPLETE_TASK_AND_SUBMIT" in "".join(message.text for message in prompt.messages[:1]):
        return Reply(
            text=f"```bash\n{'echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT' if rounds else command}\n```"
        )
    if "complexity" in prompt.system.lower() and not tools:  # Gemini CLI chooses a model
        return Reply(
            text='{"reasoning": "", "model_choice": "flash", "complexity_reasoning": "", "complexity_score": 1}'
        )
    answered = any(
        part.type == "tool_result" for message in prompt.messages for part in message.parts
    )
    script = f"text(await tools.exec_command({json.dumps({'cmd': command})}))"
    calls = {
        "bash": {"command": command, "description": "Do it"},
        "Bash": {"command": command},
        "run_shell_command": {"command": command},
        "exec_command": {"cmd": command},
        "exec": {"input": script},
    }
    name = next((name for name in calls if name in tools), None)
    if answered or name is None:
        return Reply(text="It is done.")
    return Reply(tool_calls=(ToolCall("call_1", name, json.dumps(calls[name])),))


def over_websocket(request, wire, command):
    token = generate_accept_token(request.headers["sec-websocket-key"].encode())
    upgrade = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    yield upgrade + b"Sec-WebSocket-Accept: %s\r\n\r\n" % token
    socket, message, tools = Connection(ConnectionType.SERVER), "", ()
    while data := request.peer.recv(65536):
        socket.receive_data(data)
        for event in filter(lambda event: isinstance(event, TextMessage), socket.events()):
            message += event.data
            if event.message_finished:
                body, message = json.loads(message), ""
                prompt = wire.read_request(body, "")
                prompt = structs.replace(prompt, tools=(tools := prompt.tools or tools))
                reply = Reply() if body.get("generate") is False else reply_to(prompt, command)
                for said in events_for(
                    TOOL_WIRES[wire.name][1](prompt), Answer(reply, USAGE, prompt.model)
                ):
                    yield socket.send(TextMessage(json.dumps(said)))
    yield None


def events_for(writer, answer):
    words = list(writer.words("text", answer.reply.text)) if answer.reply.text else []
    return [*words, *writer.ending(answer)]


def scripted(command="cat hello.txt"):
    def answer(request):
        path = urlsplit(request.target).path
        wire = wire_for(path)
        if wire is None:
            return response({"error": {"message": "not here"}}, 404)
        if request.method == "GET":
            return over_websocket(request, wire, command)
        prompt = wire.read_request(request.json, path)
        said = Answer(reply_to(prompt, command), USAGE, prompt.model)
        writer = TOOL_WIRES[wire.name][1](prompt)
        if not prompt.stream:
            return response(writer.whole(said))
        return streamed(sse(*events_for(writer, said)))

    return answer


def shell(line):
    print("$", line, flush=True)
    subprocess.run(line, shell=True, check=True, stdin=subprocess.DEVNULL, timeout=150)


def converse_in_tmux(command):
    """Gives an interactive Codex the task, and quits once the model has answered."""
    shell(f"tmux new -d -x 120 -y 40 {shlex.quote(f'{command} {TASK!r}')}")
    shell("timeout 100 sh -c 'until tmux capture-pane -p | grep \"It is done\"; do sleep .3; done'")
    shell("tmux send-keys /quit; sleep 1; tmux send-keys Enter")
    shell("while tmux has-session; do sleep .3; done")


def interactive_codex():
    """Records it twice, uses it without us, and records it while its own daemon is running."""
    codex = "codex --dangerously-bypass-approvals-and-sandbox"
    with Provider() as provider:
        provider.answer = scripted()
        shell("echo dummy | codex login --with-api-key")
        Path("~/.codex/config.toml").expanduser().write_text(
            f'openai_base_url = "{provider.url}/v1"\ncheck_for_update_on_startup = false\n'
            f'[projects."{Path.cwd()}"]\ntrust_level = "trusted"\n'
        )
        record = f"reheard record --host {provider.url} --out"
        try:
            converse_in_tmux(f"{record} ../first -- {codex}")
            converse_in_tmux(f"{record} ../second -- sh -c 'exec {codex} \"$0\"'")
            converse_in_tmux(codex)
            shell("codex app-server daemon version | grep '\"running\"'")
            converse_in_tmux(f"{record} ../third -- {codex}")
        finally:
            shell("tmux capture-pane -p; tmux kill-server; codex app-server daemon stop")


if __name__ == "__main__":
    name, options = sys.argv[1:]
    with Provider() as provider:
        provider.answer = scripted()
        shell(
            f"reheard record --out ../run --upstream {provider.url} {options} -- {COMMANDS[name]}"
        )
    if not options:
        shell("reheard rerun ../run --out ../again --strict")
