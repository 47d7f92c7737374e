"""aider's chat history."""

from support import reheard, write

from reheard.replay.audit import audit
from reheard.traces import find_runs

EDIT = "a.py\n```python\n<<<<<<< SEARCH\nx\n=======\ny\n>>>>>>> REPLACE\n```"


def imported(*paragraphs):
    """Lines that begin with > or #### are aider's, and get its two spaces."""
    lines = [
        f"{text}  " if text.startswith((">", "####")) else f"\n{text}\n" for text in paragraphs
    ]
    log = write("chat.md", "\n".join(["# aider chat started at 2026-01-02 03:04:05\n", *lines, ""]))
    reheard("import", log, "--out", "runs")
    (run,) = find_runs("runs")
    return run


def test_a_rejection_that_ends_the_chat_is_found():
    run = imported(
        "> Main model: gpt-4o with diff edit format",
        "#### Fix it",
        EDIT,
        "> Allow edits to a.py which was not previously added to chat? yes",
        "> Applied edit to a.py",
        "#### Again",
        EDIT,
        "> The LLM did not conform to the edit format.",
        "> # 1 SEARCH/REPLACE block failed to match!",
    )
    assert [(one.seq, one.kind) for one in audit(run)] == [(2, "failed-edit")]


def test_the_editor_model_writes_the_edits_of_an_architect():
    tokens = "> Tokens: 100 sent, 10 received."
    run = imported(
        "> Main model: o3 with architect edit format",
        "> Editor model: gpt-4o with editor-diff edit format",
        *("#### Fix it", "I need a.py.", tokens, "> Add file to the chat? (Y)es/(N)o [Yes]: y"),
        *("Change x to y.", tokens, EDIT, tokens, "#### Thanks", "You are welcome.", tokens),
    )
    assert [call.model for call in run.calls()] == ["o3", "o3", "gpt-4o", "o3"]


def test_cache_writes_count_once_though_aider_adds_them_twice():
    run = imported(
        "> Aider v0.86.2",
        "> Main model: claude-sonnet-4-5 with diff edit format",
        *(
            "#### Hello",
            "Hello.",
            "> Tokens: 950 sent, 400 cache write, 100 cache hit, 9 received.",
        ),
    )
    (call,) = run.calls()
    assert (call.usage.input, call.usage.cache_write, call.usage.cache_read) == (50, 400, 100)
