import shutil
import stat
from pathlib import Path

import pytest
from support import commit_all, git, reheard, write

from reheard.sandbox.prepare import setup_for
from reheard.sandbox.run_setup import load_setup
from reheard.sandbox.snapshots import snapshot
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.sandbox.tasks.task import load_task
from reheard.traces import ReheardError, Run


def contents(folder):
    paths = (path for path in Path(folder).rglob("*") if ".git" not in path.parts)
    return {
        str(path.relative_to(folder)): (
            path.readlink()
            if path.is_symlink()
            else path.is_dir() or (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
        )
        for path in paths
    }


def fingerprint(folder):
    return {path: path.lstat().st_mtime_ns for path in Path(folder).rglob("*")}


@pytest.fixture
def repository(tmp_path):
    write("repo/.gitignore", ".env\n*.log\nnode_modules/\n")
    write("repo/.gitattributes", "* text eol=lf\n")
    write("repo/edited.py", "old\n")
    write("repo/deleted.py", "old\n")
    commit_all("repo")
    write("repo/kept.log", "tracked though ignored")
    git("add", "-f", "kept.log", folder="repo")
    write("repo/edited.py", "new\r\n").chmod(0o755)
    write("repo/é dir/untracked *.txt", "mine").chmod(0o600)
    write("repo/vendor/lib/inner.py", "nested")
    git("init", "-q", folder="repo/vendor/lib")
    Path("repo/deleted.py").unlink()
    Path("repo/link").symlink_to("/nowhere")
    Path("repo/empty").mkdir()
    return tmp_path / "repo"


def test_a_workspace_comes_back_as_it_was_after_its_checkout_is_gone(repository, tmp_path):
    write("repo/node_modules/dep.js", "ignored")
    expected, diff, log = (
        contents(repository),
        git("diff", "HEAD", folder="repo"),
        git("log", folder="repo"),
    )
    before = fingerprint(repository)
    taken = snapshot.take(GitStore(), repository)
    assert (fingerprint(repository), taken.dependencies) == (before, ())
    shutil.rmtree(repository)
    snapshot.restore(GitStore(), taken, tmp_path / "copy")
    assert contents("copy") == expected
    assert (git("diff", "HEAD", folder="copy"), git("log", folder="copy")) == (diff, log)


def test_runs_share_a_snapshot_and_keep_their_final_diff(repository, home):
    reheard("record", "--out", "runs/1", "--", "sh", "-c", "echo more >> edited.py", cwd=repository)
    assert "+more" in Path("repo/runs/1/final.diff").read_text()
    reheard("record", "--out", "runs/2", "--", "true", cwd=repository)
    first, second = (load_setup(Run(f"repo/runs/{name}").id) for name in "12")
    assert (first.end, Path("repo/runs/2/final.diff").read_text()) == (second.start.tree, "")
    assert stat.S_IMODE((home / "snapshots").stat().st_mode) == 0o700


def test_a_workspace_past_the_limit_or_holding_the_home_folder_is_refused(repository, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_BYTES", 10)
    with pytest.raises(ReheardError, match="gitignore"):
        snapshot.take(GitStore(), repository)
    monkeypatch.setenv("HOME", str(repository))
    assert "no snapshot was kept" in reheard("record", "--", "true", cwd=repository).stderr


@pytest.mark.parametrize("form", ["{}", "file://{}"])
def test_a_tasks_workspace_holds_no_later_history(form, tmp_path):
    write("origin/a.py", "bug")
    start = commit_all("origin")
    write("origin/a.py", "the answer")
    later = commit_all("origin")
    write(
        "task/task.toml",
        f'prompt = "x"\nworkspace = "{form.format(tmp_path / "origin")}"\ncommit = "{start[:10]}"',
    )
    snapshot.restore(GitStore(), setup_for(load_task(Path("task"))).start, tmp_path / "copy")
    objects = git("cat-file", "--batch-all-objects", "--batch", folder="copy", errors="replace")
    assert (Path("copy/a.py").read_text(), later in objects, "the answer" in objects) == (
        "bug",
        False,
        False,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('promt = "x"', "did you mean prompt?"),
        ('prompt = "x"', "missing required field `workspace`"),
        ('prompt = "x"\nworkspace = "gone"', "does not exist"),
        ('prompt = "x"\nworkspace = "https://x.test/r"', "needs commit"),
        ('prompt = "x"\nworkspace = "."\ntimeout = "soon"', "90s, 14m"),
        ("prompt = x", "not valid TOML"),
    ],
)
def test_a_bad_task_names_its_fault(text, cause):
    with pytest.raises(ReheardError, match=cause.replace("?", r"\?")):
        load_task(write("task.toml", text))


def test_a_task_saved_on_windows():
    Path("a/b").mkdir(parents=True)
    Path("task.toml").write_bytes(
        b"\xef\xbb\xbfPrompt = \"x\"\r\n\r\nworkspace = 'a\\b'\r\ntimeout = 90\r\n"
    )
    task = load_task(Path())
    assert (task.prompt, task.path(task.workspace), task.seconds) == (
        "x",
        Path("a/b").resolve(),
        90,
    )
