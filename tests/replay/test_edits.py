"""Edits, made in the real sandbox. aider's and Codex's own code judge their formats."""

import json
import random
import subprocess
from pathlib import Path

import pytest
import tools
from support import offline, release, write

from reheard.replay import Code, ToolUse
from reheard.replay.rescore.commands import Commands
from reheard.replay.rescore.conditions import Conditions
from reheard.sandbox.prepare import setup_for
from reheard.sandbox.tasks.task import load_task
from reheard.sandbox.workspace import Sandbox

TEXT = "one\ntwo\none\n"
PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-two\n+2\n*** End Patch"


@pytest.fixture
def perform(bubblewrap):
    write("task/repo/a.txt", TEXT)
    task = load_task(write("task/task.toml", 'prompt = "x"\nworkspace = "repo"'))
    commands = Commands(conditions=Conditions(), seconds=20)
    with Sandbox(setup_for(task)).fresh() as workspace, workspace.shell() as shell:

        def perform(action, text=TEXT, offered=()):
            (workspace.folder / "a.txt").write_bytes(text.encode())
            result = commands.command_for(action, offered).run(shell)
            file = workspace.folder / "a.txt"
            return file.read_bytes().decode() if file.exists() else None, result

        perform.folder = workspace.folder
        yield perform


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("Write", {"file_path": "a.txt", "content": "it's\n%s\\n"}, "it's\n%s\\n"),
        ("write", {"filePath": "a.txt", "content": "é"}, "é"),
        ("write_file", {"file_path": "a.txt", "content": ""}, ""),
        ("Edit", {"file_path": "a.txt", "old_string": "two", "new_string": "2"}, "one\n2\none\n"),
        ("Edit", {"file_path": "a.txt", "old_string": "one", "new_string": "1"}, TEXT),
        ("Edit", {"file_path": "a.txt", "old_string": "one", "new_string": "1", "replace_all": True}, "1\ntwo\n1\n"),
        ("edit", {"filePath": "a.txt", "oldString": "one", "newString": "", "replaceAll": True}, "\ntwo\n\n"),
        ("replace", {"file_path": "a.txt", "old_string": "one", "new_string": "1", "allow_multiple": True}, "1\ntwo\n1\n"),
        ("edit", {"path": "a.txt", "edits": [{"oldText": "two", "newText": "2"}, {"oldText": "2", "newText": "3"}]}, TEXT),
        ("MultiEdit", {"file_path": "a.txt", "edits": [{"old_string": "two", "new_string": "2"}, {"old_string": "2", "new_string": "3"}]}, "one\n3\none\n"),
        ("str_replace_editor", {"command": "str_replace", "path": "a.txt", "old_str": "two", "new_str": "2"}, "one\n2\none\n"),
        ("str_replace_editor", {"command": "insert", "path": "a.txt", "insert_line": 1, "new_str": "x"}, "one\nx\ntwo\none\n"),
        ("edit", {"path": "a.txt", "search": "one\n", "replace": "1\n"}, "1\ntwo\none\n"),
        ("apply_patch", PATCH, "one\n2\none\n"),
        ("apply_patch", {"patchText": "*** Begin Patch\n*** Delete File: a.txt\n*** End Patch"}, None),
        ("exec_command", {"cmd": f"apply_patch <<'EOF'\n{PATCH}\nEOF"}, "one\n2\none\n"),
        ("shell", {"command": ["apply_patch", PATCH]}, "one\n2\none\n"),
        ("exec_command", {"cmd": "echo here > ../a.txt", "workdir": ".git"}, "here\n"),
    ],
)  # fmt: skip
def test_each_tools_call_makes_its_edit(perform, name, arguments, expected):
    assert perform(ToolUse(name, arguments), offered=["exec_command"])[0] == expected


def test_line_ends_are_kept_and_a_near_miss_is_in_doubt(perform):
    def edit(old, text):
        return perform(
            ToolUse("Edit", {"file_path": "a.txt", "old_string": old, "new_string": "x\ny"}), text
        )

    assert edit("a\nb", "a\r\nb\r\nc\r\n")[0] == "x\r\ny\r\nc\r\n"
    assert "only the tool can tell" in edit("if  a:", "if a:\n")[1].doubt
    assert edit("nothing like it", "if a:\n")[1].doubt is None


def test_search_and_replace_keeps_characters_that_only_python_takes_for_line_ends(perform):
    edit = ToolUse("edit", {"path": "a.txt", "search": "two\n", "replace": "'\x1c'\n"})
    assert perform(edit, "'\u2028'\n\f\ntwo")[0] == "'\u2028'\n\f\n'\x1c'\n"


def test_apply_patch_is_no_command_where_the_tool_has_none(perform):
    text, result = perform(Code("sh", f"apply_patch <<'EOF'\n{PATCH}\nEOF"))
    assert (text, result.finished.exit_code) == (TEXT, 127)


def test_an_edit_cannot_follow_a_link_out_of_the_sandbox(perform):
    precious = write("precious", "untouched").absolute()
    (perform.folder / "link").symlink_to(precious)
    perform(ToolUse("write", {"path": "link", "content": "changed"}))
    assert precious.read_text() == "untouched"


def random_edits(count):
    """Yields a file, some of its lines as a model may quote them, and their replacement."""
    chance = random.Random(7)
    for _ in range(count):
        lines = [
            chance.choice(["", "  ", "    "]) + chance.choice(["a", "b", "c = 1", "d"])
            for _ in range(7)
        ]
        start = chance.randrange(6)
        old = lines[start : start + chance.randint(1, 3)]
        old = chance.choice(
            [
                old,
                old,
                [line[2:] for line in old if line[:2] == "  "] or old,
                [f"{line} " for line in old],
                ["z"],
            ]
        )
        yield (
            "\n".join(lines) + chance.choice(["\n", ""]),
            old,
            chance.choice([["new"], ["  new", "more"], []]),
        )


@pytest.mark.slow
def test_search_and_replace_agrees_with_aider(perform, tmp_path):
    cases = [
        (text, *("".join(f"{line}\n" for line in part) for part in parts))
        for text, *parts in random_edits(150)
    ]
    script = (
        "import json, sys; from aider.coders.editblock_coder import replace_most_similar_chunk as edit\n"
        "print(json.dumps([edit(*case) for case in json.load(sys.stdin)]))"
    )
    command = [*offline(tmp_path), release("aider-chat==0.86.1") / "bin/python", "-c", script]
    theirs = json.loads(subprocess.check_output(command, input=json.dumps(cases), text=True))
    for (text, search, replace), expected in zip(cases, theirs, strict=True):
        ours, _ = perform(
            ToolUse("edit", {"path": "a.txt", "search": search, "replace": replace}), text
        )
        assert ours == (expected or text), (text, search, replace)


@pytest.mark.slow
def test_apply_patch_agrees_with_codex(perform, tmp_path):
    codex = next(tools.NPM.glob("node_modules/@openai/codex-*/vendor/**/codex"), None)
    if codex is None:
        pytest.skip("run `make tools`")
    chance = random.Random(8)
    for text, old, new in random_edits(80):
        context = chance.choice([[], [f" {old[0]}"]])
        hunk = [
            chance.choice(["@@", "@@", "@@ a"]),
            *context,
            *(f"-{line}" for line in old[len(context) :]),
            *(f"+{line}" for line in new),
        ]
        hunk += chance.choice([[], [], ["*** End of File"], ["@@", "+last"]])
        patch = "\n".join(["*** Begin Patch", "*** Update File: a.txt", *hunk, "*** End Patch"])
        Path("a.txt").write_text(text)
        subprocess.run(
            [*offline(tmp_path), codex, "--codex-run-as-apply-patch", patch],
            capture_output=True,
            check=False,
        )
        assert perform(ToolUse("apply_patch", patch), text)[0] == Path("a.txt").read_text(), (
            text,
            patch,
        )
