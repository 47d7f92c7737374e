"""What a person sees on a terminal of 80 columns, and what a pipe gets."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

import pytest
from provider import chat
from support import REHEARD, conversation, reheard

LONG_NAME = "scikit-learn__scikit-learn-25500-0123456789"
USAGE = {"prompt_tokens": 9_876_543_210, "completion_tokens": 987_654_321}
USAGE["prompt_tokens_details"] = {
    "cached_tokens": 1_234_567_890,
    "cache_write_tokens": 1_234_567_890,
}
COMMANDS = [
    "runs runs",
    "cost runs --by run,tool,model --details",
    "cost runs --compare model",
    f"analyze runs/{LONG_NAME}0",
    "audit runs",
    "replay runs --all",
    "replay runs --brief",
]


def on_a_terminal(line, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "NO_COLOR")}
    environment |= {"TERM": "xterm", **variables}
    with subprocess.Popen([REHEARD, *line.split()], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end is closed
            while data := os.read(ours, 65536):
                shown += data
    os.close(ours)
    return shown.decode()


@pytest.fixture(autouse=True)
def runs():
    texts = [f"```sh\necho {'long words ' * 20}{number}```" for number in range(3)] + [
        "Let me see."
    ]
    for number, model in enumerate(
        ["gpt-4o-2024-08-06", "a-vendor/a-model-with-no-price-2026-preview"]
    ):
        replies = [chat(text, model, usage=USAGE) for text in texts]
        feedback = ["There was no code block in your reply, so nothing was run. " * 3] * 4
        conversation(
            f"runs/{LONG_NAME}{number}",
            replies,
            feedback,
            model,
            tool="mini-swe-agent",
            task=LONG_NAME,
            result="fail",
            ended="step limit",
        )


@pytest.mark.parametrize("line", COMMANDS)
def test_output_fits_and_is_plain_where_it_should_be(line):
    coloured, plain = on_a_terminal(line), on_a_terminal(line, NO_COLOR="1")
    lines = re.split(r"[\r\n]", re.sub(r"\x1b\[[\d;?]*\w", "", coloured))
    assert [text for text in lines if len(text) > 80] == []
    assert ("\x1b[1m" in coloured, re.search(r"\x1b\[[\d;]*m", plain)) == (True, None)
    piped = reheard(*line.split())
    assert "\x1b" not in piped.stdout + piped.stderr


def test_no_number_is_cut_to_fit():
    numbers = re.compile(r"\$?\d[\d,]*\.\d\d+M?|\d+%")
    shown = numbers.findall(on_a_terminal(COMMANDS[1], NO_COLOR="1").rpartition("Auditing")[2])
    assert set(numbers.findall(reheard(*COMMANDS[1].split()).stdout)) <= set(shown)


def test_long_work_shows_progress():
    assert "Replaying" in on_a_terminal("replay runs")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rep", "replay report"),
        ("cost --form", "--format"),
        ("analyze ab", "abc123"),
        ("audit l", "last"),
    ],
)
def test_bash_completes(home, typed, offered):
    conversation(home / "runs/abc123", ["Hi."])
    script = f"""
        eval "$(_REHEARD_COMPLETE=bash_source reheard)"
        COMP_WORDS=(reheard {typed}) COMP_CWORD={len(typed.split())}
        _reheard_completion reheard; echo "${{COMPREPLY[*]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == offered
