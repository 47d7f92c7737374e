"""Runs taken to another machine, and bundles that were tampered with on the way."""

import json
import os
import subprocess
from pathlib import Path
from zipfile import ZipFile

import pytest
from provider import chat, response
from support import REHEARD, commit_all, conversation, refusal, reheard, reheard_json, write

from reheard.lab.bundle import write_bundle
from reheard.sandbox.run_setup import load_setup
from reheard.traces import Run, find_runs

AGENT = """
import json, os, re, subprocess, urllib.request
def parse(text):
    return re.findall(r"```(sh)\\n(.*?)\\n```", text, re.S)
if __name__ == "__main__":
    messages = [{"role": "user", "content": "Fix v."}]
    while True:
        body = json.dumps({"model": "m", "messages": messages}).encode()
        answer = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
        messages.append(json.load(answer)["choices"][0]["message"])
        if messages[-1]["content"] == "Done.":
            break
        ran = [subprocess.getoutput(code) for _, code in parse(messages[-1]["content"])]
        messages.append({"role": "user", "content": "".join(ran) or "No action."})
"""
REPLIES = ["```sh\ncat v\n```", "```sh\necho new > v", "Done."]


def bundled(run, file="run.zip"):
    with Path(file).open("wb") as opened:
        write_bundle([Run(run)], opened)


@pytest.fixture
def bundle(monkeypatch, tmp_path):
    """Leaves `run.zip`, and an empty store in place of the one that it came from."""
    write("repo/v", "old")
    commit_all("repo")
    reheard("record", "--out", "../run", "--grade", "false", "--", "true", cwd="repo")
    bundled("run")
    monkeypatch.setenv("REHEARD_HOME", str(tmp_path / "elsewhere"))


def rewrite(change=dict, **members):
    with ZipFile("run.zip") as old:
        held = {name: old.read(name) for name in old.namelist()}
    held["0/setup.json"] = json.dumps(change(json.loads(held["0/setup.json"])))
    with ZipFile("changed.zip", "w") as new:
        for name, content in (held | members).items():
            new.writestr(name, content)
    return "changed.zip"


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_a_bundle_is_graded_again_where_nothing_else_is_left(provider, monkeypatch, tmp_path, home):
    write("repo/v", "old\n")
    write("repo/agent.py", AGENT)
    write("repo/.gitignore", ".env\n")
    write("repo/.env", "DB_PASSWORD=zq81Plant3dValue\n")
    commit_all("repo")
    provider.answer = lambda asked: response(chat(REPLIES[len(asked.json["messages"]) // 2]))
    tool = "--grade", "grep -qx new v", "--", "python3", "agent.py"
    reheard("record", "--upstream", provider.url, *tool, cwd="repo")
    assert "holds your files" in reheard("export", "last", "--to", "bundle", "-o", "run.zip").stderr
    subprocess.run(["rm", "-r", "repo", home], check=True)
    monkeypatch.setenv("REHEARD_HOME", str(tmp_path / "elsewhere"))

    assert "1 run (3 calls, 1 graded)" in reheard("import", "run.zip").stdout
    assert "1 already there" in reheard("import", "run.zip").stdout
    write("old.py", AGENT)
    replay = "replay", "last", "--baseline", "old.py:parse", "--parser", "builtin", "--execute"
    outcome = reheard_json(*replay)["runs"][0]["outcome"]
    assert (outcome["before"], outcome["after"]) == ("fail", "pass")
    unisolated = subprocess.run([REHEARD, *replay, "--sandbox", "none"], capture_output=True)
    assert b"only in a sandbox" in b" ".join((unisolated.stdout + unisolated.stderr).split())
    store = ["git", "-C", tmp_path / "elsewhere/snapshots/objects.git", "cat-file", "--batch"]
    assert b"Plant3d" not in subprocess.check_output([*store, "--batch-all-objects"])
    reheard("delete", "last")
    assert subprocess.check_output([*store, "--batch-all-objects"]) == b""


@pytest.mark.usefixtures("bundle")
def test_what_names_this_machine_is_dropped(tmp_path):
    ours = {"mounts": [str(tmp_path)], "origin": "/", "launched_from": "/", "is_foreign": False}
    outside = {"../outside": "x", f"{tmp_path}/outside": "x", "0/../../outside": "x"}
    summary = json.dumps({"id": "../../outside", "ended": "finished"})
    file = rewrite(lambda setup: setup | ours, **outside, **{"0/summary.json": summary})
    reheard("import", file, "--out", "deep/er")
    (run,) = find_runs("deep")
    setup = load_setup(run.id)
    assert (setup.mounts, setup.origin, setup.launched_from, setup.is_foreign) == (
        (),
        None,
        None,
        True,
    )
    assert {path.resolve() for path in tmp_path.rglob("outside")} == {run.folder.resolve()}


@pytest.mark.usefixtures("bundle")
@pytest.mark.slow
def test_a_setup_that_leaves_its_workspace_is_refused():
    for change in [
        {"cwd": "/etc"},
        {"root": "/", "cwd": "/"},
        {"root": "/a", "cwd": "/a/../../b"},
        {"image": "--privileged"},
        {"image": "dir:/home"},
        {"end": "1" * 40},
        {"grader": {"command": "true", "removed": ["../../file"]}},
    ]:
        file = rewrite(lambda setup, change=change: setup | change)
        assert "cannot import" in refusal("import", file), change
    assert find_runs() == []


def test_a_bundle_never_replaces_a_run_of_the_users():
    mine = conversation("runs/one", ["Mine."])
    conversation("theirs/one", ["Theirs."])
    bundled("theirs/one")
    reheard("import", "run.zip", "--out", "runs")
    replies = {run.id: next(run.calls()).reply.text for run in find_runs("runs")}
    assert (replies.pop(mine.id), list(replies.values())) == ("Mine.", ["Theirs."])


def test_a_bundle_that_is_cut_short_is_named():
    conversation("one", ["Hi."])
    bundled("one")
    os.truncate("run.zip", 200)
    assert "export it again" in refusal("import", "run.zip")
