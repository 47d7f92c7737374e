"""The command as a new user meets it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import reheard

from reheard.traces import Run


@pytest.mark.slow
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
        "recorded repaired: 8 calls, 7 repaired, PASS",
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
