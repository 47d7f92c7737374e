"""`check`, and the keys of `task.toml` that it leans on."""

import codecs
from pathlib import Path

import pytest
from support import commit_all, git, reheard, reheard_json, write

from reheard.common.errors import InputError
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.prune import prune
from reheard.sandbox.tasks import sources
from reheard.sandbox.tasks.task import load_task, load_tasks
from reheard.sandbox.workspace import Sandbox

pytestmark = pytest.mark.usefixtures("bubblewrap")

PATCH = "--- a/v\n+++ b/v\n@@ -1 +1 @@\n-old\n+new\n"
REPORT = """echo '<testsuite><testcase name="a"/></testsuite>' > {junit}"""


def task(name, grade="grep -qx new v", more='solution = "fix.patch"', patch=PATCH):
    write(f"tasks/{name}/repo/v", "old\n")
    write(f"tasks/{name}/fix.patch", patch)
    text = f"prompt = 'x'\nworkspace = 'repo'\ngrade = '''{grade}'''\n{more}"
    return write(f"tasks/{name}/task.toml", text).parent


def test_each_kind_of_unsound_task_is_named():
    task("sound")
    task("unsolved", more="")
    task("always", "true")
    task("never", "echo no way; false")
    task("stale", patch=PATCH.replace("old", "older"))
    task("uninstalled", "no-such-runner")
    task("misnamed", REPORT, 'solution = "fix.patch"\nfail_to_pass = ["a", "b"]')
    rows = reheard_json("check", "tasks", code=1)
    assert {row["task"]: row["problem"] and row["problem"].partition(",")[0] for row in rows} == {
        "sound": None,
        "unsolved": None,
        "always": "the untouched workspace already passes",
        "never": "the solution fails",
        "stale": "the solution is not graded: the solution does not apply to the workspace",
        "uninstalled": "the grader needs no-such-runner",
        "misnamed": "1 named test did not run with the solution",
    }
    assert "    no way\n" in reheard("check", "tasks/never", code=1).stdout


def test_env_and_mount_reach_the_grader_and_a_patch_may_come_from_windows(tmp_path):
    write("data/wanted", "new\n")
    more = f'solution = "fix.patch"\nmount = ["../../data"]\nenv = {{ DATA = "{tmp_path}/data" }}'
    folder = task("one", "cmp v $DATA/wanted && ! touch $DATA/x", more)
    (folder / "fix.patch").write_bytes(codecs.BOM_UTF8 + PATCH.replace("\n", "\r\n").encode())
    assert reheard_json("check", folder)[0]["solution"] == "pass"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('solution = "gone.patch"', "which is no file"),
        ('place = "testbed"', "must be a whole path"),
        ('mount = "gone"', "does not exist"),
        ('grade_timeout = "soon"', "90s, 14m"),
        ('log_parser = "parse_log_pytest"', "needs the ids of tests"),
    ],
)
def test_a_bad_key_is_named(line, cause):
    with pytest.raises(InputError, match=cause):
        load_task(task("one", more=line))


def test_an_empty_grader_is_refused():
    with pytest.raises(InputError, match="everything would pass"):
        load_task(write("one/task.toml", 'prompt = "x"\nworkspace = "."\ngrade = " "'))


def test_a_repository_that_git_refuses_is_not_said_to_lack_the_commit():
    write("repo/a", "")
    commit = commit_all("repo")
    write("repo/.git/config", "[broken")
    write(
        "one/task.toml",
        f'prompt = "x"\nworkspace = "../repo"\ncommit = "{commit}"\ngrade = "false"',
    )
    assert "bad config" in reheard("check", "one", code=1).stdout


def test_a_folder_without_tasks_is_refused(tmp_path):
    with pytest.raises(InputError, match="there is no task"):
        load_tasks(tmp_path)


def test_a_commit_is_checked_out_once_and_again_after_pruning(monkeypatch):
    folder = task("one", more='commit = "HEAD~"')
    commit_all(folder / "repo")
    write(folder / "repo/v", "new\n")
    git("commit", "-qam", "answer", folder=folder / "repo")
    calls, check_out = [], sources.check_out
    monkeypatch.setattr(sources, "check_out", lambda *given: calls.append(check_out(*given)))
    assert setup_for(load_task(folder)) == setup_for(load_task(folder))
    assert (len(calls), prune()) == (1, True)
    with Sandbox(setup_for(load_task(Path(folder)))).fresh() as workspace:
        said = workspace.run("cat v; git log --all --format=%s", seconds=20).output
    assert (len(calls), said) == (2, "old\nwork\n")


@pytest.mark.parametrize("more", ["", 'commit = "HEAD"'])
def test_a_task_that_is_committed_in_its_own_workspace_stays_out_of_sight(more):
    write("repo/v", "old\n")
    write("repo/task/fix.patch", PATCH)
    write("repo/task/task.toml", f'prompt = "x"\nworkspace = ".."\nsolution = "fix.patch"\n{more}')
    commit_all("repo")
    with Sandbox(setup_for(load_task(Path("repo/task")))).fresh() as workspace:
        said = workspace.run("cat task/*; git cat-file --batch-all-objects --batch", seconds=20)
    assert [text in said.output for text in ("old", "+new", "prompt")] == [True, False, False]
