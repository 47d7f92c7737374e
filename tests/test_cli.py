"""The command as a new user meets it, and the manual that describes it."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import PROJECT, conversation, reheard

from reheard.cli.main import main
from reheard.traces import Run

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


@pytest.mark.parametrize("has_sandbox", [True, False])
def test_the_demo_tells_its_stories(has_sandbox, monkeypatch, tmp_path, request):
    if has_sandbox:
        request.getfixturevalue("bubblewrap")
    else:
        Path("bin").mkdir()
        for program in "git", "cp":
            Path("bin", program).symlink_to(shutil.which(program))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    shown = reheard("demo", "--out", "demo").stdout
    assert ("--sandbox none" in shown) is not has_sandbox
    for told in (
        "scripted",
        "8 rounds: 4 recovered",
        "FAIL -> PASS, exact",
        "round 8 would have passed",
        "ends on a stall",
        "plain-fences: PASS 0/1\nbuiltin: PASS 1/1",
    ):
        assert told in shown
    assert "SyntaxError" in (Run("demo/glued-fence").folder / "transcript.md").read_text()
    assert reheard("cost", "--format", "json").stdout.strip() == "[]"


def test_the_agent_nudges_once_and_goes_on(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    provider.script(
        ["Let me look.", "```sh\ncat; echo hi > note\n```", "Let me see.", "Let me think."]
    )
    reheard("agent", "--model", "qwen3-coder", "Go")
    said = [message["content"] for message in provider.seen[-1].json["messages"]]
    assert (len(provider.seen), Path("note").read_text(), said[3] == said[7]) == (4, "hi\n", True)
    assert "<function=bash>" in said[0]
    provider.stop()
    assert "cannot reach the model" in reheard("agent", "Go", code=2).stderr


def test_help_imports_nothing_heavy():
    code = "import sys, reheard.cli.main; print({'polars', 'mitmproxy', 'httpx', 'msgspec'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("name", main.commands)
def test_each_help_has_an_example_and_fits_the_screen(name):
    shown = reheard(name, "--help").stdout
    assert re.search(rf"(?m)^ +reheard .*\b{name}\b", shown)
    assert max(map(len, shown.split("\n"))) <= 80


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_names_only_options_and_files_that_exist(page):
    text = page.read_text()
    for line in re.findall(
        r"(?m)^(?:\$ )?reheard (\w.*)$", "".join(re.findall(r"(?s)```(?:sh|console)\n.*?```", text))
    ):
        name, *words = shlex.split(line.partition(" -- ")[0], comments=True)
        known = {
            option for it in main.commands[name].params for option in it.opts + it.secondary_opts
        }
        assert {word for word in words if word.startswith("--")} <= known, line
    for target in re.findall(r"]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_manuals_python_runs(home):
    conversation(home / "runs/one", ["```sh\nls\n```", "Done."])
    examples = [
        code
        for page in PAGES
        for code in re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())
    ]
    assert len(examples) >= 3
    for code in examples:
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
