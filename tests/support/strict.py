"""A chat upstream that refuses what real ones refuse, and whole sessions of real tools on it.

Its scripted model writes every call as text. Run by path, offline, it records one tool as ../run.
"""

import base64
import json
import re
import sys
from pathlib import Path

import agents
from provider import Provider, chat, delta, response, sse, streamed

MODEL = "qwen3-coder"
TASK = "Copy the number in price.pdf to price.txt"
LOOK = "Say what calc.py does"
FILL = "echo the context is full"
SUMMARY = "The user wants the number in price.pdf copied. A subagent has read calc.py for us."
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
FIELDS = """model messages tools tool_choice parallel_tool_calls max_tokens temperature top_p stop
    stream stream_options response_format"""


def pdf(text):
    drawn = f"BT /F1 12 Tf 20 50 Td ({text}) Tj ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]/Contents 4 0 R/Resources<</Font<</F1 5 0 R>>>>>>",
        f"<</Length {len(drawn)}>>\nstream\n{drawn}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    body, table = "%PDF-1.4\n", "xref\n0 6\n0000000000 65535 f \n"
    for number, one in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{one}\nendobj\n"
    return f"{body}{table}trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n".encode()


def objection(body):
    """What a strict host would say to a request, if anything."""
    if unknown := sorted(body.keys() - set(FIELDS.split())):
        return f"Unrecognized request argument supplied: {unknown[0]}"
    if body.get("max_tokens", 0) > 8192:
        return "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"
    names = [tool["function"]["name"] for tool in body.get("tools", [])]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[\w-]{1,64}", n) for n in names):
        return "Invalid tool name"
    last, unanswered = None, []
    for message in body["messages"]:
        role, content = message["role"], message["content"]
        if role not in ("user", "assistant", "tool") and (last or role != "system"):
            return "System message must be at the beginning."
        if role == last != "tool" or (last, role) == ("tool", "user"):
            return f"Unexpected role '{role}' after role '{last}'"
        if isinstance(content, list) and {p["type"] for p in content} - {"text", "image_url"}:
            return "unsupported content[].type"
        if re.search(r'"url": "data:(?!image/\w)', json.dumps(content)):
            return "Invalid url value"
        if role == "tool" and message["tool_call_id"] in unanswered:
            unanswered.remove(message["tool_call_id"])
        elif role == "tool" or unanswered:
            return "Each call must be followed by its result"
        unanswered += (call["id"] for call in message.get("tool_calls", []))
        last = role
    return None


def written(name, **arguments):
    values = (v if isinstance(v, str) else json.dumps(v) for v in arguments.values())
    given = "".join(
        f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in zip(arguments, values, strict=True)
    )
    return f"Next step.\n<tool_call>\n<function={name}>\n{given}</function>\n</tool_call>"


def steps(tool):
    """The main thread's calls, and the function that writes a shell call."""
    png, document = (str(Path(name).absolute()) for name in ("logo.png", "price.pdf"))

    def script(name, argument):
        return written("exec", input=f"text(await tools.{name}({json.dumps(argument)}))")

    shell = {
        "claude": lambda command: written("Bash", command=command),
        "opencode": lambda command: written("bash", command=command, description="Run it"),
        "gemini": lambda command: written("run_shell_command", command=command),
        "codex": lambda command: script("exec_command", {"cmd": command}),
    }[tool]
    view = f"image(await tools.view_image({json.dumps({'path': png})}))"
    calls = {
        "claude": [written("Read", file_path=png), written("Read", file_path=document), written("Agent", description="Look", prompt=LOOK, run_in_background=False)],
        "opencode": [written("read", filePath=png), written("read", filePath=document), written("task", description="Look", prompt=LOOK, subagent_type="general")],
        "gemini": [written("read_file", file_path=png), written("read_file", file_path=document), written("invoke_agent", agent_name="generalist", prompt=LOOK)],
        "codex": [written("exec", input=view), written("spawn_agent", task_name="one", message=LOOK), written("wait_agent")],
    }[tool]  # fmt: skip
    return calls, shell


def model(tool):
    calls, shell = steps(tool)
    main = iter([*calls, shell(FILL), shell("echo 4711 > price.txt")])
    child = iter([shell("cat calc.py > seen.txt")])

    def reply_to(body):
        users = [json.dumps(m["content"]) for m in body["messages"] if m["role"] == "user"]
        names = [tool["function"]["name"] for tool in body.get("tools", [])]
        system, last = body["messages"][0]["content"], json.dumps(body["messages"][-1]["content"])
        if "state_snapshot" in system or re.search(
            r"CRITICAL: Respond with TEXT|(?:Write|Create) a (?:\w+ )*summary", last
        ):
            return f"<summary>{SUMMARY}</summary>"
        if not names:
            return '{"reasoning": "", "next_speaker": "user", "complexity_reasoning": "", "complexity_score": 1}'
        if any(LOOK in text for text in users):
            done = (
                written("complete_task", result={"response": "It halves."})
                if "complete_task" in names
                else "It halves."
            )
            return next(child, done)
        return next(main, "It is done.")

    return reply_to


def answering(reply_to):
    def answer(request):
        body = request.json
        if why := objection(body):
            return response({"error": {"message": why}}, 400)
        text = reply_to(body)
        usage = {"prompt_tokens": 990_000 if FILL in text else 1000, "completion_tokens": 100}
        if not body.get("stream"):
            return response(chat(text, MODEL, usage=usage))
        pieces = [delta(content=text[at : at + 7]) for at in range(0, len(text), 7)]
        events = [event | {"model": MODEL} for event in (*pieces, delta("stop"))]
        return streamed(sse(*events, {"choices": [], "usage": usage}, "[DONE]"))

    return answer


if __name__ == "__main__":
    tool = sys.argv[1]
    Path("logo.png").write_bytes(PNG)
    Path("price.pdf").write_bytes(pdf("The price is 4711"))
    Path("calc.py").write_text("def half(n):\n    return n / 2\n")
    command = agents.COMMANDS[tool].replace(agents.TASK, TASK)
    if tool == "claude":
        command += " Read Agent Edit"
    if tool == "gemini":  # it compacts only where the user has spoken again
        Path(".gemini").mkdir()
        settings = {
            "model": {"compressionThreshold": 0.0001},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        Path(".gemini/settings.json").write_text(json.dumps(settings))
        command = f"""sh -c "{command} && gemini --yolo --resume latest -p 'Go on'" """
    with Provider() as provider:
        provider.answer = answering(model(tool))
        bridge = f"--upstream {provider.url} --wire chat --model {MODEL} --repair"
        agents.shell(f"reheard record --out ../run {bridge} -- {command}")
