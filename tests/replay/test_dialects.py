"""The dialects of `builtin`, in replies written for these tests."""

import json
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import conversation, reheard_json, write

from reheard.replay import Code, ToolUse, parse
from reheard.replay.builtin import read
from reheard.replay.dialects import dialects, hint_for
from reheard.traces import Tool

BAR, GAP = "\uff5c", "\u2581"
M3 = "]<]minimax[>["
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
    "minimax-m3": '@<invoke name="ls">@<dir>src@</dir>@<depth>2@</depth>@</invoke>'.replace(
        "@", M3
    ),
    "tool-name": f"<tool_name>ls</tool_name>\n<arguments>\n{ARGUMENTS}\n</arguments>",
    "kimi-k3": '<|open|>call tool="ls" index="1"<|sep|>'
    '<|open|>argument key="dir" type="string"<|sep|>src<|close|>argument<|sep|>'
    '<|open|>argument key="depth" type="number"<|sep|>2<|close|>argument<|sep|><|close|>call<|sep|>',
    "gemma": '<|tool_call>call:ls{dir:<|"|>src<|"|>,depth:2}<tool_call|>',
    "cohere": f'<|START_ACTION|>[{{"tool_call_id": "0", "tool_name": "ls", "parameters": {ARGUMENTS}}}]',
    "apertus": f'<|tools_prefix|>[{{"ls": {ARGUMENTS}}}]<|tools_suffix|>',
    "lfm": "<|tool_call_start|>ls(dir='src', depth=2)<|tool_call_end|>",
    "json-tokens": f"<|action_start|> <|plugin|>\n{NAMED}<|action_end|>",
    "functools": f"functools[{NAMED}]",
    "named-tokens": f"<|tool_call:begin|>a1<|tool_call:name|>ls<|tool_call:args|>{ARGUMENTS}",
    "functionary": f">>>ls\n{ARGUMENTS}",
    "calling-tool": f"[Calling tool: ls({ARGUMENTS})]",
    "react": f"Thought: look.\nAction: ls\nAction Input: {ARGUMENTS}",
    "cline": "<list_files>\n<dir>src</dir>\n<depth>2</depth>\n</list_files>",
    "search-replace": "a.py\n```py\n<<<<<<< SEARCH\na\n=======\nb\n>>>>>>> REPLACE\n```",
    "execute": "<tool_name>execute</tool_name><language>sh</language><code>[[ -d x ]] && ls</code>",
    "pre-code": "<pre><code>shell\n[[ -d x ]] && ls\n</code></pre>",
    "language-tag": "<shell>[[ -d x ]] && ls</shell>",
    "fence": "```sh\n[[ -d x ]] && ls\n```",
}
OTHER_CALLS = {
    "cline": ToolUse("list_files", LS[0].arguments),
    "search-replace": ToolUse("edit", {"path": "a.py", "search": "a\n", "replace": "b\n"}),
}


@pytest.mark.parametrize("name", [dialect.name for dialect in dialects()])
def test_each_dialect_is_read_but_not_in_reasoning_or_in_an_example(name):
    text = SAMPLES[name]
    reading = read(text)
    (action,) = reading.actions
    assert reading.dialect == name
    if "[[ -d x ]]" in text:
        assert action.code == "[[ -d x ]] && ls"
    else:
        assert action == OTHER_CALLS.get(name, LS[0])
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
        "Use a <shell> to run it.",
        "<config>\n<path>src</path>\n</config>",
        ">>> print(1)\n{1: 2}",
        "Then call:me{maybe} is no call.",
        '<tool_call>{"name": "bash", "arguments": {"command": "rm -rf /srv/sh',
        '<tool_call>{"name": "bash", "arguments": {"command": }}</tool_call>',
        '<tool_call>{"name": "bash", "arguments": {"command": "5" disk", "b": "c"}}</tool_call>',
        '{"name": "ls", "arguments": {"dir": "src",}',
        "<think>\nPerhaps:\n```sh\nls\n```",
    ],
)
def test_nothing_is_invented(text):
    assert parse(text) == []


@pytest.mark.parametrize(
    "text",
    [
        f"<longcat_tool_call>{NAMED}</longcat_tool_call>",
        f"<TOOLCALL>[{NAMED}]</TOOLCALL>",
        f"<ctrl2>On it.<ctrl3>{NAMED}<ctrl4>",
        f"function call<|role_sep|>\n{NAMED}",
        f"<|message_model|>ls<|content_invoke_tool_json|>{NAMED}<|end_message|>",
        f"<|plamo:begin_tool_name:plamo|>ls<|plamo:end_tool_name:plamo|><|plamo:begin_tool_arguments:plamo|><|plamo:constrain|>json<|plamo:msg|>{ARGUMENTS}",
        f'<{BAR}GCML{BAR}invoke name="ls">{ARGUMENTS}</{BAR}GCML{BAR}invoke>',
        f"<think>It needs a look.<tool_call>{NAMED}</tool_call>",
        f"<tool_call>ls({ARGUMENTS})</tool_call>",
        f"<ls>{ARGUMENTS}</ls>",
        f"ls{ARGUMENTS}",
        "<ls><dir>src</dir><depth>2</depth></ls>",
        "<function_calls>ls(dir='src', depth=2)</function_calls>",
        "<start_function_call>call:ls{dir:<escape>src<escape>,depth:2}<end_function_call>",
        '<function name="ls"><param name="dir"><![CDATA[src]]></param><param name="depth">2</param></function>',
        "<ifm|tool_call>ls\n<ifm|arg_key>dir</ifm|arg_key><ifm|arg_value>src</ifm|arg_value>\n<ifm|arg_key>depth</ifm|arg_key><ifm|arg_type>integer</ifm|arg_type><ifm|arg_value>2</ifm|arg_value></ifm|tool_call>",
        ' to=ls<|channel|>analysis <|constrain|>xml<|message|><rfl:parameter name="dir">\nsrc\n</rfl:parameter><rfl:parameter name="depth">\n2\n</rfl:parameter><|call|>',
    ],
)
def test_families_that_share_a_row(text):
    assert parse(text, tools=[Tool("ls")]) == LS


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"a": "x\\n"', {"a": "x\n"}),
        ('{"a": " x \\n", "b": [1, 2,, ]}', {"a": " x \n", "b": [1, 2]}),
        ('{"a": "x" "b": true}', {"a": "x", "b": True}),
        ('{"a": "print("x", "y")"}', {"a": 'print("x", "y")'}),
        (r'{"a": "grep \d+ x\n"}', {"a": "grep \\d+ x\n"}),
        (r'{"a": "C:\new\src\a.py"}', {"a": r"C:\new\src\a.py"}),
    ],
)
def test_damaged_json_is_repaired_with_its_strings_whole(arguments, expected):
    reading = read(f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>')
    assert (reading.actions, reading.flaw) == ([ToolUse("f", expected)], "damaged arguments")


@pytest.mark.parametrize("name", ["qwen3-coder", "glm", "invoke", "dsml"])
def test_a_missing_closing_tag_costs_no_argument(name):
    for closing in re.finditer(r"</[|\w]*(?:parameter|arg_value)>", text := SAMPLES[name]):
        assert parse(text[: closing.start()] + text[closing.end() :]) == LS


WRITERS = {
    "hermes": lambda text: (
        f"<tool_call>{json.dumps({'name': 'write', 'arguments': {'content': text}})}</tool_call>"
    ),
    "pythonic": lambda text: f"[write(content={text!r})]",
    "gemma": '<|tool_call>call:write{{content:<|"|>{}<|"|>}}<tool_call|>'.format,
    "qwen3-coder": "<function=write>\n<parameter=content>\n{}\n</parameter>\n</function>".format,
    "glm": "<tool_call>write<arg_key>content</arg_key><arg_value>{}</arg_value></tool_call>".format,
    "minimax-m3": f'{M3}<invoke name="write">{M3}<content>{{}}{M3}</content>{M3}</invoke>'.format,
}
CONTENT = [
    "\n",
    "\r\n",
    " ",
    "```sh\nrm -rf x\n```",
    '"',
    "'",
    "\\",
    "}",
    "]",
    ",",
    "é",
    "12",
    "<b>",
]
CONTENT += ["</function>\nx", "<think>", "&amp;", '": "']


@pytest.mark.parametrize("name", WRITERS)
@given(content=st.lists(st.sampled_from(CONTENT), max_size=8).map("".join))
def test_a_files_content_comes_out_exactly(name, content):
    assert parse(WRITERS[name](content)) == [ToolUse("write", {"content": content})]


def test_cline_keeps_markup_in_a_file_and_takes_a_fence_beside_it_for_show():
    content = "<content>a</content>\n<path>b</path>\n```sh\nrm -rf x\n```"
    call = (
        f"<write_to_file>\n<path>a.xml</path>\n<content>\n{content}\n</content>\n</write_to_file>"
    )
    assert parse(f"```py\nx = 1\n```\n{call}") == [
        ToolUse("write_to_file", {"path": "a.xml", "content": content})
    ]


def test_nested_elements_take_their_types_from_the_schema():
    text = '@<invoke name="f">@<at>@<item>@<zip>012@</zip>@<n>3@</n>@</item>@</at>@</invoke>'
    fields = {"zip": {"type": "string"}, "n": {"type": "integer"}}
    schema = {"properties": {"at": {"type": "array", "items": {"properties": fields}}}}
    assert parse(text.replace("@", M3), tools=[Tool("f", "", json.dumps(schema))]) == [
        ToolUse("f", {"at": [{"zip": "012", "n": 3}]})
    ]


def test_code_as_json():
    text = '{"contents": [{"text": "ls", "language": "shell"}]}'
    assert parse(text) == [Code("shell", "ls")]


def test_edits_share_a_file_name_and_keep_their_place_among_shell_blocks():
    block = "<<<<<<< SEARCH\n{}=======\n{}>>>>>>> REPLACE\n".format
    text = (
        f"```py\nshown = 1\n```\n```py\n**a.py**\n{block('a\n', '')}\n{block('', 'b\n')}```\n"
        f"```bash\nmake\n```\n\n```py\n{block('c\n', 'd\n')}```"
    )
    assert parse(text) == [
        ToolUse("edit", {"path": "a.py", "search": "a\n", "replace": ""}),
        ToolUse("edit", {"path": "a.py", "search": "", "replace": "b\n"}),
        Code("bash", "make"),
        ToolUse("edit", {"path": "a.py", "search": "c\n", "replace": "d\n"}),
    ]


@pytest.mark.parametrize("between", ["", "```\n"])
def test_a_file_name_in_a_fence_of_its_own(between):
    text = SAMPLES["search-replace"].replace("a.py\n", f"```py\na.py\n{between}")
    assert parse(text) == [OTHER_CALLS["search-replace"]]


def test_an_underline_in_a_docstring_is_no_divider():
    text = SAMPLES["search-replace"].replace("\na\n", "\n    Notes\n    =====\n")
    assert parse(text)[0].arguments["search"] == "    Notes\n    =====\n"


def test_a_stray_line_after_an_edit_hides_no_later_one():
    text = SAMPLES["search-replace"]
    stray = text.replace("REPLACE\n", "REPLACE\nstray\n")
    assert parse(f"{stray}\n\n{text}") == [OTHER_CALLS["search-replace"]] * 2


def test_each_action_keeps_its_place_in_the_text():
    calls = [f"<tool_call>{NAMED}</tool_call>", SAMPLES["gemma"]]
    text = f"One.\r\n{calls[0]}\r\nTwo.\r\n{calls[1]}\r\n"
    assert [text[start:end] for start, end in read(text).spans] == calls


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
    assert all(0 <= start < end <= len(text) for start, end in read(text).spans)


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


@pytest.mark.parametrize(
    "unit", [*FRAGMENTS[2::4], "<think>a<tool_call>", "```sh\ncat <<E\n```\n", "```sh\nx```\n"]
)
def test_work_grows_no_faster_than_the_reply(unit):
    parse(unit * 2)
    assert steps_to_parse(unit * 400) < 5 * steps_to_parse(unit * 100)
