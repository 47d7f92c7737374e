"""The built-in dialects. A family is one row: its marker, its models, and a sample call.

A marker that captures `name` is followed by that tool's arguments, and any other by whole calls.
`calls.read_call` reads both, so only a family with a notation of its own names a reader.
"""

import re
from collections.abc import Callable

from reheard.replay.dialects import calls, code_tags, hash_tagged, json_calls, pythonic, tagged
from reheard.replay.dialects.base import LANGUAGES, NAME, Dialect, Found
from reheard.replay.dialects.calls import BAR, PREFIX, SUFFIX
from reheard.replay.dialects.hash_tagged import HASH

_NAME = f"(?P<name>{NAME})"
_QUOTED_NAME = rf"""\s*+name\s*+=\s*+["']?{_NAME}(?:<\|message\|>)?["']?[^<>]{{0,80}}+>"""
_GAP = "[_\u2581]"  # DeepSeek's tokens use a look-alike of _
_SEP = rf"<{BAR}tool{_GAP}sep{BAR}>"
_CALLS_FOLLOW = rf"\s*+(?=[{{\[]|```|{NAME}\()"
_JSON = '{"command": "..."}'
_CALL = f'{{"name": "bash", "arguments": {_JSON}}}'
_CLINE_TOOLS = (
    "execute_command|read_file|write_to_file|replace_in_file|apply_diff|insert_content"
    "|search_and_replace|search_files|codebase_search|list_files|list_code_definition_names"
    "|browser_action|web_fetch|web_search|use_mcp_tool|access_mcp_resource|ask_followup_question"
    "|attempt_completion|new_task|switch_mode|plan_mode_respond|update_todo_list|read"
)


def _row(
    name: str,
    clue: str,
    marker: str,
    sample: str,
    models: str = "",
    read: Callable[[str, re.Match[str]], Found] = calls.read_call,
    hint: str = "",
) -> Dialect:
    return Dialect(
        name=name,
        marker=re.compile(marker),
        read=read,
        hint=hint or f"To act, write {sample}",
        models=tuple(f"*{pattern}*" for pattern in models.split()),
        clue=clue,
    )


CLINE = _row(
    "cline",
    "<",
    rf"<(?P<name>{_CLINE_TOOLS})>(?=\s*+(?:<\w++>|\{{))",
    "<execute_command><command>...</command></execute_command>",
    read=calls.read_element,
)

# Where two claim a model or begin at one place, the more particular comes first.
FAMILIES = (
    _row(
        "hash-tagged",
        "<tool_call:",
        rf"<tool_call{HASH}>{_NAME}?(?:<tool_sep{HASH}>|(?=[ \t\r]*+[\n<{{]))",
        "<tool_call:0a1b2c>shell\n...\n</tool_call:0a1b2c>",
        "hy3",
        hash_tagged.read,
        hint="To act, write a fenced code block tagged sh or python. Do not use tool-call tags.",
    ),
    _row(
        "qwen3-coder",
        "<function",
        rf"""<function\s?=\s?["']?{_NAME}["']?(?:\s?>|(?=\s*+[<{{(]))""",
        "<function=bash><parameter=command>...</parameter></function>",
        "qwen3*coder qwen3.[5-9] qwen[4-9] seed-oss nemotron-3 mimo step-3.[5-9] zaya",
    ),
    _row(
        "minimax-m3",
        "]<]minimax",
        rf"{tagged.MINIMAX_PREFIX}<invoke{_QUOTED_NAME}",
        ']<]minimax[>[<invoke name="bash">]<]minimax[>[<command>...]<]minimax[>[</command>'
        "]<]minimax[>[</invoke>",
        "minimax-m[3-9]",
        tagged.read_minimax,
    ),
    _row(
        "dsml",
        "ML",
        rf"<{BAR}{{1,2}}+[A-Z]{{2}}ML{BAR}{{1,2}}+ ?invoke{_QUOTED_NAME}",
        '<|DSML|invoke name="bash"><|DSML|parameter name="command" string="true">...'
        "</|DSML|parameter></|DSML|invoke>",
        "deepseek-v3.[2-9] deepseek-v[4-9] gigachat3.[5-9]",
        hint="To act, invoke the tool bash with the parameter command.",
    ),
    _row(
        "invoke",
        "name",
        rf"<(?:\w{{1,20}}+:)?(?:invoke|function|tool_call|tool){_QUOTED_NAME}",
        '<invoke name="bash"><parameter name="command">...</parameter></invoke>',
        "minimax minicpm5 muse step3 dots",
    ),
    _row(
        "execute",
        "<language>",
        r"<(?:tool_name>execute</tool_name|tool_call)>\s*+(?:<tool_args>\s*+)?"
        r"<language>(?P<language>\w++)</language>\s*+<code>",
        "<tool_name>execute</tool_name><language>sh</language><code>...</code>",
        read=code_tags.read_labelled,
    ),
    _row(
        "tool-name",
        "name>",
        rf"<(?:tool_name|tool_call>\s*+<name)>\s*+{_NAME}\s*+</(?:tool_)?name>\s*+"
        r"(?:<(?:tool_args|arguments|parameters)>|(?=<))",
        f"<tool_name>bash</tool_name><arguments>{_JSON}</arguments>",
    ),
    _row(
        "glm",
        "<",
        rf"<(?:{PREFIX}tool_?call|user(?=>\S++\s*+<arg_key>))>\s*+{_NAME}"
        rf"(?:\s*+<tool_sep>|(?=\s*+(?:[{{(]|```|\\n|</?{PREFIX}(?:arg_key|tool_call))| \w++=))",
        "<tool_call>bash<arg_key>command</arg_key><arg_value>...</arg_value></tool_call>",
        "glm laguna longcat ling-3 iquest k2-horizon",
    ),
    _row(
        "hermes",
        "<",
        rf"<{PREFIX}(?:tool_calls?|TOOLCALL|function_calls?|tool_use){SUFFIX}>{_CALLS_FOLLOW}",
        f"<tool_call>{_CALL}</tool_call>",
        "hermes qwen qwq ernie jamba hunyuan granite-4 nemotron olmo-3 apriel",
    ),
    _row(
        "mistral",
        "[TOOL_CALLS",
        rf"\[TOOL_CALLS]?\s*+(?:{_NAME}(?:\[CALL_ID]\w++)?(?:\[ARGS]?)?\s*+)?(?=[{{\[])",
        f"[TOOL_CALLS]bash[ARGS]{_JSON}",
        "mistral devstral codestral magistral ministral mixtral",
    ),
    _row(
        "deepseek-tokens",
        "begin",
        rf"<{BAR}tool{_GAP}call{_GAP}begin{BAR}>\s*+(?:function\s*+{_SEP}(?!\s*\{{)\s*+)?"
        rf"{_NAME}\s*+(?:{_SEP}|(?=```|\{{))",
        f"<|tool_call_begin|>bash<|tool_sep|>{_JSON}<|tool_call_end|>",
        "deepseek cogito",
        hint=f"To act, call the tool bash with the arguments {_JSON}.",
    ),
    _row(
        "kimi-k3",
        "<|open|>",
        rf'<\|open\|>\s?call tool="{_NAME}"[^<>]{{0,80}}+<\|sep\|>',
        '<|open|>call tool="bash"<|sep|><|open|>argument key="command" type="string"<|sep|>...'
        "<|close|>argument<|sep|><|close|>call<|sep|>",
        "kimi-k[3-9]",
    ),
    _row(
        "kimi-k2",
        "<|tool_call_begin|>",
        rf"<\|tool_call_begin\|>\s*+{_NAME}(?::\d++)?\s*+(?:<\|tool_call_argument_begin\|>|(?=\{{))",
        f"<|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{_JSON}<|tool_call_end|>",
        "kimi",
        hint=f"To act, call functions.bash with the arguments {_JSON}.",
    ),
    _row(
        "harmony",
        "<|message|>",
        rf"(?:<\|(?:start\|>assistant|channel\|>\w++)\s++)?\bto=(?!(?:self|user|assistant)\b){_NAME}"
        r"(?:[\w\s]|<\|(?:channel|constrain)\|>){0,60}+<\|message\|>",
        f"<|channel|>commentary to=functions.bash<|message|>{_JSON}<|call|>",
        "gpt-oss beam llm-jp",
        hint=f"To act, send {_JSON} to functions.bash on the commentary channel.",
    ),
    _row(
        "gemma",
        "call",
        r"(?:<(?:\|tool_call|start_function_call)>\s*+(?:call:)?|<call>"
        rf'|\bcall:(?={NAME}\{{(?:}}|\w++:(?:<\|"\|>|<escape>|[\d\[{{]))))\s?{_NAME}\s?(?=\{{)',
        '<|tool_call>call:bash{command:<|"|>...<|"|>}<tool_call|>',
        "gemma-4 gemma4 functiongemma",
        calls.read_gemma,
    ),
    _row(
        "cohere",
        "<|START_ACTION|>",
        r"<\|START_ACTION\|>",
        f'<|START_ACTION|>[{{"tool_name": "bash", "parameters": {_JSON}}}]<|END_ACTION|>',
        "command-a command-r",
    ),
    _row(
        "apertus",
        "<|tools_prefix|>",
        r"<\|tools_prefix\|>",
        f'<|tools_prefix|>[{{"bash": {_JSON}}}]<|tools_suffix|>',
        "apertus",
        json_calls.read_keyed,
    ),
    _row(
        "lfm",
        "_start|>",
        rf"<\|(?:tool_call|python)_start\|>{_CALLS_FOLLOW}",
        '<|tool_call_start|>[bash(command="...")]<|tool_call_end|>',
        "lfm",
    ),
    _row(
        "json-tokens",
        "<",
        r"<(?:\|(?:tool_calls?|function_call|plugin|content_invoke_tool_json)\|>|ctrl3>"
        rf"|\|role_sep\|>(?<=function call<\|role_sep\|>)){_CALLS_FOLLOW}",
        f"<|tool_call|>[{_CALL}]",
        "granite",
    ),
    _row("functools", "functools[", r"functools(?=\[\s*+\{)", f"functools[{_CALL}]", "phi-4-mini"),
    _row(
        "named-tokens",
        "<|",
        r"<\|(?:recipient|tool_call:name|plamo:begin_tool_name:plamo)\|>\s*+(?!all\b)"
        rf"{_NAME}\s*+(?:<\|[\w:]{{1,40}}+\|>(?:json)?\s*+){{1,4}}+(?=\{{)",
        f"<|recipient|>bash\n<|content|>{_JSON}",
    ),
    _row(
        "functionary",
        ">>>",
        rf">>>(?!all\b){_NAME}\r?\n(?=\{{\s*+[\"}}])",
        f">>>bash\n{_JSON}",
        "functionary",
    ),
    _row(
        "calling-tool",
        "[Calling tool",
        rf"\[Calling tool: ?{_NAME}(?=\()",
        f"[Calling tool: bash({_JSON})]",
    ),
    _row(
        "pythonic",
        "[",
        rf"\[\s{{0,20}}+{NAME}\(\s*+(?:\)|\w++\s*+=)",
        '[bash(command="...")]',
        "llama-4 llama4 llama-3.[23] toolace",
        pythonic.read_list,
    ),
    _row(
        "llama-python-tag",
        "<|python_tag|>",
        r"<\|python_tag\|>(?![ \t]+[a-z]+ [a-z]+ )\s*+",  # not "is a token that"
        f'<|python_tag|>{{"name": "bash", "parameters": {_JSON}}}',
        "llama-3 llama3",
        pythonic.read_python_tag,
    ),
    CLINE,
    _row(
        "react",
        "Action Input",
        rf"(?m)^\**Action\**:\**[ \t]*+`?{_NAME}`?\s*+\**Action Input\**:\**(?:\s*+(?=[{{`])| ?)",
        f"Action: bash\nAction Input: {_JSON}",
        read=calls.read_react,
    ),
    _row(
        "openhands",
        "<execute_",
        "<(?P<tag>execute_bash|execute_ipython)>",
        "<execute_bash>...</execute_bash>",
        "codeact openhands",
        code_tags.read_tag,
    ),
    _row(
        "pre-code",
        "<pre>",
        rf"<pre>\s*+<code>(?P<language>{LANGUAGES})\r?\n",
        "<pre><code>shell\n...\n</code></pre>",
        read=code_tags.read_labelled,
    ),
    _row(
        "smolagents-code",
        "<code>",
        "<(?P<tag>code)>",
        "<code>\n...\n</code>",
        "",
        code_tags.read_tag,
    ),
    _row(
        "language-tag",
        "</",
        "<(?P<tag>shell|shall|(?:ba|z)?sh|python3?|py)>",
        "<shell>...</shell>",
        read=code_tags.read_tag,
    ),
    _row("bare-json", "{", json_calls.BARE_MARKER, _CALL, "xlam", json_calls.read_bare),
)


def named_for(tool_names: tuple[str, ...]) -> list[Dialect]:
    """Makes the dialects whose only marker is the name of one of these tools."""
    name = f"(?P<name>{'|'.join(map(re.escape, tool_names))})"
    an_object = r'\{\s*+["}]'
    element = rf"<{name}>(?=\s*+(?:<\w++>|{an_object}))"
    return [
        _row("tool-element", "<", element, f"<bash>{_JSON}</bash>", read=calls.read_element),
        # What is left when a server strips the special tokens.
        _row("name-and-json", "{", rf"\A\s*+{name}(?=\s*+{an_object})", f"bash{_JSON}"),
    ]
