"""`audit` and threads on whole sessions of real tools, offline and with a scripted model."""

import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import agents
import pytest
import sessions
import tools
from support import commit_all, offline, release, write

from reheard.replay.audit import audit
from reheard.traces import Run
from reheard.traces.ingest.threads import thread_name

pytestmark = pytest.mark.slow

WITH_EDIT_TOOLS = ["aider", "claude", "cline", "codex", "gemini", "opencode", "pi"]


def recorded(tool, story, tmp_path):
    if not (tools.NPM / "installed").exists():
        pytest.skip("run `make tools`")
    for name, text in sessions.FILES.items():
        write(f"work/{name}", text)
    commit_all("work")
    python = [release(name) / "bin" for name in ("aider-chat==0.86.1", "mini-swe-agent==1.17.5")]
    folders = [Path(sys.executable).parent, tools.NPM / "node_modules/.bin", *python]
    path = ":".join(map(str, [*folders, Path(shutil.which("node")).parent, "/usr/bin", "/bin"]))
    variables = {**agents.VARIABLES, "PATH": path}
    if tool.startswith("smolagents"):
        variables["SMOLAGENTS_PYTHON"] = release("smolagents[openai]==1.20.0") / "bin/python"
    command = [*offline(tmp_path, **variables), sys.executable, sessions.__file__, tool, story]
    done = subprocess.run(command, cwd="work", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return Run("run")


@pytest.mark.parametrize("tool", [*WITH_EDIT_TOOLS, "mini", "smolagents-calls", "smolagents-code"])
def test_a_healthy_run_has_no_finding(tool, tmp_path):
    run = recorded(tool, "healthy", tmp_path)
    assert "n / 2" in Path("work/calc.py").read_text()
    assert audit(run) == []


@pytest.mark.parametrize("tool", WITH_EDIT_TOOLS)
def test_a_failed_edit_and_the_claim_that_follows_it(tool, tmp_path):
    run = recorded(tool, "failed-edit", tmp_path)
    assert [finding.kind for finding in audit(run)] == ["failed-edit", "no-change"]


@pytest.mark.parametrize("tool", ["claude", "codex"])
def test_subagents_and_a_compaction(tool, tmp_path):
    calls = [call for call in recorded(tool, "subagents", tmp_path).calls() if call.thread]
    threads = defaultdict(list)
    for call in calls:
        threads[call.thread].append(call)
    main, *children = threads.values()
    assert [[call.round for call in child] for child in children] == [[1, 2], [1, 2]]
    assert [len(set(map(thread_name, thread))) for thread in threads.values()] == [1, 1, 1]
    assert {call.thread for call in calls if call.follows == "compaction"} == {main[0].thread}
