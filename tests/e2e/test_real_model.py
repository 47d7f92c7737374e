"""A real model on a real server. traces/samples/smollm2 was recorded by the first of these."""

import os

import pytest
from support import PROJECT, reheard, reheard_json, serving
from test_bridge import Clients
from test_strict_upstreams import A_LONG_DAY

from reheard.traces import Run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.real_model
def test_a_real_model_is_recorded():
    # With no parser the agent runs nothing of what the model writes.
    agent = "reheard", "agent", "--model", MODEL, "--parser", "none", "--max-rounds", "3"
    task = "Write a Python function half(n) that divides n by two."
    upstream = "--upstream", os.environ["REHEARD_MODEL_URL"], "--set", "max_tokens=120"
    reheard("record", "--out", "run", *upstream, "--", *agent, task)
    first = next(Run("run").calls())
    assert (first.error, first.reply.text != "", first.usage.output > 0) == (None, True, True)


def test_the_sample_replays():
    sample = PROJECT / "traces/samples/smollm2"
    assert reheard_json("replay", sample)["totals"]["rounds"] == Run(sample).summary.calls > 0
    assert MODEL in Run(sample).summary.model


@pytest.mark.real_model
def test_a_real_server_takes_a_bridged_conversation_with_calls_an_image_and_a_pdf():
    bridge = "--upstream", os.environ["REHEARD_MODEL_URL"], "--wire", "chat", "--model", MODEL
    request = A_LONG_DAY | {"max_tokens": 20, "tool_choice": {"type": "auto"}}
    with serving(*bridge, "--repair") as proxy:
        claude = Clients(proxy.url).claude
        extra = {"safeguards": request.pop("safeguards")}
        with claude.messages.stream(**request, extra_body=extra) as stream:
            assert stream.get_final_message().content
    assert (proxy.calls[0].error, proxy.calls[0].usage.output > 0) == (None, True)
