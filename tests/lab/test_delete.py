import shutil
import subprocess
from pathlib import Path

import pytest
from support import (
    REHEARD,
    commit_all,
    conversation,
    eventually,
    git,
    refusal,
    reheard,
    serving,
    write,
)

from reheard.lab.demo import stories
from reheard.traces import find_runs


def recorded(name, *command):
    reheard("record", "--out", f"../{name}", "--", *command or ["true"], cwd="repo")


def kept(home):
    return git(
        "cat-file",
        "--batch-all-objects",
        "--batch",
        folder=home / "snapshots/objects.git",
        errors="replace",
    )


@pytest.fixture
def repository():
    write("repo/shared.txt", "in every run")
    commit_all("repo")


@pytest.mark.slow
@pytest.mark.usefixtures("repository", "bubblewrap")
def test_a_snapshot_goes_with_the_last_run_that_uses_it(home, provider):
    own = write("repo/own.txt", "in the first run")
    recorded("first")
    own.unlink()
    tool = "cat shared.txt; git log --format=%s; reheard agent Hi >/dev/null"
    reheard(
        "record",
        "--out",
        "../second",
        "--upstream",
        provider.url,
        "--",
        "sh",
        "-c",
        tool,
        cwd="repo",
    )
    shutil.copytree("second", "copy")
    assert "in the first run" in kept(home)

    reheard("delete", "first", "copy", "--yes")
    assert ("in the first run" in kept(home), Path("first").exists()) == (False, False)
    assert reheard("rerun", "second", "--strict", "--out", "again").stdout == "in every runwork\n"

    write("repo/own.txt", "in the first run")
    recorded("third")
    assert "in the first run" in kept(home)
    reheard("delete", "second", "again", "third", "--yes")
    assert (kept(home), find_runs(), list((home / "runs").iterdir())) == ("", [], [])


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_a_tasks_setup_and_hidden_files_go_too(home):
    task = stories.write_task(Path("half")) / "task.toml"
    task.write_text(task.read_text() + 'setup = "touch ready"\n')
    for name in "ab":
        reheard("record", "--out", name, "--task", "half", "--", "true")
    reheard("delete", "a")
    assert ("half(8)" in kept(home), len(list(home.glob("setups/*/work/ready")))) == (True, 1)
    reheard("delete", "b")
    assert (kept(home), list(home.glob("setups/*"))) == ("", [])


@pytest.mark.slow
@pytest.mark.usefixtures("repository")
def test_snapshots_in_use_are_left_for_the_next_time(home):
    recorded("old")
    command = [REHEARD, "record", "--out", "../new", "--", "cat"]
    with subprocess.Popen(command, cwd="repo", stdin=subprocess.PIPE):
        eventually(Path("new/summary.json").exists)
        assert "another command" in reheard("delete", "old").stderr
    reheard("delete", "new")
    assert kept(home) == ""


def test_nothing_goes_that_was_not_meant():
    for name in "ab":
        conversation(f"runs/{name}", ["Hi."])
    notes = write("runs/a/notes.txt", "mine")
    assert "--yes" in refusal("delete", "runs", stdin=subprocess.DEVNULL)
    with serving(out="runs/live"):
        assert "still being recorded" in refusal("delete", "runs", "--yes")
        assert len(find_runs("runs")) == 3
    assert reheard("delete", "runs", "--yes").stdout == "Deleted 3 runs.\n"
    assert [path for path in Path("runs").rglob("*") if path.is_file()] == [notes]


@pytest.mark.usefixtures("repository")
def test_deleting_a_copy_spares_the_snapshot_of_a_run_that_the_store_does_not_list(home):
    recorded("cell")
    shutil.rmtree(home / "runs")
    shutil.copytree("cell", "copy")
    reheard("delete", "copy")
    assert "in every run" in kept(home)


def test_a_link_to_a_run_is_removed_and_not_followed_unless_it_is_the_stores(home):
    reheard("record", "--out", "mine", "--", "true")
    conversation("theirs/run", ["Hi."])
    Path("theirs/link").symlink_to("../mine")
    reheard("delete", "theirs", "--yes")
    assert (list(Path("theirs").iterdir()), len(find_runs())) == ([], 1)
    reheard("delete", "last")
    assert not Path("mine").exists()


@pytest.mark.parametrize("words", [["", "--yes"], [" ", "--yes"], ["."], ["runs"]])
def test_a_name_that_only_leads_to_a_run_deletes_nothing_unasked(words):
    run = conversation("runs/one", ["Hi."])
    refusal("delete", *words, stdin=subprocess.DEVNULL)
    assert run.trace.exists()


@pytest.mark.parametrize("trace", ["", '{"event": "a"}\n', '{"v": 1, "id": "x"}\n' * 3])
def test_another_programs_trace_stays(trace):
    theirs = {"trace.jsonl": trace, "summary.json": '{"id": "x"}', "transcript.md": "Notes."}
    for name, text in theirs.items():
        write(f"all/other/{name}", text)
    assert "not written by reheard" in refusal("delete", "all/other", "--yes")
    conversation("all/ours", ["Hi."])
    reheard("delete", "all", "--yes")
    assert {it.name: it.read_text() for it in Path("all").glob("*/*")} == theirs


@pytest.mark.usefixtures("repository")
def test_a_moved_run_keeps_its_snapshot_until_it_is_deleted_itself(home):
    recorded("first")
    shutil.copytree(Path("first").rename("moved"), "copy")
    reheard("delete", "copy")
    assert "in every run" in kept(home)
    reheard("delete", "moved")
    assert kept(home) == ""
