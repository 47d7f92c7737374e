"""`fuzz.py TARGET CORPUS [OPTION...]`, with libFuzzer's options. Keep each find in test_fuzz_finds."""

import json
import logging
import random
import re
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["reheard.traces", "reheard.replay"]):
    import fuzz_targets

import test_dialects
import test_import
import test_odd_replies
import test_providers_rules

from reheard.replay.dialects import dialects

ODD_VALUES = [
    "null",
    "true",
    "-1",
    "1e999",
    "NaN",
    "9" * 30,
    '""',
    '"\\ud83d"',
    '"http://["',
    "[]",
    "{}",
    "[[]]",
    "[{}]",
]
A_VALUE = re.compile(rb'(?<=: )(?:"(?:[^"\\]|\\.)*"|\[[^\[\]]*]|\{[^{}]*}|[\w.]+)')


def texts_in(value):
    """The tests' own examples are the seeds."""
    if isinstance(value, str | bytes):
        yield value if isinstance(value, bytes) else value.encode(errors="replace")
    elif isinstance(value, dict | list | tuple):
        yield json.dumps(value, default=str).encode()
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif hasattr(value, "pytestmark"):
        yield from texts_in([mark.args for mark in value.pytestmark])


def seeds(target):
    if target == "wires":
        bodies = [
            test_odd_replies.body_of(answer) for _, answer, _ in test_odd_replies.CASES.values()
        ]
        bodies += texts_in([*vars(test_providers_rules).values()][10:])
        return [bytes([wire]) + body for body in bodies for wire in range(len(fuzz_targets.PATHS))]
    module = test_dialects if target == "dialects" else test_import
    texts = [text for name, it in vars(module).items() if name[0] != "_" for text in texts_in(it)]
    hints = [dialect.hint.encode() for dialect in dialects()]
    return [b"\0" + text for text in texts + hints] if target == "dialects" else texts


def mutate(data, max_size, seed):
    """Half the time, keep the JSON whole and change the type of a value."""
    chance, values = random.Random(seed), list(A_VALUE.finditer(data))
    if not values or chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    value = chance.choice(values)
    return (data[: value.start()] + chance.choice(ODD_VALUES).encode() + data[value.end() :])[
        :max_size
    ]


if __name__ == "__main__":
    logging.disable()
    target, corpus = sys.argv[1], Path(sys.argv[2])
    for number, seed in enumerate(set(seeds(target))):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [sys.argv[0], *sys.argv[2:], "-max_len=8192"]
    atheris.Setup(options, getattr(fuzz_targets, target), custom_mutator=mutate)
    atheris.Fuzz()
