from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from provider import chat
from support import JUNE_2025, exchange, make_run

SYSTEM = "You are a careful coding agent who works through one task at a time in a repository."


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


class Calls:
    """Builds a run call by call."""

    def __init__(self):
        self.exchanges = []

    def add(self, messages, reply, system=SYSTEM, model="gpt-4o", at=None, **more):
        request = {"model": model, "messages": [{"role": "system", "content": system}, *messages]}
        body = {"error": {"message": "busy"}} if reply is None else chat(reply)
        started = JUNE_2025 + (len(self.exchanges) if at is None else at)
        self.exchanges.append(
            exchange(request | more, body, status=429 if reply is None else 200, started=started)
        )
        return self

    def places(self):
        self.run = make_run("run", self.exchanges)
        return [(call.thread, call.round, call.parent, call.follows) for call in self.run.calls()]


ONE, TWO = [user("Fix it")], [user("Fix it"), said("A"), user("out a")]
THREE = [*TWO, said("B"), user("out b")]


def test_a_growing_history_stores_only_what_is_new():
    calls = Calls().add(ONE, "A").add(TWO, "B").add(THREE, "C")
    assert calls.places() == [(1, 1, None, None), (1, 2, 1, "append"), (1, 3, 2, "append")]
    last = list(calls.run.calls())[-1]
    assert (last.kept, [m.text for m in last.messages], last.system) == (3, ["B", "out b"], None)


def test_retries_share_a_round_even_when_they_change():
    trimmed = [*TWO[:2], user("out")]
    calls = Calls().add(ONE, None).add(ONE, "A").add(TWO, None).add(trimmed, "B", model="gpt-4")
    assert calls.places()[1:] == [(1, 1, None, "retry"), (1, 2, 2, "append"), (1, 2, 2, "retry")]


def test_a_title_request_with_the_same_message_is_another_thread():
    calls = Calls().add(ONE, None, system="Write a title.").add(ONE, "A").add(TWO, "B")
    assert [place[:2] for place in calls.places()] == [(1, 1), (2, 1), (2, 2)]


def test_interleaved_subagents_with_identical_replies_keep_apart():
    left, right = [user("Read left")], [user("Read right")]
    calls = Calls().add(left, "OK").add(right, "OK")
    calls.add([*left, said("OK"), user("go")], "L").add([*right, said("OK"), user("go")], "R")
    assert calls.places()[2:] == [(1, 2, 1, "append"), (2, 2, 2, "append")]


def test_identical_requests_at_once_are_not_retries():
    assert [place[0] for place in Calls().add(ONE, "A", at=0).add(ONE, "B", at=0.1).places()] == [
        1,
        2,
    ]


def test_elided_output_is_an_edit():
    elided = [*TWO[:2], user("[elided]"), *THREE[3:], said("C"), user("out c")]
    calls = Calls().add(ONE, "A").add(TWO, "B").add(THREE, "C").add(elided, "D")
    assert calls.places()[-1] == (1, 4, 3, "edit")
    assert [m.text for m in list(calls.run.calls())[-1].messages] == ["[elided]", "C", "out c"]


def test_a_changed_system_prompt_keeps_its_thread():
    assert Calls().add(ONE, "A").add(TWO, "B", system="Plan mode.").places()[1] == (
        1,
        2,
        1,
        "append",
    )


def test_compaction_that_keeps_the_last_reply():
    calls = Calls().add(ONE, "A").add(TWO, "B").add(THREE, "C")
    assert calls.add([user("So far: x"), said("C"), user("out c")], "D").places()[-1] == (
        1,
        4,
        3,
        "compaction",
    )


def test_compaction_through_a_summarising_call():
    summary = "The user wants half() fixed; calc.py floors the result and the tests still fail."
    calls = Calls().add(ONE, "A").add(TWO, "B")
    calls.add([*THREE, user("Summarise this.")], summary, system="You condense.", model="small")
    calls.add([user(f"Carry on. {summary}")], "C").add([user("A new task")], "X")
    assert calls.places()[2:] == [(2, 1, 2, None), (1, 3, 2, "compaction"), (3, 1, None, None)]


def test_a_reply_that_the_tool_rewrote_or_dropped():
    rewritten = [*ONE, said("a"), user("out")]
    calls = Calls().add(ONE, "<think>x</think>a").add(rewritten, "junk")
    assert calls.add([*rewritten, user("Bad format")], "B").places()[1:] == [
        (1, 2, 1, "append"),
        (1, 3, 2, "append"),
    ]


def test_responses_continued_by_id_have_their_whole_history():
    def turn(id, text, **request):
        output = [{"type": "message", "role": "assistant", "content": text}]
        return exchange(
            {"model": "m", **request}, {"id": id, "output": output}, url="https://x/responses"
        )

    run = make_run(
        "run",
        [
            turn("r1", "A", input="Q", instructions="Rules", tools=[{"name": "ls"}]),
            turn("r2", "B", input="R", previous_response_id="r1"),
        ],
    )
    last = list(run.calls())[-1]
    assert (last.round, [m.text for m in run.prompt(last).messages]) == (2, ["Q", "A", "R"])


FOLDERS = count()
MESSAGES = st.lists(
    st.builds(user, st.sampled_from("abcd")) | st.builds(said, st.sampled_from("AB")), max_size=8
)


@given(
    st.lists(
        st.tuples(MESSAGES, st.sampled_from(["A", "B", None]), st.sampled_from("xy")), max_size=8
    )
)
def test_any_series_of_requests_is_rebuilt_exactly(series):
    calls = Calls()
    for messages, reply, system in series:
        calls.add(messages, reply, system)
    run = make_run(f"run{next(FOLDERS)}", calls.exchanges)
    for call, (messages, _, system), sent in zip(run.calls(), series, calls.exchanges, strict=True):
        prompt = run.prompt(call)
        assert (prompt.system, [m.text for m in prompt.messages]) == (
            system,
            [m["content"] for m in messages],
        )
        assert run.request_body(call) == sent.request.pieces[0]
        assert call.round >= 1


def test_samples_of_one_prompt_that_take_turns_keep_apart():
    other = [*ONE, said("Z"), user("out z")]
    calls = Calls().add(ONE, "A").add(ONE, "Z").add(TWO, "B").add(other, "Y").add(THREE, "C")
    assert [place[:3] for place in calls.places()] == [
        (1, 1, None),
        (2, 1, None),
        (1, 2, 1),
        (2, 2, 2),
        (1, 3, 3),
    ]


def test_samples_with_equal_replies_keep_apart():
    calls = Calls().add(ONE, "A").add(ONE, "A").add(TWO, "B").add(TWO, "B")
    assert sorted(place[:2] for place in calls.places()) == [(1, 1), (1, 2), (2, 1), (2, 2)]


def test_a_reminder_that_moves_to_the_end_is_no_compaction():
    reminder = {"role": "system", "content": "Mind the format."}
    calls = Calls().add([*ONE, reminder], "A").add([*TWO, reminder], "B")
    assert calls.places()[1] == (1, 2, 1, "edit")


@pytest.mark.parametrize("header", ["thread-id", "x-claude-code-agent-id"])
def test_a_thread_that_the_tool_names(header):
    calls = Calls().add(ONE, "A")
    calls.add([*ONE, said("A"), user("Look")], "L").add([*ONE, said("A"), user("Look")], "L")
    calls.add(TWO, "B").add([user("Here is all that matters.")], "M")
    for one, name in zip(calls.exchanges, ["main", "one", "two", "main", "one"], strict=True):
        one.request.headers.append((header, name))
    assert calls.places() == [
        (1, 1, None, None),
        (2, 1, 1, None),
        (3, 1, 1, None),
        (1, 2, 1, "append"),
        (2, 2, 2, "compaction"),
    ]
