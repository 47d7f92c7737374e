"""Dialects that a user writes in TOML."""

import os
from pathlib import Path

import pytest
from support import conversation, refusal, reheard_json, write

from reheard.common.errors import InputError
from reheard.replay import Code, ToolUse
from reheard.replay.dialects.user_dialects import load

BRACKETS = """
[[dialect]]
name = "brackets"
call = "⟦use {name}⟧ {arguments} ⟦end⟧"
argument = "{key} ⇒ {value}"
"""
CALL = ToolUse("bash", {"command": "ls -l", "dir": "src"})


@pytest.mark.parametrize(
    ("table", "text", "action"),
    [
        (BRACKETS.split("\n", 3)[3], "⟦use bash⟧ command ⇒ ls -l\ndir ⇒ src ⟦end⟧ Done.", CALL),
        (
            'call = "@{name}: {arguments}"\nargument = "[{key}]{value}[/{key}]"',
            "@bash: [command]ls -l[/command] [dir]src[/dir]",
            CALL,
        ),
        ('call = "@{name} {arguments} @@"', '@bash {"command": "ls -l", "dir": "src"} @@', CALL),
        ('call = "%% {json}"', '%% {"tool": "ls", "args": {}}', ToolUse("ls", {})),
        ('call = "RUN {language}: {code} END"', "RUN sh:\nls\nEND", Code("sh", "ls")),
        ('call = "$( {code} )$"\nlanguage = "sh"', "$( ls )$", Code("sh", "ls")),
    ],
)
def test_a_template_reads_its_calls(table, text, action):
    (dialect,) = load(write("d.toml", f'[[dialect]]\nname = "own"\n{table}'))
    found = dialect.read(text, dialect.marker.search(text))
    assert (found.actions, text[found.end :].strip(" Done.")) == ([action], "")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "it needs a call"),
        ("call = 1", "put call in quotes"),
        ('cal = "x"', "did you mean call?"),
        ('call = "x {name}"', "must hold {arguments} or {json} or {code}, once"),
        ('call = "{name} {arguments}"', "must begin with fixed text"),
        ('call = "x {arguments}"', "one {name} before {arguments}"),
        ('call = "x {code}"', "the key language"),
        ('call = "x {name} {arguments}"\nargument = "={value}"', "one {key} before {value}"),
    ],
)
def test_a_bad_template_is_named(table, message):
    with pytest.raises(InputError) as raised:
        load(write("d.toml", f'[[dialect]]\nname = "own"\n{table}'))
    assert message in str(raised.value)


def test_commands_read_the_stores_file_or_the_one_that_is_named(monkeypatch):
    conversation("run", ["⟦use bash⟧ command ⇒ ls ⟦end⟧"])
    assert reheard_json("audit", "run") == []
    write(Path(os.environ["REHEARD_HOME"], "dialects.toml"), BRACKETS)
    assert [(row["kind"], row["dialect"]) for row in reheard_json("audit", "run")] == [
        ("dropped", "brackets")
    ]
    monkeypatch.setenv("REHEARD_DIALECTS", "gone.toml")
    assert "there is no gone.toml" in refusal("audit", "run")
