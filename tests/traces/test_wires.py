import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from provider import chat, delta, sse

from reheard.common.jsonutil import dumps
from reheard.traces import Reply, Usage
from reheard.traces.wires import WIRES, wire_for


def read(wire, body):
    body = b"".join(body) if isinstance(body, list) else body
    return WIRES[wire].read_response(body if isinstance(body, bytes) else json.dumps(body).encode())


def counts(usage):
    return usage.input, usage.cache_read, usage.cache_write, usage.output


def calls(reading):
    return [(call.name, call.arguments) for call in reading.reply.tool_calls]


def call_delta(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@pytest.mark.parametrize(
    ("path", "wire"),
    [
        ("/v1/chat/completions", "chat"),
        ("/openai/deployments/mine/chat/completions", "chat"),
        ("/openai/v1/responses", "responses"),
        ("/v1/messages", "anthropic"),
        (
            "/v1/projects/p/locations/l/publishers/anthropic/models/c@1:streamRawPredict",
            "anthropic",
        ),
        ("/v1/projects/p/locations/l/publishers/google/models/g:generateContent", "gemini"),
        ("/v1internal:streamGenerateContent", "gemini"),
        ("/v1/messages/count_tokens", None),
        ("/v1/threads/t/messages", None),
        ("/v1/embeddings", None),
    ],
)
def test_the_path_names_the_wire(path, wire):
    assert wire_for(path) is WIRES.get(wire)


@pytest.mark.parametrize(
    "body",
    [
        b'data: {"choices":[{"delta":{"content":"a\xe2\x80\xa8b"}}]}\n\ndata: [DONE]\n\n',
        b'data:{"choices":[{"delta":\r\ndata: {"content":"a\xe2\x80\xa8b"}}]}\r\n\r\ndata:[DONE]',
        b': ping\r\rdata: {"choices":[{"delta":{"content":"a\\u2028b"}}]}\r\rdata: [DONE]\r\r',
        b'\xef\xbb\xbfdata: {"choices":[{"delta":{"content":"a\\u2028b"}}]}\ndata: [DONE]\n',
    ],
)
def test_every_framing_of_an_event_stream_reads_alike(body):
    reading = read("chat", body)
    assert (reading.reply.text, reading.ended) == ("a\u2028b", True)


def test_a_surrogate_pair_may_be_split_between_deltas():
    halves = [
        b'data: {"choices":[{"delta":{"content":"\\u%s"}}]}\n\n' % h for h in (b"d83d", b"de00")
    ]
    assert json.loads(dumps(read("chat", halves).reply.text)) == "😀"


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        (
            [call_delta("a", "{}", id="1", index=0), call_delta("b", "[]", id="2", index=0)],
            [("a", "{}"), ("b", "[]")],
        ),
        ([call_delta("a", "{", id="1"), call_delta(None, "}")], [("a", "{}")]),
        (
            [call_delta("a", "", id="1", index=3), call_delta("a", "{}", id="1", index=3)],
            [("a", "{}")],
        ),
        (
            [
                call_delta("a", "{", id="1", index=0),
                call_delta("b", "[", id="2", index=1),
                call_delta(None, "}", index=0),
            ],
            [("a", "{}"), ("b", "[")],
        ),
    ],
)
def test_chat_tool_calls_are_joined(deltas, expected):
    assert calls(read("chat", sse(*deltas))) == expected


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 60}}, (40, 60, 0, 10)),
        (
            {"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}},
            (10, 60, 30, 10),
        ),
        ({"num_cached_tokens": "32"}, (68, 32, 0, 10)),
        ({"total_tokens": 150}, (100, 0, 0, 50)),
        ({"total_tokens": 410, "cache_read_input_tokens": 300}, (100, 300, 0, 10)),
        ({"prompt_tokens_details": {"cached_tokens": 161}}, (0, 161, 0, 10)),
    ],
)
def test_chat_usage(usage, expected):
    body = chat("", usage={"prompt_tokens": 100, "completion_tokens": 10, **usage})
    assert counts(read("chat", body).usage) == expected


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({}, None),
    ],
)
def test_a_providers_own_cost_is_kept(usage, dollars):
    assert read("chat", chat("", usage={"prompt_tokens": 1, **usage})).usage.cost_usd == dollars


def test_running_totals_are_not_summed_wherever_they_stand():
    totals = [{"prompt_tokens": 9, "completion_tokens": n} for n in (1, 4, 5)]
    events = [{"usage": totals[0]}, {"x_groq": {"usage": totals[1]}}]
    events += [{"choices": [{"delta": {}, "usage": totals[2]}]}, {"usage": None}]
    assert counts(read("chat", sse(*events)).usage) == (9, 0, 0, 5)


def test_no_usage_is_unknown():
    assert read("chat", sse(delta(content="x"), delta("stop"))).usage is None


def test_further_choices_and_reasoning_are_apart_from_the_text():
    body = chat([{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "one"}])
    body["choices"].append({"index": 1, "message": {"content": "two"}})
    reply = read("chat", body).reply
    assert (reply.text, reply.reasoning, reply.further_choices[0].text) == ("one", "hm", "two")


def test_anthropic_stream():
    usage = {"input_tokens": 3, "cache_read_input_tokens": 50, "output_tokens": 1}
    usage |= {
        "cache_creation_input_tokens": 20,
        "cache_creation": {"ephemeral_1h_input_tokens": 15},
    }
    tool = {"type": "tool_use", "id": "t", "name": "now", "input": {}}
    reading = read(
        "anthropic",
        sse(
            {"type": "message_start", "message": {"model": "claude", "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": tool},
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "input_json_delta", "partial_json": ""},
            },
            {
                "type": "message_delta",
                "delta": {"stop_reason": "tool_use"},
                "usage": {"output_tokens": 15},
            },
            {"type": "message_stop"},
            "[DONE]",
        ),
    )
    assert calls(reading) == [("now", "{}")]
    assert (counts(reading.usage), reading.usage.cache_write_1h) == ((3, 50, 20, 15), 15)


def test_anthropic_counts_every_billed_pass():
    passes = [{"input_tokens": 10, "output_tokens": 1}, {"model": "big", "input_tokens": 30}]
    usage = read(
        "anthropic", {"content": [], "usage": {"input_tokens": 10, "iterations": passes}}
    ).usage
    assert (usage.input, [one.model for one in usage.passes]) == (40, [None, "big"])


def test_responses_falls_back_on_items_and_then_on_deltas():
    item = {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"}
    events = [
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.output_text.delta", "output_index": 1, "delta": "Hal"},
    ]
    cut = read("responses", sse(*events))
    assert (cut.reply.text, calls(cut), cut.ended) == ("Hal", [("ls", "{}")], False)
    end = {"type": "response.completed", "response": {"status": "completed", "output": []}}
    assert read("responses", sse(events[0], end)).reply.stop_reason == "tool_calls"


def test_gemini_array_stream_with_thoughts_and_partial_arguments():
    def part(**fields):
        return {"candidates": [{"content": {"parts": [fields]}}]}

    def piece(path, **value):
        return part(
            functionCall={"partialArgs": [{"jsonPath": path, **value}], "willContinue": True}
        )

    usage = {"promptTokenCount": 9, "cachedContentTokenCount": 4, "toolUsePromptTokenCount": 61}
    events = [
        part(text="hm", thought=True),
        part(functionCall={"name": "go", "willContinue": True}),
        piece("$.to[0].city", stringValue="Bos"),
        piece("$.to[0].city", stringValue="ton"),
        piece("$.days", numberValue=2),
        {"usageMetadata": usage | {"candidatesTokenCount": 10, "thoughtsTokenCount": 90}},
    ]
    for body in json.dumps(events).encode(), json.dumps(events).encode()[:-1] + b', {"cand':
        reading = read("gemini", body)
        assert calls(reading) == [("go", '{"to":[{"city":"Boston"}],"days":2}')]
        assert (reading.reply.reasoning, counts(reading.usage)) == ("hm", (66, 4, 0, 100))


@pytest.mark.parametrize(
    ("wire", "event"),
    [
        ("chat", {"error": {"message": "spent"}}),
        ("responses", {"type": "response.failed", "response": {"error": {"message": "spent"}}}),
        ("responses", {"type": "error", "message": "spent"}),
        ("anthropic", {"type": "error", "error": {"message": "spent"}}),
        ("gemini", {"error": {"message": "spent"}}),
    ],
)
def test_an_error_inside_a_stream(wire, event):
    assert read(wire, sse(event)).error == "spent"


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        ("chat", chat("x", finish_reason="length")),
        (
            "responses",
            {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
        ),
        ("anthropic", {"content": [], "stop_reason": "max_tokens"}),
        ("gemini", {"candidates": [{"finishReason": "MAX_TOKENS"}]}),
        ("gemini", {"candidates": [{"finishReason": 2}]}),
    ],
)
def test_the_token_limit_has_one_name(wire, body):
    assert read(wire, body).reply.stop_reason == "length"


REQUESTS = {
    "chat": {
        "tools": [{"type": "function", "function": {"name": "ls"}}],
        "messages": [
            {"role": "developer", "content": "Rules"},
            {"role": "user", "content": [{"type": "text", "text": "Go"}]},
            {
                "role": "assistant",
                "tool_calls": [{"id": "c", "function": {"name": "ls", "arguments": "{}"}}],
            },
            {"role": "tool", "tool_call_id": "c", "content": "a.py"},
        ],
    },
    "responses": {
        "instructions": "Rules",
        "input": [
            {"type": "additional_tools", "tools": [{"type": "function", "name": "ls"}]},
            {"role": "user", "content": "Go"},
            {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "a.py"},
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Rules", "cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": "ls"}],
        "messages": [
            {"role": "user", "content": "Go"},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "ls", "input": {}}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c", "content": "a.py"}],
            },
        ],
    },
    "gemini": {
        "system_instruction": {"parts": {"text": "Rules"}},
        "tools": [{"functionDeclarations": [{"name": "ls"}]}],
        "contents": [
            {"parts": [{"text": "Go"}]},
            {"role": "model", "parts": [{"functionCall": {"id": "c", "name": "ls"}}]},
            {"parts": [{"function_response": {"id": "c", "response": {"output": "a.py"}}}]},
        ],
    },
}


@pytest.mark.parametrize("wire", REQUESTS)
def test_one_conversation_reads_alike_on_every_wire(wire):
    prompt = WIRES[wire].read_request(REQUESTS[wire], "/")
    parts = [
        (part.type, part.text, part.id) for message in prompt.messages for part in message.parts
    ]
    assert (prompt.system, [tool.name for tool in prompt.tools]) == ("Rules", ["ls"])
    assert parts == [("text", "Go", None), ("tool_call", "{}", "c"), ("tool_result", "a.py", "c")]


KEYS = st.sampled_from(
    [
        "type",
        "role",
        "content",
        "text",
        "index",
        "id",
        "name",
        "choices",
        "delta",
        "message",
        "tool_calls",
        "function",
        "arguments",
        "usage",
        "prompt_tokens",
        "input_tokens",
        "iterations",
        "error",
        "response",
        "output",
        "item",
        "candidates",
        "parts",
        "args",
        "functionCall",
        "partialArgs",
        "jsonPath",
        "usageMetadata",
        "promptTokenCount",
        "messages",
        "input",
        "contents",
        "tools",
        "model",
        "finish_reason",
        "finishReason",
        "content_block",
        "cost",
        "status",
    ]
)
WORDS = st.sampled_from(
    ["text", "tool_use", "message", "assistant", "response.completed", "$.a[0]"]
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=25,
)


@pytest.mark.parametrize("wire", WIRES)
@given(events=st.lists(st.dictionaries(KEYS, ANY_JSON, max_size=4), min_size=1, max_size=3))
def test_any_json_reads_as_values_that_a_trace_can_hold(wire, events):
    reading = read(wire, [b"data: %s\n\n" % json.dumps(event).encode() for event in events])
    prompt = WIRES[wire].read_request(events[0], "/")
    for value, kind in (
        (reading.reply, Reply | None),
        (reading.usage, Usage | None),
        (prompt, type(prompt)),
    ):
        assert msgspec.json.decode(msgspec.json.encode(value), type=kind) == value


def test_a_built_in_call_that_the_tool_performs_is_a_tool_call():
    item = {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}}
    reply = WIRES["responses"].read_response(json.dumps({"output": [item]}).encode()).reply
    assert [(it.name, it.arguments) for it in reply.tool_calls] == [
        ("shell", '{"commands":["ls"]}')
    ]


def test_ollamas_own_fields_are_in_the_prompt():
    messages = [
        {"role": "user", "content": "Look", "images": ["aGk="]},
        {"role": "assistant", "content": "", "thinking": "Hm"},
        {"role": "tool", "content": "ok", "tool_name": "ls"},
    ]
    prompt = WIRES["ollama"].read_request({"model": "m", "messages": messages}, "/api/chat")
    parts = [(part.type, part.name) for message in prompt.messages for part in message.parts]
    assert parts == [("text", None), ("image", None), ("reasoning", None), ("tool_result", "ls")]


@pytest.mark.parametrize(
    ("wire", "begun", "ending"),
    [
        (
            "anthropic",
            {
                "type": "message_start",
                "message": {"usage": {"input_tokens": 9, "output_tokens": 1}},
            },
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        ),
        (
            "gemini",
            {"candidates": [{}], "usageMetadata": {"promptTokenCount": 9}},
            {"candidates": [{"finishReason": "STOP"}]},
        ),
        (
            "chat",
            {"choices": [{}], "usage": {"prompt_tokens": 9, "completion_tokens": 1}},
            {"choices": [{"finish_reason": "stop"}]},
        ),
    ],
)
def test_the_output_of_a_stream_that_is_cut_is_not_taken_as_counted(wire, begun, ending):
    assert read(wire, sse(begun)).usage.unmetered == ("output",)
    assert read(wire, sse(begun, ending)).usage.unmetered == ()
