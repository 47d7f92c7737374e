import pytest
from provider import chat
from support import conversation, reheard, reheard_json

from reheard.replay.audit import audit

LS, PWD, CAT = (f"```sh\n{command}\n```" for command in ("ls", "pwd", "cat a"))
OPEN, OTHER_OPEN = "```sh\nmake", "```sh\nmake test"
HERMES = '<tool_call>{"name": "ls", "arguments": {}}</tool_call>'
TOOLS = [{"type": "function", "function": {"name": "ls"}}]


def found(*arguments, **options):
    return [(one.seq, one.kind) for one in audit(conversation("run", *arguments, **options))]


@pytest.mark.parametrize("complaint", ["I found no code block in your reply.", "Réessayez.", "E42"])
def test_a_rejection_is_what_does_not_look_like_a_result(complaint):
    assert found([LS, OPEN, PWD, "Done."], ["[exit 0]\na.py", complaint, "[exit 0]\n/src"]) == [
        (2, "dropped")
    ]


def test_with_bare_output_a_rejection_is_the_same_words_for_different_actions():
    canned = "Bitte versuchen Sie es noch einmal."
    assert found([LS, OPEN, OTHER_OPEN, "Done."], ["a.py", canned, canned]) == [
        (2, "dropped"),
        (3, "dropped"),
    ]


def test_a_lenient_harness_drops_nothing():
    results = ["[exit 0]", "[exit 0]", "[exit 0]", "[exit 1]\nerror: invalid format in block 3"]
    assert found([LS, OPEN, OTHER_OPEN, CAT, OPEN], results) == []


def test_a_well_formed_block_can_be_rejected_too():
    feedback = ["Output: a.py", "No action was found. Use a bash block.", "Output: /"]
    assert found([LS, "```python\nprint(1)\n```", PWD], feedback) == [(2, "dropped")]


def test_an_action_that_ended_the_run_unread():
    assert found([LS, "<tool_call:ab12cd>shell\nls\n</tool_call:ab12cd>"]) == [(2, "dropped")]


def test_an_error_that_the_parser_made():
    error = '  File "<stdin>", line 2\n    ``````sh\n    ^\nSyntaxError: invalid syntax'
    assert found(["```python\nx = 1\n``````sh\nls\n```", "Done."], [error]) == [(1, "parser-error")]


def test_a_call_written_as_text_when_tools_were_offered():
    assert found([HERMES, f"Run it with:\n{LS}"], tools=TOOLS) == [(1, "text-call")]


def test_stalls_loops_and_token_limits():
    replies = [LS, LS, CAT, CAT, chat(OPEN, finish_reason="length"), "Let me try another way."]
    feedback = [
        "exit code 0",
        "exit code 0",
        "exit code 1 in 3 ms",
        "exit code 1 in 4 ms",
        "exit code 0",
    ]
    assert found(replies, feedback) == [(4, "loop"), (5, "truncated"), (6, "stall")]


def test_causes_rank_by_dollars_and_then_by_tokens():
    conversation("runs/free", [HERMES, HERMES + " ", "Let me see."], model="hy3-free", tools=TOOLS)
    conversation("runs/paid", [chat("x", finish_reason="length")])
    assert [line.split()[0] for line in reheard("audit", "runs").stdout.split("\n")[3:6]] == [
        "truncated",
        "text-call",
        "stall",
    ]
    first = reheard_json("audit", "runs")[0]
    assert (
        first.items()
        >= {"run": "free", "round": 1, "dialect": "hermes", "kind": "text-call"}.items()
    )
    assert reheard_json("analyze", "runs/paid")[0]["findings"] == ["truncated"]
