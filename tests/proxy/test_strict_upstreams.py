"""What the bridge sends, judged by upstreams that refuse things and by real chat templates."""

import base64
import json
import threading

import httpx
import jinja2.sandbox
import pytest
import strict
import tools
from provider import chat, delta, response, sse, streamed
from support import serving
from test_bridge import ASK, HI, WIRES, Clients
from test_repair import BASH, SCHEMA, SOUND, saying

from reheard.traces import Reply

TOOLS = [
    {"name": "Bash", "input_schema": SCHEMA},
    {"name": "mcp__" + "long_" * 20, "input_schema": {}},
]
PDF = base64.b64encode(strict.pdf("The price is 4711")).decode()


def attached(kind, media_type, data):
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


def used(id, name="Bash"):
    return {"type": "tool_use", "id": id, "name": name, "input": {"command": "date"}}


def result(id, content, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


A_LONG_DAY = ASK | {
    "max_tokens": 128_000,
    "system": "Be brief.",
    "safeguards": {"on": True},
    "tools": [*TOOLS, {"type": "web_search_20250305", "name": "web_search"}],
    "messages": [
        *HI,
        {"role": "system", "content": "The shell is fish."},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "theirs"}, used("toolu_01"), used("toolu_02", TOOLS[1]["name"])]},
        {"role": "user", "content": [result("toolu_02", [attached("image", "image/png", "AAAA")]), result("toolu_01", "No such day", is_error=True), attached("document", "application/pdf", PDF)]},
        {"role": "assistant", "content": [used("toolu_03")]},
        {"role": "user", "content": [result("toolu_gone", "Tuesday"), {"type": "text", "text": "Never mind."}]},
    ],
}  # fmt: skip


def rendered(template, body):
    """Renders a request as a server does, with each call's arguments in the form that the template takes."""
    if "image_url" in str(body) and "image" not in template:
        raise jinja2.TemplateError("this is not a multimodal model")

    def raise_exception(message):
        raise jinja2.TemplateError(message)

    environment = jinja2.sandbox.SandboxedEnvironment(
        extensions=["jinja2.ext.loopcontrols"], trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **options)
    environment.globals.update(raise_exception=raise_exception, strftime_now=str)
    for call in (call for message in body["messages"] for call in message.get("tool_calls", [])):
        if "+ tool['function']['arguments'] +" not in template:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return environment.from_string(template).render(
        messages=body["messages"],
        tools=body.get("tools"),
        bos_token="",
        eos_token="",
        add_generation_prompt=True,
    )


@pytest.mark.parametrize(
    "name",
    [
        "qwen3",
        "qwen3_coder",
        "qwen3_8",
        "mistral_nemo",
        "mistral_medium_3_5",
        "mistral_large_4",
        "deepseekv3_v6",
        "deepseekv4_1_flash",
        "gemma",
        "gemma3",
        "gemma4",
    ],
)
def test_real_chat_templates_take_a_long_day(provider, name):
    if not tools.TEMPLATES.exists():
        pytest.skip("run `make tools`")
    template, prompts = next(tools.TEMPLATES.rglob(f"{name}.jinja")).read_text(), []

    def answer(request):
        try:
            prompts.append(rendered(template, request.json))
        except (jinja2.TemplateError, TypeError) as error:
            return response({"error": {"message": str(error)}}, 500)
        return response(chat("Monday."))

    provider.answer = answer
    with serving("--upstream", provider.url, "--wire", "chat") as proxy:
        first = httpx.post(f"{proxy.url}/v1/messages", json=A_LONG_DAY)
        assert first.status_code == 200, first.text
        asked = len(provider.seen)
        httpx.post(f"{proxy.url}/v1/messages", json=A_LONG_DAY).raise_for_status()
    assert len(provider.seen) == asked + 1  # what was learned is kept
    for words in "Be brief", "fish", "failed", "No such day", "4711", "Tuesday", "Never mind":
        assert words in prompts[0]
    assert "the field safeguards was left out" in proxy.calls[0].adaptations
    assert proxy.said.count("the built-in tool web_search was left out") == 1


@pytest.mark.parametrize(
    ("refusal", "is_refused"),
    [
        ("max_tokens is too large: 128000. This model supports at most 16384 completion tokens", lambda b: b["max_tokens"] != 16384),
        ("This model's maximum context length is 32768 tokens. However, you requested 128900 tokens (900 in the messages, 128000 in the completion)", lambda b: "max_tokens" in b),
        ("Use 'max_completion_tokens' instead of 'max_tokens'", lambda b: b.get("max_completion_tokens") != 128_000),
        ("image input is not supported", lambda b: "image_url" in str(b)),
        ("property 'reasoning_content' is unsupported", lambda b: "reasoning_content" in str(b)),
        ("reasoning_content is missing in assistant tool call message", lambda b: str(b).count("reasoning_content") < 2),
        ("Unsupported value: 'reasoning_effort' does not support 'max'", lambda b: b["reasoning_effort"] != "high"),
        ('"llama3" does not support thinking', lambda b: "reasoning_effort" in b),
    ],
)  # fmt: skip
def test_a_refusal_is_remedied(provider, refusal, is_refused):
    provider.answer = lambda r: (
        response({"error": {"message": refusal}}, 400)
        if is_refused(r.json)
        else response(chat("Monday."))
    )
    with serving("--upstream", provider.url, "--wire", "chat") as proxy:
        got = httpx.post(
            f"{proxy.url}/v1/messages", json=A_LONG_DAY | {"output_config": {"effort": "max"}}
        )
    assert (got.status_code, len(provider.seen), len(proxy.calls)) == (200, 2, 1)


def test_a_refusal_with_no_remedy_reaches_the_tool_and_an_overflow_in_its_own_words(provider):
    provider.answer = lambda r: response(
        {"error": {"message": "request exceeds the available context size"}}, 400
    )
    with serving("--upstream", provider.url, "--wire", "chat") as proxy:
        got = httpx.post(f"{proxy.url}/v1/messages", json=A_LONG_DAY)
    assert (got.status_code, len(provider.seen)) == (400, 1)
    assert got.json()["error"]["message"].startswith("prompt is too long")


CALL = {"id": "c0", "type": "function", "function": {"name": "Bash", "arguments": SOUND.arguments}}
SIGNED = {
    "chat": chat(None, reasoning="Hm.", reasoning_details=[{"type": "reasoning.text", "text": "Hm.", "signature": "U0VBTA=="}], tool_calls=[CALL]),
    "responses": {"output": [{"type": "reasoning", "summary": [], "encrypted_content": "U0VBTA=="}, {"type": "function_call", "call_id": "c0"} | CALL["function"]]},
    "anthropic": {"content": [{"type": "thinking", "thinking": "Hm.", "signature": "U0VBTA=="}, used("c0")], "stop_reason": "tool_use"},
}  # fmt: skip


def turn(wire, url, history):
    """Asks with an SDK, and returns the history with the reply as that SDK gives it back."""
    clients = Clients(url)
    if wire == "chat":
        tools = [{"type": "function", "function": BASH}]
        said = (
            clients.gpt.chat.completions.create(model="m", messages=[*HI, *history], tools=tools)
            .choices[0]
            .message
        )
        return [
            said.to_dict(),
            {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "Mon"},
        ]
    if wire == "responses":
        with clients.gpt.responses.stream(model="m", input=[*HI, *history]) as events:
            said = [
                event.item.to_dict()
                for event in events
                if event.type == "response.output_item.done"
            ]
        return [*said, {"type": "function_call_output", "call_id": "c0", "output": "Mon"}]
    if wire == "anthropic":
        with clients.claude.messages.stream(
            model="m", max_tokens=9, messages=[*HI, *history]
        ) as events:
            said = events.get_final_message().content
        return [
            {"role": "assistant", "content": said},
            {"role": "user", "content": [result("c0", "Mon")]},
        ]
    said = (
        clients.google.models.generate_content(model="m", contents=["Hi", *history])
        .candidates[0]
        .content
    )
    return [
        said,
        {"role": "user", "parts": [{"function_response": {"name": "Bash", "response": {}}}]},
    ]


@pytest.mark.parametrize("upstream", SIGNED)
def test_a_signature_comes_back_after_the_proxy_restarts(provider, upstream):
    provider.answer = lambda request: response(SIGNED[upstream])
    histories = {wire: [] for wire in WIRES if wire != upstream}
    for out in "first", "second":
        with serving("--upstream", provider.url, "--wire", upstream, out=out) as proxy:
            histories = {
                wire: turn(wire, proxy.url, history) for wire, history in histories.items()
            }
    assert [b"U0VBTA==" in seen.body for seen in provider.seen] == [False] * 3 + [True] * 3
    assert upstream == "responses" or all(b'"Hm."' in seen.body for seen in provider.seen[3:])


def test_an_anthropic_upstream_gets_its_key_and_marks_for_its_cache(provider):
    provider.answer = saying(Reply(text="Monday."))
    messages = [
        {"role": "system", "content": "Be brief."},
        *HI,
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c0", "content": "Mon"},
    ]
    with serving("--upstream", provider.url, "--wire", "anthropic") as proxy:
        Clients(proxy.url).gpt.chat.completions.create(
            model="m", messages=messages, temperature=0, top_p=1
        )
    ((headers, sent),) = [(seen.headers, seen.json) for seen in provider.seen]
    assert (headers["x-api-key"], headers["anthropic-version"], "authorization" in headers) == (
        "tools-own",
        "2023-06-01",
        False,
    )
    blocks = [
        *sent["system"],
        *(block for message in sent["messages"] for block in message["content"]),
    ]
    marked = [(block["type"], "cache_control" in block) for block in blocks]
    assert marked == [("text", True), ("text", True), ("tool_use", False), ("tool_result", True)]
    assert (sent["temperature"], "top_p" in sent, sent["max_tokens"] > 0) == (0, False, True)


def test_a_call_streams_as_it_arrives(provider):
    has_piece = threading.Event()

    def pieces():
        yield from sse(
            delta(
                tool_calls=[
                    {
                        "index": 0,
                        "id": "c",
                        "function": {"name": "Bash", "arguments": '{"command": "da'},
                    }
                ]
            )
        )
        assert has_piece.wait(20)
        yield from sse(
            delta(tool_calls=[{"index": 0, "function": {"arguments": 'te"}'}}]), delta("tool_calls")
        )

    provider.answer = lambda request: streamed(pieces())
    with (
        serving("--upstream", provider.url, "--wire", "chat") as proxy,
        Clients(proxy.url).claude.messages.stream(**ASK, max_tokens=9) as stream,
    ):
        for event in stream:
            if event.type == "input_json":
                has_piece.set()
        assert stream.get_final_message().content[0].input == {"command": "date"}


def test_codex_compacts_and_two_namespaces_keep_their_tools_apart(provider):
    spaces = [
        {"type": "namespace", "name": name, "tools": [{"type": "function"} | BASH]}
        for name in ("wiki", "tickets")
    ]
    ask = {"model": "m", "tools": spaces}
    with serving("--upstream", provider.url, "--wire", "chat", "--repair") as proxy:
        url = f"{proxy.url}/v1/responses"
        provider.answer = lambda request: response(
            chat(strict.written("tickets__Bash", command="ls"))
        )
        call = httpx.post(url, json=ask | {"input": HI}).json()["output"][-1]
        provider.answer = lambda request: response(chat("We listed the tickets."))
        summary = httpx.post(
            url, json=ask | {"input": [*HI, call, {"type": "compaction_trigger"}]}
        ).json()["output"]
        httpx.post(url, json=ask | {"input": summary})
        count = httpx.post(f"{url}/input_tokens", json=ask | {"input": "word " * 400}).json()
    assert (call["namespace"], call["name"], [item["type"] for item in summary]) == (
        "tickets",
        "Bash",
        ["compaction"],
    )
    assert (
        provider.seen[1].json["messages"][1]["tool_calls"][0]["function"]["name"] == "tickets__Bash"
    )
    assert "We listed the tickets." in provider.seen[2].json["messages"][0]["content"]
    assert (len(provider.seen), 400 < count["input_tokens"] < 800) == (3, True)
