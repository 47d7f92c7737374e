"""Real tools through the bridge and `--repair`, offline, on a strict upstream with a scripted model."""

import shutil
import subprocess
import sys
from pathlib import Path

import agents
import pytest
import strict
import tools
from support import commit_all, offline, write

from reheard.traces import Run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("tool", ["claude", "codex", "gemini", "opencode"])
def test_a_task_with_a_subagent_a_compaction_an_image_and_a_pdf(tool, tmp_path):
    if not (tools.NPM / "installed").exists():
        pytest.skip("run `make tools`")
    write("work/README", "Prices.")
    commit_all("work")
    folders = [Path(sys.executable).parent, tools.NPM / "node_modules/.bin"]
    path = ":".join(map(str, [*folders, Path(shutil.which("node")).parent, "/usr/bin", "/bin"]))
    command = [*offline(tmp_path, **agents.VARIABLES, PATH=path), sys.executable, strict.__file__]
    done = subprocess.run([*command, tool], cwd="work", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    run = Run("run")
    calls = [call for call in run.calls() if call.bridged]
    sent = b"".join(run.upstream_bodies(call)[0] for call in calls)
    assert [call.error for call in calls if call.error] == []
    assert not any(call.reply.tool_calls for call in calls)
    assert f"{sum(bool(call.repairs) for call in calls)} replies repaired" in done.stderr
    assert Path("work/price.txt").read_text() == "4711\n"
    assert "half" in Path("work/seen.txt").read_text()  # only the subagent writes it
    assert b'"url":"data:image/' in sent
    assert tool == "codex" or b"The price is 4711" in sent  # Codex reads no PDF
    assert strict.SUMMARY.encode() in run.upstream_bodies(calls[-1])[0]
