import json

import pytest

from reheard.replay.rescore.fidelity import Printed, is_reproduced, way_of_failing, wrapping_of
from reheard.traces.schema.grade import Grade

LONG = "".join(f"line {n} of the file\n" for n in range(900))
TRACEBACK = (
    'Traceback (most recent call last):\n  File "<string>", line 1, in <module>\n    x\n    ^\n'
)


@pytest.mark.parametrize(
    ("output", "recorded", "alike"),
    [
        ("a.py\nb.py\n", "<returncode>0</returncode>\n<output>\na.py\nb.py\n</output>", True),
        ("a.py\n", "<returncode>0</returncode>\n<output>\na.py\nb.py\n</output>", False),
        ("a.py\nb.py\n", "Output:\na.py\n", False),
        ("", "<returncode>0</returncode>\n<output>\n</output>", True),
        ("", "<returncode>1</returncode>\n<output>\n</output>", False),
        ("", "Output:\nwrote the file\n", False),
        ("err\nout\n", "Observation: out\nerr", True),
        ("3 passed in 0.12s", "[exit code 0]\n3 passed in 4.50s", True),
        ("3 passed in 0.12s", "[exit code 0]\n2 passed in 4.50s", False),
        ("a\tb\n", json.dumps({"output": "a\tb\n", "metadata": {"exit_code": 0}}), True),
        (LONG, f"{LONG[:3000]}\n[9,000 characters truncated]\n{LONG[-3000:]}", True),
        (LONG, LONG[:2000], True),
        (
            "total 8\n-rw-r--r-- 1 me me 12 Jan  2 09:07 a\n",
            "total 9\n-rw-rw-rw- 1 root root 12 Mar  4 10:00 a",
            True,
        ),
        ("-rw-r--r-- 1 me me 12 Jan  2 09:07 a\n", "-rw-r--r-- 1 me me 13 Jan  2 09:07 a", False),
        ("/env/lib/python3.9/re.py:7 warns", "../opt/conda/lib/python3.9/re.py:7 warns", True),
        ("python: not found", "Logs:\ndef f():\n[output truncated]", False),
        (LONG.replace("file", "page"), f"{LONG[:3000]}\n[truncated]\n{LONG[-3000:]}", False),
        (
            f"{TRACEBACK}NameError: name 'x' is not defined",
            "NameError(\"name 'x' is not defined\")",
            True,
        ),
        (f"{TRACEBACK}NameError: name 'x' is not defined", "Output:\n42", False),
        ("bash: line 1: foo: command not found", "bash: line 7: foo: command not found", True),
        ("bash: line 1: foo: command not found", "/bin/sh: 1: foo: not found", False),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_output_is_compared_through_the_tools_wrapping(output, recorded, alike):
    assert is_reproduced(Printed(output, [0], recorded, "ls"), frozenset()) is alike


def test_a_wrapping_in_plain_words_is_learned_from_the_other_rounds():
    rounds = [Printed(f"{n}\n", [0], f"I ran it\n{n}\nGo on then", f"echo {n}") for n in "abc"]
    assert not is_reproduced(rounds[0], frozenset())
    assert is_reproduced(rounds[0], wrapping_of(rounds))
    assert not is_reproduced(Printed("", [0], "I ran it\nd\nGo on then", "x"), wrapping_of(rounds))


def test_a_failure_is_told_by_its_errors_and_not_by_its_timing():
    def failing(output):
        return way_of_failing(Grade(result="fail", exit_code=1, output=output))

    assert failing("AssertionError\n1 failed in 0.3s") == failing(
        "AssertionError\n1 failed in 9.1s"
    )
    assert failing("AssertionError") != failing("ModuleNotFoundError: No module named 'x'")
