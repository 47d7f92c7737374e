import signal
from pathlib import Path

import httpx
import pytest
from provider import chat
from support import eventually, everything_in, exchange, reheard, serving

from reheard.proxy.recorder import Recorder
from reheard.traces import Run, Summary
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.redactor import Redactor


def ask(text):
    return {"model": "m", "messages": [{"role": "user", "content": text}]}


@pytest.mark.parametrize("fault", [ValueError, BrokenPipeError, SystemExit])
def test_no_fault_in_a_callback_stops_it_or_goes_unsaid(fault, caplog):
    def fail(*_):
        raise fault

    writer = RunWriter(Path("run"), Summary(id="run"))
    recorder = Recorder(Redactor(), lambda name: writer, on_new_secret=fail)
    recorder.start(on_call=fail)
    for number in range(20):
        recorder.submit(exchange(ask(f"{number}"), chat("."), headers=[("api-key", "zq81Kd7x")]))
    recorder.stop()
    assert (writer.finish().summary.calls, recorder.lost) == (20, 0)
    assert [record.exc_info[0] for record in caplog.records] == [fault] * 21


def test_a_kill_leaves_no_secret_that_became_known_late(provider):
    secret = "zq81Plant3dValue7741xw"
    with serving("--upstream", provider.url, "--label", f"note={secret}") as proxy:
        url = f"{proxy.url}/v1/chat/completions"
        httpx.post(url, json=ask(f"Found {secret}"))
        httpx.post(url, json=ask("Hi") | {"metadata": {"note": secret}})
        httpx.post(url, json=ask("Other"), headers={"x-api-key": secret})
        eventually(lambda: proxy.run.trace.read_bytes().count(b"\n") == 3)
        proxy.process.send_signal(signal.SIGKILL)
        proxy.process.wait()
    before = everything_in(Run("run"))
    assert (Run("run").summary.cut_short, everything_in(Run("run"))) == (True, before)
    reheard("runs", "run")
    after = everything_in(Run("run"))
    assert (b"Found [REDACTED]\n" in after, b"Plant3d" in before + after) == (True, False)
