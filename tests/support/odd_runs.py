"""Runs with all that can go wrong in one, and all that one can hold."""

import json

from provider import chat
from support import JUNE_2025, conversation, exchange, make_run

MARKUP = "</pre></script></svg><img src=http://127.0.0.1:9/x onerror=\"document.title='ran'\">$nonce ${7*7}"
GLUED = "```sh\nls\n``````sh\npwd\n```"
PIXEL = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
ERRAND = "Count the tests in this project, and say how many."


def reply(text="Done.", prompt=1000, model="gpt-4o", cached=0, **message):
    """gpt-4o's input is $2.50 a million, and no output is counted."""
    usage = {"prompt_tokens": prompt, "completion_tokens": 0}
    body = chat(text, model) | {
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}}
    }
    body["choices"][0]["message"] |= message
    if prompt is None:
        del body["usage"]
    return body


def calling(name, id, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return [{"id": id, "type": "function", "function": function}]


def rich_run(folder):
    """Reasoning, images, a retry, a subagent on another model, an edited request and a refusal."""
    tools = [
        {"type": "function", "function": {"name": name, "description": f"Does {name}."}}
        for name in ("bash", "task")
    ]
    images = [
        {"type": "image_url", "image_url": {"url": url}}
        for url in (PIXEL, "http://127.0.0.1:9/a.png")
    ]
    messages = [
        {"role": "system", "content": "You are careful.\nToday is Monday."},
        {"role": "user", "content": [{"type": "text", "text": "Fix the chart."}, *images]},
    ]
    exchanges = []

    def ask(body, said=messages, model="gpt-4o", status=200):
        request = {"model": model, "messages": list(said), "tools": tools}
        exchanges.append(exchange(request, body, status=status, started=JUNE_2025 + len(exchanges)))
        if status == 200:
            said.append(body["choices"][0]["message"])

    script = 'echo "größe" \\\n  | wc'
    ask(
        reply(
            "",
            2000,
            reasoning_content="I should look first.",
            tool_calls=calling("bash", "a", command=script),
        )
    )
    messages.append(
        {"role": "tool", "tool_call_id": "a", "content": "".join(f"line {n}\n" for n in range(300))}
    )
    ask({"error": {"message": "The server is on fire."}}, status=500)
    ask(reply("", 4000, cached=2000, tool_calls=calling("task", "b", prompt=ERRAND)))
    errand = [
        {"role": "system", "content": "You are a helper."},
        {"role": "user", "content": ERRAND},
    ]
    ask(reply("There are three.", 1_000_000, "gpt-4o-mini"), errand, "gpt-4o-mini")
    messages.append({"role": "tool", "tool_call_id": "b", "content": "Three, it says."})
    messages[0] = {"role": "system", "content": "You are careful.\nToday is Tuesday."}
    ask(reply("", 6000, tool_calls=calling("nosuch", "c")))
    messages.append({"role": "tool", "tool_call_id": "c", "content": "Error: unknown tool nosuch"})
    ask(reply("", 8000, refusal="I will not."))
    return make_run(folder, exchanges, task="chart", result="fail", ended="step limit")


def odd_runs(folder):
    rich_run(f"{folder}/rich")
    gappy = [reply(GLUED), reply(GLUED, 2000), reply(GLUED, None), reply("Done.", 4000)]
    conversation(f"{folder}/gappy", gappy, tool="gappy", task="chart", result="pass")
    conversation(f"{folder}/silent", [reply(prompt=None)], tool="silent", result="pass")
    conversation(f"{folder}/mystery", [reply(model="mystery")], model="mystery", tool="mystery")
    conversation(f"{folder}/idle", [], tool="idle", ended="crash", exit_code=3)
    refused = exchange(
        {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]},
        {"error": {"message": "No."}},
        status=500,
    )
    make_run(f"{folder}/refused", [refused, refused], tool="refused")
    facts = {"tool": MARKUP, "task": MARKUP, "labels": {MARKUP: MARKUP, "__proto__": "x"}}
    conversation(
        f"{folder}/a #?%&b",
        [f"{MARKUP}\n{GLUED}", MARKUP],
        [f"SyntaxError {MARKUP}\x1b[2J\u202e"],
        **facts,
    )
