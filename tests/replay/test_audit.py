import json

import pytest
from provider import chat
from support import (
    JUNE_2025,
    conversation,
    exchange,
    make_run,
    refusal,
    reheard,
    reheard_json,
    write,
)

from reheard.analysis.audit import audit_runs
from reheard.replay.audit import audit
from reheard.traces import find_runs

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


SCHEMA = {
    "type": "object",
    "properties": {"command": {"type": "string"}, "timeout": {"type": "integer"}},
    "required": ["command"],
    "additionalProperties": False,
}
DONE = ({"content": "It is Monday."}, "")


def call(name="Bash", arguments=None, **fields):
    function = {"name": name, "arguments": arguments or json.dumps(fields)}
    return {"tool_calls": [{"id": "call_1", "type": "function", "function": function}]}


def native_run(rounds, schema=SCHEMA, task="What day is it?", folder="run", model="gpt-4o"):
    """A run with native tools, from pairs of the model's message and the tool's answer."""
    tools = [
        {"type": "function", "function": {"name": "Bash", "parameters": schema}},
        {"type": "function", "function": {"name": "Edit"}},
    ]
    messages, exchanges = [{"role": "user", "content": task}], []
    for number, (message, answer) in enumerate(rounds):
        body = chat("", model)
        message = body["choices"][0]["message"] = {"role": "assistant", **message}
        request = {"model": model, "messages": list(messages), "tools": tools}
        exchanges.append(exchange(request, body, started=JUNE_2025 + number))
        sender = {"role": "tool", "tool_call_id": "call_1"} if "tool_calls" in message else {}
        messages += [message, {"role": "user", "content": answer} | sender]
    return make_run(folder, exchanges)


def kinds(*arguments, **options):
    return [(one.seq, one.kind) for one in audit(native_run(*arguments, **options))]


def test_each_bad_call_has_its_cause():
    calls = [
        call("Shell", command="date"),
        call(cmd="date"),
        call(arguments='{"command": "da'),
        call(command="date", timeout="soon"),
        call(command="date", why="to know"),
    ]
    run = native_run([*((one, "Error.") for one in calls), (calls[-1], "Mon"), DONE])
    assert [(one.kind, one.detail) for one in audit(run)] == [
        ("bad-call", "unknown tool Shell"),
        ("bad-call", "Bash: 'command' is a required property"),
        ("bad-call", "Bash: arguments are not JSON"),
        ("bad-call", "Bash: timeout is not of type integer"),
        ("bad-call", "Bash: Additional properties are not allowed ('why' was unexpected)"),
    ]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"type": "STRING"}, []),
        ({"type": "INTEGER"}, [(1, "bad-call")]),
        ({"type": "no such type"}, []),
        ({"pattern": "^(a+)+$"}, []),
    ],
)
def test_schemas_as_tools_write_them(rule, expected):
    rounds = [(call(command="a" * 50 + "!"), "Error."), DONE]
    assert kinds(rounds, {"properties": {"command": rule}}) == expected


def test_a_schemas_reference_is_never_fetched(provider):
    assert kinds([(call(command="date"), "Mon"), DONE], {"$ref": provider.url}) == []
    assert provider.connections == 0


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("⟦use Bash⟧ command ⇒ date ⟦end⟧", "⟦use Bash⟧ command ⇒ …"),
        ("I will ask.\nTool: Bash\ncommand: date", "Bash command: …"),
        ('On it. Bash(command="date")', "Bash(command= …"),
        ('<act do="Bash" command="date"/>', '<act do="Bash" command= …'),
        ("@@Bash@@\n[command]date[/command]", "@@Bash@@ [command] …"),
        ("```yaml\nuse: Bash\nwith:\n  command: date\n```", "Bash with: command: …"),
    ],
)
def test_a_form_that_no_dialect_reads_is_shown(text, form):
    (finding,) = audit(native_run([({"content": text}, "")]))
    assert (finding.kind, finding.detail) == ("text-call", f"unknown form: {form}")


@pytest.mark.parametrize(
    "text",
    [
        "The Bash tool takes a command and a timeout.",
        "I ran Bash with the command: date. It is Monday.",
        "Bash: command not found",
        "Write `Bash(command='date')` to call it.",
        "- Bash: command: what to run, timeout: how long",
        "For example:\nBash(command='date')",
        "It is used so:\n```python\nBash(command='date')\n```",
        "The page now holds:\n<code>\nnpm install\n</code>",
        '{"name": "Ada", "arguments": {"for": 1}}',
    ],
)
def test_prose_that_mentions_a_tool_is_left_alone(text):
    assert kinds([(call(command="date"), "Mon"), ({"content": text}, "")]) == []


QWEN = "<function=Bash>\n<parameter=command>\ndate\n</parameter>\n</function>"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"content": "", "reasoning_content": QWEN}, [(1, "text-call")]),
        ({"content": f"<think>{QWEN}</think>"}, [(1, "text-call")]),
        ({"content": "It is Monday.", "reasoning_content": QWEN}, []),
        ({"content": "", "reasoning_content": "Hm."}, [(1, "empty")]),
        ({"content": " \n"}, [(1, "empty")]),
    ],
)
def test_replies_that_say_nothing(message, expected):
    assert kinds([(message, "")]) == expected


def test_results_may_come_as_the_users_words():
    reply = chat("")
    reply["choices"][0]["message"] |= call("ls")
    assert found([reply, HERMES, "Done."], ["Observation:\na.py"] * 2, tools=TOOLS) == []
    complaint = ["No action was found in your reply."]
    assert audit(conversation("other", [reply, "Done."], complaint))[0].kind == "dropped"


A, B = call(command="make"), call(command="make clean")
SLEEP = call(command="sleep 5; status")


@pytest.mark.parametrize(
    ("rounds", "loops"),
    [
        ([(A, "Error: no"), (B, "ok")] * 3, [3, 4, 5, 6]),
        ([(A, "ok"), (B, "ok")] * 3, [5, 6]),
        ([(A, "ok")] * 2, []),
        ([(A, f"{n} failed") for n in (4, 3, 2, 1)], []),
        ([(SLEEP, "running")] * 5, []),
        ([({"content": "All is well."}, "Call submit.")] * 5, [3, 4, 5]),
        ([step for n in "abc" for step in [(call(command=n), "ok"), (A, "Error: no")]], []),
    ],
)
def test_a_loop_repeats_steps_and_their_results(rounds, loops):
    assert kinds([*rounds, DONE]) == [(round, "loop") for round in loops]


def test_a_round_counts_once():
    assert kinds([*[(call("Shell"), "Error: no")] * 3, DONE]) == [
        (round, "bad-call") for round in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("String to replace not found in file.", "the text to replace is not in the file"),
        ("Found 3 matches of the string.", "the text to replace is not unique"),
        ("Error: it is a folder", "the tool refused the edit"),
        ("The file has been updated:\n1 raise Error('text not found')", None),
    ],
)
def test_a_failed_edit_has_its_cause(result, cause):
    run = native_run([(call("Edit", old="a"), result), (call(command="grep x"), result), DONE])
    assert [one.detail for one in audit(run)] == ([cause] if cause else [])


@pytest.mark.parametrize(
    ("command", "diff", "words", "expected"),
    [
        ("cat a.py | head", None, "I fixed the bug.", [(2, "no-change")]),
        ("cat b.py > a.py", None, "I fixed the bug.", []),
        ("sed -i s/x/y/ a.py", "", "I fixed the bug.", [(2, "no-change")]),
        ("cat a.py", "+y", "I fixed the bug.", []),
        ("cat a.py", "", "I have not changed it: the bug was already fixed.", []),
    ],
)
def test_a_claim_of_a_change_that_was_not_made(command, diff, words, expected):
    run = native_run([(call(command=command), "ok"), ({"content": words}, "")])
    if diff is not None:
        write("run/final.diff", diff)
    assert [(one.seq, one.kind) for one in audit(run)] == expected


@pytest.mark.parametrize(
    ("task", "expected"), [("Fix the parser.", [(1, "stall")]), ("Can I fix the parser?", [])]
)
def test_a_run_that_was_asked_for_work_and_only_spoke(task, expected):
    assert kinds([({"content": "Zaraz sprawdzę ten plik."}, "")], task=task) == expected


@pytest.mark.parametrize(
    ("reply", "feedback", "expected"),
    [
        ("```sh\nls\n``````python\nx\n```", "sh: 2: Syntax error: word unexpected", "parser-error"),
        ("<answer>\nx = 1\n</answer>", "    <answer>\n    ^\nSyntaxError: invalid", "parser-error"),
        (CAT, 'def f():\n    """Raises SyntaxError for\n    ```py\n    """', None),
        (CAT, "error: failed to parse manifest at `Cargo.toml`", None),
        (CAT, "I couldn't find an action there.", "dropped"),
    ],
)
def test_whose_error_it_is(reply, feedback, expected):
    assert found([reply, "Done."], [feedback]) == ([(1, expected)] if expected else [])


def test_a_last_action_in_the_dialect_that_the_prompt_teaches_has_run():
    system = {"role": "system", "content": "Write code so:\n<code>\nprint(1)\n</code>"}
    request = {"model": "gpt-4o", "messages": [system, {"role": "user", "content": "Add."}]}
    assert (
        audit(make_run("run", [exchange(request, chat("<code>\nfinal_answer(2)\n</code>"))])) == []
    )


def test_rates_and_dollars_by_model():
    native_run([(call("Shell"), "No."), ({"content": ""}, "Go on."), (A, "ok"), DONE], folder="r/a")
    native_run([DONE], folder="r/b", model="gpt-4o-mini")
    native_run([(call("Shell"), "No."), DONE], folder="r/c", model="unlisted")
    each = reheard_json("cost", "r/a")[0]["cost_usd"] / 4
    rows = reheard_json("audit", "r", "--by", "model")
    assert [(r["model"], r["kind"], r["wasted"], r["rate"], r["cost_usd"]) for r in rows] == [
        ("gpt-4o", "any", 2, 0.5, pytest.approx(2 * each)),
        ("gpt-4o", "bad-call", 1, 0.25, pytest.approx(each)),
        ("gpt-4o", "empty", 1, 0.25, pytest.approx(each)),
        ("gpt-4o-mini", "any", 0, 0, 0),
        ("unlisted", "any", 1, 0.5, None),
        ("unlisted", "bad-call", 1, 0.5, None),
    ]
    result = audit_runs(find_runs("r"))
    assert (result.rounds, result.wasted.calls, result.findings[1].kind) == (7, 3, "empty")


def test_a_trace_that_cannot_be_read_is_no_clean_bill():
    conversation("runs/sound", ["Done."])
    conversation("runs/damaged", ["Done."]).trace.write_text("{not json\n")
    assert "no reply that can be read" in reheard("audit", "runs/damaged", code=2).stderr
    assert "left out: 1 run with no reply" in reheard("audit", "runs").stderr
    assert "kind is a column" in refusal("audit", "runs/sound", "--by", "kind")
