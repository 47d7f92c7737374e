"""What providers' own docs and SDK types say, beyond the traffic that is usually seen."""

import json

import pytest
from anthropic.types.beta import BetaMessage
from google.genai.types import GenerateContentResponse
from openai.types.responses import ResponseUsage
from provider import chat, sse
from support import exchange, make_run, reheard, write

from reheard.analysis import Bill
from reheard.traces import find_runs
from reheard.traces.wires import WIRES

ANTHROPIC = "https://api.anthropic.com/v1/messages"
RESPONSES = "https://api.openai.com/v1/responses"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent"
CONVERSE = "https://bedrock-runtime.us-east-1.amazonaws.com/model/amazon.nova-pro-v1:0/converse"
DECEMBER_2026 = 1_796_200_000
SONNET, HAIKU = "claude-sonnet-4-6", "claude-haiku-4-5"


def recorded(url, body, folder="run"):
    run = make_run(folder, [exchange({}, body, url, started=DECEMBER_2026)])
    return next(run.calls()), Bill([run]).total().cost_usd


def claude(usage=(), **fields):
    usage = {"input_tokens": 1000, "output_tokens": 0, **dict(usage)}
    message = {"id": "m", "type": "message", "role": "assistant", "model": SONNET, "content": []}
    message |= {"stop_reason": "end_turn", "usage": usage, **fields}
    BetaMessage.model_validate(message)
    return message


def refused(category, output_tokens=0):
    why = {"type": "refusal", "category": category}
    return claude({"output_tokens": output_tokens}, stop_reason="refusal", stop_details=why)


def handed_over(category):
    counts = {"input_tokens": 1000, "output_tokens": 0}
    counts |= {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    passes = [
        {"type": "message", "model": SONNET, **counts},
        {"type": "fallback_message", "model": HAIKU, **counts},
    ]
    block = {"type": "fallback", "from": {"model": SONNET}, "to": {"model": HAIKU}}
    block["trigger"] = {"type": "refusal", "category": category}
    return claude({"iterations": passes}, content=[block], model=HAIKU)


def gemini(reason="STOP", **usage):
    candidate = {"content": {"parts": [{"text": "Hi"}]}, "finishReason": reason}
    body = {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1000, **usage}}
    GenerateContentResponse.model_validate(body)
    return body | {"modelVersion": "gemini-2.5-flash"}


def openai(details=(), **fields):
    usage = {"input_tokens": 1000, "output_tokens": 0, "total_tokens": 1000}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0, **dict(details)}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    ResponseUsage.model_validate(usage)
    return {"model": "gpt-5", "status": "completed", "output": [], "usage": usage, **fields}


def converse(content=(), **fields):
    message = {"role": "assistant", "content": list(content)}
    usage = {"inputTokens": 1000, "outputTokens": 0}
    return {"output": {"message": message}, "stopReason": "end_turn", "usage": usage, **fields}


LONG_LIVED = {"ttl_12h_tokens": 9, "ttl_30m_tokens": 0}
SEARCHES = [{"type": "web_search_call"}] * 3


@pytest.mark.parametrize(
    ("url", "body", "dollars"),
    [
        (ANTHROPIC, claude({"inference_geo": "global"}), 0.003),
        (ANTHROPIC, claude({"inference_geo": "us"}), 0.0033),
        ("https://aws-external-anthropic.us-west-2.api.aws/v1/messages", claude(), 0.003),
        (ANTHROPIC, refused("cyber"), 0),
        (ANTHROPIC, refused(None), 0),
        (ANTHROPIC, refused("bio"), 0.003),
        (ANTHROPIC, refused("cyber", output_tokens=100), 0.0045),
        (ANTHROPIC, handed_over("cyber"), 0.001),
        (ANTHROPIC, handed_over("bio"), 0.004),
        (GEMINI, gemini(serviceTier="unspecified"), 0.0003),
        (GEMINI, gemini(trafficType="ON_DEMAND_OFFPEAK"), None),
        (
            RESPONSES,
            openai(output=SEARCHES, tool_usage={"web_search": {"num_requests": 1}}),
            0.01125,
        ),
        (
            RESPONSES,
            openai({"cache_write_tokens": 9, "cache_write_tokens_details": LONG_LIVED}),
            None,
        ),
        (CONVERSE, converse(performanceConfig={"latency": "standard"}), 0.0008),
        (CONVERSE, converse(performanceConfig={"latency": "optimized"}), None),
    ],
)
def test_what_is_billed(url, body, dollars):
    call, cost = recorded(url, body)
    assert (call.usage.prompt >= 1000, cost) == (True, dollars and pytest.approx(dollars))


@pytest.mark.parametrize(("model", "uplift"), [("gpt-5.4", 1.1), ("gpt-5", 1)])
def test_openais_regional_hosts_charge_more_for_newer_models(model, uplift):
    usual = recorded(RESPONSES, openai(model=model))[1]
    regional = recorded("https://eu.api.openai.com/v1/responses", openai(model=model), "eu")[1]
    assert regional == pytest.approx(usual * uplift)


@pytest.mark.parametrize(
    ("url", "body", "reason"),
    [
        (GEMINI, gemini("IMAGE_SAFETY"), "content_filter"),
        (GEMINI, gemini("CONTINUATION"), "length"),
        (GEMINI, gemini("FINISH_REASON_UNSPECIFIED"), None),
        (GEMINI, {"promptFeedback": {"blockReason": "SAFETY"}}, "content_filter"),
        (
            RESPONSES,
            openai(status="incomplete", incomplete_details={"reason": "steered"}),
            "steered",
        ),
        (ANTHROPIC, claude(stop_reason="pause_turn"), "pause_turn"),
        (ANTHROPIC, claude(), "stop"),
        ("https://x/chat/completions", chat(None, finish_reason="refusal"), "content_filter"),
    ],
)
def test_why_a_reply_stopped_even_if_it_is_empty(url, body, reason):
    call, _ = recorded(url, body)
    assert (call.reply.stop_reason, call.error) == (reason, None)


def test_a_stream_that_falls_back_is_the_second_models():
    whole = handed_over("cyber")
    events = sse(
        {"type": "message_start", "message": claude(stop_reason=None)},
        {"type": "content_block_start", "index": 0, "content_block": whole["content"][0]},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": whole["usage"]},
    )
    call, cost = recorded(ANTHROPIC, b"".join(events))
    assert (call.model, cost) == (HAIKU, pytest.approx(0.001))


def test_a_compaction_does_not_put_the_users_words_in_the_models_mouth():
    output = [
        {"type": "message", "role": "user", "content": "```sh\nls\n```"},
        {"type": "compaction"},
    ]
    assert recorded(f"{RESPONSES}/compact", openai(output=output))[0].reply.text == ""


def test_cited_text_is_text():
    content = [{"text": "It is "}, {"citationsContent": {"content": [{"text": "so"}]}}]
    assert recorded(CONVERSE, converse(content))[0].reply.text == "It is so"


def test_a_shell_calls_output_is_read():
    item = {"type": "shell_call_output", "output": [{"stdout": "a\n", "stderr": "b"}]}
    assert WIRES["responses"].read_request({"input": [item]}, "").messages[0].text == "a\nb"


def test_a_conversation_that_the_provider_holds_is_one_thread():
    def turn(conversation, said):
        answer = openai(output=[{"role": "assistant", "content": f"Re {said}"}])
        return exchange({"conversation": conversation, "input": said}, answer, RESPONSES)

    run = make_run("run", [turn("conv_1", "a"), turn("conv_2", "b"), turn({"id": "conv_1"}, "c")])
    calls = list(run.calls())
    assert [(call.thread, call.round) for call in calls] == [(1, 1), (2, 1), (1, 2)]
    assert [message.text for message in run.prompt(calls[2]).messages] == ["a", "Re a", "c"]


def imported(name, text):
    reheard("import", write(name, text), "--out", "runs")
    return list(find_runs("runs")[0].calls())


def test_codex_counts_cache_writes_within_its_input():
    counts = {"input_tokens": 240, "cached_input_tokens": 100, "cache_write_input_tokens": 10}
    lines = [
        {"type": "session_meta", "payload": {"cwd": "/w"}},
        {"type": "response_item", "payload": {"role": "assistant", "content": "Hi"}},
        {"type": "event_msg", "payload": {"info": {"total_token_usage": counts}}},
    ]
    usage = imported("rollout.jsonl", "\n".join(map(json.dumps, lines)))[0].usage
    assert (usage.input, usage.cache_read, usage.cache_write) == (130, 100, 10)


def test_atif_holds_subagents_and_steps_that_called_no_model():
    def trajectory(name, *more, **fields):
        steps = [{"source": "user", "message": name}, {"source": "agent", "message": f"Re {name}"}]
        return {"schema_version": "ATIF-v1.7", "steps": [*steps, *more], **fields}

    scripted = {"source": "agent", "message": "ls", "llm_call_count": 0}
    document = trajectory("main", scripted, subagent_trajectories=[trajectory("helper")])
    calls = imported("trajectory.json", json.dumps(document))
    assert [(call.thread, call.reply.text) for call in calls] == [(1, "Re main"), (2, "Re helper")]
