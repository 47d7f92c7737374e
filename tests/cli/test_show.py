"""`show` and `diff`."""

import subprocess
from pathlib import Path

from odd_runs import GLUED, reply, rich_run
from provider import chat
from support import REHEARD, conversation, exchange, refusal, reheard, reheard_json

from reheard.traces import Summary
from reheard.traces.ingest.capture import capture
from reheard.traces.ingest.writer import RunWriter
from reheard.traces.redaction.redactor import Redactor


def test_a_run_is_printed_in_full_and_nothing_twice():
    rich_run("run")
    shown = reheard("show", "run").stdout
    once = [
        *("line 150\n", "I should look first.", "HTTP 500: The server is on fire.", "I will not."),
        *("Round 1 of thread 2", "Round 2 (retry)", "-Today is Monday.", "+Today is Tuesday."),
        *("The cache broke", "Round 3 was wasted, bad-call", 'echo "größe" \\\n'),
    ]
    assert [text for text in once if shown.count(text) != 1] == []
    assert shown.endswith("6 calls, 1.02M tokens, $0.1975, step limit, FAIL\n")


def test_one_round_comes_with_its_tries_and_what_came_back():
    rich_run("run")
    shown = reheard("show", "run", "--round", 2).stdout
    assert all(text in shown for text in ("line 299", "on fire", "Call to task", "Three, it says."))
    assert not any(text in shown for text in ("look first", "nosuch", "There are three"))
    assert "There are three" in reheard("show", "run", "--round", 1, "--thread", 2).stdout
    assert "no round 9; that thread has 4 rounds" in refusal("show", "run", "--round", 9)
    assert "no thread 5; the run has 2 threads" in refusal("show", "run", "--thread", 5)


def test_recorded_text_cannot_steer_the_terminal_or_pass_for_a_round():
    conversation("one", [reply("\x1b]0;title\x07\u202e\nRound 7  $9", None)], task="\x1b[2J")
    conversation("other", ["\x1b[1A"])
    shown = reheard("show", "one").stdout
    assert "tokens unknown, cost unknown" in shown
    assert "\nRound 7" not in shown
    for output in (
        shown,
        reheard("diff", "one", "other").stdout,
        reheard("search", "title", "one").stdout,
    ):
        assert "\\x1b" in output and not set(output) & set("\x1b\x07\u202e")


def test_following_prints_each_call_as_it_comes_and_ends_with_the_run():
    writer, messages = RunWriter(Path("run"), Summary(id="run")), []

    def add(said, answer):
        messages.append({"role": "user", "content": said})
        request = {"model": "gpt-4o", "messages": messages}
        writer.add(capture(exchange(request, chat(answer)), Redactor()))
        messages.append({"role": "assistant", "content": answer})

    with subprocess.Popen(
        [REHEARD, "show", "run", "--follow"], stdout=subprocess.PIPE, text=True
    ) as it:
        assert it.stdout.readline() == "run\n"
        add("Go.", GLUED.replace("sh", "python", 1))
        assert "  pwd\n" in iter(it.stdout.readline, "")
        add("SyntaxError: ```", "Done.")
        writer.finish(ended="finished", result="pass")
        rest = it.stdout.read()
    assert "Round 1 was wasted" in rest and "Done." in rest and "pwd" not in rest
    assert rest.endswith("2 calls, 2,200 tokens, $0.0070, finished, PASS\n")
    assert reheard("show", "run", "--follow").stdout.count("Done.") == 1


def test_two_runs_are_shown_from_where_they_part():
    conversation(
        "one", ["ls", "test", "fix it", "Done."], ["at 12:01:07", "1 failed"], result="pass"
    )
    conversation("other", ["ls", "test", "give up"], ["at 18:44:59", "2 failed"], result="fail")
    shown = reheard("diff", "one", "other").stdout
    assert (
        "The requests part at round 3.\nThe replies part at round 3.\nOnly one run has round 4."
        in shown
    )
    assert all(f"  {line}\n" in shown for line in ("-1 failed", "+2 failed", "-fix it", "+give up"))
    assert "12:01" not in shown
    rows = reheard_json("diff", "one", "other")
    assert [row["differs"] for row in rows] == ["nothing", "nothing", "both", "only one"]
    assert rows[-1] == {"round": 4, "differs": "only one", "first": "Done.", "second": None}
    assert "are the same in 4 rounds" in reheard("diff", "one", "one").stdout
