"""The sandbox in Podman, with bubblewrap hidden. Whatever a command aims at is this test's own."""

import hashlib
import json
import os
import random
import shutil
import socketserver
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import pytest
from containers import add_busybox, add_program, imported
from support import REHEARD, eventually, needs, refusal, reheard, reheard_json, write

from reheard.common.errors import SandboxError
from reheard.sandbox.isolation.limits import Limits
from reheard.sandbox.isolation.tunnel.host import running_with_tunnel
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.tasks.task import load_task
from reheard.sandbox.workspace import Sandbox
from reheard.traces import Run

SIZE = 300_000
FIX = "sed -i 's,//,/,' calc.py"
ASK = """wget -qO- --post-data '{"model": "gpt-4o", "messages": []}' $OPENAI_BASE_URL/chat/completions"""


@pytest.fixture(autouse=True)
def no_bubblewrap(podman, monkeypatch, tmp_path):
    """Podman is the only sandbox on PATH, and the default image is the test's."""
    Path("bin").mkdir()
    for program in filter(
        shutil.which, ["podman", "conmon", "runc", "crun", "git", "cp", "sh", "ldd", "busybox"]
    ):
        Path("bin", program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("REHEARD_DEFAULT_IMAGE", podman)


@pytest.fixture
def remote(monkeypatch, tmp_path):
    """Podman as on macOS: a client, and a service that it reaches through a socket."""
    with TemporaryDirectory() as folder:  # a socket's path must be short
        address = f"unix://{folder}/podman.sock"
        with subprocess.Popen(["podman", "system", "service", "--time=0", address]) as service:
            try:
                eventually(Path(folder, "podman.sock").exists)
                monkeypatch.setenv("CONTAINER_HOST", address)
                yield
            finally:
                monkeypatch.delenv("CONTAINER_HOST", raising=False)
                service.terminate()


def task(folder="half"):
    write(f"{folder}/repo/calc.py", "def half(n): return n // 2\n")
    text = """
        prompt = "Fix half."
        workspace = "repo"
        grade = "grep -q 'n / 2' calc.py"
    """
    return load_task(write(f"{folder}/task.toml", text).absolute())


def containers_of(image):
    return subprocess.check_output(["podman", "ps", "-aq", f"--filter=ancestor={image}"]).split()


@pytest.mark.slow
def test_each_sandboxed_command_works_with_a_remote_engine(remote, podman, provider):
    task()
    provider.script([f"```sh\n{FIX}```"] * 3)
    agent = write("agent.sh", f"{ASK} >/tmp/reply\ncat /etc/debian_version\n[ -z $FIXED ] || {FIX}")
    record = ["record", "--out", "run", "--task", "half", "--upstream", provider.url]
    done = reheard(*record, "--", "sh", "agent.sh")
    assert "No such file" in done.stderr
    assert (Run("run").summary.calls, Run("run").summary.result) == (1, "fail")

    outcome = reheard_json("replay", "run", "--execute")["runs"][0]["outcome"]
    assert (outcome["after"], outcome["evidence"]) == ("pass", "exact")

    agent.write_text(f"{ASK} | grep -q sed && {FIX}")
    assert "FAIL -> PASS" in reheard("rerun", "run").stderr
    assert provider.connections == 1

    suite = f'tasks = ["half"]\nmodels = ["gpt-4o"]\nupstream = "{provider.url}"\n'
    write(
        "suite.toml",
        f"{suite}[tools.mine]\ncommand = {json.dumps(['sh', '-c', agent.read_text()])}",
    )
    (row,) = reheard_json("grid", "suite.toml")
    assert (row["result"], row["calls"]) == ("pass", 1)
    assert "//" in Path("half/repo/calc.py").read_text()
    assert containers_of(podman) == []


@pytest.mark.slow
def test_a_tool_that_the_image_lacks_comes_from_the_host_only_on_the_same_kernel(request):
    task()
    write("bin/mine", f"#!/bin/sh\n{FIX}").chmod(0o755)
    reheard("record", "--out", "run", "--task", "half", "--", "mine")
    assert Run("run").summary.result == "pass"
    request.getfixturevalue("remote")
    assert "has no such program" in refusal("record", "--task", "half", "--", "mine")


@pytest.mark.slow
def test_a_tool_keeps_its_streams_and_code_and_ends_at_its_timeout(podman):
    task()
    record = "record", "--task", "half"
    done = reheard(*record, "--", "sh", "-c", "cat; exit 7", code=7, input="typed\n")
    assert done.stdout.startswith("typed\n")
    reheard(*record, "--timeout", "1s", "--", "sleep", "300", code=124)
    assert containers_of(podman) == []


def test_a_command_sees_the_copy_at_its_own_path_and_no_network(provider, tmp_path, podman):
    odd = 'a, "b":ro=c'
    secret = write("shared/.env", "KEY=hidden").absolute()
    with Sandbox(setup_for(task(odd)), mounts=[secret.parent]).fresh() as workspace:
        with workspace.shell(strict_root=True) as shell:
            assert shell.run(f"pwd; {FIX}", seconds=60).output == f"{tmp_path}/{odd}/repo\n"
            assert shell.run(f"cat {secret}", seconds=60).output == ""
            assert shell.run(f"touch {secret.parent}/new", seconds=60).exit_code
            assert shell.run("touch /new", seconds=60).exit_code
            assert shell.run(f"nc 127.0.0.1 {provider.port}", seconds=60).tried_network
        assert list(workspace.changes()) == ["calc.py"]
        assert (workspace.folder / "calc.py").stat().st_uid == os.getuid()
        assert "ran for over" in workspace.run("sleep 300", seconds=0.2).limit
    assert (containers_of(podman), provider.connections) == ([], 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "option"),
    [
        ("head -c 300000000 /dev/zero | tail; true", "--max-memory"),
        ("for n in $(seq 100); do sleep 60 & done", "--max-processes"),
    ],
)
def test_a_limit_is_applied_and_named(script, option):
    limits = Limits(memory=64 * 2**20, processes=32)
    with Sandbox(setup_for(task()), limits=limits).fresh() as workspace:
        assert workspace.run("true", seconds=60).limit is None
        assert option in workspace.run(script, seconds=60).limit


def test_a_missing_image_and_an_engine_that_is_not_running_are_named(monkeypatch, tmp_path):
    task()
    record = "record", "--task", "half"
    assert "no image localhost/none" in refusal(*record, "--image", "localhost/none", "--", "true")
    monkeypatch.setenv("CONTAINER_HOST", f"unix://{tmp_path}/none.sock")
    assert "podman is installed but does not answer" in refusal(*record, "--", "true")


class Digests(socketserver.StreamRequestHandler):
    """Sends back what it gets, and its digest."""

    def handle(self):
        data = self.rfile.read(SIZE)
        self.wfile.write(data + hashlib.sha256(data).hexdigest().encode())


def image_with(listener):
    with tarfile.open("image.tar", "w") as archive:
        if listener is None:
            for program in "sh", "mkdir", "mkfifo", "cat", "grep", "sleep":
                add_program(archive, f"/bin/{program}")
        else:
            add_busybox(archive)
        if listener == "perl":
            add_program(archive, "/usr/bin/perl", Path("/usr/lib").glob("*/perl-base"))
        if listener == "python3":
            add_program(archive, "/usr/bin/python3", Path("/usr/lib").glob("python3.*"))
    return imported("image.tar")


@pytest.mark.slow
@pytest.mark.parametrize("listener", ["python3", "perl", "busybox"])
def test_the_tunnel_carries_connections_at_once_byte_for_byte(listener, monkeypatch):
    if listener != "busybox":
        needs(f"/usr/bin/{listener}", listener)
    sent = [random.Random(seed).randbytes(SIZE) for seed in range(3)]
    with (
        image_with(listener) as image,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Digests) as server,
    ):
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("REHEARD_DEFAULT_IMAGE", image)
        sandbox, port = Sandbox(setup_for(task())), server.server_address[1]
        with sandbox.fresh() as workspace:
            for number, data in enumerate(sent):
                (workspace.folder / str(number)).write_bytes(data)
            script = (
                f"for n in 0 1 2; do nc 127.0.0.1 {port} <$n >$n.got & done; wait; cat /proc/1/comm"
            )
            layout = sandbox.layout(workspace.scratch)
            with running_with_tunnel(sandbox.isolation, layout, port):
                call = sandbox.isolation.invocation_inside(layout, ["sh", "-c", script])
                first = subprocess.check_output(call.command, text=True, stdin=subprocess.DEVNULL)
            got = [(workspace.folder / f"{number}.got").read_bytes() for number in range(3)]
        server.shutdown()
    assert first == ("python3\n" if listener == "python3" else "sh\n")
    assert got == [data + hashlib.sha256(data).hexdigest().encode() for data in sent]


@pytest.mark.slow
def test_an_image_with_nothing_to_listen_with_says_what_to_add(monkeypatch):
    with image_with(None) as image:
        monkeypatch.setenv("REHEARD_DEFAULT_IMAGE", image)
        sandbox = Sandbox(setup_for(task()))
        with sandbox.fresh() as workspace, pytest.raises(SandboxError, match="Perl or BusyBox"):
            layout = sandbox.layout(workspace.scratch)
            with running_with_tunnel(sandbox.isolation, layout, 8080):
                pass


@pytest.mark.slow
def test_a_signal_reaches_the_tool_and_is_not_taken_for_success(podman):
    task()
    tool = f'trap "{FIX}; exit" TERM; echo up; sleep 300 & wait'
    command = [REHEARD, "record", "--out", "run", "--task", "half", "--", "sh", "-c", tool]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as recorder:
        assert recorder.stdout.readline() == b"up\n"
        recorder.terminate()
    assert (recorder.returncode, Run("run").summary.result) == (143, "pass")
    assert containers_of(podman) == []
