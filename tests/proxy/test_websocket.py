"""Responses over WebSocket."""

import json
import sys
import threading
from pathlib import Path

import pytest
from support import eventually, reheard, serving, write
from websockets.sync.client import connect
from websockets.sync.server import serve

from reheard.lab.demo import stories
from reheard.traces import Run

TOOL = """
import json, os
from websockets.sync.client import connect
with connect(os.environ["OPENAI_BASE_URL"].replace("http", "ws") + "/responses", proxy=None) as socket:
    previous = None
    for question in "ab":
        socket.send(json.dumps({"type": "response.create", "model": "m", "input": question, "previous_response_id": previous}))
        print(socket.recv())
        previous = json.loads(socket.recv())["response"]["id"]
"""


@pytest.fixture
def socket_provider():
    def answer(socket):
        for number, message in enumerate(socket):
            text = f"Re {json.loads(message)['input']}"
            socket.send(json.dumps({"type": "response.output_text.delta", "delta": text}))
            done = {
                "id": f"r{number}",
                "output": [{"role": "assistant", "content": text}],
                "usage": {"input_tokens": 5},
            }
            if "hang" not in text:
                socket.send(json.dumps({"type": "response.completed", "response": done}, indent=1))

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        yield server


def test_each_response_is_written_as_it_completes(socket_provider):
    with (
        serving("--upstream", socket_provider.url) as proxy,
        connect(f"ws://127.0.0.1:{proxy.port}/v1/responses") as tool,
    ):
        tool.send(json.dumps({"type": "response.create", "model": "m", "input": "a"}))
        eventually(lambda: any(call.usage for call in proxy.run.calls()))
        tool.send(
            json.dumps({"type": "response.create", "input": "hang", "previous_response_id": "r0"})
        )
        assert "hang" in [tool.recv() for _ in range(3)][-1]
    first, second = (call for call in proxy.calls if call.is_model_call)
    assert (first.error, second.round, second.error is None) == (None, 2, False)
    assert [message.text for message in proxy.run.prompt(second).messages] == ["a", "Re a", "hang"]


@pytest.mark.usefixtures("bubblewrap")
def test_it_is_played_back(socket_provider):
    stories.write_task(Path("half"))
    tool = sys.executable, write("tool/main.py", TOOL)
    first = reheard(
        "record", "--out", "run", "--task", "half", "--upstream", socket_provider.url, "--", *tool
    )
    socket_provider.shutdown()
    assert reheard("rerun", "run", "--out", "again", "--strict").stdout == first.stdout
    assert [call.source for call in Run("again").calls() if call.is_model_call] == ["replayed"] * 2


def test_lanes_may_interleave_and_steering_begins_a_call_of_its_own():
    def event(kind, lane, **fields):
        return json.dumps({"type": f"response.{kind}", "stream_id": lane, **fields})

    answers = [
        event("output_text.delta", "b", delta="to b"),
        event("output_text.delta", "a", delta="to a"),
        event("completed", "b", response={"id": "b1"}),
        event("steer.failed", "a", error={"message": "one of two"}),
        event("completed", "a", response={"id": "a1"}),
        event("created", "a", response={"id": "a2"}),
        event("output_text.delta", "a", delta="steered"),
        event("completed", "a", response={"id": "a2"}),
    ]

    def answer(socket):
        for _ in range(3):
            socket.recv()
        for message in answers:
            socket.send(message)

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with (
            serving("--upstream", f"http://127.0.0.1:{server.socket.getsockname()[1]}") as proxy,
            connect(f"ws://127.0.0.1:{proxy.port}/v1/responses") as tool,
        ):
            for lane in "ab":
                tool.send(event("create", lane, input=lane))
            tool.send(
                json.dumps({"type": "response.steer", "input": "c", "previous_response_id": "a1"})
            )
            assert list(tool) == answers
    calls = [(c.messages[-1].text, c.reply.text, c.round, c.error) for c in proxy.calls[1:]]
    assert calls == [("b", "to b", 1, None), ("a", "to a", 1, None), ("c", "steered", 2, None)]
