"""Ways to run the installed command, and to make runs without a proxy."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import pytest
import tools
from provider import chat

from reheard.traces import Run, Summary
from reheard.traces.ingest.capture import Exchange, Side, capture
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.redactor import Redactor

REHEARD = str(Path(sys.executable).with_name("reheard"))
PROJECT = Path(__file__).parents[2]
CHAT_URL = "https://api.openai.com/v1/chat/completions"
JUNE_2025 = 1_750_000_000


def reheard(*words, code=0, prefix=(), **options):
    done = subprocess.run(
        [*prefix, REHEARD, *map(str, words)], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr or words[0] in ("record", "rerun", "agent"), done.stderr
    return done


def reheard_json(*words, **options):
    return json.loads(reheard(*words, "--format", "json", **options).stdout)


def refusal(*words, **options):
    """The one line with which bad input is turned away."""
    (line,) = reheard(*words, code=2, **options).stderr.splitlines()
    return line


@contextmanager
def serving(*words, out="run"):
    command = [REHEARD, "serve", "--port", "0", "--out", out, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            port = re.search(r"127\.0\.0\.1:(\d+)", line)
            assert port, line + process.stderr.read()
            url = f"http://{port[0]}"
            proxy = SimpleNamespace(url=url, port=int(port[1]), process=process, run=Run(out))
            yield proxy
            process.send_signal(signal.SIGINT)
            proxy.said = process.communicate(timeout=60)[1]
            proxy.calls = list(proxy.run.calls())
        finally:
            process.kill()


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text).lstrip("\n"))
    return path


def git(*words, folder=".", errors=None):
    who = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(
        ["git", "-C", folder, *who, *words], text=True, errors=errors, stderr=subprocess.STDOUT
    )


def commit_all(folder="."):
    git("init", "-q", folder=folder)
    git("add", "-A", folder=folder)
    git("commit", "-qm", "work", folder=folder)
    return git("rev-parse", "HEAD", folder=folder).strip()


def needs(program, package):
    if not shutil.which(program):
        pytest.skip(f"install {package}")


def release(requirement):
    folder = tools.folder_of(requirement)
    if not (folder / "installed").exists():
        pytest.skip("run `make tools`")
    return folder


def offline(tmp_path, **variables):
    """A prefix for third-party code: loopback alone, an empty environment and a fresh home."""
    needs("ip", "iproute2")
    (tmp_path / "fresh-home").mkdir(exist_ok=True)
    variables = {"PATH": "/usr/bin:/bin", "HOME": tmp_path / "fresh-home", **variables}
    variables.setdefault("REHEARD_HOME", os.environ["REHEARD_HOME"])
    unshare = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    settings = [f"{name}={value}" for name, value in variables.items()]
    return [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", "env", "-i", *settings]


def encoded(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def exchange(request, response, url=CHAT_URL, status=200, started=JUNE_2025, headers=(), **more):
    return Exchange(
        method="POST",
        url=url,
        started=started,
        request=Side(list(headers), [encoded(request)]),
        response=Side([], [encoded(response)]),
        arrivals=[0.1],
        status=status,
        **{"duration": 0.2, **more},
    )


def make_run(folder, exchanges, redactor=None, **facts):
    writer = RunWriter(Path(folder), Summary(id=Path(folder).name))
    redactor = redactor or Redactor()
    for one in exchanges:
        writer.add(capture(one, redactor))
    return writer.finish(**{"tool": "agent", "ended": "finished", **facts})


def conversation(folder, replies, feedback=(), model="gpt-4o", tools=None, **facts):
    """A run of one thread. A reply is its text, or a whole chat response."""
    messages = [
        {"role": "system", "content": "Be an agent."},
        {"role": "user", "content": "Fix it."},
    ]
    exchanges = []
    for round, reply in enumerate(replies):
        body = chat(reply, model) if isinstance(reply, str) else reply
        request = {"model": model, "messages": list(messages), "tools": tools}
        exchanges.append(exchange(request, body, started=JUNE_2025 + round))
        answer = feedback[round] if round < len(feedback) else f"<exit>0</exit> output {round}"
        messages += [body["choices"][0]["message"], {"role": "user", "content": answer}]
    return make_run(folder, exchanges, **facts)


def everything_in(run):
    """Every byte that a run holds, its bodies unpacked."""
    files = [path.read_bytes() for path in run.folder.rglob("*") if path.is_file()]
    bodies = [
        side(call) or b"" for call in run.calls() for side in (run.request_body, run.response_body)
    ]
    return b"\n".join(files + bodies)
