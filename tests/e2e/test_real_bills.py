"""The provider's ledger, the recording and the tool's own log agree, with a scripted model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import agents
import billed_sessions
import pytest
import sessions
import tools
from support import commit_all, offline, reheard, write

from reheard.analysis import Bill
from reheard.traces import find_runs

pytestmark = pytest.mark.slow

GEMINI_SETTINGS = '{"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false}}'
RUNS_AND_THREADS = {"claude": (2, 2), "codex": (2, 2), "opencode": (2, 2), "pi": (2, 1)}
RUNS_AND_THREADS |= {"gemini": (1, 2), "qwen": (1, 4), "cline": (1, 2)}


def counts(*folders):
    calls = Bill(find_runs(*folders)).calls.select("input", "cache_read", "cache_write", "output")
    return sorted(map(list, calls.fill_null(0).rows()))


@pytest.mark.parametrize("tool", billed_sessions.COMMANDS)
def test_three_totals_agree(tool, tmp_path, monkeypatch):
    if not (tools.NPM / "node_modules/.bin" / tool).exists():
        pytest.skip("run `make tools`")
    write("work/calc.py", sessions.FILES["calc.py"])
    write("fresh-home/.gemini/settings.json", GEMINI_SETTINGS)
    commit_all("work")
    node = Path(shutil.which("node")).parent
    folders = [
        Path(sys.executable).parent,
        tools.NPM / "node_modules/.bin",
        node,
        "/usr/bin",
        "/bin",
    ]
    prefix = offline(tmp_path, **agents.VARIABLES, PATH=os.pathsep.join(map(str, folders)))
    prefix[1:1] = "--pid", "--fork", "--mount-proc"  # so that Cline's daemon ends with the test
    command = [*prefix, sys.executable, billed_sessions.__file__, tool]
    done = subprocess.run(command, cwd="work", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]

    monkeypatch.setenv("HOME", str(tmp_path / "fresh-home"))
    reheard("import", "--out", "imported")
    ledger = json.loads(Path("ledger.json").read_text())
    assert counts("run") == counts("run", "imported") == sorted(ledger)
    if tool == "pi":  # it keeps no counts of the call that compacts, so that one is unpriced
        ledger[3] = [0, 0, 0, 0]
        assert Bill(find_runs("imported")).total().unpriced_calls == 1
    assert counts("imported") == sorted(ledger)
    runs = find_runs("imported")
    threads = max(call.thread for run in runs for call in run.calls())
    assert (len(runs), threads) == RUNS_AND_THREADS[tool]
