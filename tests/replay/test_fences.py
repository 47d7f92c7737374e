"""Fences, as `builtin` and `commonmark` read them, in replies written for these tests."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reheard.replay import parse
from reheard.replay.builtin import parse_commonmark
from reheard.replay.dialects import fence_scanner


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
        ("```python\nprint(1)\n</code>", [("python", "print(1)")]),
        ("```sh\nls\n``` okay\nThat lists them.", [("sh", "ls")]),
        ("```sh\ncat <<E\r\n```\r\nx\r\n```\r\nE\r\n```", [("sh", "cat <<E\n```\nx\n```\nE")]),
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


def test_work_stays_linear_when_no_fence_closes_properly(monkeypatch):
    looked_at, classify = [], fence_scanner._classify
    monkeypatch.setattr(
        fence_scanner, "_classify", lambda *it: looked_at.append(1) or classify(*it)
    )
    parse("ls\n```<end_code>\n" * 2000)
    assert 1000 < len(looked_at) < 50 * 2000
