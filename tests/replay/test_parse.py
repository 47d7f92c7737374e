"""`builtin` and `commonmark`, on replies written for these tests."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import conversation, reheard_json, write

from reheard.replay import Code, ToolUse, is_stall, parse
from reheard.replay.builtin import parse_commonmark
from reheard.replay.dialects import hint_for
from reheard.traces import Tool


def blocks(text, **options):
    return [(action.language, action.code) for action in parse(text, **options)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("```python\na\n``````sh\nb\n```", [("python", "a"), ("sh", "b")]),
        ("```sh\na\n``````sh\nb\n`````````py\nc\n``````", [("sh", "a"), ("sh", "b"), ("py", "c")]),
        ("```sh\na``````sh\nb```", [("sh", "a"), ("sh", "b")]),
        ("```sh\na\n``` ```py\nb\n```", [("sh", "a"), ("py", "b")]),
        (
            "```sh\ncat <<E\nx\nE```\nThen:\n```sh\ncat <<E\ny\nE\n```",
            [("sh", "cat <<E\nx\nE"), ("sh", "cat <<E\ny\nE")],
        ),
        ("```sh\nls```\nThat lists them.", [("sh", "ls")]),
        ("Go.\n```sh\nls\npwd", [("sh", "ls\npwd")]),
        ("```sh\na\n``````\nprose", [("sh", "a")]),
        ("```sh\na\n```python\nb\n```", [("sh", "a\n```python\nb")]),
        ("```sh\necho x```\nls\n```", [("sh", "echo x```\nls")]),
        ("````sh\na\n``````sh\nb\n````", [("sh", "a\n``````sh\nb")]),
        ("```py\ns = '''\n``````sh\n'''\n```", [("py", "s = '''\n``````sh\n'''")]),
        ("```sh\ncat <<E\n```\nx\n```\nE\n```", [("sh", "cat <<E\n```\nx\n```\nE")]),
        (
            "```sh\ncat <<E\nx\n```\n```sh\ncat <<E\nE\n```",
            [("sh", "cat <<E\nx"), ("sh", "cat <<E\nE")],
        ),
        (
            '```py\nq = \'"""\'\n```\n```py\nr = \'"""\'\n```',
            [("py", 'q = \'"""\''), ("py", 'r = \'"""\'')],
        ),
        ("Look.```sh\r\nls\r\n```\r\n", [("sh", "ls")]),
        ("- a\n  - b\n\n    ```sh\n    ls\n    ```", [("sh", "ls")]),
        (
            "```py\nprint('<think>')\n```\n```sh\nls\n```",
            [("py", "print('<think>')"), ("sh", "ls")],
        ),
        ("I drop the <think> tag first.\n```sh\nls\n```", [("sh", "ls")]),
        (
            "```sh\necho '<function=rm></function>'\n```",
            [("sh", "echo '<function=rm></function>'")],
        ),
        ("  ```sh\n\tmake\n  ```", [("sh", "\tmake")]),
        ("Let me see what it looks like:\n<execute_bash>\ncat a", [("bash", "cat a")]),
        ("Let me see the output:\n```\nmake\n```", [("", "make")]),
    ],
)
def test_fences(text, expected):
    assert blocks(text) == expected


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("```sh\nls\n```\n```sh\nrm -rf /tmp/bu", 1),
        ("```sh\nls\n``````sh\nrm -rf /tmp/bu", 1),
        ("<execute_bash>\nrm -rf /tmp/bu", 0),
        ("<function=bash>\n<parameter=command>\nrm -rf /tmp/bu", 0),
        ("<tool_call:ab12cd>shell\nrm -rf /tmp/bu", 0),
    ],
)
def test_a_reply_that_was_cut_off_never_yields_its_unfinished_action(text, kept):
    assert (len(parse(text, cut_off=True)), len(parse(text))) == (kept, kept + 1)


LINES = st.sampled_from(
    [
        "```sh",
        "```",
        "````",
        "````py",
        "~~~sh",
        "~~~",
        "  ```sh",
        "   ```",
        "    ```",
        "``` sh x",
        "```a`b",
        "ls",
        "  cd",
        "",
        "``````sh",
        "x```",
    ]
)


@given(st.lists(LINES, max_size=12).map("\n".join))
def test_commonmark_agrees_with_a_reference_implementation(text):
    fences = [token for token in MarkdownIt().parse(text) if token.type == "fence"]
    expected = [
        ((f.info.split() or [""])[0], f.content.strip()) for f in fences if f.content.strip()
    ]
    assert [(action.language, action.code.strip()) for action in parse_commonmark(text)] == expected


CODE = st.lists(
    st.sampled_from(["ls -l", "x = `y`", "  print(1)", "# <b>"]), min_size=1, max_size=3
)


@given(st.lists(st.tuples(CODE, st.sampled_from(["\n```\n", "\n```", "```\n", "```"])), min_size=1))
def test_any_gluing_of_blocks_reads_as_the_clean_reply(pieces):
    pieces = [("\n".join([*lines, "end"]), close) for lines, close in pieces]
    text = "".join(f"```sh\n{code}{close}" for code, close in pieces)
    assert blocks(text) == [("sh", code) for code, _ in pieces]


BAR, GAP = "\uff5c", "\u2581"
LS = [ToolUse("ls", {"dir": "src", "depth": 2})]
ARGUMENTS = '{"dir": "src", "depth": 2}'
NAMED = f'{{"name": "ls", "arguments": {ARGUMENTS}}}'
SAMPLES = {
    "hermes": f"On it.\n<tool_call>\n{NAMED}\n</tool_call>",
    "mistral": f"[TOOL_CALLS]ls[ARGS]{ARGUMENTS}",
    "deepseek-tokens": f"<{BAR}tool{GAP}call{GAP}begin{BAR}>function<{BAR}tool{GAP}sep{BAR}>ls\n```json\n{ARGUMENTS}\n```",
    "kimi-k2": f"<|tool_call_begin|>functions.ls:3<|tool_call_argument_begin|>{ARGUMENTS}",
    "harmony": f"<|channel|>commentary to=functions.ls <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    "bare-json": f"Calling it.\n{NAMED}",
    "llama-python-tag": "<|python_tag|>ls.call(dir='src', depth=2)<|eom_id|>",
    "pythonic": "[ls(dir='src', depth=2)]",
    "qwen3-coder": "<function=ls>\n<parameter=dir>\nsrc\n<parameter=depth>\n2\n</parameter>\n</function>",
    "invoke": '<invoke name="ls"><parameter name="dir">src</parameter>\n<parameter name="depth">2</parameter></invoke>',
    "dsml": '<|DSML|invoke name="ls"><|DSML|parameter name="dir" string="true">src</|DSML|parameter>'
    '<|DSML|parameter name="depth" string="false">2</|DSML|parameter></|DSML|invoke>',
    "glm": "<tool_call>ls<arg_key>dir</arg_key><arg_value>src</arg_value>"
    "<arg_key>depth</arg_key><arg_value>2</arg_value></tool_call>",
    "hash-tagged": "<tool_call:0a1b2c>shell\n<tool_call:0a1b2c>![CDATA[\n[[ -d x ]] && ls\n]]</parameter>",
    "openhands": "<execute_bash>\n[[ -d x ]] && ls\n</execute_bash>",
    "smolagents-code": "Thought: go.\n<code>\n[[ -d x ]] && ls\n</code>",
    "fence": "```sh\n[[ -d x ]] && ls\n```",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_each_dialect_is_read_but_not_in_reasoning_or_in_an_example(name):
    text = SAMPLES[name]
    (action,) = parse(text)
    assert action == LS[0] or action.code == "[[ -d x ]] && ls"
    assert parse(f"<think>\n{text}\n</think>\nNo need.") == []
    assert parse(f"{text}\n</think>No need.") == []
    assert parse(f"The syntax:\n`````text\n{text}\n`````") == []


@pytest.mark.parametrize(
    "text",
    [
        "The run printed:\n```\nok\n```",
        "```diff\n-a\n+b\n```",
        "Use ```sh to open a block.",
        "    ```sh\n    indented code\n    ```",
        f"Write `<tool_call>{NAMED}</tool_call>` to call.",
        f"Models emit <tool_call>{NAMED}</tool_call> when they call.",
        f"For example:\n<tool_call>\n{NAMED}\n</tool_call>",
        f"The API returned:\n```json\n{NAMED}\n```\nSo it works.",
        '{"name": "ls", "description": "Lists", "parameters": {"type": "object", "properties": {}}}',
        "The tags <execute_bash> and </execute_bash> wrap commands.",
        "<pre>\n<code>\nx = 1\n</code>\n</pre>",
        "<code>x</code> is the variable.",
        "[reset(now=True)](docs/api.md) explains it.",
        "[__import__(name=open('x'))]",
        "A call starts with <function=NAME> and ends later.",
        "The <|python_tag|> token is special.",
    ],
)
def test_nothing_is_invented(text):
    assert parse(text) == []


def test_a_fence_inside_a_call_is_an_argument():
    text = "<function=write>\n<parameter=content>\n```sh\nls </parameter> x\n```\n</parameter>\n</function>"
    assert parse(text) == [ToolUse("write", {"content": "```sh\nls </parameter> x\n```"})]


def test_a_search_replace_block_is_an_edit():
    text = "a.py\n```python\n<<<<<<< SEARCH\n```\n=======\n\n  b\n>>>>>>> REPLACE\n```"
    assert parse(text) == [
        ToolUse("edit", {"path": "a.py", "search": "```\n", "replace": "\n  b\n"})
    ]


def test_the_models_own_dialect_comes_first_and_then_fences():
    text = f"```sh\npwd\n```\n{SAMPLES['glm']}"
    assert (parse(text, "z-ai/GLM-4.6"), parse(text, "gpt-5")) == (LS, [Code("sh", "pwd")])
    assert "<arg_key>" in hint_for("glm-4.6")


def test_the_schema_gives_arguments_their_types():
    schema = '{"properties": {"dir": {"type": "array"}, "depth": {"type": ["string", "null"]}}}'
    text = SAMPLES["glm"].replace("src", "['a']")
    assert parse(text, tools=[Tool("ls", "", schema)]) == [
        ToolUse("ls", {"dir": ["a"], "depth": "2"})
    ]


def test_another_package_adds_a_dialect(monkeypatch, tmp_path):
    write(
        "site/shout.py",
        """
        import re
        from reheard.replay import Code
        from reheard.replay.dialects import Dialect, Found
        SHOUT = Dialect(
            name="shout", marker=re.compile("RUN (.+)"), hint="Write RUN and a command.",
            read=lambda text, marker: Found([Code("sh", marker[1])], marker.end()),
        )
        """,
    )
    write("site/shout-1.dist-info/METADATA", "Name: shout\nVersion: 1\n")
    write("site/shout-1.dist-info/entry_points.txt", "[reheard.dialects]\nshout = shout:SHOUT\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    conversation("run", ["RUN ls"])
    assert reheard_json("replay", "run")["runs"][0]["rounds"][0]["cause"] == "shout call"


FRAGMENTS = [text[:end] for text in SAMPLES.values() for end in (12, 25, 40, 70)]
FRAGMENTS += [
    "```",
    "~~~",
    "\n",
    "> ",
    "<think>",
    "</think>",
    "<<E\n",
    "'''",
    '"',
    "{",
    "[",
    " ",
    "`",
]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5)).map("".join))
def test_any_text_parses_to_actions(text):
    assert all(isinstance(action, Code | ToolUse) for action in parse(text))
    assert is_stall(text) in (True, False)


def steps_to_parse(text):
    steps = 0

    def count(frame, event, argument):
        nonlocal steps
        steps += 1

    sys.setprofile(count)
    try:
        parse(text)
    finally:
        sys.setprofile(None)
    return steps


@pytest.mark.parametrize("unit", [*FRAGMENTS[2::4], "```sh\ncat <<E\n```\n", "```sh\nx```\n"])
def test_work_grows_no_faster_than_the_reply(unit):
    parse(unit * 2)
    assert steps_to_parse(unit * 800) < 5 * steps_to_parse(unit * 200)


@pytest.mark.parametrize(
    "text",
    [
        "Let me start by exploring the repository.",
        "The import fails in cli.py. I\u2019m going to trace where it is defined.",
        "That fixed the first test. Next, I need to handle the empty case.",
        "My plan, which I will carry out now:\n1. Read the config\n2. Patch the loader",
        "Here is the corrected function:",
        "Checking the lock file.",
        "Why does it fail? Let me look at the logs.",
        "**Next:** run the migrations.",
        "<think>I should grep for it.</think>",
        "Okay. Time to run the suite!",
        "First I'll reproduce the bug. That should show where the value is lost.",
    ],
)
def test_stalls(text):
    assert is_stall(text)


@pytest.mark.parametrize(
    "text",
    [
        "I fixed the off-by-one error, and all 14 tests pass.",
        "Should I also update the docs?",
        "I'll need the staging password. Please add it to the vault.",
        "The patch is in. I'll leave the refactoring for another day.",
        "Let me summarise: the cache key ignored the locale.",
        "Running `make test` now gives no failures.",
        "Done. If you want, I'll add a changelog entry.",
        "Let me look.\n```sh\nls\n```",
        "42",
        "I should note that the cache is not cleared on logout.",
        "Parsing now handles empty input.",
        "I need to know which branch to use.",
    ],
)
def test_not_stalls(text):
    assert not is_stall(text)
