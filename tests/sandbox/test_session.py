"""Sessions, checkpoints and limits, in the real sandbox."""

import os
import random
import stat
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from support import commit_all, git, write

from reheard.replay import Code
from reheard.replay.rescore.commands import Commands
from reheard.replay.rescore.conditions import Conditions
from reheard.sandbox.isolation.limits import Limits
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.replay_cache import ReplayCache
from reheard.sandbox.session import Executor
from reheard.sandbox.tasks.task import load_task
from reheard.sandbox.workspace import Sandbox

pytestmark = pytest.mark.usefixtures("bubblewrap")


def setup():
    write("task/repo/a/b.txt", "b")
    return setup_for(load_task(write("task/task.toml", 'prompt = "x"\nworkspace = "repo"')))


def with_large_folder():
    write("task/repo/.gitignore", "big/")
    for number in range(600):
        write(f"task/repo/big/{number % 3}/{number}", str(number))
    return setup()


@pytest.fixture
def open_session():
    with ExitStack() as stack:

        def open_session(run_setup=None, kind="auto"):
            workspace = stack.enter_context(Sandbox(run_setup or setup(), kind).fresh())
            return stack.enter_context(
                closing(Executor(workspace, ReplayCache(Path("cache").absolute())))
            ).session()

        yield open_session


def run(session, code, language="sh", kept=False, seconds=20):
    commands = Commands(conditions=Conditions("bash", kept, kept), seconds=seconds)
    return session.run(commands.command_for(Code(language, code))).finished


@pytest.mark.parametrize("kind", ["auto", "none"])
def test_state_lasts_only_where_it_is_kept_and_a_fork_goes_its_own_way(open_session, kind):
    session = open_session(kind=kind)
    assert not run(session, "cd a; X=1; f() { echo f$X; }", kept=True).left_running
    assert not run(session, "n = 1", "python", kept=True).left_running
    fork = session.fork()
    run(session, "X=2; echo changed > b.txt", kept=True)
    run(session, "n += 1", "python", kept=True)
    assert run(fork, "f; cat b.txt", kept=True).output == "f1\nb"
    assert run(fork, "print(n)", "python", kept=True).output == "1\n"
    assert run(session, "f; cat b.txt", kept=True).output == "f2\nchanged\n"
    assert run(session, "echo $X; ls").output == "\na\n"
    assert "NameError" in run(session, "n", "python").output


def test_a_kept_interpreter_that_an_action_ends_is_started_again(open_session):
    session = open_session()
    assert run(session, "X=1; exit 3", kept=True).exit_code == 3
    assert run(session, "echo [$X]; cat", kept=True).output == "[]\n"
    assert run(session, "import os; os._exit(4)", "python", kept=True).exit_code == 4
    assert run(session, "print(6 * 7)", "python", kept=True).output == "42\n"
    assert run(session, "sleep 9", kept=True, seconds=0.2).limit == "it ran for over 0.2 s"
    assert run(session, "if", kept=True).exit_code == 2


def test_a_server_lasts_into_a_fork_and_an_attempt_on_the_network_is_seen(open_session):
    session, connect = (
        open_session(),
        "import socket; socket.socket().connect_ex(('127.0.0.1', 8123))",
    )
    assert run(session, connect, "python").tried_network
    server = "import socket, time; s = socket.create_server(('127.0.0.1', 8123)); open('up', 'w'); time.sleep(99)"
    run(session, f'python3 -c "{server}" & until [ -e up ]; do sleep 0.01; done')
    fork = session.fork()
    run(session, "kill -9 -1")
    assert not run(fork, connect, "python").tried_network


def test_an_action_is_not_run_twice_from_one_position(open_session):
    run_setup = setup()
    printed = [
        run(open_session(run_setup), "cat /proc/sys/kernel/random/uuid").output for _ in range(2)
    ]
    assert printed[0] == printed[1]


def test_python_sees_each_of_several_edits_within_a_second(open_session):
    session = open_session()
    for number in range(4):
        assert (
            run(session, f"echo 'N = {number}' > m.py; python3 -c 'import m; print(m.N)'").output
            == f"{number}\n"
        )
        run(session, "python3 -c 'import m'")


MOVES = [
    "echo {n} > {p}", "echo {n} >> {p}", "rm -rf {p}", "mkdir -p {p}/d", "rm -rf {p}; ln -s /etc {p}", "chmod 600 {p}",
    "mv {p} {q}", "rm -rf {p}; mkdir {p}; echo {n} > {p}/f", "cp -r {p} {q}",
]  # fmt: skip
PLACES = ["a", "a/b.txt", "c", "big/0", "big/1/1", "big/new", "/tmp/t", "~/h"]
LISTING = "for top in a c big /tmp/t ~/h; do find $top -printf '%p %y %m %l\\n' | sort; find $top -type f | sort | xargs -r cat; done 2>/dev/null | md5sum # {}"


@pytest.mark.parametrize("kind", ["auto", "none"])
def test_any_earlier_position_comes_back_exactly(open_session, kind):
    chance, session, seen = random.Random(3), open_session(with_large_folder(), kind), []
    places = PLACES if kind == "auto" else PLACES[:6]
    moves = MOVES if kind == "auto" else [move.replace("/etc", "nowhere") for move in MOVES]
    listing = LISTING if kind == "auto" else LISTING.replace(" /tmp/t ~/h", "")
    for number in range(25):
        run(
            session,
            chance.choice(moves).format(n=number, p=chance.choice(places), q=chance.choice(places)),
        )
        seen.append((session.fork(), run(session.fork(), listing.format("then")).output))
    chance.shuffle(seen)
    assert [run(fork, listing.format("now")).output for fork, _ in seen] == [
        then for _, then in seen
    ]
    assert len({then for _, then in seen}) > 10
    assert Path("task/repo/big/1/1").read_text() == "1"


def test_a_large_ignored_folder_is_as_it_was_and_a_later_change_is_noticed():
    run_setup = with_large_folder()
    write("task/repo/big/0/added", "later")
    sandbox = Sandbox(run_setup)
    with sandbox.fresh() as workspace:
        assert (
            workspace.run("ls big/0 | wc -l; echo x > big/1/1; rm big/2/2", seconds=20).output
            == "200\n"
        )
        assert sorted(workspace.changes()) == ["big/1/1", "big/2/2"]
    assert sandbox.drift.altered == []
    write("task/repo/big/0/0", "edited")
    assert Sandbox(run_setup).drift.altered == ["big/0/0"]


def test_a_submodule_is_a_repository_in_the_copy_and_files_keep_their_times():
    write("lib/x.py", "x")
    inner = commit_all("lib")
    os.utime(write("task/repo/old.c", "c"), (1e9, 1e9))
    commit_all("task/repo")
    git(
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        Path("lib").absolute(),
        "lib",
        folder="task/repo",
    )
    with Sandbox(setup()).fresh() as workspace:
        script = "git -C lib ls-files; git submodule status | cut -c1-41; git status --short"
        assert workspace.run(script, seconds=20).output == f"x.py\n {inner}\n" + git(
            "status", "--short", folder="task/repo"
        )
        assert (workspace.folder / "old.c").stat()[stat.ST_MTIME] == 1e9


@pytest.mark.parametrize(
    ("script", "option"),
    [
        ("python3 -c 'import time; x = b\"x\" * 400_000_000; time.sleep(60)'", "--max-memory"),
        ("head -c 400000000 /dev/zero > /dev/shm/x; sleep 60", "--max-memory"),
        ("for n in $(seq 200); do sleep 60 & done; wait", "--max-processes"),
        ("for n in $(seq 40); do head -c 5000000 /dev/zero > /tmp/$n; done", "--max-disk"),
    ],
)
def test_a_command_that_passes_a_limit_is_ended_and_named(script, option):
    limits = Limits(memory=200 * 2**20, processes=50, disk=50 * 2**20)
    with Sandbox(setup(), limits=limits).fresh() as workspace:
        assert workspace.run("sleep 0.2", seconds=60).limit is None
        assert option in workspace.run(script, seconds=60).limit
