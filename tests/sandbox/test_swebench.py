"""Tasks made from SWE-bench instances, with an image and without."""

import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from containers import add_busybox, imported
from sdists import CACHE, RELEASES, sdist_tasks
from support import commit_all, git, refusal, reheard, reheard_json, write

from reheard.sandbox.grading.grade import grade
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.tasks.task import load_task, load_tasks
from reheard.sandbox.workspace import Sandbox
from reheard.traces.importers.swebench import Reports

INSTANCE = {
    "instance_id": "pallets__flask-1",
    "repo": "pallets/flask",
    "version": "2.0",
    "base_commit": "abc",
    "problem_statement": "Fix \"é\" '''\r\n\x7f",
    "patch": "--- a/v\n+++ b/v\n@@ -1 +1 @@\n-old\n+new\n",
    "test_patch": "diff --git a/test_v.sh b/test_v.sh\nnew file mode 100644\n--- /dev/null\n+++ b/test_v.sh\n@@ -0,0 +1 @@\n+grep -qx new v\n",
    "FAIL_TO_PASS": '["test_v.sh::it"]',
    "PASS_TO_PASS": ["test_v.sh::built"],
}


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(CACHE))


def instances(**changes):
    return write("instances.jsonl", json.dumps(INSTANCE | changes))


def test_an_instance_becomes_a_task_with_swe_benchs_own_image_and_script():
    reheard("tasks", instances())
    task = load_task(Path("tasks/pallets__flask-1"))
    assert task.prompt == INSTANCE["problem_statement"]
    assert task.image == "docker.io/swebench/sweb.eval.x86_64.pallets_1776_flask-1:latest"
    assert task.variables["PATH"].startswith("/opt/miniconda3/envs/testbed/bin:")
    assert "LANG" not in task.variables
    assert "\npytest -rA test_v.sh\n" in task.path("hidden/.reheard-eval.sh").read_text()
    assert "exists" in refusal("tasks", "instances.jsonl")


def test_an_instances_own_image_script_and_parser_are_used():
    own = {"image": "me/mine:1", "eval_script": "make check", "log_parser": "parse_log_django"}
    reheard("tasks", instances(repo="me/mine", version=None, **own))
    (task,) = load_tasks(Path("tasks")).values()
    assert (task.image, task.log_parser) == ("docker.io/me/mine:1", "parse_log_django")
    assert task.path("hidden/.reheard-eval.sh").read_text() == "make check"


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"repo": "live/repo", "log_parser": "pytest"}, [], "is not in the tables"),
        ({"version": "99"}, ["--no-image"], "no Python environment"),
        ({"log_parser": "parse_log_new"}, [], "cannot read parse_log_new logs"),
        ({"base_commit": None}, [], "missing required field `base_commit`"),
        ({"instance_id": "../x"}, [], "cannot name a folder"),
        ({}, ["--no-image", "--repo", "pallets/flask=clone"], "lacks abc"),
        ({}, ["--no-image", "--repo", "pallets/flask=."], "not a git repository"),
        ({}, ["--no-image", "--repo", "pallets/flsk=."], "the instances are of pallets/flask"),
    ],
)
def test_nothing_is_guessed(changes, options, cause):
    commit_all(write("clone/a", "").parent)
    said = reheard("tasks", instances(**changes), *options, code=2).stderr
    assert (cause in said, Path("tasks").exists()) == (True, False), said


@pytest.mark.parametrize(
    ("parser", "log", "fail_to_pass", "pass_to_pass", "result"),
    [
        ("pytest", "PASSED a::x\nSKIPPED a::y", "a::x", "a::y", "pass"),
        ("pytest", "SKIPPED a::x\nPASSED a::y", "a::x", "a::y", "fail"),
        ("pytest", "PASSED a::x[b c]\nPASSED [100%]", "a::x[b", "[100%]", "pass"),
        ("pytest", "PASSED a::x[b c]\nXFAIL a::y", "a::x[b c]", "a::y", "pass"),
        ("pytest_options", "PASSED a::x[/tmp/q/f]\nPASSED a::y", "a::x[/f]", "a::y", "pass"),
        ("matplotlib", "PASSED a::x[MouseButton.LEFT]\nPASSED a::y", "a::x[1]", "a::y", "pass"),
        ("django", "t (a.B)\nIt works. ... ok\nu (a.B) ... ok", "It works.", "u (a.B)", "pass"),
        ("django", "t (a.B) ... FAIL\nu (a.B) ... ok", "t (a.B)", "u (a.B)", "fail"),
    ],
)
def test_logs_are_read_as_the_harness_reads_them(
    bubblewrap, parser, log, fail_to_pass, pass_to_pass, result
):
    noise = "noise\n" * 5000  # more than is kept of a command's output
    write("task/repo/log", f"{noise}{log}\n{noise}")
    write(
        "task/task.toml",
        f"""
        prompt = "x"
        workspace = "repo"
        grade = "cat log; exit 3"
        log_parser = "parse_log_{parser}"
        fail_to_pass = ["{fail_to_pass}"]
        pass_to_pass = ["{pass_to_pass}"]
        """,
    )
    setup = setup_for(load_task(Path("task")))
    with Sandbox(setup).fresh() as workspace:
        found = grade(workspace, setup.grader)
    assert (found.result, found.exit_code, found.missing) == (result, 3, ())


def test_a_failure_of_the_harness_itself_is_no_grade():
    write("eval.json", json.dumps({"unresolved_ids": ["a", "b"], "infra_failure_ids": ["b"]}))
    grades = [Reports().grade(Path(f"{task}.traj.json"), Path(), task, None) for task in "ab"]
    assert grades == ["fail", None]


def add_program(archive, name):
    program = shutil.which(name)
    archive.add(Path(program).resolve(), f"usr/bin/{name}")
    for library in re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True)):
        if library.lstrip("/") not in archive.getnames():
            archive.add(Path(library).resolve(), library)


@pytest.mark.slow
def test_a_task_runs_in_an_image_of_swe_benchs_shape(podman, monkeypatch, tmp_path):
    """A shell script stands in for pytest. It needs two things that only the image has built."""
    write("root/testbed/v", "old\n")
    write("root/testbed/.gitignore", "*.so\nbuild/\n")
    base = commit_all("root/testbed")
    git("commit", "--allow-empty", "-qm", "SWE-bench", folder="root/testbed")
    write("root/testbed/fast.so", "built")
    Path("root/testbed/build").mkdir()
    with Path("root/testbed/build/large.a").open("wb") as large:
        large.truncate(40 * 2**20)
    pytest_script = """
        #!/bin/sh
        sh "$2" && echo PASSED $2::it || echo FAILED $2::it
        grep -q built fast.so && test -s build/large.a && echo PASSED $2::built
        """
    write("root/opt/miniconda3/envs/testbed/bin/pytest", pytest_script).chmod(0o755)
    write("root/opt/miniconda3/bin/activate", "conda() { :; }")
    with tarfile.open("image.tar", "w") as archive:
        add_busybox(archive)
        add_program(archive, "bash")
        add_program(archive, "git")
        for folder in "opt", "testbed":
            archive.add(f"root/{folder}", folder)
    with imported("image.tar") as image:
        reheard("tasks", instances(base_commit=base, image=image))
        try:
            (row,) = reheard_json("check", "tasks")
            setup = setup_for(load_task(Path("tasks/pallets__flask-1")))
            with Sandbox(setup).fresh() as workspace:
                script = "git status --short; git log -1 --format=%s; cat fast.so"
                said = workspace.run(script, seconds=60).output
        finally:
            for copy in CACHE.glob("reheard/images/pallets__flask-1-*/"):
                shutil.rmtree(copy)
    assert (row["workspace"], row["solution"], said) == ("fail", "pass", "SWE-bench\nbuilt")


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_real_tasks_work_as_generated_without_an_image(corpus):
    tasks = sdist_tasks(corpus)
    rows = reheard_json("check", tasks)
    assert {row["task"]: row["sound"] for row in rows} == dict.fromkeys(RELEASES, True)
    setup = setup_for(load_task(tasks / "django__django-12143"))
    with Sandbox(setup).fresh() as workspace:
        where = "import django, sys; print(django.__file__, sys.version[:3], sys.stdout.encoding)"
        script = f"git add -A; git status --short; cd /; python -c '{where}'"
        said = workspace.run(script, seconds=60).output
    assert said == "/testbed/django/__init__.py 3.6 ANSI_X3.4-1968\n"
