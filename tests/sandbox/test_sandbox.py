"""Commands on a copy, in the real sandbox. Whatever they aim at is this test's own."""

import json
import shutil
import socket
import sys
from pathlib import Path

import psutil
import pytest
from support import eventually, refusal, reheard, write

from reheard.lab.demo import stories
from reheard.sandbox.grading.grade import grade
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.tasks.task import load_task
from reheard.sandbox.workspace import Sandbox
from reheard.traces import ReheardError

pytestmark = pytest.mark.usefixtures("bubblewrap")
FIX = "sed -i 's,//,/,' calc.py"


def task_with(**fields):
    folder = stories.write_task(Path("half").absolute())
    lines = (folder / "task.toml").read_text().splitlines()
    lines = [line for line in lines if line.split()[0] not in fields]
    write(
        folder / "task.toml",
        "\n".join([*lines, *(f"{name} = {json.dumps(value)}" for name, value in fields.items())]),
    )
    return load_task(folder)


@pytest.fixture
def copy():
    with Sandbox(setup_for(task_with())).fresh() as fresh:
        yield fresh


def test_the_copy_is_at_the_original_path_and_writes_stay_inside(copy, tmp_path):
    script = f"pwd; echo x > calc.py; echo x > /tmp/note; echo x > {tmp_path}/escaped; touch /usr/planted"
    assert copy.run(script, seconds=20).output.startswith(f"{tmp_path}/half/repo\n")
    assert copy.run("cat calc.py /tmp/note", seconds=20).output == "x\nx\n"
    assert "//" in Path("half/repo/calc.py").read_text()
    assert not (Path("escaped").exists() or Path("/usr/planted").exists())


def test_no_server_of_the_host_can_be_reached(provider, tmp_path):
    Path("lent").mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("lent/agent.sock")
        listener.listen()
        with Sandbox(setup_for(task_with()), mounts=[tmp_path / "lent"]).fresh() as copy:
            for family, address in (
                ("AF_INET", ("127.0.0.1", provider.port)),
                ("AF_UNIX", f"{tmp_path}/lent/agent.sock"),
            ):
                code = f"import socket; socket.socket(socket.{family}).connect({address!r})"
                assert "Error" in copy.run("python3 -", stdin=code, seconds=20).last_line
    assert provider.connections == 0


def test_secrets_the_store_and_hidden_tests_are_out_of_sight_whatever_is_lent(
    tmp_path, home, monkeypatch
):
    monkeypatch.setenv("HOME", str(write("me/.netrc", "Plant3d").parent.absolute()))
    monkeypatch.setenv("MY_TOKEN", "Plant3d")
    write(home / "note", "Plant3d")
    write("half/.env", "Plant3d")
    write("half/hidden/answers.txt", "Plant3d")
    write("half/readme", "visible")
    with Sandbox(setup_for(task_with()), mounts=[tmp_path / "half", home]).fresh() as copy:
        seen = copy.run(
            f"env; cat ~/.netrc {home}/note ../.env ../hidden/* ../readme", seconds=20
        ).output
    assert ("Plant3d" in seen, "visible" in seen) == (False, True)


def test_time_and_output_are_limited_and_nothing_outlives_an_action(copy):
    assert (
        copy.run("setsid sleep 4242 & while :; do :; done", seconds=0.5).limit
        == "it ran for over 0.5 s"
    )
    flood = copy.run("yes", seconds=60)
    assert ("printed over" in flood.limit, len(flood.output) < 20_000) == (True, True)
    assert copy.run("setsid sleep 4242 &", seconds=20).exit_code == 0
    eventually(
        lambda: (
            not any(
                p.info["cmdline"] == ["sleep", "4242"] for p in psutil.process_iter(["cmdline"])
            )
        )
    )


def test_what_an_action_plants_is_not_followed_on_the_host(copy, tmp_path):
    target = write("precious", "untouched").absolute()
    copy.run(
        f"git config core.fsmonitor 'touch {tmp_path}/ran'; ln -s {target} check.py; mkfifo pipe",
        seconds=20,
    )
    assert "check.py" in copy.files()
    assert grade(copy, copy.sandbox.setup.grader).result == "fail"
    assert (target.read_text(), Path("ran").exists()) == ("untouched", False)
    copy.run(
        f"cd /; mv {tmp_path}/half {tmp_path}/moved && ln -s {tmp_path} {tmp_path}/half", seconds=20
    )
    with pytest.raises(ReheardError, match="a link in the way"):
        copy.run("true", seconds=20)


def test_a_tool_cannot_pass_by_editing_the_tests(copy):
    copy.run("echo pass > check.py", seconds=20)
    assert grade(copy, copy.sandbox.setup.grader).result == "fail"
    copy.run(FIX, seconds=20)
    assert grade(copy, copy.sandbox.setup.grader).result == "pass"
    assert copy.run("cat check.py", seconds=20).output == "pass\n"


def test_setup_alone_has_a_network_and_runs_once(provider):
    fetch = f"import urllib.request as u; u.urlretrieve('{provider.url}', 'dependency')"
    stage = Sandbox(setup_for(task_with(setup=f'python3 -c "{fetch}"')))
    for _ in range(2):
        with stage.fresh() as copy:
            assert "Hello." in copy.run("cat dependency", seconds=20).output
    assert len(provider.seen) == 1
    with (
        pytest.raises(ReheardError, match="setup failed: no disk"),
        Sandbox(setup_for(task_with(setup="echo no disk; false"))).fresh(),
    ):
        pass


def test_ignored_files_come_along_with_dummies_for_their_secrets():
    write("half/repo/.gitignore", "node_modules\n.env\n")
    write("half/repo/.env", "DB_PASSWORD=Plant3d-for-a-test\nCOLOUR=blue\n")
    write("half/repo/node_modules/dep.js", "kept")
    with Sandbox(setup_for(task_with())).fresh() as copy:
        script = "cat .env node_modules/dep.js; echo x > node_modules/dep.js"
        seen = copy.run(script, seconds=20).output
        assert list(copy.changes()) == ["node_modules/dep.js"]
    assert ("Plant3d" in seen, "COLOUR=blue" in seen, "kept" in seen) == (False, True, True)
    assert Path("half/repo/node_modules/dep.js").read_text() == "kept"


PROBE = """
import http.client, os, sys
from urllib.parse import urlsplit
proxy, other = urlsplit(os.environ["HTTPS_PROXY"]), sys.argv[1]
def status(method, target):
    connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
    connection.request(method, target, "{}", {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]})
    return connection.getresponse().status
print(os.environ["OPENAI_API_KEY"], status("POST", "/v1/chat/completions"), status("GET", "/v1/files"),
      status("POST", other + "/v1/chat/completions"), status("CONNECT", urlsplit(other).netloc))
"""


def test_a_sandboxed_tool_holds_a_dummy_and_gets_model_calls_only(
    provider, tls_provider, monkeypatch
):
    task_with()
    monkeypatch.setenv("OPENAI_API_KEY", "real-Plant3d-key")
    tool = [sys.executable, write("probe.py", PROBE), tls_provider.url]
    done = reheard("record", "--task", "half", "--upstream", provider.url, "--", *tool)
    assert done.stdout.split() == ["reheard-dummy-OPENAI_API_KEY", "200", "403", "403", "403"]
    assert [request.headers["authorization"] for request in provider.seen] == [
        "Bearer real-Plant3d-key"
    ]
    assert tls_provider.connections == 0


def test_with_no_sandbox_it_refuses_and_names_the_way_out(monkeypatch, tmp_path):
    task_with(grade="true")
    Path("bin").mkdir()
    for program in "git", "sh", "cp":
        Path("bin", program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "--sandbox none" in refusal("record", "--task", "half", "--", "sh", "-c", "true")
    reheard(
        "record",
        "--task",
        "half",
        "--sandbox",
        "none",
        "--",
        "sh",
        "-c",
        f"echo x > {tmp_path}/half/repo/calc.py",
    )
    assert "//" in Path("half/repo/calc.py").read_text()
