"""The tools that people run, each from our own install, offline and with dummy keys."""

import shutil
import subprocess
import sys
from pathlib import Path

import agents
import pytest
import tools
from support import PROJECT, commit_all, needs, offline, release, write

from reheard.traces import Run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bubblewrap")]


def run_offline(tmp_path, *words, folder):
    if not (tools.NPM / "installed").exists():
        pytest.skip("run `make tools`")
    python = [release(name) / "bin" for name in ("aider-chat==0.86.1", "mini-swe-agent==1.17.5")]
    path = [
        Path(sys.executable).parent,
        tools.NPM / "node_modules/.bin",
        *python,
        Path(shutil.which("node")).parent,
    ]
    prefix = offline(
        tmp_path, PATH=":".join(map(str, [*path, "/usr/bin", "/bin"])), **agents.VARIABLES
    )
    done = subprocess.run(
        [*prefix, sys.executable, *words], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done


def recorded(name, tmp_path, options=""):
    write("work/hello.txt", "Greetings from the file.")
    commit_all("work")
    said = run_offline(tmp_path, agents.__file__, name, options, folder="work").stderr
    run = Run("run")
    assert any(
        "Greetings from the file." in m.text for call in run.calls() for m in call.messages
    ), said
    assert (run.summary.tool, run.summary.failed_calls) == (name, 0), said
    return run, said


@pytest.mark.parametrize("name", agents.COMMANDS)
def test_a_real_tool_is_recorded_and_rerun(name, tmp_path):
    run, said = recorded(name, tmp_path)
    assert "every request matched" in said
    assert Run("again").summary.calls == run.summary.calls
    assert any(call.method == "WEBSOCKET" for call in run.calls()) is (name == "codex")
    threads = {call.thread for call in run.calls()} - {None}
    assert len(threads) == (
        2 if name in ("opencode", "gemini") else 1
    )  # a title; a choice of model
    assert agents.COMMANDS[name].partition(" '")[0] in (PROJECT / "docs/tools.md").read_text()


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_real_tool_works_through_a_chat_upstream(name, tmp_path):
    run, _ = recorded(name, tmp_path, "--wire chat --model gpt-4o")
    assert {(c.bridged.wire, c.model) for c in run.calls() if c.is_model_call} == {
        ("chat", "gpt-4o")
    }


def test_interactive_codex_is_recorded_each_time_and_works_without_us(tmp_path):
    needs("tmux", "tmux")
    write("work/hello.txt", "Greetings from the file.")
    commit_all("work")
    story = f"""
        import os, sys, tempfile
        sys.path.append({str(PROJECT / "tests/support")!r})
        import agents
        with tempfile.TemporaryDirectory() as os.environ["TMUX_TMPDIR"]:  # a server of its own
            agents.interactive_codex()
        """
    run_offline(tmp_path, write("story.py", story).absolute(), folder="work")
    for name in "first", "second", "third":
        said = [message.text for call in Run(name).calls() for message in call.messages]
        assert any("Greetings from the file." in text for text in said), name


def test_the_fair_fight_of_the_examples(tmp_path):
    shutil.copytree(PROJECT / "examples/fair-fight", "fight")
    write(
        "story.py",
        f"""
        import pathlib, sys
        sys.path.append({str(PROJECT / "tests/support")!r})
        import agents
        with agents.Provider() as provider:
            provider.answer = agents.scripted("sed -i 's,//,/,' calc.py")
            suite = pathlib.Path("fight/suite.toml")
            suite.write_text(suite.read_text().replace("https://api.openai.com", provider.url))
            agents.shell("reheard grid fight/suite.toml")
        """,
    )
    shown = run_offline(tmp_path, "story.py", folder=".").stdout
    assert shown.endswith("pi: PASS 1/1\nopencode: PASS 1/1\nreheard: PASS 0/1\n"), shown
