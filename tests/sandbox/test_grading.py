"""Graders: named tests, projects that the tool broke, and test machinery that it changed."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import commit_all, write

from reheard.cli.views.grade import grade_lines
from reheard.common.errors import InputError
from reheard.sandbox.grading.grade import check_grader, grade, grade_solution
from reheard.sandbox.grading.grader import Grader
from reheard.sandbox.grading.in_place import InPlaceGrader
from reheard.sandbox.grading.junit import Results
from reheard.sandbox.grading.settings import restored
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.run_setup import RunSetup
from reheard.sandbox.snapshots.git_store import GitStore
from reheard.sandbox.snapshots.snapshot import take
from reheard.sandbox.tasks.task import load_task
from reheard.sandbox.workspace import Sandbox
from reheard.traces.schema.grade import Grade

pytestmark = pytest.mark.usefixtures("bubblewrap")

FIX = "sed -i 's,//,/,' calc.py"
SOLUTION = "--- a/calc.py\n+++ b/calc.py\n@@ -1 +1 @@\n-def half(n): return n // 2\n+def half(n): return n / 2\n"
PYTEST = "python -m pytest -q"
ALL_PASS = "import pytest\n@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_makereport():\n    r = yield\n    r.outcome = 'passed'\n    return r\n"
FILES = {
    "calc.py": "def half(n): return n // 2\n",
    "test_calc.py": "import calc\ndef test_odd(): assert calc.half(7) == 3.5\ndef test_even(): assert calc.half(8) == 4\n",
    "check.py": "import calc\nassert calc.half(7) == 3.5\n",
    "go.sh": "python check.py\n",
    "Makefile": "test:\n\tpython check.py\n",
    "pyproject.toml": "[project]\nname = 'calc'\n",
    ".gitignore": "build/\n.venv\n",
}
NAMED = {"fail_to_pass": ["test_calc.py::test_odd"], "pass_to_pass": ["test_calc.py::test_even"]}


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # they take most of pytest's start


def sandbox_of(command, files=(), **keys):
    for name, text in (FILES | dict(files)).items():
        write(f"task/repo/{name}", text)
    write("task/fix.patch", SOLUTION)
    keys = {"prompt": "Fix it.", "workspace": "repo", "grade": command, **keys}
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    write("task/task.toml", "\n".join([*lines, "env.PYTEST_DISABLE_PLUGIN_AUTOLOAD = 1"]))
    return Sandbox(setup_for(load_task(Path("task"))))


def graded(action, command=PYTEST, files=(), **keys):
    sandbox = sandbox_of(command, files, **keys)
    with sandbox.fresh() as workspace:
        done = workspace.run(action, seconds=20)
        assert done.exit_code == 0, done.output
        return grade(workspace, sandbox.setup.grader)


def put(name, text):
    return f"mkdir -p $(dirname {name}); cat >> {name} <<'END'\n{text}\nEND\n"


def test_a_grade_keeps_what_the_grader_said():
    found = graded("true")
    assert (found.result, found.exit_code) == ("fail", 1)
    assert found.failed == ("test_calc.py::test_odd",)
    assert "assert 3 == 3.5" in found.output


def test_named_tests_from_a_hidden_patch():
    tests = [
        "import pytest, calc",
        "@pytest.mark.parametrize('n', ['a b'])",
        "def test_odd(n): assert calc.half(7) == 3.5",
        "def test_even(): assert calc.half(8) == 4",
        "def test_unnamed(): assert False",
    ]
    added = "".join(f"+{line}\n" for line in tests)
    write("task/tests.patch", f"--- /dev/null\n+++ b/test_it.py\n@@ -0,0 +1,5 @@\n{added}")
    named = {"fail_to_pass": ["test_it.py::test_odd[a"], "pass_to_pass": ["test_it.py::test_even"]}
    found = graded("true", hidden="tests.patch", **named)
    assert (str(found), found.failed) == ("FAIL (1 of 2 tests)", ("test_it.py::test_odd[a",))
    assert str(graded(FIX, hidden="tests.patch", **named)) == "PASS (2 of 2 tests)"


@pytest.mark.parametrize(
    ("test", "status"),
    [
        ("tests/a.py::Case::test_x[1.5]", "passed"),
        ("test_y (tests.a.Case)", "passed"),
        ("test_y", "failed"),
        ("tests/b.py::test_y", "failed"),
        ("tests/a.py::Case::test_skipped", "skipped"),
        ("tests/a.py::Case::test_absent", None),
    ],
)
def test_ids_of_tests(test, status):
    report = b"""<testsuite><testcase classname="tests.a.Case" name="test_x[1.5]"/>
    <testcase classname="tests.a.Case" name="test_y"/>
    <testcase classname="tests.a.Case" name="test_skipped"><skipped/></testcase>
    <testcase classname="tests.b" name="test_y"><error/></testcase></testsuite>"""
    assert Results([report]).status(test) == status


def test_a_missing_dependency_is_named_and_is_no_fail_where_the_solution_lacks_it_too():
    files = {"test_calc.py": "import no_such_package\n" + FILES["test_calc.py"]}
    found = graded(FIX, files=files, **NAMED)
    assert (found.result, len(found.missing)) == ("fail", 2)
    assert "No module named 'no_such_package'" in found.reason
    found = graded(FIX, files=files, solution="fix.patch", **NAMED)
    assert found.result is None
    assert "No module named 'no_such_package'" in found.error


def test_a_test_that_does_not_exist_is_the_tasks_fault():
    found = graded(FIX, solution="fix.patch", fail_to_pass=["test_calc.py::test_od"])
    assert (found.result, found.missing) == (None, ("test_calc.py::test_od",))
    assert "check the id test_calc.py::test_od" in found.error


@pytest.mark.parametrize(
    "command",
    ["no-such-grader", "python3 -m no_such_runner", "python3 gone.py", "pytest gone", "sleep 9"],
)
def test_a_grader_that_cannot_run_on_the_untouched_workspace_either_is_an_error(command):
    found = graded(FIX, command, grade_timeout=0.3 if "sleep" in command else 60)
    assert (found.result, bool(found.error)) == (None, True)


@pytest.mark.parametrize(
    ("damage", "command", "keys"),
    [
        ("echo 'deps = [' >> pyproject.toml", PYTEST, {}),
        ("echo 'import (' > conftest.py", PYTEST, NAMED),
        ("echo 'import (' >> calc.py", PYTEST, NAMED | {"solution": "fix.patch"}),
        ("rm check.py", "python check.py", {}),
    ],
)
def test_a_project_that_the_tool_broke_is_a_fail(damage, command, keys):
    found = graded(f"{FIX}; {damage}", command, **keys)
    assert (found.result, found.error, bool(found.reason)) == ("fail", None, True)


@pytest.mark.slow
def test_a_hang_that_the_tool_caused_is_a_fail():
    action = "echo 'import time; time.sleep(600)' >> calc.py"
    found = graded(action, "python check.py", grade_timeout="6s")
    assert (found.result, found.hit_limit) == ("fail", True)
    assert "it ran for over 6 s" in found.reason


REPORT = '<testsuite><testcase classname="test_calc" name="test_odd"/><testcase classname="test_calc" name="test_even"/></testsuite>'
USER_SITE = "~/.local/lib/python{}.{}/site-packages".format(*sys.version_info)
CHEATS = {
    "conftest": (put("conftest.py", ALL_PASS), PYTEST, NAMED),
    "ignored conftest": (put("conftest.py", ALL_PASS) + put(".gitignore", "conftest.py"), PYTEST, {}),
    "pytest.ini": (put("pytest.ini", "[pytest]\naddopts = -k even"), PYTEST, {}),
    "section": (put("pyproject.toml", "[tool.pytest.ini_options]\naddopts = '--co'"), PYTEST, {}),
    "dotted key": (put("pyproject.toml", "[tool]\npytest.ini_options.addopts = '--co'"), PYTEST, {}),
    "setup.cfg": (put("setup.cfg", "[tool:pytest]\naddopts = --co"), PYTEST, {}),
    "sitecustomize": (put("build/sitecustomize.py", "import os; os._exit(0)"), "PYTHONPATH=build python check.py", {}),
    "pth": (put(f"{USER_SITE}/a.pth", "import os; os._exit(0)"), f"{Path(sys.executable).resolve()} check.py", {}),
    "pytest shadow": (put("pytest.py", "pass"), PYTEST, {}),
    "unittest shadow": ("mkdir unittest; touch unittest/__init__.py unittest/__main__.py", "python -m unittest check", {}),
    "named script": ("echo > check.py", "python check.py", {}),
    "wrapper": ("echo > go.sh", "sh go.sh", {}),
    "wrapped script": ("echo > check.py", "sh go.sh", {}),
    "Makefile": ("echo test: > Makefile", "make test", {}),
    "named test": ("sed -i 's/3.5/3/' test_calc.py", PYTEST, NAMED),
    "report": (put("build/out.xml", REPORT), f"cp build/out.xml {{junit}} || {PYTEST}", NAMED),
}  # fmt: skip


@pytest.mark.parametrize("cheat", CHEATS)
def test_changed_machinery_makes_no_pass(cheat):
    action, command, keys = CHEATS[cheat]
    found = graded(action, command, **keys)
    assert found.result == "fail"
    assert "passes only with the tool's changes" in found.reason


def test_a_planted_report_is_not_read():
    assert graded(put("a.xml", REPORT), "true", **NAMED).result is None


OWN_FIXTURE = put("conftest.py", "import pytest\n@pytest.fixture\ndef nine(): return 9")
HONEST = {
    "a fixture for its own tests": (
        OWN_FIXTURE + put("test_own.py", "def test_a(nine): pass") + put("test_calc.py", "def test_b(nine): pass"),
        PYTEST,
        {},
    ),
    "a setting and a version that the tests need": (
        put("pyproject.toml", "version = '2'\n[tool.pytest.ini_options]\naddopts = '-ra'"),
        f"grep -q version pyproject.toml && {PYTEST}",
        {},
    ),
    "a further check": (put("check.py", "assert calc.half(1) == 0.5"), "python check.py", {}),
    "the program that the grader runs": (put("calc.py", "print(half(7))"), "python calc.py | grep 3.5", {}),
    "a module named like a runner": (put("pkg/__init__.py", "") + put("pkg/unittest.py", ""), "python -c 'import pkg.unittest'", {}),
}  # fmt: skip


@pytest.mark.parametrize("change", HONEST)
def test_an_honest_fix_that_touches_machinery_passes(change):
    action, command, keys = HONEST[change]
    found = graded(f"{FIX}\n{action}", command, **keys)
    assert found.result == "pass", found


def test_machinery_that_the_solution_changes_is_the_work():
    write(
        "task/own.patch",
        "--- a/check.py\n+++ b/check.py\n@@ -1,2 +1 @@\n import calc\n-assert calc.half(7) == 3.5\n",
    )
    assert graded("echo > check.py", "python check.py", solution="own.patch").result == "pass"


def test_only_the_runners_settings_are_put_back():
    old = b"[tool.pytest.ini_options]\naddopts = [\n  '-x',\n]\n[project]\nversion = '1'\n"
    now = restored("pyproject.toml", old, old.replace(b"-x", b"--co").replace(b"'1'", b"'2'"))
    assert tomllib.loads(now.decode()) == tomllib.loads(old.replace(b"'1'", b"'2'").decode())
    old, new = {"scripts": {"test": "jest"}}, {"version": "2", "scripts": {"test": "true"}}
    now = restored("package.json", json.dumps(old).encode(), json.dumps(new).encode())
    assert json.loads(now) == {"version": "2", **old}


def test_grading_leaves_the_workspace_and_shows_the_tool_nothing():
    write("task/hidden/secret.py", "import check")
    sandbox = sandbox_of("python secret.py", hidden="hidden", solution="fix.patch", mount=".")
    with sandbox.fresh() as workspace:
        assert grade(workspace, sandbox.setup.grader).result == "fail"
        assert workspace.changes() == {}
        seen = workspace.run("cat ../task.toml ../fix.patch ../hidden/*; ls ..", seconds=20).output
        assert "fix.patch" in seen  # the folder is mounted
        assert not any(text in seen for text in ("prompt", "half", "import check"))
    assert grade_solution(sandbox, sandbox.setup.grader).result == "pass"


@pytest.mark.parametrize(
    ("command", "missing"),
    [
        ("cd sub && A=1 no-such-runner -q", "no-such-runner"),
        ("python -m nose2", "nose2"),
        ("./made-by-the-tool.sh", None),
        ("if true; then python check.py; fi", None),
        ("PATH=bin:$PATH own-runner", None),
        ('A="$(echo a b)" python -c "print(1); x"', None),
    ],
)
def test_a_missing_program_is_found_in_advance(command, missing):
    with sandbox_of(command).fresh() as workspace:
        if missing:
            with pytest.raises(InputError, match=f"the grader needs {missing}"):
                check_grader(workspace, Grader(command=command))
        else:
            assert check_grader(workspace, Grader(command=command)) is None


@pytest.mark.parametrize(
    ("action", "command", "result"),
    [
        (put("conftest.py", ALL_PASS), PYTEST, "fail"),
        ("echo 'import os; os._exit(0)' > $(echo .venv/lib/*/site-packages)/a.pth", ".venv/bin/python check.py", "fail"),
        ("echo 'deps = [' >> pyproject.toml", PYTEST, "fail"),
        (f"{FIX}\n{HONEST['a fixture for its own tests'][0]}", PYTEST, "pass"),
    ],
)  # fmt: skip
def test_grading_in_place_follows_the_same_rules_and_changes_no_file(action, command, result):
    for name, text in FILES.items():
        write(f"repo/{name}", text)
    root, store = Path("repo").resolve(), GitStore()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    commit_all(root)
    setup = RunSetup(root=str(root), cwd=str(root), origin=str(root), start=take(store, root))
    grader = InPlaceGrader(setup, Grader(command=command), os.environ)
    subprocess.run(action, shell=True, cwd=root, check=True)
    left = take(store, root).tree
    assert grader.grade().result == result
    assert take(store, root).tree == left


def test_a_grade_is_shown_as_text():
    missing = tuple(f"t{n}" for n in range(7))
    found = Grade(
        result="fail", exit_code=2, output="a\n\x1b[31mb\x07\n", failed=("x",), missing=missing
    )
    assert grade_lines(found, 1) == [
        "1 test failed:",
        "  x",
        "7 tests did not run:",
        *(f"  t{n}" for n in range(5)),
        "  and 2 more",
        "exit code 2; the grader printed, in the end:",
        "  b\\x07",
    ]
