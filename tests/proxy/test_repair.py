"""`--repair` and `--nudge` on every wire, with the official SDKs as the tools."""

import json
import random
import threading
from itertools import pairwise, product
from pathlib import Path

import httpx
import pytest
from provider import chat_stream, delta, response, sse, streamed
from support import commit_all, reheard, reheard_json, serving, write
from test_bridge import WIRES, Clients

from reheard.lab.demo import stories
from reheard.replay.repair import ReplyRepairer
from reheard.traces import Reply, Run, Tool, ToolCall, Usage, find_runs
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate import TOOL_WIRES
from reheard.traces.translate.base import Answer
from reheard.traces.wires import wire_for

SCHEMA = {
    "type": "object",
    "properties": {"command": {"type": "string"}, "timeout": {"type": "integer"}},
    "required": ["command"],
}
BASH = {"name": "Bash", "parameters": SCHEMA}
CHAT = {
    "model": "m",
    "messages": [{"role": "user", "content": "Hi"}],
    "tools": [{"type": "function", "function": BASH}],
}
QWEN = "<tool_call>\n<function=Bash>\n<parameter=command>\ndate\n</parameter>\n<parameter=timeout>\n5\n</parameter>\n</function>\n</tool_call>"
DATE = [("Bash", {"command": "date", "timeout": 5})]
FENCES = "Act in one block:\n```bash\nls\n```"


def offering(url, tools):
    """SDK clients whose every request has the tools, or else asks for fences."""
    clients = Clients(url)
    google = {
        "tools": [{"function_declarations": [{"name": "Bash", "parameters_json_schema": SCHEMA}]}]
    }
    extras = [
        (clients.gpt.chat.completions, ["create"], {"tools": CHAT["tools"]}),
        (clients.gpt.responses, ["create", "stream"], {"tools": [{"type": "function"} | BASH]}),
        (
            clients.claude.messages,
            ["create", "stream"],
            {"tools": [{"name": "Bash", "input_schema": SCHEMA}]},
        ),
        (
            clients.google.models,
            ["generate_content", "generate_content_stream"],
            {"config": google},
        ),
    ]
    for holder, names, extra in extras if tools else ():
        for name in names:
            method = getattr(holder, name)
            setattr(
                holder, name, lambda method=method, extra=extra, **given: method(**extra | given)
            )
    return clients


def saying(reply, size=3):
    """A provider that gives the reply in whichever wire it is asked, in pieces of this size."""

    def answer(request):
        path = request.target.partition("?")[0]
        wire = wire_for(path)
        prompt = wire.read_request(request.json, path)
        writer, said = (
            TOOL_WIRES[wire.name].writer(prompt),
            Answer(reply, Usage(input=9, output=2), "m"),
        )
        if not prompt.stream:
            return response(writer.whole(said))
        words = [(kind, getattr(reply, kind)) for kind in ("reasoning", "text")]
        events = [
            e
            for kind, text in words
            for at in range(0, len(text), size)
            for e in writer.words(kind, text[at : at + size])
        ]
        return streamed(sse(*events, *writer.ending(said)))

    return answer


BROKEN = ToolCall("c1", "Bash", "{'command': 'date', \"timeout\": \"5\",}")
SOUND = ToolCall("c0", "Bash", '{"command": "ls"}')
REPAIRS = [
    (Reply(text=f"The clock.\n{QWEN}", reasoning="Hm."), "The clock.", DATE),
    (Reply(text=f"{QWEN}\n{QWEN}\n"), "", DATE * 2),
    (Reply(text=f"One.\n{QWEN}\nTwo."), "One.\nTwo.", DATE),
    (Reply(reasoning=f"A draft: {QWEN}\nBetter:\n{QWEN}"), "", DATE),
    (Reply(text="So.", tool_calls=(SOUND, BROKEN)), "So.", [("Bash", {"command": "ls"}), *DATE]),
]


@pytest.mark.parametrize("bridge", [None, "chat", "responses", "anthropic"])
def test_each_sdk_gets_the_calls_that_the_model_meant(provider, bridge):
    with serving(
        "--upstream", provider.url, "--repair", *(["--wire", bridge] if bridge else [])
    ) as proxy:
        clients = offering(proxy.url, tools=True)
        for (reply, text, calls), wire, stream in product(REPAIRS, WIRES, (False, True)):
            provider.answer = saying(reply)
            said, made, counts = getattr(clients, wire)(stream)
            got = said.split(), [(name, json.loads(given)) for name, given in made], counts
            assert got == (text.split(), calls, (9, 0, 2)), (reply, wire, stream)
    assert [call.reply.text for call in proxy.calls[::8]] == [reply.text for reply, _, _ in REPAIRS]
    assert all(call.repairs and call.repaired.tool_calls and not call.error for call in proxy.calls)
    assert "40 replies repaired" in proxy.said


def test_each_sdk_gets_well_formed_fences(provider):
    texts = {
        "So:\n```bash\nls": "So:\n```bash\nls\n```",
        "So:```python\nf()``````sh\nls``` and so on": None,
        "```python\nf()\n``````sh\nls```": "```python\nf()\n```\n```sh\nls\n```",
        "<example>\n```bash\nls\n</example>": "<example>\n```bash\nls\n```\n</example>",
    }
    with serving("--upstream", provider.url, "--repair") as proxy:
        clients = offering(proxy.url, tools=False)
        for text, wanted in texts.items():
            provider.answer = saying(Reply(text=text))
            got = {getattr(clients, wire)(stream)[0] for wire in WIRES for stream in (False, True)}
            assert len(got) == 1 and wanted in (None, *got), got


OFFERED = (Tool("Bash", "", json.dumps(SCHEMA)),)


def edited(text, *, system="", tools=OFFERED, **reply):
    edit = ReplyRepairer(Prompt(system=system, tools=tools)).edit(Reply(text=text, **reply), "m")
    return edit and edit.rewritten([text])[0]


@pytest.mark.parametrize(
    "reply",
    [
        {"text": f"For example:\n{QWEN}"},
        {"text": f"Qwen writes this:\n```xml\n{QWEN}\n```"},
        {"text": "Run this:\n```bash\nrm -rf build\n```"},
        {"text": "<bash>rm -rf build</bash>"},
        {"text": QWEN.replace("Bash", "DropTable")},
        {"text": QWEN, "stop_reason": "length"},
        {"text": "<function=Bash>\n<parameter=command>\nrm -rf /srv/sh", "stop_reason": "stop"},
        {"text": "It is Monday.", "reasoning": QWEN},
        {"text": "", "reasoning": f"I could use\n{QWEN}\nbut I know."},
        {"text": QWEN, "tool_calls": (SOUND,)},
        {"text": "", "tool_calls": (ToolCall("c", "Bash", '{"command": "rm -rf /srv/sh'),)},
        {"text": "", "tool_calls": (ToolCall("c", "Bash", '{"command": "a"}{"command": "b"}'),)},
        {"text": "", "tool_calls": (ToolCall("c", "Bash", "{'timeout': 5}"),)},
    ],
)
def test_no_call_is_invented(reply):
    assert edited(**reply) is None


def test_another_dialect_becomes_a_fence_only_where_the_prompt_asks_for_fences():
    text = "Listing.<tool_calls:6124c78e>\n<tool_call:6124c78e>shell\nls\n</tool_call:6124c78e>\n</tool_calls:6124c78e>"
    assert edited(text, system=FENCES, tools=()) == "Listing.\n```bash\nls\n```"
    assert edited(QWEN, system=FENCES, tools=()) == "```bash\ndate\n```"
    assert edited(text, system="Be brief.", tools=()) is None
    assert edited("<code>\nf()\n</code>", system=f"Use <code>, not {FENCES}", tools=()) is None


def test_a_reply_that_needs_nothing_passes_byte_for_byte_however_it_is_cut(provider):
    text = f"If a < b, see [x](y) and {{z}}.\nFor example:\n{QWEN}\né"
    native = delta(
        tool_calls=[
            {"index": 0, "id": "c", "function": {"name": "Bash", "arguments": SOUND.arguments}}
        ]
    )
    body = b": hello\r\n\r\n" + b"".join(
        [*chat_stream(*text)[:-3], *sse(native, delta("tool_calls"), "[DONE]")]
    )
    chance = random.Random(1)
    with serving("--upstream", provider.url, "--repair") as proxy, httpx.Client() as tool:
        for count in 0, 5, 50, 500:
            cuts = [0, *sorted(chance.sample(range(len(body)), count)), len(body)]
            provider.answer = lambda _, cuts=cuts: streamed(body[a:b] for a, b in pairwise(cuts))
            assert (
                tool.post(f"{proxy.url}/v1/chat/completions", json=CHAT | {"stream": True}).content
                == body
            )
    assert not any(call.repairs or call.bridged for call in proxy.calls)


def test_plain_text_is_not_held_back_and_a_broken_stream_stays_broken(provider):
    has_words = threading.Event()

    def answer(request):
        yield from list(streamed(chat_stream("If a <", " b, then\n", QWEN)))[:4]
        assert has_words.wait(20)
        yield None

    provider.answer, got = answer, b""
    with (
        serving("--upstream", provider.url, "--repair") as proxy,
        pytest.raises(httpx.RemoteProtocolError),
        httpx.stream(
            "POST", f"{proxy.url}/v1/chat/completions", json=CHAT | {"stream": True}
        ) as stream,
    ):
        for piece in stream.iter_bytes():
            got += piece
            if b"then" in got:
                has_words.set()
    assert got == b"".join(chat_stream("If a <", " b, then\n", QWEN)[:3])


def test_signatures_and_unknown_blocks_survive(provider):
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "text", "text": QWEN},
        {"type": "novel", "n": 1},
    ]
    events = [{"type": "message_start", "message": {"content": []}}]
    for index, block in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "novel": 2},
        {"type": "message_stop"},
    ]
    provider.answer = lambda request: streamed(sse(*events))
    with serving("--upstream", provider.url, "--repair") as proxy:
        ask = CHAT | {"stream": True, "tools": [{"name": "Bash", "input_schema": SCHEMA}]}
        text = httpx.post(f"{proxy.url}/v1/messages", json=ask).text
    got = [json.loads(line[5:]) for line in text.split("\n") if line.startswith("data:")]
    starts = [(event["index"], event["content_block"]) for event in got if "content_block" in event]
    assert (starts[:2], starts[2][0], starts[2][1]["name"]) == (
        [(0, blocks[0]), (1, blocks[2])],
        2,
        "Bash",
    )
    assert (got[-2]["novel"], got[-2]["delta"]["stop_reason"]) == (2, "tool_use")


@pytest.mark.parametrize(
    ("replies", "given"),
    [
        (["Let me look at the code.", QWEN], None),
        (["", "It is Monday."], "It is Monday."),
        (["Let me look.", "Let me see."], "Let me look."),
    ],
)
def test_a_nudge_spends_one_call_and_both_are_billed(provider, replies, given):
    provider.script(replies)
    with serving("--upstream", provider.url, "--nudge") as proxy:
        got = httpx.post(f"{proxy.url}/v1/chat/completions", json=CHAT).json()
    assert got["choices"][0]["message"]["content"] == given
    assert [(call.round, call.reply.text) for call in proxy.calls] == [
        (1, text) for text in replies
    ]
    assert "without acting" in provider.seen[1].json["messages"][-1]["content"]
    assert (len(provider.seen), reheard_json("cost", "run")[0]["input"]) == (2, 2000)


def test_a_run_says_what_it_lost_and_a_rerun_with_repair_recovers_it(provider):
    write("work/calc.py", "x = 1\n")
    commit_all("work")
    provider.script(
        ["```sh\nls\n```", "```python\nprint(1)\n``````sh\ntouch done\n```", "All done."]
    )
    agent = "reheard", "agent", "--parser", "commonmark", "Do it"
    options = "--upstream", provider.url, "--grade", "test -e done"
    done = reheard("record", "--out", "../run", *options, "--", *agent, cwd="work")
    assert "1 reply held a call that the tool could not run; --repair" in done.stderr
    done = reheard("rerun", "../run", "--out", "../again", "--repair", cwd="work")
    assert ("1 reply repaired" in done.stderr, len(provider.seen)) == (True, 3)
    assert Run("again").summary.outcome.after == "pass"


@pytest.mark.slow
def test_a_suite_holds_one_tool_with_and_without_repair(provider, bubblewrap):
    provider.script([stories.GLUED_FENCE[2], "All done."])
    stories.write_task(Path("half"))
    command = 'command = "reheard agent --parser commonmark Go"'
    suite = f'tasks = ["half"]\nupstream = "{provider.url}"\n[tools.plain]\n{command}\n[tools.repaired]\n{command}\nrepair = true\n'
    reheard("grid", write("suite.toml", suite), "--out", "grid")
    assert {run.summary.tool: run.summary.result for run in find_runs("grid")} == {
        "plain": "fail",
        "repaired": "pass",
    }
