import json
from itertools import count

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from odd_runs import reply, rich_run
from support import conversation, refusal, reheard, reheard_json

from reheard.viewer import search

NUMBERS = count()
TEXTS = st.text(
    st.sampled_from("aZ09 \"\\/\n\t<>&'{}[](*.?^$|+-éÉßЖж中😀\u2028\x1b\x7f"),
    min_size=1,
    max_size=12,
)


@given(TEXTS.filter(str.strip), st.booleans())
@example("\\u00e9", True)
def test_the_scan_of_raw_bytes_misses_nothing_however_it_was_escaped(text, only_ascii):
    arguments = json.dumps({"path": f"a{text}b"}, ensure_ascii=only_ascii)
    if only_ascii:  # as Go and PHP write it
        arguments = arguments.replace("<", "\\u003c").replace("/", "\\/")
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": arguments}}
    wanted = "".join(it.swapcase() if it != "ß" else it for it in text)
    for body, where in (reply(f"a{text}b"), "Model"), (reply("", tool_calls=[call]), "Call to f"):
        run = conversation(f"runs/{next(NUMBERS)}", [body])
        assert list(search.candidates([run], f"A{wanted}B")) == [run]
        assert [(hit.where, hit.match) for hit in search.hits_in(run, f"A{wanted}B")] == [
            (where, f"a{text}b")
        ]


def test_a_text_across_two_chunks_of_a_trace_is_found(monkeypatch):
    run = conversation("runs/one", ["A needle in it."])
    monkeypatch.setattr(search, "_CHUNK_BYTES", run.trace.read_bytes().index(b"needle") + 3)
    assert list(search.candidates([run], "needle")) == [run]
    assert list(search.candidates([run], "needles")) == []


def test_the_command_lists_each_round_once_where_the_text_was_new(home):
    conversation(home / "runs/one", ["Nothing.", "A Needle, a needle.", "More.", "=NEEDLE"])
    rich_run(home / "runs/rich")
    rows = reheard_json("search", "needle")
    assert [(row["run"], row["thread"], row["round"]) for row in rows] == [
        ("one", 1, 2),
        ("one", 1, 4),
    ]
    assert rows[0]["text"] == "A Needle, a needle."
    assert "'=NEEDLE" in reheard("search", "needle", "one", "--format", "csv").stdout
    assert [(row["thread"], row["round"]) for row in reheard_json("search", "there are three")] == [
        (2, 1)
    ]
    assert reheard_json("search", "needle", "rich") == []
    assert "no round of 2 runs holds zebra" in reheard("search", "zebra").stderr


@pytest.mark.parametrize("text", ["", " ", "x" * 1001])
def test_an_empty_or_endless_text_is_refused(text):
    assert "give a text to search for" in refusal("search", text)
